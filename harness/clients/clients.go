// Package clients runs real Kafka clients, each behind the same line protocol:
//
//	produce BOOTSTRAP TOPIC [NAME=VALUE...]   sends each input line "KEY VALUE"; reports each acknowledgement
//	consume BOOTSTRAP TOPIC GROUP             reports each record that it receives, from the earliest
//
// A report is the line "PARTITION OFFSET KEY VALUE"; any other line is a failure. At the end of its input a worker
// closes its client in the ordinary way and exits.
package clients

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"

	"loglane/harness/tools"
)

//go:embed Worker.java
var javaWorker string

//go:embed worker.py
var pythonWorker string

// The clients by name.
const (
	Java       = "java"
	Librdkafka = "librdkafka"
	FranzGo    = "franz-go"
)

// program is one job, written once for each client.
type program struct{ javaClass, javaSource, python, franzCommand string }

// Command returns the command line of a client's worker, to which the protocol's arguments are added.
func Command(ctx context.Context, client string) ([]string, error) {
	return program{"Worker", javaWorker, pythonWorker, WorkerCommand}.command(ctx, client)
}

func (p program) command(ctx context.Context, client string) ([]string, error) {
	switch client {
	case Java:
		return p.javaCommand(ctx)
	case Librdkafka:
		path, err := tools.LibrdkafkaPath(ctx)
		return []string{"env", "PYTHONPATH=" + path, "python3", "-c", p.python}, err
	case FranzGo:
		self, err := os.Executable()
		return []string{self, p.franzCommand}, err
	}
	return nil, fmt.Errorf("unknown client %q", client)
}

func (p program) javaCommand(ctx context.Context) ([]string, error) {
	jars, err := tools.KafkaClassPath(ctx)
	if err != nil {
		return nil, err
	}
	javac := tools.JDK("javac")
	classes, err := tools.Cached("java-worker", p.javaSource+jars+javac, func(dir string) error {
		source := filepath.Join(dir, p.javaClass+".java")
		if err := os.WriteFile(source, []byte(p.javaSource), 0o644); err != nil {
			return err
		}
		// "path" is about the manifests of Kafka's jars.
		return tools.Run(ctx, javac, "-Xlint:all,-path", "-Werror", "-proc:none", "-cp", jars, source)
	})
	return JavaCommand(classes+":"+jars, p.javaClass), err
}

// JavaCommand returns the command line that runs a class in a small JVM.
func JavaCommand(classPath, class string) []string {
	return []string{
		// Several of these run beside a cluster; the second compiler tier would cost more than it saves.
		tools.JDK("java"), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:+PerfDisableSharedMem",
		"--enable-native-access=ALL-UNNAMED", "-Dlog4j2.level=WARN", "-cp", classPath, class,
	}
}
