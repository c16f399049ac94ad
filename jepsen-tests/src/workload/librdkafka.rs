//! Producers, consumers and an admin client of librdkafka.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use loglane_checkers::{Action, Key, Outcome, Process};
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use tokio::task::JoinSet;

use super::echoes::Echoes;
use super::restarts::{self, Restarts};
use super::sends::{self, Draft, Sent};
use super::topics::{self, Change};
use super::{
    COPIER_GROUP, Client, MEMBERS_PER_GROUP, REQUEST_TIMEOUT, SESSION, TRIMMED, standing_partitions,
    standing_topics,
};
use crate::cluster::KAFKA_PORT;
use crate::payload;
use crate::run::Run;

const POLL: Duration = Duration::from_millis(300);
/// The `group.id` of the consumer that assigns itself partitions.
const NO_GROUP: &str = "no-group";
const PROTOCOLS: [&str; 2] = ["classic", "consumer"];

/// Waits are shortened, so that an outage is the cluster's and not the client's.
pub fn config(run: &Run) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", run.cluster.servers(KAFKA_PORT))
        .set("socket.timeout.ms", REQUEST_TIMEOUT.as_millis().to_string())
        .set("socket.connection.setup.timeout.ms", "3000")
        .set("reconnect.backoff.max.ms", "1000")
        .set("topic.metadata.refresh.interval.ms", "3000")
        .set("metadata.max.age.ms", "600000");
    config
}

pub async fn produce(client: Client) -> Result<()> {
    // After giving up on a record librdkafka starts a new epoch, and may then repeat others with any broker.
    let producer: FutureProducer<EpochLog> = config(&client.run)
        .set("debug", "eos")
        .set_log_level(RDKafkaLogLevel::Debug)
        .set("enable.idempotence", "true")
        .set("message.timeout.ms", "0")
        .set("request.timeout.ms", "2500")
        .set("linger.ms", "1")
        .create_with_context(EpochLog(client.run.clone()))?;
    // Dropping the last handle blocks for a while, and this thread drives every other client.
    let last = producer.clone();
    let sent = sends::send_bursts(client, producer).await;
    std::thread::spawn(move || drop(last));
    sent
}

/// Logs why a producer starts a new epoch, which is the first thing to know about a duplicate.
pub struct EpochLog(pub Arc<Run>);

impl ClientContext for EpochLog {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if matches!(facility, "ERRSEQ" | "UNKPID" | "FATAL") || message.contains("bumped epoch") {
            self.0.recorder.say(format_args!("librdkafka {facility} {message}"));
        }
    }
}

impl sends::Producer for FutureProducer<EpochLog> {
    const ROLE: &str = "a librdkafka producer";

    async fn enqueue(&self, draft: &Draft<'_>) -> Result<impl Future<Output = Sent> + Send + use<>> {
        let (key, body, header) = (draft.key(), draft.body(), payload::header(draft.value));
        let headers = OwnedHeaders::new().insert(Header { key: payload::HEADER, value: Some(&header) });
        let mut record = FutureRecord::to(draft.topic).partition(draft.index).headers(headers);
        (record.key, record.payload) = (key.as_ref(), body.as_ref());
        let delivery = self.send_result(record).map_err(|(error, _)| error);
        Ok(async move {
            let unknown = |error: &dyn std::fmt::Display| Outcome::Unknown(error.to_string());
            // Refused at once: the producer has met a fatal error.
            match delivery.map_err(|error| Outcome::Failed(error.to_string()))?.await {
                Ok(Ok(delivery)) => Ok(Some(delivery.offset).filter(|offset| *offset >= 0)),
                Ok(Err((error, _))) => Err(unknown(&error)),
                Err(cancelled) => Err(unknown(&cancelled)),
            }
        })
    }
}

fn group_of(protocol: &str) -> String {
    format!("queue-{protocol}")
}

