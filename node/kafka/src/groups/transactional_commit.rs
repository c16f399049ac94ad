//! TxnOffsetCommit.

use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use loglane_broker::Error;
use loglane_groups::Commit;
use loglane_groups::classic::Identity;
use loglane_records::{LeaderEpoch, Offset, TopicId};
use loglane_state::access::{Operation, Resource};

use super::readable;
use crate::context::Context;
use crate::error::{Code, kind};
use crate::transactions::{protocol, transactor};

/// From this version on topics go by id, and the errors of KIP-848 are understood.
const TOPIC_ID_VERSION: i16 = 6;

pub(crate) async fn txn_offset_commit(
    cx: Context<'_>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let by_id = cx.version >= TOPIC_ID_VERSION;
    cx.broker.caught_up().await;
    let ids = request.topics.iter().map(|topic| by_id.then_some(TopicId(topic.topic_id)));
    let known: Vec<_> = ids.map(|id| (id, id.and_then(|id| cx.broker.topic_by_id(id)))).collect();
    let (mut commits, mut denials) = (Vec::new(), Vec::new());
    for (topic, (topic_id, known)) in request.topics.iter().zip(&known) {
        // An unknown id leaves the name empty, which no topic has.
        let (name, denial) = readable(&cx, known.as_ref().map_or(&**topic.name, |known| &*known.name));
        denials.extend(topic.partitions.iter().map(|_| denial));
        commits.extend(topic.partitions.iter().map(|partition| Commit {
            topic: name,
            topic_id: *topic_id,
            partition: partition.partition_index,
            offset: Offset(partition.committed_offset),
            leader_epoch: LeaderEpoch(partition.committed_leader_epoch.max(-1)),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
        }));
    }
    let who = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let by = transactor(&request.transactional_id, request.producer_id, request.producer_epoch);
    let by = (by, protocol(cx.version));
    let outcomes = async {
        cx.caller.check(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
        cx.caller.check(Operation::Read, Resource::Group(&request.group_id))?;
        cx.broker.commit_offsets_in_transaction(&request.group_id, by, who, &commits).await
    };
    let outcomes = outcomes.await;

    let mut codes = (0..).map(|at: usize| match &outcomes {
        Ok(_) if let Some(denial) = denials[at] => denial,
        Ok(outcomes) => outcomes[at].map_or_else(|error| code_at(cx.version, &error.into()), |()| 0),
        Err(error) => code_at(cx.version, error),
    });
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

/// A producer gives up for good on a code that it does not expect.
fn code_at(version: i16, error: &Error) -> i16 {
    let code = match kind(error) {
        Code::GroupIdNotFound | Code::StaleMemberEpoch if version < TOPIC_ID_VERSION => {
            Code::IllegalGeneration
        }
        Code::TransactionAbortable if version < 4 => Code::InvalidTxnState,
        Code::ProducerFenced => Code::InvalidProducerEpoch,
        Code::ConcurrentTransactions => Code::CoordinatorNotAvailable,
        code => code,
    };
    code.code()
}
