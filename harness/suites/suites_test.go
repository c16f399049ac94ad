package suites

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

func TestLoglaneMustDoAsWellAsKafka(t *testing.T) {
	pass, skip, fail := result{Outcome: passed}, result{Outcome: skipped}, result{Outcome: failed}
	answer := func(lines ...string) result { return result{Outcome: passed, Answer: lines} }
	for _, c := range []struct {
		name        string
		ours, kafka result
		want        verdict
	}{
		{"kgo/TestA", pass, result{}, passes},
		{"kgo/TestA", fail, pass, worse},
		{"kgo/TestA", skip, pass, worse},
		{"kgo/TestA", fail, skip, worse},
		{"kgo/TestA", result{}, pass, worse},
		{"kgo/TestA", skip, skip, bothSkip},
		{"kgo/TestA", fail, fail, failsOnKafka},
		{"kgo/TestA", answer("skipped TestA/848"), pass, worse},
		{"kgo/TestShareGroup", result{}, result{}, leftOut},
		{"kadm/Lag", answer("#1.Lag = 2"), answer("#1.Lag = 3"), worse},
		{"kadm/Lag", answer("#1.Lag = 2"), answer("#1.Lag = 2", "#2.Lag = 2"), worse},
		{"kadm/Lag", answer("#1.LeaderEpoch = 2", "#1.ErrMessage = a"), answer("#1.LeaderEpoch = 0", "#1.ErrMessage = b"), passes},
		{"kadm/Lag", answer("#1.LeaderEpoch = -1"), answer("#1.LeaderEpoch = 0"), worse},
		{"kadm/ApiVersions", answer("a"), answer("a", "#1[ShareFetch] = 1 to 2"), differs},
		{"kadm/ApiVersions", answer("a"), answer("a", "#1[Fetch] = 4 to 18"), worse},
	} {
		if got, _ := judge(c.name, c.ours, c.kafka); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAnswersShowEveryFieldAndErrorCode(t *testing.T) {
	value := kadm.ResourceConfigs{{Name: "t", Err: &kadm.AuthError{Err: kerr.TopicAuthorizationFailed}}}
	want := []string{"[t].Configs = empty", "[t].Err = TOPIC_AUTHORIZATION_FAILED", "[t].ErrMessage = ", "[t].Name = t"}
	if got := flatten("", reflect.ValueOf(value)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestRunnerThatDiesOrSaysNothingHasFailed(t *testing.T) {
	run, killed := rdkafkaRun{name: "0001_a"}, errors.New("signal: killed")
	summary := func(state string) string { return "| 0001_a  | " + state + " |   1.0s | why\n" }
	part := rdkafkaRun{name: run.name, subtest: "part"}
	for i, c := range []struct {
		got  result
		want outcome
	}{
		{run.result(summary("PASSED"), nil), passed},
		{run.result(summary("SKIPPED"), nil), skipped},
		{run.result(summary("FAILED"), nil), failed},
		{run.result(summary("PASSED"), killed), failed},
		{run.result("", nil), failed},
		{part.result("[ part:7: PASS (1s) ]\n"+summary("PASSED"), nil), passed},
		{part.result(summary("PASSED"), nil), skipped},
		{part.result("[ part:7: SKIP: why ]\n"+summary("PASSED"), nil), skipped},
		{goResult("TestA", "--- PASS: TestA (1s)\n", nil), passed},
		{goResult("TestA", "--- SKIP: TestA (1s)\n", nil), skipped},
		{goResult("TestA", "--- PASS: TestA (1s)\n", killed), failed},
		{goResult("TestA", "--- PASS: TestAB (1s)\n", nil), failed},
	} {
		if c.got.Outcome != c.want {
			t.Errorf("case %d: got %v", i, c.got)
		}
	}
}

func TestEveryKadmMethodIsCalledOrLeftOutByName(t *testing.T) {
	stories := allCalls()
	for _, test := range kadmTests() {
		if _, method, _ := strings.Cut(test.name, "/"); (stories[method] == nil) != isLeftOut(test.name) {
			t.Errorf("%s needs either a story or an exception", method)
		}
	}
}

func TestEveryExceptionIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range exceptions {
		for _, name := range e.tests {
			if !strings.Contains(string(page), "`"+name+"`") {
				t.Errorf("docs/compatibility.md does not name %s", name)
			}
		}
	}
}
