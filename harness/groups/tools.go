package groups

import (
	"fmt"
	"strings"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

const (
	groupsTool  = "consumer.group.ConsumerGroupCommand"
	configsTool = "ConfigCommand"
	consoleTool = "consumer.ConsoleConsumer"
)

// useTools runs Kafka's own tools on a live group, and then on the same group when it is empty.
func useTools(g *group, cast []clients.Member) {
	g.joinAll(cast)
	g.settle()
	g.awaitCommits()
	if !g.ok() {
		return
	}
	protocol, assignor, end := cast[0].Protocol, cast[0].Assignor, g.logs[0].end
	var members []string
	for _, m := range g.members {
		members = append(members, fmt.Sprintf(`GROUP .*127\.0\.0\.1 +%s +2 .*TOPIC:\d,\d`, m.id))
	}
	describe := "--describe --group GROUP "
	g.tool(groupsTool, "--list --state stable --type "+protocol, "(?i)GROUP +"+protocol+" +Stable")
	g.tool(groupsTool, describe, fmt.Sprintf(`GROUP +TOPIC +5 +%d +%[1]d +0 +\S+ +/127\.0\.0\.1`, end))
	g.tool(groupsTool, describe+"--members --verbose", members...)
	g.tool(groupsTool, describe+"--state --verbose", "GROUP .* "+assignor+" +Stable .* 3")
	g.tool(groupsTool, "--delete --group GROUP", "GroupNotEmptyException")
	g.tool(groupsTool, "--delete-offsets --group GROUP --topic TOPIC", "(?i)subscribed")
	g.readOffsetsTopic("OffsetsMessageFormatter", fmt.Sprintf(`"group":"GROUP","topic":"TOPIC","partition":5.*"offset":%d,`, end))
	if protocol == classic {
		g.readOffsetsTopic("GroupMetadataMessageFormatter", `"group":"GROUP".*"protocol":"`+assignor+`".*"clientId":"`+g.members[0].id)
	} else {
		entity := " --entity-type groups --entity-name GROUP"
		g.tool(configsTool, "--alter --add-config consumer.session.timeout.ms=50000"+entity, "Completed")
		g.tool(configsTool, "--describe --entity-type groups", `GROUP are:\s+consumer.session.timeout.ms=50000`)
		g.tool(configsTool, "--alter --delete-config consumer.session.timeout.ms"+entity, "Completed")
		g.tool(configsTool, "--describe --all"+entity, "consumer.session.timeout.ms=45000")
	}

	g.leave(g.members...)
	g.tool(groupsTool, "--reset-offsets --group GROUP --all-topics --shift-by -1 --execute", fmt.Sprint("GROUP +TOPIC +5 +", end-1))
	g.tool(groupsTool, "--delete-offsets --group GROUP --topic TOPIC:0", "Successful")
	g.expectOffsets(partitionsPerTopic-1, end-1)
	g.tool(groupsTool, "--delete --group GROUP", "was successful")
	g.expectOffsets(0, 0)
}

func (g *group) expectOffsets(count int, each int64) {
	committed, err := g.cluster.Committed(g.ctx, g.name, g.topic)
	g.check(err)
	g.expect(len(committed) == count && committed.Sum() == int64(count)*each, "want %d offsets of %d, not %v", count, each, committed)
}

// readOffsetsTopic puts the group's partition of the offsets topic through a formatter.
func (g *group) readOffsetsTopic(formatter, pattern string) {
	shard, end := g.shard()
	g.tool(consoleTool, fmt.Sprintf("--topic %s --partition %d --offset earliest --max-messages %d --timeout-ms 20000 --formatter %s",
		cluster.OffsetsTopic, shard, end, "org.apache.kafka.tools.consumer."+formatter),
		pattern, fmt.Sprintf("Processed a total of %d messages", end))
}

// tool runs one of Kafka's tools, whose output must match the patterns. GROUP and TOPIC stand for the case's own.
func (g *group) tool(class, arguments string, patterns ...string) {
	if g.ok() {
		tools := clients.Tools{Bootstrap: g.cluster.Bootstrap(), Names: strings.NewReplacer("GROUP", g.name, "TOPIC", g.topic)}
		_, err := tools.Run(g.ctx, class, arguments, patterns...)
		g.check(err)
	}
}
