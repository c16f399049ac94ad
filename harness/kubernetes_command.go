package main

import (
	"context"
	"errors"
	"os"

	"loglane/harness/kubernetes"
)

// runKubernetes deletes pods and volumes, so it refuses every cluster but the one that is made for it.
func runKubernetes(ctx context.Context, args []string) error {
	if len(args) > 0 || os.Getenv("LOGLANE_TEST_CLUSTER") == "" {
		return errors.New("scripts/kubernetes starts this command itself")
	}
	return kubernetes.Run(ctx)
}
