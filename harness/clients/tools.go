package clients

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"loglane/harness/tools"
	"loglane/harness/wait"
)

// Tools runs the programs behind Kafka's own shell scripts.
type Tools struct {
	Bootstrap string
	// Names fills in the placeholders of arguments and patterns.
	Names *strings.Replacer
	// Input is the tool's standard input.
	Input string
}

// Run runs a class of kafka-tools and returns its output, which must match the patterns.
// The exit status is not judged, as the tools differ in whether a refusal sets it.
func (t Tools) Run(ctx context.Context, class, arguments string, patterns ...string) (string, error) {
	jars, err := tools.KafkaClassPath(ctx)
	if err != nil {
		return "", err
	}
	command := slices.Concat(JavaCommand(jars, "org.apache.kafka.tools."+class), []string{"--bootstrap-server", t.Bootstrap})
	for argument := range strings.FieldsSeq(arguments) {
		command = append(command, t.Names.Replace(argument))
	}
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(t.Input)
	output, status := cmd.CombinedOutput()
	for _, pattern := range patterns {
		if !regexp.MustCompile(t.Names.Replace(pattern)).Match(output) {
			return "", fmt.Errorf("%s %s (%v) printed nothing like %q:\n%.3000s", class, arguments, status, pattern, output)
		}
	}
	return string(output), nil
}
