package suites

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var accessCalls = calls{
	"CreateACLs": func(f *fixture) {
		f.see(f.CreateACLs(f.ctx, f.grant("User:ada")))
		f.see(f.CreateACLs(f.ctx, f.grant("User:ada")))
		f.see(f.CreateACLs(f.ctx, f.grant("ada")))
	},
	"DescribeACLs": func(f *fixture) {
		f.must(f.CreateACLs(f.ctx, f.grant("User:ada")))
		f.settle()
		f.see(f.DescribeACLs(f.ctx, f.filter(kadm.ACLPatternMatch)))
		f.see(f.DescribeACLs(f.ctx, f.filter(kadm.ACLPatternLiteral)))
	},
	"DeleteACLs": func(f *fixture) {
		f.must(f.CreateACLs(f.ctx, f.grant("User:ada")))
		f.see(f.DeleteACLs(f.ctx, f.filter(kadm.ACLPatternMatch)))
		f.see(f.DeleteACLs(f.ctx, f.filter(kadm.ACLPatternMatch)))
	},
	"AlterUserSCRAMs": func(f *fixture) {
		remove := []kadm.DeleteSCRAM{{User: f.id, Mechanism: kadm.ScramSha512}}
		f.see(f.AlterUserSCRAMs(f.ctx, remove, nil))
		f.see(f.AlterUserSCRAMs(f.ctx, nil, f.credential()))
		f.see(f.AlterUserSCRAMs(f.ctx, remove, nil))
	},
	"DescribeUserSCRAMs": func(f *fixture) {
		f.must(f.AlterUserSCRAMs(f.ctx, nil, f.credential()))
		f.settle()
		f.see(f.DescribeUserSCRAMs(f.ctx, f.id, f.missing))
		f.see(own(f, func() (kadm.DescribedUserSCRAMs, error) { return f.DescribeUserSCRAMs(f.ctx) }))
	},
	"AlterClientQuotas":         func(f *fixture) { alterQuotas(f, f.AlterClientQuotas) },
	"ValidateAlterClientQuotas": func(f *fixture) { alterQuotas(f, f.ValidateAlterClientQuotas) },
	"DescribeClientQuotas": func(f *fixture) {
		f.must(f.AlterClientQuotas(f.ctx, f.quota("client-id", "consumer_byte_rate", 1e6)))
		f.settle()
		f.seeQuotas("client-id")
		f.seeQuotas("user")
		f.seeQuotas("unheard")
	},
}

// grant lets a principal read every topic of the story.
func (f *fixture) grant(principal string) *kadm.ACLBuilder {
	return kadm.NewACLs().Topics(f.prefix).ResourcePatternType(kadm.ACLPatternPrefixed).Allow(principal).Operations(kadm.OpRead)
}

func (f *fixture) filter(pattern kadm.ACLPattern) *kadm.ACLBuilder {
	return kadm.NewACLs().Topics(f.topic).ResourcePatternType(pattern).Allow().AllowHosts().Operations(kadm.OpAny)
}

func (f *fixture) credential() []kadm.UpsertSCRAM {
	return []kadm.UpsertSCRAM{{User: f.id, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "test"}}
}

func (f *fixture) quota(entity, key string, value float64) []kadm.AlterClientQuotaEntry {
	return []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: entity, Name: &f.id}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: key, Value: value}},
	}}
}

func (f *fixture) seeQuotas(entity string) {
	filter := []kadm.DescribeClientQuotaComponent{{Type: entity, MatchName: &f.id, MatchType: kmsg.QuotasMatchTypeExact}}
	f.see(f.DescribeClientQuotas(f.ctx, true, filter))
}

func alterQuotas(f *fixture, alter func(context.Context, []kadm.AlterClientQuotaEntry) (kadm.AlteredClientQuotas, error)) {
	f.see(alter(f.ctx, f.quota("user", "producer_byte_rate", 1e6)))
	f.see(alter(f.ctx, f.quota("user", "producer_byte_rate", -1)))
	f.see(alter(f.ctx, f.quota("user", "no_such_rate", 1)))
	f.see(alter(f.ctx, f.quota("unheard", "producer_byte_rate", 1)))
	f.settle()
	f.seeQuotas("user")
}
