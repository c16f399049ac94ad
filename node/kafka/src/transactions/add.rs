//! AddPartitionsToTxn and AddOffsetsToTxn.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
};
use loglane_broker::coordinator::Transactor;
use loglane_state::access::{Operation, Resource};
use loglane_transactions::Partition;

use super::{check_owner, fencing_code, transactor};
use crate::context::Context;
use crate::error::{Code, code, kind};

/// From this version on the request is one that Kafka's brokers send each other, for many transactions.
const BATCH_VERSION: i16 = 4;

pub(crate) async fn add_offsets(cx: Context<'_>, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let by = transactor(&request.transactional_id, request.producer_id, request.producer_epoch);
    let added = async {
        check_owner(&cx, by.id)?;
        cx.caller.check(Operation::Read, Resource::Group(&request.group_id))?;
        cx.broker.add_group_to_transaction(by, &request.group_id).await
    };
    match added.await {
        Ok(()) => AddOffsetsToTxnResponse::default(),
        Err(error) => {
            AddOffsetsToTxnResponse::default().with_error_code(fencing_code(&error, cx.version >= 2))
        }
    }
}

pub(crate) async fn add_partitions(
    cx: Context<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    cx.broker.caught_up().await;
    if cx.version < BATCH_VERSION {
        let (producer, epoch) = (request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
        let by = transactor(&request.v3_and_below_transactional_id, producer, epoch);
        let topics = answer(&cx, by, &request.v3_and_below_topics, false).await;
        return AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics);
    }
    if let Err(error) = cx.caller.check(Operation::ClusterAction, Resource::Cluster) {
        return AddPartitionsToTxnResponse::default().with_error_code(code(&error));
    }
    let mut results = Vec::with_capacity(request.transactions.len());
    for asked in request.transactions {
        let by = transactor(&asked.transactional_id, asked.producer_id, asked.producer_epoch);
        let topics = answer(&cx, by, &asked.topics, asked.verify_only).await;
        let result = AddPartitionsToTxnResult::default().with_transactional_id(asked.transactional_id);
        results.push(result.with_topic_results(topics));
    }
    AddPartitionsToTxnResponse::default().with_results_by_transaction(results)
}

async fn answer(
    cx: &Context<'_>,
    by: Transactor<'_>,
    topics: &[AddPartitionsToTxnTopic],
    verify_only: bool,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut codes = codes(cx, by, topics, verify_only).await.into_iter();
    let topics = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(&index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}

/// One for each partition. Either all are added or none is.
async fn codes(
    cx: &Context<'_>,
    by: Transactor<'_>,
    topics: &[AddPartitionsToTxnTopic],
    verify_only: bool,
) -> Vec<i16> {
    let found: Vec<_> = topics.iter().flat_map(|topic| find(cx, topic)).collect();
    if cx.version < BATCH_VERSION
        && let Err(error) = check_owner(cx, by.id)
    {
        return vec![code(&error); found.len()];
    }
    let Ok(partitions) = found.iter().copied().collect::<Result<Vec<_>, _>>() else {
        return found.iter().map(|it| it.err().unwrap_or(Code::OperationNotAttempted).code()).collect();
    };
    let enlisted = if verify_only {
        let ids: Vec<_> = partitions.iter().map(|it| it.id).collect();
        cx.broker.verify_in_transaction(by, &ids).await
    } else {
        cx.broker.add_to_transaction(by, &partitions).await.map(|()| vec![true; found.len()])
    };
    match enlisted {
        Ok(enlisted) => {
            enlisted.iter().map(|&it| if it { 0 } else { Code::TransactionAbortable.code() }).collect()
        }
        Err(error) => vec![fencing_code(&error, cx.version >= 2); found.len()],
    }
}

fn find<'a>(cx: &Context<'_>, asked: &'a AddPartitionsToTxnTopic) -> Vec<Result<Partition<'a>, Code>> {
    let topic = match cx.version {
        ..BATCH_VERSION => cx.topic(Operation::Write, &asked.name).map_err(|error| kind(&error)),
        _ => cx.broker.topic(&asked.name).ok_or(Code::UnknownTopicOrPartition),
    };
    let partitions = asked.partitions.iter().map(|&index| {
        let topic = topic.as_ref().map_err(|code| *code)?;
        if topic.internal && cx.version < BATCH_VERSION {
            return Err(Code::TopicAuthorizationFailed);
        }
        let (id, _) = topic.partition(index).ok_or(Code::UnknownTopicOrPartition)?;
        Ok(Partition { id, topic: &asked.name })
    });
    partitions.collect()
}
