//! Administering topics, configs, partitions and nodes. Any node takes these requests.
//!
//! A change returns once every live node knows of it and the topic's lanes have applied it.

mod access;
mod nodes;
mod partitions;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::TopicId;
use loglane_state::config::{Described, Overrides};
use loglane_state::metadata::{
    Action, GroupChange, NewPartitions, NewTopic, Outcome, RefusalKind, Request, SettingsChange, TopicChange,
    TopicRef,
};
use loglane_state::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use tokio::time::Instant;

pub use self::nodes::{ClusterStatus, Decommission, NodeStatus};
pub use self::partitions::{Election, Reassigning};
use crate::{Broker, Error};

/// For a caller that gives no timeout. librdkafka sends 0 for "do not wait", and still expects success.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const INTERNAL_TOPIC_PATIENCE: Duration = Duration::from_secs(5);

/// A topic that was created, or would have been.
#[derive(Clone, Debug)]
pub struct Created {
    pub id: TopicId,
    pub partitions: i32,
    pub replication_factor: i16,
    /// Shared among the topics of a request that have the same configs, as most do.
    pub configs: Arc<[Described]>,
}

impl Broker {
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
        timeout: Duration,
    ) -> Vec<Result<Created, Error>> {
        let actions = topics.iter().map(|topic| (&topic.name, Action::CreateTopic(topic.clone())));
        let outcomes = self.administer(actions.collect(), validate_only, timeout).await;
        let settings = self.metadata().settings().clone();
        let mut described = HashMap::<Overrides, Arc<[Described]>>::new();
        let created = |(topic, outcome): (&NewTopic, Result<Outcome, Error>)| {
            let outcome = outcome?;
            let describe = |overrides: &Overrides| overrides.describe(&settings).into();
            Ok(Created {
                id: outcome.topic_id(),
                partitions: outcome.partitions,
                replication_factor: outcome.replication_factor as i16,
                configs: described.entry(topic.overrides()?).or_insert_with_key(describe).clone(),
            })
        };
        topics.iter().zip(outcomes).map(created).collect()
    }

    pub async fn create_partitions(
        &self,
        topics: Vec<NewPartitions>,
        validate_only: bool,
        timeout: Duration,
    ) -> Vec<Result<(), Error>> {
        let actions = topics.into_iter().map(|new| (new.topic.clone(), Action::CreatePartitions(new)));
        self.change(actions.collect(), validate_only, timeout).await
    }

    pub async fn delete_topics(
        &self,
        topics: Vec<TopicRef>,
        timeout: Duration,
    ) -> Vec<Result<Outcome, Error>> {
        let actions = topics.into_iter().map(|topic| (topic.clone(), Action::DeleteTopic(topic)));
        self.administer(actions.collect(), false, timeout).await
    }

    pub async fn describe_topic_configs(&self, name: &str) -> Result<Vec<Described>, Error> {
        self.caught_up().await;
        let metadata = self.metadata();
        Ok(metadata.find(&TopicRef::by_name(name))?.overrides.describe(metadata.settings()))
    }

    pub async fn alter_topic_configs(
        &self,
        changes: Vec<TopicChange>,
        validate_only: bool,
    ) -> Vec<Result<(), Error>> {
        let actions = changes.into_iter().map(|change| (change.topic.clone(), Action::AlterTopic(change)));
        self.change(actions.collect(), validate_only, DEFAULT_TIMEOUT).await
    }

    /// Changes the throttles of one node or of all, or the cluster's defaults for topic configs.
    pub async fn alter_settings(
        &self,
        changes: Vec<SettingsChange>,
        validate_only: bool,
    ) -> Vec<Result<(), Error>> {
        let actions = changes.into_iter().map(|change| (change.node, Action::AlterSettings(change)));
        self.change(actions.collect(), validate_only, DEFAULT_TIMEOUT).await
    }

    /// A group's members get new values with their next heartbeat.
    pub async fn alter_group_configs(
        &self,
        changes: Vec<GroupChange>,
        validate_only: bool,
    ) -> Vec<Result<(), Error>> {
        let actions = changes.into_iter().map(|change| (change.group.clone(), Action::AlterGroup(change)));
        self.change(actions.collect(), validate_only, DEFAULT_TIMEOUT).await
    }

    pub async fn describe_group_configs(&self, group: &str) -> Result<Vec<Described>, Error> {
        self.caught_up().await;
        Ok(self.metadata().group_overrides(group)?.describe(&self.settings))
    }

    /// The groups that have a config set.
    pub async fn configured_groups(&self) -> Vec<Arc<str>> {
        self.caught_up().await;
        self.metadata().configured_groups().cloned().collect()
    }

    /// This node's settings.
    pub fn describe_settings(&self) -> Vec<Described> {
        let metadata = self.metadata();
        metadata.settings_of(self.node_id()).describe(self.roster(&metadata).ids().count())
    }

    /// The settings that were set for all nodes while the cluster ran.
    pub fn describe_cluster_settings(&self) -> Vec<Described> {
        self.metadata().settings().describe_cluster_wide()
    }

    /// `__consumer_offsets`, which is created on first use.
    pub(crate) async fn offsets_topic(&self) -> Result<Arc<Topic>, Error> {
        self.internal_topic(OFFSETS_TOPIC, Action::EnsureOffsetsTopic(())).await
    }

    /// `__transaction_state`, likewise.
    pub(crate) async fn transactions_topic(&self) -> Result<Arc<Topic>, Error> {
        self.require_format(2)?;
        self.internal_topic(TRANSACTIONS_TOPIC, Action::EnsureTransactionsTopic(())).await
    }

    async fn internal_topic(&self, name: &str, ensure: Action) -> Result<Arc<Topic>, Error> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        self.submit(vec![Request::new(ensure)], Instant::now() + INTERNAL_TOPIC_PATIENCE).await.remove(0)?;
        self.topic(name).ok_or(Error::TimedOut)
    }

    /// [`Self::administer`] for actions that have no more to say than that they were done.
    async fn change<K: Hash + Eq>(
        &self,
        actions: Vec<(K, Action)>,
        validate_only: bool,
        timeout: Duration,
    ) -> Vec<Result<(), Error>> {
        let outcomes = self.administer(actions, validate_only, timeout).await;
        outcomes.into_iter().map(|outcome| outcome.map(drop)).collect()
    }

    /// Carries out each action, except that a topic or group named twice is refused both times, as in Kafka.
    async fn administer<K: Hash + Eq>(
        &self,
        actions: Vec<(K, Action)>,
        validate_only: bool,
        timeout: Duration,
    ) -> Vec<Result<Outcome, Error>> {
        let deadline = deadline(timeout);
        let mut mentions = HashMap::<_, usize>::new();
        actions.iter().for_each(|(topic, _)| *mentions.entry(topic).or_default() += 1);
        let is_single: Vec<_> = actions.iter().map(|(topic, _)| mentions[topic] == 1).collect();

        let singles = actions.into_iter().zip(&is_single).filter(|(_, single)| **single);
        let requests =
            singles.map(|((_, action), _)| Request { validate_only, ..Request::new(action) }).collect();
        let mut outcomes = self.submit(requests, deadline).await.into_iter();
        let twice = || Err(Error::Refused(RefusalKind::InvalidRequest.because("the request names it twice")));
        is_single
            .into_iter()
            .map(|single| single.then(|| outcomes.next()).flatten().unwrap_or_else(twice))
            .collect()
    }
}

/// When an administrative request that gives this timeout ends.
pub fn deadline(timeout: Duration) -> Instant {
    Instant::now() + if timeout.is_zero() { DEFAULT_TIMEOUT } else { timeout }
}
