package clients

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"loglane/harness/tools"
)

//go:embed reassigned.py
var pythonReassigned string

// LibrdkafkaReassigned has a transaction commit an offset for an empty topic's first partition, which it fills up to
// there. A consumer is assigned that partition again and again meanwhile. It returns the first offset that this reads.
func LibrdkafkaReassigned(ctx context.Context, bootstrap, topic string, offset int) (int, error) {
	python, err := tools.Python()
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, python, "-c", pythonReassigned, bootstrap, topic, strconv.Itoa(offset))
	var complaints strings.Builder
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		return 0, fmt.Errorf("librdkafka: %w\n%s", err, &complaints)
	}
	return strconv.Atoi(strings.TrimSpace(string(output)))
}
