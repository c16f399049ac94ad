//! What clients do during a run.

mod copier;
mod echoes;
mod grpc;
mod librdkafka;
mod members;
mod offsets;
mod restarts;
mod sends;
mod topics;
mod transactions;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

pub use self::librdkafka::commit_starts;
use crate::recorder::Transacted;
use crate::run::Run;
use crate::wire::{Wire, check, text, topic_name};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Workload {
    /// librdkafka: idempotent producers, a consumer that assigns and seeks, and a churning group of each protocol.
    Queue,
    /// The same through gRPC, and topic changes too.
    Grpc,
    /// Commits and reads of offsets, as registers.
    Offsets,
    /// Members of both protocols that also commit after they have lost their place.
    Fencing,
    /// Topics are created, written, grown and deleted.
    Topics,
    /// A compacted topic, and one whose start is trimmed.
    Cleaning,
    /// librdkafka: transactions on all those topics, and a group that copies the queue exactly once.
    Transactions,
}

/// A topic that lasts for the whole run.
pub struct Topic {
    pub name: &'static str,
    pub partitions: i32,
    compacted: bool,
}

pub const QUEUE: Topic = Topic { name: "queue", partitions: 6, compacted: false };
const ROWS: Topic = Topic { name: "rows", partitions: 2, compacted: true };
const TRIMMED: Topic = Topic { name: "trimmed", partitions: 1, compacted: false };
const COPIES: Topic = Topic { name: "copies", partitions: 1, compacted: false };

const COMPACTION: [(&str, &str); 5] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "5000"),
    ("max.compaction.lag.ms", "2000"),
    ("min.cleanable.dirty.ratio", "0.01"),
    ("segment.ms", "2000"),
];

pub const REGISTER_GROUP: &str = "registers";
pub const COPIER_GROUP: &str = "copiers";

/// How long a group member may be silent or idle.
pub const SESSION: Duration = Duration::from_secs(4);
/// How long a client waits for one answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// A copier's transaction timeout, which outlasts a pause.
pub const LONGEST_TRANSACTION: Duration = SESSION.saturating_mul(3);
const MEMBERS_PER_GROUP: usize = 2;

fn standing_topics(run: &Run) -> Vec<&'static Topic> {
    let mut topics = vec![&QUEUE];
    if run.plan.workloads.contains(&Workload::Cleaning) {
        topics.extend([&ROWS, &TRIMMED]);
    }
    topics.extend(run.plan.has_transactions().then_some(&COPIES));
    topics
}

pub fn standing_partitions(run: &Run) -> Vec<(&'static Topic, i32)> {
    standing_topics(run)
        .into_iter()
        .flat_map(|topic| (0..topic.partitions).map(move |index| (topic, index)))
        .collect()
}