/// Commits offset 0 for each group, so that no member has to ask where a log starts. If a rebalance overtakes that
/// question, librdkafka asks it again and goes back there, however far it has read since. It does so with any broker.
pub async fn commit_starts(run: &Run) -> Result<()> {
    let mut starts = TopicPartitionList::new();
    for (topic, index) in standing_partitions(run) {
        starts.add_partition_offset(topic.name, index, Offset::Offset(0))?;
    }
    let mut config = config(run);
    let commit = move || {
        for group in PROTOCOLS.map(group_of).into_iter().chain([COPIER_GROUP.to_owned()]) {
            let consumer: BaseConsumer = config.set("group.id", group).create()?;
            consumer.commit(&starts, CommitMode::Sync)?;
        }
        Ok(())
    };
    tokio::task::spawn_blocking(commit).await?
}

/// Starts the consumers, a thread each.
pub fn consume(client: &mut impl FnMut() -> Client, clients: &mut JoinSet<Result<()>>) {
    let assigned = client();
    clients.spawn_blocking(move || assign_and_seek(assigned));
    for protocol in PROTOCOLS {
        for seat in 0..MEMBERS_PER_GROUP {
            let member = client();
            clients.spawn_blocking(move || subscribe(member, protocol, seat));
        }
    }
}

/// Records what one consumer is given.
pub struct Witness {
    run: Arc<Run>,
    process: Process,
    group: String,
    /// The partitions that it has been given or has lost since this was last emptied.
    pub moved: Mutex<BTreeSet<Key>>,
    echoes: Mutex<Echoes>,
    restarts: Mutex<Restarts>,
}

impl ClientContext for Witness {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        let announces_restart = restarts::sign_in(message).is_some_and(|(topic, index, sign)| {
            self.restarts.lock().note(self.run.recorder.key(topic, index), sign)
        });
        // Why a consumer has moved is the first thing to know about a backward poll.
        if announces_restart || facility == "OFFSET" {
            self.run.recorder.say(format_args!("librdkafka of process {}: {message}", self.process));
        }
    }
}

impl ConsumerContext for Witness {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let (Rebalance::Assign(partitions) | Rebalance::Revoke(partitions)) = rebalance else { return };
        let partitions = partitions.elements();
        let keys =
            Vec::from_iter(partitions.iter().map(|it| self.run.recorder.key(it.topic(), it.partition())));
        self.echoes.lock().rebalanced(&keys);
        for key in keys {
            self.moved.lock().insert(key);
            if let Rebalance::Assign(_) = rebalance {
                let group = Some(self.group.clone());
                self.run
                    .recorder
                    .observe(self.process, Action::Assign { key, from: None, group, epoch: None });
            }
        }
    }
}

impl Witness {
    /// A consumer that is told that its offset is out of range starts again, which shows as a backward poll.
    pub fn consumer(run: &Arc<Run>, group: &str, config: &mut ClientConfig) -> Result<BaseConsumer<Self>> {
        let process = run.recorder.new_process(&format!("a librdkafka consumer of {group}"));
        config
            .set("group.id", group)
            .set("auto.offset.reset", "earliest")
            .set("enable.auto.offset.store", "false")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            .set_log_level(RDKafkaLogLevel::Debug);
        Ok(config.create_with_context(Self {
            run: run.clone(),
            process,
            group: group.to_owned(),
            moved: Mutex::default(),
            echoes: Mutex::default(),
            restarts: Mutex::default(),
        })?)
    }

    pub fn poll(consumer: &BaseConsumer<Self>) -> Option<BorrowedMessage<'_>> {
        let Self { run, process, group, echoes, restarts, .. } = &**consumer.context();
        let message = consumer.poll(POLL)?.ok()?;
        let header = message.headers().and_then(|headers| headers.try_get(0)?.value);
        let key = run.recorder.key(message.topic(), message.partition());
        let record = (message.offset(), payload::read(header, message.payload()));
        if echoes.lock().is_echo(key, record) {
            run.recorder
                .say(format_args!("librdkafka repeats {record:?} to process {process} after a rebalance"));
            return None;
        }
        if restarts.lock().is_restart(key, message.offset()) {
            run.recorder.say(format_args!("librdkafka restarts process {process} at {record:?}"));
            let group = Some(group.clone()).filter(|group| group != NO_GROUP);
            run.recorder.observe(*process, Action::Assign { key, from: None, group, epoch: None });
        }
        run.recorder.observe(*process, Action::Poll { key, records: vec![record] });
        Some(message)
    }
}

