package scenario

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"slices"
	"strings"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/history"
	"loglane/harness/wait"
)

// useKcat lists the cluster, produces with each codec and consumes in a group.
func useKcat(ctx context.Context, c *cluster.Cluster) error {
	topic, err := c.CreateTopic(ctx, kcat, partitions)
	if err != nil {
		return err
	}
	listing, err := runKcat(ctx, c, "", "-L")
	if err != nil {
		return err
	}
	expected := []string{fmt.Sprintf("topic %q with %d partitions", topic, partitions)}
	for _, node := range c.Nodes {
		expected = append(expected, fmt.Sprintf("broker %d at %s", node.ID, node.Address))
	}
	for _, text := range expected {
		if !strings.Contains(listing, text) {
			return fmt.Errorf("kcat -L does not say %q:\n%s", text, listing)
		}
	}

	var sent []string
	for _, codec := range clients.Codecs {
		first := len(sent)
		for id := first; id < first+recordsPerCodec; id++ {
			sent = append(sent, string(history.Payload{ValueBytes: 100}.Append(nil, int64(id)))+"\n")
		}
		input := strings.Join(sent[first:], "")
		if _, err := runKcat(ctx, c, input, "-P", "-t", topic, "-K", " ", "-X", "compression.codec="+codec, "-X", "enable.idempotence=true"); err != nil {
			return err
		}
	}

	output, err := runKcat(ctx, c, "", "-G", c.Name("group"), "-X", "auto.offset.reset=earliest", "-e", "-K", " ", topic)
	if err != nil {
		return err
	}
	received := slices.Sorted(strings.Lines(output))
	if slices.Sort(sent); !slices.Equal(sent, received) {
		return fmt.Errorf("kcat -G read %d records that are not the %d that kcat -P wrote", len(received), len(sent))
	}
	log.Printf("ok: kcat -L, -P and -G")
	return nil
}

func runKcat(ctx context.Context, c *cluster.Cluster, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, kcat, append([]string{"-b", c.Bootstrap()}, args...)...)
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaints
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kcat %q: %w\n%s", args, err, &complaints)
	}
	return string(output), nil
}
