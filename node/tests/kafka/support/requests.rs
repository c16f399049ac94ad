//! The requests that most tests need: make a topic, find its leader, write to it and read it back.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest, TopicName,
};
use loglane_records::BatchBuilder;
use uuid::Uuid;

use super::{Client, Cluster, Code, error, eventually, unique};

pub const TIMEOUT_MS: i32 = 30_000;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

impl Cluster {
    /// Creates a topic with a unique name and the default replication factor.
    pub fn create_topic(&self, partitions: i32, configs: &[(&'static str, &'static str)]) -> Topic {
        self.create(new_topic(&unique("topic"), partitions, configs))
    }

    /// Creates a topic, and waits for what Apache Kafka does not: that every leader serves it.
    pub fn create(&self, topic: CreatableTopic) -> Topic {
        let created = self.any().call(7, &create_topics(vec![topic])).topics.remove(0);
        assert_eq!(error(created.error_code), None, "{:?}", created.error_message);
        let topic = Topic { name: created.name, id: created.topic_id };
        if self.is_foreign() {
            (0..created.num_partitions).for_each(|partition| drop(self.leader(&topic, partition)));
        }
        topic
    }

    /// Creates a topic of one partition on these nodes, the preferred leader first.
    pub fn create_on(&self, nodes: &[i32]) -> Topic {
        let replicas = CreatableReplicaAssignment::default()
            .with_broker_ids(nodes.iter().map(|&id| id.into()).collect());
        self.create(new_topic(&unique("topic"), -1, &[]).with_assignments(vec![replicas]))
    }

    /// Writes a batch, again if an election comes between, and returns its offset.
    pub fn append(&self, topic: &Topic, partition: i32, records: Bytes) -> i64 {
        eventually("the batch is written", || {
            let answer = self.leader(topic, partition).produce(topic, partition, records.clone());
            assert!(matches!(error(answer.error_code), None | Some(Code::NotLeaderOrFollower)), "{answer:?}");
            (answer.error_code == 0).then_some(answer.base_offset)
        })
    }

    /// The id of the node that leads a partition, once that node serves it.
    pub fn leader_id(&self, topic: &Topic, partition: i32) -> i32 {
        eventually("the partition has a leader", || {
            let described = self.any().describe(&topic.name);
            let leader = described.partitions.iter().find(|p| p.partition_index == partition)?.leader_id.0;
            self.runs(leader).then(|| self.client(leader).try_end(topic, partition))?.map(|_| leader)
        })
    }

    /// A client of the node that leads a partition.
    pub fn leader(&self, topic: &Topic, partition: i32) -> Client {
        self.client(self.leader_id(topic, partition))
    }
}

impl Client {
    pub fn describe(&mut self, name: &TopicName) -> MetadataResponseTopic {
        self.call(12, &metadata(&[name])).topics.remove(0)
    }

    /// Writes with `acks=all` and returns the partition's answer, whatever it is.
    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, partition: i32, records: Bytes) -> PartitionProduceResponse {
        self.send(12, &produce(topic, -1, [(partition, records)]));
        self.produced()
    }

    /// Reads the answer to a Produce of one partition.
    #[track_caller]
    pub fn produced(&mut self) -> PartitionProduceResponse {
        self.receive::<ProduceRequest>().responses.remove(0).partition_responses.remove(0)
    }

    /// The offset after a partition's last record.
    #[track_caller]
    pub fn end(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.try_end(topic, partition).expect("this node leads the partition")
    }

    fn try_end(&mut self, topic: &Topic, partition: i32) -> Option<i64> {
        let answer = self.call(7, &latest_offset(topic, partition)).topics.remove(0).partitions.remove(0);
        (answer.error_code == 0).then_some(answer.offset)
    }

    /// The batches of a partition from `offset` on, as far as one fetch goes.
    #[track_caller]
    pub fn read(&mut self, topic: &Topic, partition: i32, offset: i64) -> Bytes {
        let answer =
            self.call(12, &fetch_from(topic, partition, offset)).responses.remove(0).partitions.remove(0);
        assert_eq!(error(answer.error_code), None);
        answer.records.unwrap()
    }
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

pub fn new_topic(name: &str, partitions: i32, configs: &[(&'static str, &'static str)]) -> CreatableTopic {
    let config = |&(name, value): &(&'static str, &'static str)| {
        CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
    };
    CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(configs.iter().map(config).collect())
}

pub fn create_topics(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS)
}

/// Asks about topics without creating them, which needs version 4 or later.
pub fn metadata(names: &[&TopicName]) -> MetadataRequest {
    let topics = names.iter().map(|&name| MetadataRequestTopic::default().with_name(Some(name.clone())));
    MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(false)
}

/// A Produce that is valid at every version.
pub fn produce(topic: &Topic, acks: i16, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partition =
        |(index, records)| PartitionProduceData::default().with_index(index).with_records(Some(records));
    let data = TopicProduceData::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default().with_acks(acks).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![data])
}

/// A Fetch of up to 8 MiB that does not wait.
pub fn fetch_from(topic: &Topic, partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(8 << 20);
    let topic = FetchTopic::default()
        .with_topic(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(vec![partition]);
    FetchRequest::default().with_topics(vec![topic])
}

pub fn latest_offset(topic: &Topic, partition: i32) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(-1);
    let topic = ListOffsetsTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// An uncompressed batch with one record for each value, from no particular producer.
pub fn batch(values: &[&[u8]]) -> Bytes {
    let mut builder = BatchBuilder::new();
    for value in values {
        builder.push(now_ms(), None, Some(value));
    }
    builder.finish().into_bytes()
}
