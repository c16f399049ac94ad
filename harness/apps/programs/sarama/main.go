// Sarama on the tour that tour.go describes. It is a module of its own, so that the harness does not depend on it.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
)

func main() {
	sarama.Logger = log.Default()
	count, err := strconv.Atoi(os.Args[3])
	check(err)
	t := tour{brokers: strings.Split(os.Args[1], ","), name: os.Args[2], count: count}
	source, target := t.name+".in", t.name+".out"
	t.create(source, target)
	t.write(source)
	t.copy(t.read(source, t.name+".readers"), target)
	for _, record := range t.read(target, t.name+".printers") {
		fmt.Printf("%s\n", record.Value)
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

type tour struct {
	brokers []string
	name    string
	count   int
}

func newConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Compression = sarama.CompressionZSTD
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	return config
}

func (t tour) create(topics ...string) {
	admin, err := sarama.NewClusterAdmin(t.brokers, newConfig())
	check(err)
	for _, topic := range topics {
		check(admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 3, ReplicationFactor: 3}, false))
	}
	check(admin.Close())
}

func (t tour) write(topic string) {
	producer, err := sarama.NewSyncProducer(t.brokers, newConfig())
	check(err)
	var messages []*sarama.ProducerMessage
	for number := range t.count {
		text := sarama.StringEncoder(strconv.Itoa(number))
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: text, Value: text})
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

// read reads in a group, which commits when it is closed.
func (t tour) read(topic, group string) (records []*sarama.ConsumerMessage) {
	consumer, err := sarama.NewConsumerGroup(t.brokers, group, newConfig())
	check(err)
	ctx, stop := context.WithCancel(context.Background())
	arrivals, stopped := make(handler), make(chan struct{})
	go func() {
		for ctx.Err() == nil {
			check(consumer.Consume(ctx, []string{topic}, arrivals))
		}
		close(stopped)
	}()
	for range t.count {
		records = append(records, <-arrivals)
	}
	stop()
	<-stopped
	check(consumer.Close())
	return records
}

type handler chan *sarama.ConsumerMessage

func (handler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (handler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		select {
		case h <- record:
			session.MarkMessage(record, "")
		case <-session.Context().Done():
		}
	}
	return nil
}

func (t tour) copy(records []*sarama.ConsumerMessage, topic string) {
	config := newConfig()
	config.Producer.Transaction.ID = t.name
	producer, err := sarama.NewSyncProducer(t.brokers, config)
	check(err)
	var aborted, copies []*sarama.ProducerMessage
	for _, record := range records {
		key := sarama.ByteEncoder(record.Key)
		aborted = append(aborted, &sarama.ProducerMessage{Topic: topic, Key: key, Value: sarama.StringEncoder("aborted")})
		copies = append(copies, &sarama.ProducerMessage{Topic: topic, Key: key, Value: sarama.ByteEncoder(record.Value)})
	}
	check(producer.BeginTxn())
	check(producer.SendMessages(aborted))
	check(producer.AbortTxn())

	check(producer.BeginTxn())
	check(producer.SendMessages(copies))
	for _, record := range records {
		check(producer.AddMessageToTxn(record, t.name+".copiers", nil))
	}
	check(producer.CommitTxn())
	check(producer.Close())
}