pub async fn create_topics(run: &Run) -> Result<()> {
    let config = |&(name, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let topics = standing_topics(run).into_iter().map(|topic| {
        CreatableTopic::default()
            .with_name(topic_name(topic.name))
            .with_num_partitions(topic.partitions)
            .with_replication_factor(run.plan.replicas as i16)
            .with_configs(COMPACTION.iter().filter(|_| topic.compacted).map(config).collect())
    });
    let request = CreateTopicsRequest::default().with_timeout_ms(8000).with_topics(topics.collect());
    for topic in Wire::default().call(run.cluster.anyone(), 7, &request).await?.topics {
        if topic.error_code != ResponseError::TopicAlreadyExists.code() {
            check(topic.error_code).map_err(|error| error.context(format!("{:?}", topic.error_message)))?;
        }
    }
    // librdkafka gives up on a topic that a node which is behind calls unknown.
    crate::survey::healed(run).await?;
    for node in run.cluster.members() {
        for topic in standing_topics(run) {
            Wire::default().leader(node, topic.name, 0).await?;
        }
    }
    Ok(())
}

/// Fails unless every standing partition has acknowledged a send that began after `since`.
pub fn served_since(run: &Run, since: Duration) -> Result<()> {
    for (topic, index) in standing_partitions(run) {
        let (began, _) = run.recorder.last_acknowledged(run.recorder.key(topic.name, index));
        ensure!(began > since, "{}-{index} takes no sends", topic.name);
    }
    Ok(())
}

/// Fails unless a writer and a copier have each been told of a commit that began after `since`, if the run has any.
pub fn transacted_since(run: &Run, since: Duration) -> Result<()> {
    if run.plan.has_transactions() {
        let Transacted { written, copied } = run.recorder.last_transacted();
        ensure!(written > since, "no writer commits");
        ensure!(copied > since, "no copier commits");
    }
    Ok(())
}

/// Starts the clients. They end soon after the run is over, once their sends are answered.
pub fn start(run: &Arc<Run>, clients: &mut JoinSet<Result<()>>) {
    let mut random = Rng::with_seed(!run.plan.seed);
    let mut client = || Client { run: run.clone(), random: random.fork() };
    // These tell the nemesis whether there is service, so every run has them.
    for (topic, index) in standing_partitions(run) {
        clients.spawn(sends::send_plainly(client(), topic, index));
    }
    for workload in &run.plan.workloads {
        match workload {
            Workload::Queue => {
                clients.spawn(librdkafka::produce(client()));
                clients.spawn(librdkafka::produce(client()));
                librdkafka::consume(&mut client, clients);
            }
            Workload::Grpc => grpc::start(&mut client, clients),
            Workload::Offsets => (0..3).for_each(|_| _ = clients.spawn(offsets::commit_and_read(client()))),
            Workload::Fencing => {
                for seat in 0..MEMBERS_PER_GROUP {
                    clients.spawn(members::take_part::<members::Classic>(client(), seat));
                    clients.spawn(members::take_part::<members::Incremental>(client(), seat));
                }
            }
            Workload::Topics => _ = clients.spawn(librdkafka::change_topics(client())),
            Workload::Cleaning => _ = clients.spawn(topics::trim(client())),
            Workload::Transactions => {
                for seat in 0..MEMBERS_PER_GROUP {
                    let (writer, copier) = (client(), client());
                    clients.spawn_blocking(move || transactions::write(writer));
                    clients.spawn_blocking(move || copier::copy(copier, seat));
                }
            }
        }
    }
}

struct Client {
    run: Arc<Run>,
    random: Rng,
}

impl Client {
    /// Waits for up to twice `mean_ms`, and returns whether to go on.
    async fn pace(&mut self, mean_ms: u64) -> bool {
        tokio::time::sleep(Duration::from_millis(self.random.u64(..mean_ms * 2))).await;
        self.run.is_on()
    }

    /// The same for a client on a thread of its own.
    fn block(&mut self, mean_ms: u64) -> bool {
        tokio::runtime::Handle::current().block_on(self.pace(mean_ms))
    }

    /// Whether the member in this seat of its group is to do nothing now.
    fn is_paused(&self, seat: usize) -> bool {
        seat == 0 && self.run.consumer_paused.load(Ordering::Relaxed)
    }

    /// When a group member that joins now is to leave.
    fn leaving_time(&mut self) -> Duration {
        self.run.recorder.now() + Duration::from_secs(self.random.u64(10..30))
    }

    /// Some partitions for a consumer to read, each from a little before its end.
    fn pick_places(&mut self) -> Vec<(&'static str, i32, i64)> {
        let recorder = &self.run.recorder;
        let mut places = standing_partitions(&self.run);
        self.random.shuffle(&mut places);
        places.truncate(3);
        let place = |(topic, index): (&Topic, i32)| {
            let (_, end) = recorder.last_acknowledged(recorder.key(topic.name, index));
            (topic.name, index, (end.unwrap_or(0) - self.random.i64(0..100)).max(0))
        };
        places.into_iter().map(place).collect()
    }
}