/// Closing waits for the coordinator, which may be out of reach for long.
pub fn close(consumer: BaseConsumer<Witness>) {
    std::thread::spawn(move || drop(consumer));
}

fn assign_and_seek(mut client: Client) -> Result<()> {
    let run = client.run.clone();
    let mut config = config(&run);
    config.set("enable.auto.commit", "false").set("debug", "topic,fetch");
    while run.is_on() {
        // A new one each time: librdkafka can deadlock at a change of leader, and would then never assign again.
        let consumer = Witness::consumer(&run, NO_GROUP, &mut config)?;
        let mut partitions = TopicPartitionList::new();
        for (topic, index, from) in client.pick_places() {
            partitions.add_partition_offset(topic, index, Offset::Offset(from))?;
            let assign = Action::Assign {
                key: run.recorder.key(topic, index),
                from: Some(from),
                group: None,
                epoch: None,
            };
            run.recorder.observe(consumer.context().process, assign);
        }
        consumer.assign(&partitions)?;
        let until = client.leaving_time();
        while run.is_on() && run.recorder.now() < until {
            Witness::poll(&consumer);
        }
        close(consumer);
    }
    Ok(())
}

pub fn member_config(run: &Run, protocol: &str) -> ClientConfig {
    let session = SESSION.as_millis().to_string();
    let mut config = config(run);
    config
        .set("group.protocol", protocol)
        .set("max.poll.interval.ms", &session)
        .set("auto.commit.interval.ms", "1000")
        .set("debug", "fetch");
    if protocol == "classic" {
        let strategy = if run.plan.seed.is_multiple_of(2) { "range" } else { "cooperative-sticky" };
        config.set("session.timeout.ms", &session).set("heartbeat.interval.ms", "500");
        config.set("partition.assignment.strategy", strategy);
    }
    config
}

fn subscribe(mut client: Client, protocol: &str, seat: usize) -> Result<()> {
    let run = client.run.clone();
    // A trim that passes a member would make it ask where the log starts: see `commit_starts`.
    let names = standing_topics(&run).into_iter().map(|topic| topic.name);
    let topics: Vec<_> = names.filter(|name| *name != TRIMMED.name).collect();
    while run.is_on() {
        let mut config = member_config(&run, protocol);
        let consumer = Witness::consumer(&run, &group_of(protocol), &mut config)?;
        consumer.subscribe(&topics)?;
        let until = client.leaving_time();
        while run.is_on() && run.recorder.now() < until {
            if client.is_paused(seat) {
                std::thread::sleep(POLL);
            } else if let Some(message) = Witness::poll(&consumer) {
                // This fails only if the partition has just been taken away.
                _ = consumer.store_offset_from_message(&message);
            }
        }
        close(consumer);
    }
    Ok(())
}

pub async fn change_topics(client: Client) -> Result<()> {
    let admin: AdminClient<DefaultClientContext> = config(&client.run).create()?;
    topics::churn(client, "kafka", &admin).await;
    std::thread::spawn(move || drop(admin));
    Ok(())
}

impl topics::Admin for AdminClient<DefaultClientContext> {
    async fn change(&self, topic: &str, change: Change) -> Result<()> {
        let options = AdminOptions::new()
            .operation_timeout(Some(REQUEST_TIMEOUT))
            .request_timeout(Some(REQUEST_TIMEOUT * 2));
        let results = match change {
            Change::Create(count) => {
                self.create_topics(&[NewTopic::new(topic, count, TopicReplication::Fixed(-1))], &options)
                    .await
            }
            Change::Grow(count) => {
                self.create_partitions(&[NewPartitions::new(topic, count as usize)], &options).await
            }
            Change::Delete => self.delete_topics(&[topic], &options).await,
        };
        crate::wire::only(results?)?.map(drop).map_err(|(_, code)| anyhow!(code))
    }
}
