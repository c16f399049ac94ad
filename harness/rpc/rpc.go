// Package rpc is a thin client of Loglane's gRPC API, on the stubs that scripts/harness generates.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "loglane/harness/gen/loglane/v1"
	"loglane/harness/wait"
)

const retryPause = 50 * time.Millisecond

// Dial returns a connection that is made, and made again, when it is needed.
func Dial(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	prompt := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: retryPause, Multiplier: 1.6, MaxDelay: time.Second}, MinConnectTimeout: 20 * time.Second}
	return grpc.NewClient("passthrough:///"+address, append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithConnectParams(prompt))...)
}

// Retriable says whether a call may succeed later. A failure without Loglane's details is that of the way there.
func Retriable(err error) bool {
	for _, detail := range status.Convert(err).Details() {
		if reason, ours := detail.(*pb.Error); ours {
			return reason.Retriable
		}
	}
	return status.Code(err) != codes.Unimplemented
}

// Persist makes a call until it succeeds or fails for good.
func Persist[Q, R any](ctx context.Context, call func(context.Context, Q, ...grpc.CallOption) (R, error), request Q) (response R, err error) {
	gaveUp := wait.Until(ctx, "an answer", func(ctx context.Context) error {
		if response, err = call(ctx, request); err != nil && Retriable(err) {
			return err
		}
		return nil
	})
	return response, errors.Join(gaveUp, err)
}

// Refusal returns the first error among the results of a request, and whether it is retriable.
func Refusal(response *pb.ProduceBatchesResponse) (bool, error) {
	if len(response.Results) == 0 {
		return false, errors.New("an answer has no results")
	}
	for _, result := range response.Results {
		if result.Error != nil {
			return result.Error.Retriable, fmt.Errorf("a batch was refused: %v", result.Error)
		}
	}
	return false, nil
}
