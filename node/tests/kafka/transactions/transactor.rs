//! A scripted transactional producer.

use std::collections::HashMap;

use bytes::Bytes;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use loglane_records::{BatchBuilder, ProducerEpoch};
use uuid::Uuid;

use crate::support::*;

/// Longer than any test waits.
const TIMEOUT_MS: i32 = 600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Old,
    /// KIP-890's.
    New,
}

#[derive(Clone, Debug)]
pub struct Transactor {
    pub id: String,
    pub producer: i64,
    pub epoch: i16,
    pub protocol: Protocol,
    sequences: HashMap<(i64, i16, Uuid, i32), i32>,
}

/// Asks a key's coordinator, again for as long as a client would.
pub fn ask_coordinator<R: Request>(
    cluster: &Cluster,
    (key_type, key): (i8, &str),
    (version, request): (i16, &R),
    code_of: impl Fn(&R::Response) -> i16,
) -> R::Response {
    use Code::{ConcurrentTransactions, CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
    let passing =
        [NotCoordinator, CoordinatorNotAvailable, CoordinatorLoadInProgress, ConcurrentTransactions];
    eventually("the coordinator answers", || {
        let answer = cluster.client(find_coordinator(cluster, key_type, key)).call(version, request);
        error(code_of(&answer)).is_none_or(|code| !passing.contains(&code)).then_some(answer)
    })
}

pub fn find_coordinator(cluster: &Cluster, key_type: i8, key: &str) -> i32 {
    let find = FindCoordinatorRequest::default().with_key_type(key_type).with_key(key.to_owned().into());
    eventually("the key has a coordinator", || {
        Some(cluster.any().call(3, &find).node_id.0).filter(|&id| cluster.runs(id))
    })
}

impl Transactor {
    pub fn start(cluster: &Cluster, protocol: Protocol) -> Self {
        Self::start_as(cluster, protocol, &unique("transactor"), TIMEOUT_MS)
    }

    #[track_caller]
    pub fn start_as(cluster: &Cluster, protocol: Protocol, id: &str, timeout_ms: i32) -> Self {
        let mut new = Self { id: id.into(), producer: -1, epoch: -1, protocol, sequences: HashMap::new() };
        assert_eq!(new.init(cluster, 5, timeout_ms), None);
        new
    }

    pub fn wire_id(&self) -> TransactionalId {
        TransactionalId(self.id.clone().into())
    }

    pub fn ask<R: Request>(
        &self,
        cluster: &Cluster,
        request: (i16, &R),
        code_of: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        ask_coordinator(cluster, (1, &self.id), request, code_of)
    }

    /// Asks for a new epoch. From version 3 on it says what it has had.
    pub fn init(&mut self, cluster: &Cluster, version: i16, timeout_ms: i32) -> Option<Code> {
        let (producer, epoch) = if version >= 3 { (self.producer, self.epoch) } else { (-1, -1) };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.wire_id()))
            .with_transaction_timeout_ms(timeout_ms)
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch);
        let answer = self.ask(cluster, (version, &request), |it| it.error_code);
        if answer.error_code == 0 {
            (self.producer, self.epoch) = (answer.producer_id.0, answer.producer_epoch);
        }
        error(answer.error_code)
    }

    pub fn add(&self, cluster: &Cluster, topic: &Topic, partition: i32) -> Option<Code> {
        self.add_at(cluster, 3, topic, &[partition])[0]
    }

    /// Up to version 3. The outcomes are in order of partition.
    pub fn add_at(
        &self,
        cluster: &Cluster,
        version: i16,
        topic: &Topic,
        partitions: &[i32],
    ) -> Vec<Option<Code>> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.wire_id())
            .with_v3_and_below_producer_id(self.producer.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let mut answer = self.ask(cluster, (version, &request), |it| {
            it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        let results = &mut answer.results_by_topic_v3_and_below[0].results_by_partition;
        results.sort_by_key(|it| it.partition_index);
        results.iter().map(|it| error(it.partition_error_code)).collect()
    }

    pub fn add_group(&self, cluster: &Cluster, version: i16, group: &GroupId) -> Option<Code> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone());
        error(self.ask(cluster, (version, &request), |it| it.error_code).error_code)
    }

    /// Commits an offset for partition 0, in no member's name.
    pub fn offset_request(&self, group: &GroupId, topic: &Topic, offset: i64) -> TxnOffsetCommitRequest {
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partitions(vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)]);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
            .with_topics(vec![topic])
    }

    /// Adds the group if the protocol asks for that, and commits an offset for partition 0.
    #[track_caller]
    pub fn send_offset(&self, cluster: &Cluster, group: &GroupId, topic: &Topic, offset: i64) {
        if self.protocol == Protocol::Old {
            assert_eq!(self.add_group(cluster, 3, group), None);
        }
        let version = if self.protocol == Protocol::Old { 3 } else { 5 };
        assert_eq!(commit_offset(cluster, version, &self.offset_request(group, topic, offset)), None);
    }

    /// The partition's next batch. A value such as `k=v` has the key `k`.
    pub fn batch(&mut self, topic: &Topic, partition: i32, values: &[&[u8]]) -> Bytes {
        let sequence = self.sequences.entry((self.producer, self.epoch, topic.id, partition)).or_default();
        let mut builder = BatchBuilder::new();
        builder.transactional(
            loglane_records::ProducerId(self.producer),
            ProducerEpoch(self.epoch),
            *sequence,
        );
        *sequence += values.len() as i32;
        for value in values {
            let key = value.iter().position(|&byte| byte == b'=').map(|end| &value[..end]);
            builder.push(now_ms(), key, Some(value));
        }
        builder.finish().into_bytes()
    }

    /// Writes a batch, again after an error that passes.
    pub fn produce(
        &self,
        cluster: &Cluster,
        topic: &Topic,
        partition: i32,
        records: Bytes,
    ) -> PartitionProduceResponse {
        use Code::{ConcurrentTransactions, NotEnoughReplicas, NotLeaderOrFollower, RequestTimedOut};
        let passing = [NotLeaderOrFollower, NotEnoughReplicas, RequestTimedOut, ConcurrentTransactions];
        let request = produce(topic, -1, [(partition, records)]).with_transactional_id(Some(self.wire_id()));
        eventually("the leader answers", || {
            let mut client = cluster.leader(topic, partition);
            client.send(if self.protocol == Protocol::Old { 11 } else { 13 }, &request);
            Some(client.produced())
                .filter(|it| error(it.error_code).is_none_or(|code| !passing.contains(&code)))
        })
    }

    /// Adds the partition if the protocol asks for that, writes to it, and returns the offset.
    #[track_caller]
    pub fn send(&mut self, cluster: &Cluster, topic: &Topic, partition: i32, values: &[&[u8]]) -> i64 {
        if self.protocol == Protocol::Old {
            assert_eq!(self.add(cluster, topic, partition), None);
        }
        let records = self.batch(topic, partition, values);
        let answer = self.produce(cluster, topic, partition, records);
        assert_eq!(error(answer.error_code), None, "{answer:?}");
        answer.base_offset
    }

    pub fn end(&mut self, cluster: &Cluster, commit: bool) -> Option<Code> {
        self.end_at(cluster, if self.protocol == Protocol::Old { 4 } else { 5 }, commit)
    }

    pub fn end_at(&mut self, cluster: &Cluster, version: i16, commit: bool) -> Option<Code> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit);
        let answer = self.ask(cluster, (version, &request), |it| it.error_code);
        if answer.error_code == 0 && version >= 5 {
            (self.producer, self.epoch) = (answer.producer_id.0, answer.producer_epoch);
        }
        error(answer.error_code)
    }

    /// Returns once the markers are written.
    #[track_caller]
    pub fn commit(&mut self, cluster: &Cluster) {
        assert_eq!(self.end(cluster, true), None);
        self.await_state(cluster, "CompleteCommit");
    }

    /// Returns once the markers are written.
    #[track_caller]
    pub fn abort(&mut self, cluster: &Cluster) {
        assert_eq!(self.end(cluster, false), None);
        self.await_state(cluster, "CompleteAbort");
    }

    pub fn describe(&self, cluster: &Cluster) -> TransactionState {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![self.wire_id()]);
        self.ask(cluster, (0, &request), |it| it.transaction_states[0].error_code)
            .transaction_states
            .remove(0)
    }

    #[track_caller]
    pub fn await_state(&self, cluster: &Cluster, state: &str) {
        eventually(state, || (*self.describe(cluster).transaction_state == *state).then_some(()));
    }
}

pub fn commit_offset(cluster: &Cluster, version: i16, request: &TxnOffsetCommitRequest) -> Option<Code> {
    let code_of = |answer: &TxnOffsetCommitResponse| answer.topics[0].partitions[0].error_code;
    error(code_of(&ask_coordinator(cluster, (0, &request.group_id), (version, request), code_of)))
}
