//! A consumer's settings, and what it is to read.

use std::sync::Arc;
use std::time::Duration;

use loglane_proto::v1::{self, start::Source};

use super::driver::Driver;
use super::state::State;
use super::{Acker, Assignor, Consumer, RebalanceListener, Shared, reply};
use crate::client::bounded;
use crate::cluster::{Cluster, MAX_RESPONSE_BYTES};
use crate::{Error, Position, Result, TopicPartition};

/// The settings of a [`Consumer`], from [`Client::consumer`](crate::Client::consumer). Finish with
/// [`subscribe`](Self::subscribe) or [`assign`](Self::assign).
#[must_use]
pub struct ConsumerBuilder {
    cluster: Arc<Cluster>,
    start: v1::Start,
    subscription: v1::Subscription,
    assignor: Option<Arc<dyn Assignor>>,
    listener: Option<Box<dyn RebalanceListener>>,
    max_poll_records: usize,
    acks_itself: bool,
    /// The first setting that cannot be used.
    mistake: Option<Error>,
}

/// Where to read a partition that has no committed offset, or one outside its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reset {
    /// From its end.
    #[default]
    Latest,
    /// From its start.
    Earliest,
    /// Nowhere: the consumer gives an error for the partition, which then waits for a seek.
    None,
}

/// The assignors that run in the cluster. A group uses the one that most of its members name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Even, and moves as few partitions as it can.
    #[default]
    Sticky,
    /// Gives a member the same partition numbers of each topic, for joins.
    Range,
    /// Deals the partitions out in turn.
    RoundRobin,
}

/// The topics that a group member reads, including those created later. A name, or an array or vector of
/// names, converts into one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub(super) topics: Vec<String>,
    pub(super) pattern: String,
}

/// Partitions that a consumer chooses for itself.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Assignment(pub(super) v1::AssignedPartitions);

impl Subscription {
    /// These topics.
    pub fn topics(topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { topics: topics.into_iter().map(Into::into).collect(), pattern: String::new() }
    }

    /// The topics whose whole name matches a regular expression.
    pub fn pattern(pattern: impl Into<String>) -> Self {
        Self { topics: Vec::new(), pattern: pattern.into() }
    }
}

impl From<&str> for Subscription {
    fn from(topic: &str) -> Self {
        Self::topics([topic])
    }
}

impl<T: Into<String>, const N: usize> From<[T; N]> for Subscription {
    fn from(topics: [T; N]) -> Self {
        Self::topics(topics)
    }
}

impl<T: Into<String>> From<Vec<T>> for Subscription {
    fn from(topics: Vec<T>) -> Self {
        Self::topics(topics)
    }
}

impl Assignment {
    /// All partitions that the topic has now.
    pub fn topic(topic: impl Into<String>) -> Self {
        Self(v1::AssignedPartitions { topic: topic.into(), partitions: Vec::new(), from: None })
    }

    /// One partition.
    pub fn partition(TopicPartition { topic, partition }: TopicPartition) -> Self {
        Self(v1::AssignedPartitions { topic: topic.to_string(), partitions: vec![partition], from: None })
    }

    /// Where to start. The default is the group's committed offset, or else the [`Reset`] policy.
    pub fn starting_at(self, position: Position) -> Self {
        Self(v1::AssignedPartitions { from: Some(position.into()), ..self.0 })
    }
}

