package scenario

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// secured is a cluster with TLS on every port. Its super user is root, and app may use what is named app-*.
type secured struct{ *cluster.Cluster }

// Security has Kafka's tools manage a user and its ACLs, and three clients log in as that user by SCRAM over TLS.
func Security(ctx context.Context, options cluster.Options) error {
	options = options.With("offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3")
	options.TLS, options.Unstarted = true, true
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		s := &secured{Cluster: c}
		for _, step := range []struct {
			name string
			run  func(context.Context) error
		}{
			{"three nodes form a cluster over mutual TLS", s.start},
			{"kafka-configs and kafka-acls add a user and its ACLs", s.admit},
			{"franz-go", s.franz},
			{"librdkafka", s.librdkafka},
			{"Java", s.java},
			{"kafka-acls and kafka-configs take them away", s.expel},
		} {
			if err := step.run(ctx); err != nil {
				return fmt.Errorf("%s: %w", step.name, err)
			}
			log.Printf("ok: %s", step.name)
		}
		return nil
	})
}

func (s *secured) path(name string) string { return filepath.Join(s.Dir, name) }

func (s *secured) writeFiles() error {
	properties := func(mechanism, module, user, password string) string {
		return fmt.Sprintf("security.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location=%s\nsasl.mechanism=%s\n"+
			"sasl.jaas.config=org.apache.kafka.common.security.%s required username=%q password=%q;\n",
			s.AuthorityFile(), mechanism, module, user, password)
	}
	for name, text := range map[string]string{
		"users":           "root:root-secret\n",
		"root.properties": properties("PLAIN", "plain.PlainLoginModule", "root", "root-secret"),
		"app.properties":  properties("SCRAM-SHA-512", "scram.ScramLoginModule", "app", "app-secret"),
	} {
		if err := os.WriteFile(s.path(name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (s *secured) start(ctx context.Context) error {
	if err := s.writeFiles(); err != nil {
		return err
	}
	for _, node := range s.Nodes {
		node.Wrapper = []string{"env", "LOGLANE_SUPER_USERS=" + s.path("users")}
	}
	if err := cluster.Start(ctx, s.Nodes...); err != nil {
		return err
	}
	root, err := s.login("root", "root-secret")
	if err != nil {
		return err
	}
	defer root.Close()
	err = wait.Until(ctx, "every node to serve", func(ctx context.Context) error {
		brokers, err := kadm.NewClient(root).ListBrokers(ctx)
		if err == nil && len(brokers) < len(s.Nodes) {
			err = fmt.Errorf("only %d do", len(brokers))
		}
		return err
	})
	if err != nil {
		return err
	}
	created, err := kadm.NewClient(root).CreateTopics(ctx, 3, -1, nil, "app-franz", "app-librdkafka", "app-java", "payroll")
	return errors.Join(err, created.Error())
}

func (s *secured) login(user, password string, options ...kgo.Opt) (*kgo.Client, error) {
	login := kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
	return s.Client(append(options, login)...)
}

// tool runs one of Kafka's tools as a user.
func (s *secured) tool(ctx context.Context, user, class, arguments string, patterns ...string) error {
	names := strings.NewReplacer("CONFIG", s.path(user+".properties"))
	run := clients.Tools{Bootstrap: s.Bootstrap(), Names: names, Input: "hello\n"}
	_, err := run.Run(ctx, class, "--command-config CONFIG "+arguments, patterns...)
	return err
}

func (s *secured) admit(ctx context.Context) error {
	both := "SCRAM-SHA-256=[password=app-secret],SCRAM-SHA-512=[iterations=8192,password=app-secret]"
	return errors.Join(
		s.tool(ctx, "root", configsTool, "--alter --entity-type users --entity-name app --add-config "+both, "Completed updating config for user app"),
		s.tool(ctx, "root", configsTool, "--describe --entity-type users", "SCRAM-SHA-256=iterations=4096", "SCRAM-SHA-512=iterations=8192"),
		s.tool(ctx, "root", "AclCommand", "--add --allow-principal User:app --producer --consumer --resource-pattern-type prefixed "+
			"--topic app- --group app- --transactional-id app-", "Adding ACLs"),
		s.tool(ctx, "root", "AclCommand", "--list --resource-pattern-type match --topic app-java",
			`name=app-, patternType=PREFIXED`, `principal=User:app, host=\*, operation=WRITE, permissionType=ALLOW`),
	)
}

// refused checks that franz-go cannot produce, for this reason.
func (s *secured) refused(ctx context.Context, password, topic string, reason error) error {
	client, err := s.login("app", password)
	if err != nil {
		return err
	}
	defer client.Close()
	if err = client.Ping(ctx); err == nil {
		err = client.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr()
	}
	if !errors.Is(err, reason) {
		return fmt.Errorf("producing to %s: want %w, got %v", topic, reason, err)
	}
	return nil
}

func (s *secured) franz(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	client, err := s.login("app", "app-secret", kgo.ConsumerGroup("app-franz"), kgo.ConsumeTopics("app-franz"))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "app-franz", Value: []byte("hello")}).FirstErr(); err != nil {
		return err
	}
	fetches := client.PollFetches(ctx)
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "hello" {
		return fmt.Errorf("read %v (%v)", records, fetches.Err())
	}
	return errors.Join(
		client.CommitUncommittedOffsets(ctx),
		s.refused(ctx, "app-secret", "payroll", kerr.TopicAuthorizationFailed),
		s.refused(ctx, "a-guess", "app-franz", kerr.SaslAuthenticationFailed),
	)
}

func (s *secured) librdkafka(ctx context.Context) error {
	for topic, want := range map[string]string{"app-librdkafka": "b'hello'", "payroll": "TRANSACTIONAL_ID_AUTHORIZATION_FAILED"} {
		output, err := clients.LibrdkafkaEcho(ctx, topic, "bootstrap.servers="+s.Bootstrap(), "security.protocol=SASL_SSL",
			"ssl.ca.location="+s.AuthorityFile(), "sasl.mechanism=SCRAM-SHA-512", "sasl.username=app", "sasl.password=app-secret")
		if !strings.Contains(output, want) {
			return fmt.Errorf("%s (%v): want %s in:\n%s", topic, err, want, output)
		}
	}
	return nil
}

func (s *secured) java(ctx context.Context) error {
	return errors.Join(
		s.tool(ctx, "app", "ConsoleProducer", "--topic app-java"),
		s.tool(ctx, "app", "consumer.ConsoleConsumer", "--topic app-java --group app-java --from-beginning --max-messages 1", "(?m)^hello$"),
		s.tool(ctx, "app", "ConsoleProducer", "--topic payroll", "TopicAuthorizationException"),
	)
}

func (s *secured) expel(ctx context.Context) error {
	return errors.Join(
		s.tool(ctx, "root", "AclCommand", "--remove --force --resource-pattern-type prefixed --topic app-"),
		s.refused(ctx, "app-secret", "app-franz", kerr.TopicAuthorizationFailed),
		s.tool(ctx, "root", configsTool, "--alter --entity-type users --entity-name app --delete-config SCRAM-SHA-256", "Completed updating config for user app"),
		s.refused(ctx, "app-secret", "app-franz", kerr.SaslAuthenticationFailed),
	)
}
