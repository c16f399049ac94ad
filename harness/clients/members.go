package clients

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"time"
)

//go:embed Members.java
var javaHost string

//go:embed members.py
var pythonHost string

// HostCommand returns the command line of a process that holds many group members of one client. It takes the
// bootstrap address as its argument, and reads these lines:
//
//	ID start SUBSCRIPTION NAME=VALUE...   a subscription is topics separated by commas, or a regex starting with ^
//	ID subscribe SUBSCRIPTION
//	ID unsubscribe
//	ID stall                              polls no more until the next line for this member; not for franz-go.
//	                                      A gRPC member hangs in its handler at the next record, until resume.
//	ID resume
//	ID close
//
// It reports each event in a single write, and a callback's before that returns. Hosts that share a pipe therefore
// give their events in an order that respects cause and effect.
//
//	ID assigned|revoked|lost TOPIC/PARTITION...
//	ID record|committed TOPIC/PARTITION OFFSET
//	ID stream NODE                        gRPC: a stream has started on this node
//	ID stalled                            gRPC: the handler hangs
//	ID error TEXT
//	ID closed
func HostCommand(ctx context.Context, client string) ([]string, error) {
	return program{"Members", javaHost, pythonHost, FranzHostCommand, GRPCHostCommand}.command(ctx, client)
}

// Member describes a member of a group. A zero field leaves the client's default.
type Member struct {
	Client string
	// Protocol is classic or consumer.
	Protocol string
	// Assignor is the name by which the broker knows it.
	Assignor string
	// Commit is auto, sync or async.
	Commit string
	// Reset is auto.offset.reset as the Java client spells it.
	Reset    string
	Instance string
	// Session is for the classic protocol; on the other it is the group's.
	Session, MaxPoll, MetadataAge time.Duration
}

// OwnAssignor is a classic assignor in Members.java, which gives everything to one member.
const OwnAssignor = "first-takes-all"

var javaAssignors = map[string]string{
	"range":              "org.apache.kafka.clients.consumer.RangeAssignor",
	"roundrobin":         "org.apache.kafka.clients.consumer.RoundRobinAssignor",
	"sticky":             "org.apache.kafka.clients.consumer.StickyAssignor",
	"cooperative-sticky": "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
	OwnAssignor:          "Members$FirstTakesAll",
}

// Settings returns the NAME=VALUE part of the member's start line.
func (m Member) Settings(group string) string {
	var settings []string
	set := func(name, value string) {
		if value != "" && value != "0" {
			settings = append(settings, name+"="+value)
		}
	}
	milliseconds := func(d time.Duration) string { return fmt.Sprint(d.Milliseconds()) }
	assignor, reset, metadataAge := m.Assignor, m.Reset, "metadata.max.age.ms"
	if m.Client == Librdkafka {
		reset, metadataAge = strings.Replace(reset, "none", "error", 1), "topic.metadata.refresh.interval.ms"
		// As in Java. Its default of 10 s could sit out a short session.
		set("reconnect.backoff.max.ms", "1000")
		// It may put its question for a new coordinator to the node that has just died, and then wait this long.
		set("socket.timeout.ms", "5000")
	}
	set("group.id", group)
	set("group.protocol", m.Protocol)
	set("group.instance.id", m.Instance)
	set("commit", m.Commit)
	set("auto.commit.interval.ms", "200")
	set("auto.offset.reset", reset)
	set("max.poll.interval.ms", milliseconds(m.MaxPoll))
	set(metadataAge, milliseconds(m.MetadataAge))
	if m.Protocol == "consumer" {
		set("group.remote.assignor", assignor)
		return strings.Join(settings, " ")
	}
	if m.Client == Java {
		assignor = javaAssignors[assignor]
	}
	set("partition.assignment.strategy", assignor)
	set("session.timeout.ms", milliseconds(m.Session))
	// Each round of a classic rebalance waits for a heartbeat.
	set("heartbeat.interval.ms", "300")
	return strings.Join(settings, " ")
}
