package suites

import (
	"regexp"
	"slices"
	"strings"
)

// exception is a deliberate difference from Kafka. docs/compatibility.md lists each by name.
type exception struct {
	reason string
	// tests are names, without their suite unless it matters.
	tests []string
	// With neither of the next two, the tests are not run. lines matches those of the answers that may differ.
	lines *regexp.Regexp
	// setting is a default of Kafka's that the tests rely on, and that Loglane is given for them.
	setting string
}

var exceptions = []exception{
	{reason: "no share groups", tests: []string{
		"0170_share_consumer_subscription", "0171_share_consumer_consume", "0172_share_consumer_acknowledge",
		"0173_share_consumer_commit_async", "0174_share_consumer_concurrency", "0175_share_consumer_groups",
		"0176_share_consumer_commit_sync", "0177_share_consumer_transactions", "0178_share_consumer_close",
		"0179_share_consumer_destroy", "0180_share_consumer_config", "0181_share_consumer_topic_delete",
		"0184_share_consumer_topic_recreate", "0185_share_consumer_max_poll_interval",
		"TestShareGroup", "TestShareGroupETL", "TestShareGroupAckOnClose", "TestShareGroupOffsetsAdmin",
		"TestConsumeRegexShareSkipsInternal",
		"DescribeShareGroups", "DescribeShareGroupOffsets", "AlterShareGroupOffsets", "DeleteShareGroupOffsets",
		"FindShareCoordinators",
	}},
	{
		reason: "a new group does not wait for more members", setting: "group.initial.rebalance.delay.ms=3000",
		tests: []string{
			"librdkafka-classic/0089_max_poll_interval", "0102_static_group_rebalance", "0113_cooperative_rebalance/l_unsubscribe",
			"0113_cooperative_rebalance/n_wildcard", "0113_cooperative_rebalance/t_max_poll_interval_exceeded",
		},
	},
	{
		reason: "members hear of a rebalance within 100 ms", setting: "group.consumer.heartbeat.interval.ms=5000",
		tests: []string{"librdkafka-consumer/0113_cooperative_rebalance/u_multiple_subscription_changes"},
	},
	{
		reason: "the topics of a pattern come in the same assignment as those subscribed to by name",
		tests:  []string{"librdkafka-consumer/0045_resubscribe_with_regex/do_test_resubscribe_with_regex"},
	},
	{reason: "no delegation tokens", tests: []string{
		"CreateDelegationToken", "RenewDelegationToken", "ExpireDelegationToken", "DescribeDelegationTokens",
	}},
	{
		reason: "no share or streams groups, delegation tokens or client telemetry", tests: []string{"ApiVersions"},
		lines: regexp.MustCompile(`^Kafka .*(Share|Streams|DelegationToken|Telemetry)`),
	},
	{
		reason: "nodes are added and removed with Loglane's own commands", tests: []string{"ApiVersions"},
		lines: regexp.MustCompile(`^Kafka .*\[((Add|Remove)RaftVoter|Unregister(Broker|Controller))\]`),
	},
	{
		reason: "two defaults differ", tests: []string{"DescribeTopicConfigs"},
		lines: regexp.MustCompile(`Configs\[(flush\.messages|max\.decompressed\.message\.bytes)\].*\.Value = `),
	},
	{
		reason: "every default is among its config's synonyms", tests: []string{"DescribeTopicConfigs"},
		lines: regexp.MustCompile(`Configs\[(errors\.|flush\.ms|\w+\.replication\.|remote\.|retention\.ms|segment\.(jitter\.)?ms).*\]\.Synonyms`),
	},
}

func exceptionsOf(name string) []exception {
	_, short, _ := strings.Cut(name, "/")
	return slices.DeleteFunc(slices.Clone(exceptions), func(e exception) bool {
		return !slices.Contains(e.tests, name) && !slices.Contains(e.tests, short)
	})
}

func isLeftOut(name string) bool {
	return slices.ContainsFunc(exceptionsOf(name), func(e exception) bool { return e.lines == nil && e.setting == "" })
}

func settingFor(name string) string {
	var settings []string
	for _, e := range exceptionsOf(name) {
		settings = append(settings, e.setting)
	}
	return strings.TrimSpace(strings.Join(settings, " "))
}

func isExcused(name, line string) bool {
	return slices.ContainsFunc(exceptionsOf(name), func(e exception) bool { return e.lines != nil && e.lines.MatchString(line) })
}

func reasons(name string) string {
	var all []string
	for _, e := range exceptionsOf(name) {
		all = append(all, e.reason)
	}
	return strings.Join(all, "; ")
}
