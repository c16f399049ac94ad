// Package clients runs real clients, each behind the same line protocol:
//
//	produce BOOTSTRAP TOPIC [NAME=VALUE...]   sends each input line "KEY VALUE"; reports each acknowledgement
//	consume BOOTSTRAP TOPIC GROUP             reports each record that it receives, from the earliest
//
// A report is the line "PARTITION OFFSET KEY VALUE". "notice TEXT" is an error that the client shows its user and then
// gets over by itself; any other line is a failure. At the end of its input a worker closes its client in the ordinary
// way and exits. For a gRPC client, BOOTSTRAP is one gRPC address.
package clients

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"loglane/harness/cluster"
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
	// GRPC is grpc-go on generated stubs.
	GRPC = "grpc"
)

// program is one job, written once for each client.
type program struct{ javaClass, javaSource, python, franzCommand, grpcCommand string }

// Examples are the gRPC consumers in examples/. They can only consume, and run until they are killed.
var Examples = []string{pythonExample, goExample, javaExample}

const pythonExample, goExample, javaExample = "examples/python", "examples/go", "examples/java"

// Command returns the command line of a client's worker, up to the role. Examples run from the top of the repository.
func Command(ctx context.Context, client, role string) ([]string, error) {
	switch client {
	case pythonExample:
		python, err := tools.Python()
		return []string{python, client + "/consumer.py"}, err
	case goExample:
		return []string{client + "/consumer"}, nil
	case javaExample:
		return JavaCommand(client+"/target/classes:"+client+"/target/dependency/*", "Consumer"), nil
	}
	command, err := program{"Worker", javaWorker, pythonWorker, WorkerCommand, GRPCWorkerCommand}.command(ctx, client)
	return append(command, role), err
}

// Address returns what a client knows of a cluster: for a gRPC client, only a proxy.
func Address(ctx context.Context, c *cluster.Cluster, client string) (string, error) {
	if client == GRPC || slices.Contains(Examples, client) {
		return c.ProxyAddress(ctx)
	}
	return c.Bootstrap(), nil
}

func (p program) command(ctx context.Context, client string) ([]string, error) {
	switch client {
	case Java:
		return p.javaCommand(ctx)
	case Librdkafka:
		python, err := tools.Python()
		return []string{python, "-c", p.python}, err
	case FranzGo:
		self, err := os.Executable()
		return []string{self, p.franzCommand}, err
	case GRPC:
		self, err := os.Executable()
		return []string{self, p.grpcCommand}, err
	}
	return nil, fmt.Errorf("unknown client %q", client)
}

func (p program) javaCommand(ctx context.Context) ([]string, error) {
	jars, err := tools.KafkaClassPath(ctx)
	if err != nil {
		return nil, err
	}
	classes, err := tools.Cached("java-worker", p.javaSource+jars+tools.JDK("javac"), func(dir string) error {
		source := filepath.Join(dir, p.javaClass+".java")
		if err := os.WriteFile(source, []byte(p.javaSource), 0o644); err != nil {
			return err
		}
		return tools.CompileJava(ctx, jars, source)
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
