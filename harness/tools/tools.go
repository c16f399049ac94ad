// Package tools finds or fetches the third-party programs that the harness runs: a JDK, Apache Kafka and Python.
package tools

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

//go:embed pom.xml
var pom string

// CacheDir returns a directory under ~/.cache/loglane, making it if need be.
func CacheDir(name string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "loglane", name)
	return dir, os.MkdirAll(dir, 0o755)
}

// Cached returns a directory that fill has filled, once for each recipe.
func Cached(name, recipe string, fill func(dir string) error) (string, error) {
	parent, err := CacheDir("tools")
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(recipe))
	dir := filepath.Join(parent, fmt.Sprintf("%s-%x", name, sum[:4]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	log.Printf("preparing %s", dir)
	draft, err := os.MkdirTemp(parent, "draft-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := fill(draft); err != nil {
		return "", err
	}
	// Another harness may have got there first, with the same result.
	if err := os.Rename(draft, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}

// KafkaClassPath returns the class path of Apache Kafka, its tools and its Java client.
func KafkaClassPath(ctx context.Context) (string, error) {
	dir, err := Cached("kafka", pom, func(dir string) error {
		if err := os.WriteFile(filepath.Join(dir, "pom.xml"), []byte(pom), 0o644); err != nil {
			return err
		}
		return FetchJars(ctx, dir)
	})
	return filepath.Join(dir, "*"), err
}

// FetchJars puts the dependencies of a directory's pom.xml beside it.
func FetchJars(ctx context.Context, dir string) error {
	args := []string{"-q", "-B", "-U", "-f", filepath.Join(dir, "pom.xml"), "dependency:copy-dependencies", "-DoutputDirectory=" + dir}
	// Maven gives up at one broken download.
	if Run(ctx, "mvn", args...) == nil {
		return nil
	}
	return Run(ctx, "mvn", args...)
}

// CompileJava puts a source file's classes beside it. A warning is an error.
func CompileJava(ctx context.Context, classPath, source string) error {
	// "path" is about the manifests of Kafka's jars.
	return Run(ctx, JDK("javac"), "-Xlint:all,-path", "-Werror", "-proc:none", "-cp", classPath, source)
}

// Installed returns the path of a program that scripts/setup has put in one of its directories.
func Installed(dir, program string) (string, error) {
	dir, err := CacheDir(dir)
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(dir, "bin", program))
	if err != nil {
		return "", fmt.Errorf("%w: run scripts/setup --harness", err)
	}
	return path, nil
}

// Python returns an interpreter that has the packages of harness/requirements.txt.
func Python() (string, error) { return Installed("python", "python") }

var javaVersion = regexp.MustCompile(`(?m)^JAVA_VERSION="(\d+)`)

// JDK returns the path of a program of the newest JDK installed, or its bare name to leave the choice to PATH.
func JDK(program string) string {
	homes, _ := filepath.Glob("/usr/lib/jvm/*")
	if home := os.Getenv("JAVA_HOME"); home != "" {
		homes = append(homes, home)
	}
	path, newest := program, 0
	for _, home := range homes {
		release, _ := os.ReadFile(filepath.Join(home, "release"))
		match := javaVersion.FindSubmatch(release)
		if _, err := os.Stat(filepath.Join(home, "bin", "javac")); err != nil || match == nil {
			continue
		}
		if version, _ := strconv.Atoi(string(match[1])); version > newest {
			path, newest = filepath.Join(home, "bin", program), version
		}
	}
	return path
}

// Run runs a program to its end; if it fails, the error holds its output.
func Run(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}
