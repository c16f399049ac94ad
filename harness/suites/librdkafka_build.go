package suites

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"loglane/harness/clients"
	"loglane/harness/tools"
)

var (
	// Without RapidJSON, OpenSSL or a codec, tests would skip themselves or parts of themselves.
	configureFlags = []string{
		"--disable-curl", "--disable-gssapi", "--disable-optimization", "--disable-debug-symbols",
		"--enable-ssl", "--enable-zlib", "--enable-zstd", "--no-download",
	}
	lockedCrate = regexp.MustCompile(`name = "rdkafka-sys"\nversion = "(.*)"`)
)

// kafkaScripts are those of Kafka's distribution that the tests call, with their classes. The Maven artifacts have none.
var kafkaScripts = map[string]string{
	"kafka-topics.sh":    "org.apache.kafka.tools.TopicCommand",
	"kafka-acls.sh":      "org.apache.kafka.tools.AclCommand",
	"kafka-run-class.sh": "",
}

// buildLibrdkafka compiles the library and its tests from the rdkafka-sys crate that Cargo.lock names.
func buildLibrdkafka(ctx context.Context, jars string) (dir, version string, err error) {
	lock, err := os.ReadFile("Cargo.lock")
	if err != nil {
		return "", "", fmt.Errorf("%w: run this from the top of the repository", err)
	}
	crate := lockedCrate.FindSubmatch(lock)
	if crate == nil {
		return "", "", errors.New("rdkafka-sys is not in Cargo.lock")
	}
	version = string(crate[1])
	recipe := fmt.Sprint(version, configureFlags, jars)
	dir, err = tools.Cached("librdkafka", recipe, func(dir string) error {
		source, err := crateDir(ctx)
		if err != nil {
			return err
		}
		if err := os.CopyFS(dir, os.DirFS(filepath.Join(source, "librdkafka"))); err != nil {
			return err
		}
		if _, err := os.Stat("/usr/include/rapidjson"); err != nil {
			return fmt.Errorf("%w: run scripts/setup --harness", err)
		}
		jobs, java := fmt.Sprint("-j", runtime.NumCPU()), filepath.Join(dir, "tests", "java")
		sources, _ := filepath.Glob(filepath.Join(java, "*.java"))
		for _, command := range [][]string{
			append([]string{"env", "--chdir", dir, "./configure"}, configureFlags...),
			{"make", jobs, "-C", dir, "libs"},
			{"make", jobs, "-C", filepath.Join(dir, "tests"), "build"},
			append([]string{tools.JDK("javac"), "-proc:none", "-cp", jars}, sources...),
		} {
			if err := tools.Run(ctx, command[0], command[1:]...); err != nil {
				return err
			}
		}
		return nil
	})
	return dir, version, err
}

func crateDir(ctx context.Context) (string, error) {
	cmd := exec.CommandContext(ctx, "cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", "host-tuple")
	cmd.Stderr = os.Stderr
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("cargo metadata: %w", err)
	}
	var metadata struct {
		Packages []struct {
			Name     string `json:"name"`
			Manifest string `json:"manifest_path"`
		} `json:"packages"`
	}
	if err := json.Unmarshal(text, &metadata); err != nil {
		return "", err
	}
	for _, crate := range metadata.Packages {
		if crate.Name == "rdkafka-sys" {
			return filepath.Dir(crate.Manifest), nil
		}
	}
	return "", errors.New("cargo metadata does not list rdkafka-sys")
}

// writeKafkaScripts makes a stand-in for Kafka's distribution. The first run of each tool leaves its loaded classes in
// `archives`, so that the next starts sooner.
func writeKafkaScripts(dir, jars, archives string) error {
	if err := os.MkdirAll(filepath.Join(dir, "bin"), 0o755); err != nil {
		return err
	}
	for name, class := range kafkaScripts {
		java := clients.JavaCommand(`"`+jars+`${CLASSPATH:+:$CLASSPATH}"`, class)
		// The tests' own classes lie in a directory, which an archive cannot cover.
		if class != "" {
			java = slices.Insert(java, 1, "-XX:+IgnoreUnrecognizedVMOptions", "-XX:+AutoCreateSharedArchive", "-Xlog:disable",
				fmt.Sprintf("-XX:SharedArchiveFile=%q", filepath.Join(archives, name+".jsa")))
		}
		script := fmt.Sprintf("#!/bin/sh\nexec %s \"$@\"\n", strings.Join(java, " "))
		if err := os.WriteFile(filepath.Join(dir, "bin", name), []byte(script), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// workDir makes a directory that looks like the built tests', for the files that a run leaves in its own.
// It is also the run's KAFKA_PATH.
func workDir(parent, built, jars string) (string, error) {
	top, err := os.MkdirTemp(parent, "librdkafka-")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(top, "tests")
	err = writeKafkaScripts(dir, jars, built)
	for _, name := range []string{"src", "mklove", "Makefile.config", "tests/Makefile", "tests/java", "tests/fixtures"} {
		err = errors.Join(err, os.Symlink(filepath.Join(built, name), filepath.Join(top, name)))
	}
	return dir, err
}
