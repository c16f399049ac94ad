//! Topics and their offsets.

use std::collections::BTreeMap;

use loglane_proto::v1;

use super::{Admin, PAGE_SIZE, Topic, TopicDescription, removed, was_done};
use crate::{ErrorReason, Position, Result};

/// A topic to create. A name alone converts into one with the cluster's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic(v1::CreateTopicRequest);

impl NewTopic {
    /// A topic with the cluster's defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self(v1::CreateTopicRequest { topic: name.into(), ..<_>::default() })
    }

    /// The default is the cluster's `num.partitions`.
    pub fn partitions(mut self, count: impl Into<Option<i32>>) -> Self {
        self.0.partitions = count.into();
        self
    }

    /// The default is the cluster's `default.replication.factor`.
    pub fn replication_factor(mut self, factor: impl Into<Option<i32>>) -> Self {
        self.0.replication_factor = factor.into();
        self
    }

    /// A config by Kafka's name, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.0.configs.insert(name.into(), value.to_string());
        self
    }
}

impl From<&str> for NewTopic {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl Admin {
    /// Returns once the topic can be used.
    pub async fn create_topic(&self, topic: impl Into<NewTopic>) -> Result<Topic> {
        let NewTopic(request) = topic.into();
        let name = request.topic.clone();
        let created = match call!(self.create_topic(request)).await {
            Err(error) if was_done(&error, ErrorReason::TopicExists) => {
                self.describe_topic(&name).await?.topic
            }
            created => created?.topic,
        };
        Ok(created.unwrap_or_default())
    }

    /// By name, internal ones too.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        Ok(read_pages!(
            self.list_topics(v1::ListTopicsRequest { include_internal: true, ..<_>::default() }).topics
        )
        .topics)
    }

    /// A topic's partitions, with their replicas and offsets.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicDescription> {
        Ok(read_pages!(
            self.describe_topic(v1::DescribeTopicRequest { topic: topic.into(), ..<_>::default() })
                .partitions
        ))
    }

    /// Raises a topic's number of partitions to `total`. Keys then map to other partitions.
    pub async fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        let request =
            v1::AddPartitionsRequest { topic: topic.into(), partitions: total, validate_only: false };
        match call!(self.add_partitions(request)).await {
            Err(error) if error.is_outcome_unknown() && !error.is_retriable() => {
                let now = self.describe_topic(topic).await.ok().and_then(|described| described.topic);
                now.filter(|topic| topic.partitions == total).map(drop).ok_or(error)
            }
            added => added.map(drop),
        }
    }

    /// Starts the [`moves`](Self::moves) that give a topic another replication factor.
    pub async fn set_replication_factor(&self, topic: &str, replication_factor: i32) -> Result<()> {
        let request = v1::SetReplicationFactorRequest { topic: topic.into(), replication_factor };
        call!(self.set_replication_factor(request)).await.map(drop)
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        removed(
            call!(self.delete_topic(v1::DeleteTopicRequest { topic: topic.into() })).await,
            ErrorReason::UnknownTopic,
        )
    }

    /// Deletes the records before a position, in these partitions or, with none named, in all. Gives where
    /// each starts now.
    pub async fn delete_records(
        &self,
        topic: &str,
        partitions: &[i32],
        before: Position,
    ) -> Result<BTreeMap<i32, Result<i64>>> {
        let request = v1::DeleteRecordsRequest {
            topic: topic.into(),
            partitions: partitions.into(),
            before: Some(before.into()),
        };
        Ok(call!(self.delete_records(request)).await?.partitions.into_iter().map(offset).collect())
    }

    /// The offset of a position in these partitions or, with none named, in all.
    pub async fn offsets(&self, topic: &str, partitions: &[i32], at: Position) -> Result<BTreeMap<i32, i64>> {
        self.list_offsets(topic, partitions, at, false).await
    }

    /// As [`offsets`](Self::offsets), but none beyond the start of a partition's oldest open transaction.
    pub async fn stable_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        at: Position,
    ) -> Result<BTreeMap<i32, i64>> {
        self.list_offsets(topic, partitions, at, true).await
    }

    async fn list_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        at: Position,
        stable: bool,
    ) -> Result<BTreeMap<i32, i64>> {
        let request = v1::ListOffsetsRequest {
            topic: topic.into(),
            partitions: partitions.into(),
            place: Some(at.into()),
            stable,
        };
        let listed = self.call(request, |mut service, request| async move {
            let listed = service.list_offsets(request).await?;
            let failure = listed.get_ref().partitions.iter().find_map(|partition| partition.error.clone());
            failure.map_or(Ok(listed), |error| Err(error.into()))
        });
        let listed = listed.await.map_err(|error| error.unknown_outcome(false))?.partitions;
        Ok(listed.into_iter().map(|listed| (listed.partition, listed.offset)).collect())
    }
}

fn offset(answer: v1::PartitionOffset) -> (i32, Result<i64>) {
    (answer.partition, answer.error.map_or(Ok(answer.offset), |error| Err(error.into())))
}
