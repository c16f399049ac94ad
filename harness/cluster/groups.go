package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/wait"
)

// The values of a client's group.protocol. ConsumerProtocol is that of KIP-848.
const (
	ClassicProtocol  = "classic"
	ConsumerProtocol = "consumer"
)

// GroupProtocol returns the protocol of a group, and the name of its assignor.
func (c *Cluster) GroupProtocol(ctx context.Context, group string) (protocol, assignor string, err error) {
	admin := kadm.NewClient(c.admin)
	if groups, err := admin.DescribeConsumerGroups(ctx, group); err != nil {
		return "", "", err
	} else if described, found := groups[group]; found && described.Err == nil {
		return ConsumerProtocol, described.AssignorName, nil
	}
	groups, err := admin.DescribeGroups(ctx, group)
	if err != nil {
		return "", "", err
	}
	return ClassicProtocol, groups[group].Protocol, groups[group].Err
}

// SetSessionTimeout sets the session timeout of a group's KIP-848 members.
func (c *Cluster) SetSessionTimeout(ctx context.Context, group string, timeout time.Duration) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "consumer.session.timeout.ms", Value: new(fmt.Sprint(timeout.Milliseconds()))},
		},
	}}
	return wait.Until(ctx, "the session timeout to be set", func(ctx context.Context) error {
		response, err := request.RequestWith(ctx, c.admin)
		if err != nil {
			return err
		}
		if len(response.Resources) != 1 {
			return fmt.Errorf("altered one group and was told of %d", len(response.Resources))
		}
		return kerr.ErrorForCode(response.Resources[0].ErrorCode)
	})
}

// ShardOf gives the partition of the offsets topic for a group with an ASCII name, by Java's String.hashCode.
func ShardOf(group string, shards int) int {
	var hash int32
	for _, letter := range group {
		hash = 31*hash + letter
	}
	return int(max(hash, -hash, 0)) % shards
}
