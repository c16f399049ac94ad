package clients

import (
	"context"
	_ "embed"
	"os/exec"

	"loglane/harness/tools"
)

//go:embed secured.py
var pythonSecured string

// LibrdkafkaEcho writes "hello" to a topic and prints what it reads there, with settings as NAME=VALUE. Its group and
// its transactional id are named as the topic is.
func LibrdkafkaEcho(ctx context.Context, topic string, settings ...string) (string, error) {
	python, err := tools.Python()
	if err != nil {
		return "", err
	}
	output, err := exec.CommandContext(ctx, python, append([]string{"-c", pythonSecured, topic}, settings...)...).CombinedOutput()
	return string(output), err
}
