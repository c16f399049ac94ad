package scenario

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	pb "loglane/harness/gen/loglane/v1"
	"loglane/harness/tools"
	"loglane/harness/wait"
)

// GRPCNames lists what GRPC can run.
var GRPCNames = []string{"grpcurl", "records", "examples"}

// GRPC runs the named tests of the gRPC API on one cluster.
func GRPC(ctx context.Context, options cluster.Options, names []string, records int64) error {
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) (err error) {
		for _, name := range names {
			switch name {
			case "grpcurl":
				err = useGrpcurl(ctx, c)
			case "records":
				err = crossDoors(ctx, c)
			case "examples":
				if err = tools.Run(ctx, "scripts/stubs", "examples"); err == nil {
					err = killEach(ctx, c, client{name: clients.GRPC, idempotent: true, readers: clients.Examples}, records)
				}
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	})
}

// useGrpcurl lists, produces and polls with nothing but the server's reflection, each time on another node.
func useGrpcurl(ctx context.Context, c *cluster.Cluster) error {
	topic, err := c.CreateTopic(ctx, "grpcurl", 1)
	if err != nil {
		return err
	}
	value := base64.StdEncoding.EncodeToString([]byte("hello"))
	for i, step := range []struct{ request, method, answer string }{
		{"", "list", "loglane.v1.AdminService\nloglane.v1.ConsumerService\nloglane.v1.ProducerService"},
		{"{}", "grpc.health.v1.Health/Check", `"SERVING"`},
		{"{}", "loglane.v1.AdminService/ListTopics", topic},
		{fmt.Sprintf(`{"topic": %q, "records": [{"value": %q}]}`, topic, value), "loglane.v1.ProducerService/Produce", `"records"`},
	} {
		if output, err := grpcurl(ctx, c.Nodes[i%len(c.Nodes)], step.request, step.method); err != nil || !strings.Contains(output, step.answer) {
			return errors.Join(fmt.Errorf("%s does not print %q:\n%s", step.method, step.answer, output), err)
		}
	}
	group := c.Name("group")
	poll := fmt.Sprintf(`{"start": {"group": %q, "subscription": {"topics": [%q]}, "reset_policy": "RESET_POLICY_EARLIEST"%%s}}`, group, topic)
	// A poll may end before the member has its partition, so each takes up the last one's membership.
	more, polls := "", 0
	err = wait.Until(ctx, "a poll to commit the record", func(ctx context.Context) error {
		polls++
		output, err := grpcurl(ctx, c.Nodes[polls%len(c.Nodes)], fmt.Sprintf(poll, more), "loglane.v1.ConsumerService/Poll")
		var answer pb.PollResponse
		if err := errors.Join(err, protojson.Unmarshal([]byte(output), &answer)); err != nil {
			return err
		}
		more = fmt.Sprintf(`, "resume_token": %q`, answer.ResumeToken)
		if strings.Contains(output, value) {
			more += fmt.Sprintf(`, "acknowledged": [%s]`, protojson.Format(answer.Next[0]))
		}
		if committed, err := c.Committed(ctx, group, topic); err != nil || committed[0] != 1 {
			return errors.Join(fmt.Errorf("the group is at %v after %s", committed, output), err)
		}
		return nil
	})
	if err == nil {
		log.Printf("ok: grpcurl lists, produces and polls")
	}
	return err
}

func grpcurl(ctx context.Context, node *cluster.Node, request, method string) (string, error) {
	program, err := tools.Installed("grpc", "grpcurl")
	if err != nil {
		return "", err
	}
	args := []string{"-plaintext", "-connect-timeout", "60", "-max-time", "120"}
	if request != "" {
		args = append(args, "-d", request)
	}
	output, err := exec.CommandContext(ctx, program, append(args, node.GRPC, method)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("grpcurl %s: %w\n%s", method, err, output)
	}
	return string(output), nil
}