impl ConsumerBuilder {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        let start = v1::Start {
            client_id: cluster.settings.client_id.clone(),
            raw: true,
            window_bytes: 8 << 20,
            max_message_bytes: MAX_RESPONSE_BYTES as u32,
            ..v1::Start::default()
        };
        let subscription = v1::Subscription::default();
        Self {
            cluster,
            start,
            subscription,
            assignor: None,
            listener: None,
            max_poll_records: 500,
            acks_itself: true,
            mistake: None,
        }
    }

    /// The group to join, or in which a consumer that chooses its own partitions keeps its offsets.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.start.group = group.into();
        self
    }

    /// A name that lasts across restarts. A consumer that starts with it takes over the member's partitions
    /// with no rebalance, and ends any other that has it.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.start.instance_id = id.into();
        self
    }

    /// The default is [`Reset::Latest`], as in Kafka.
    pub fn reset(mut self, reset: Reset) -> Self {
        self.start.set_reset_policy(match reset {
            Reset::Latest => v1::ResetPolicy::Latest,
            Reset::Earliest => v1::ResetPolicy::Earliest,
            Reset::None => v1::ResetPolicy::None,
        });
        self
    }

    /// Also reads the records of transactions that are open or aborted. By default a consumer waits at the
    /// oldest open transaction of a partition, and passes over aborted ones.
    pub fn read_uncommitted(mut self) -> Self {
        self.start.read_uncommitted = true;
        self
    }

    /// Commits what is processed at this interval, before a partition moves, and at the end. That is the
    /// default, every 5 seconds.
    pub fn auto_commit(mut self, interval: Duration) -> Self {
        self.start.manual_commit = false;
        self.start.auto_commit_interval_ms = self.milliseconds("auto_commit", interval);
        self
    }

    /// Commits only when told to.
    pub fn manual_commit(mut self) -> Self {
        (self.start.manual_commit, self.start.auto_commit_interval_ms) = (true, 0);
        self
    }

    /// A record counts as processed only once it, or a later one of its partition, is passed to
    /// [`Consumer::ack`]. Use this if records are still being worked on when the next are read, as behind
    /// `buffered` or a channel. Delivery stops while a [window](Self::window_bytes) is unacknowledged.
    pub fn manual_ack(mut self) -> Self {
        self.acks_itself = false;
        self
    }

    /// The default is [`Strategy::Sticky`].
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        let name = match strategy {
            Strategy::Sticky => "sticky",
            Strategy::Range => "range",
            Strategy::RoundRobin => "roundrobin",
        };
        (self.subscription, self.assignor) =
            (v1::Subscription { assignor: name.into(), ..<_>::default() }, None);
        self
    }

    /// An assignor of your own, in place of a [`Strategy`].
    pub fn assignor(mut self, assignor: impl Assignor) -> Self {
        let (custom_assignor, user_data) = (assignor.name().into(), assignor.user_data().into());
        self.subscription = v1::Subscription { custom_assignor, user_data, ..<_>::default() };
        self.assignor = Some(Arc::new(assignor));
        self
    }

    /// Who is told of partitions that are assigned, revoked and lost.
    pub fn listener(mut self, listener: impl RebalanceListener) -> Self {
        self.listener = Some(Box::new(listener));
        self
    }

    /// How long a member that cannot be heard keeps its partitions. The default is the group's.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.start.session_timeout_ms = self.milliseconds("session_timeout", timeout);
        self
    }

    /// Kafka's `max.poll.interval.ms`: how long a member may have records and process none, or leave a
    /// revocation unseen, before it loses its partitions. The default is 5 minutes.
    pub fn processing_timeout(mut self, timeout: Duration) -> Self {
        self.start.max_poll_interval_ms = self.milliseconds("processing_timeout", timeout);
        self
    }

    /// Has the cluster hold records back until there are `bytes` of them, but for no longer than `wait`.
    pub fn fetch_min_bytes(mut self, bytes: u32, wait: Duration) -> Self {
        self.start.fetch_min_bytes = bytes;
        self.start.fetch_max_wait_ms = self.milliseconds("the wait of fetch_min_bytes", wait);
        self
    }

    /// The most records that one [`poll`](Consumer::poll) gives. The default is 500.
    pub fn max_poll_records(mut self, records: usize) -> Self {
        self.max_poll_records = records;
        self
    }

    /// How many bytes of batches may have been sent and not yet processed. The default is 8 MiB.
    pub fn window_bytes(mut self, bytes: u32) -> Self {
        self.start.window_bytes = bytes;
        self
    }

    /// Joins the [`group`](Self::group), which shares out the topics' partitions among its members.
    pub async fn subscribe(self, subscription: impl Into<Subscription>) -> Result<Consumer> {
        if self.start.group.is_empty() {
            return Err(Error::invalid("a subscription needs a group; to read without one, use assign"));
        }
        let Subscription { topics, pattern } = subscription.into();
        let source = Source::Subscription(v1::Subscription { topics, pattern, ..self.subscription.clone() });
        self.start(source).await
    }

    /// Reads these partitions, without joining a group.
    pub async fn assign(self, assignments: impl IntoIterator<Item = Assignment>) -> Result<Consumer> {
        if self.subscription != v1::Subscription::default() {
            return Err(Error::invalid("an assignor or a strategy needs a subscription"));
        }
        let topics = assignments.into_iter().map(|assignment| assignment.0).collect();
        self.start(Source::Assignment(v1::Assignment { topics })).await
    }

    async fn start(self, source: Source) -> Result<Consumer> {
        self.mistake.map_or(Ok(()), Err)?;
        if self.max_poll_records == 0 || self.start.window_bytes == 0 {
            return Err(Error::invalid("max_poll_records and window_bytes must be at least 1"));
        }
        let (reply, started) = reply();
        let start = v1::Start { source: Some(source), ..self.start };
        let state = State::new(start, self.acks_itself, self.cluster.settings.timeout, reply).into();
        let shared = Arc::new(Shared { state, work: <_>::default() });
        tokio::spawn(Driver { cluster: self.cluster, shared: shared.clone(), assignor: self.assignor }.run());
        let (listener, max_poll_records) = (self.listener.into(), self.max_poll_records);
        let consumer = Consumer {
            acker: Acker(shared),
            listener,
            max_poll_records,
            single: Vec::new(),
            has_ended: false,
        };
        started.await.map(|_| consumer)
    }

    fn milliseconds(&mut self, setting: &str, length: Duration) -> u32 {
        bounded(setting, length).unwrap_or_else(|error| {
            self.mistake.get_or_insert(error);
            0
        })
    }
}

impl std::fmt::Debug for ConsumerBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ConsumerBuilder").field(&self.start).finish()
    }
}
