//! What metrics and traces learn of a request: its caller's trace, and the first error in its answer.

use std::any::Any;

use kafka_protocol::messages::*;
use loglane_records::Batch;
use loglane_telemetry::{Endpoint, Serving, TRACEPARENT};

use crate::body::Reply;
use crate::error::{Code, Fault};

/// An API's endpoint, by the name of its request's type.
pub(crate) fn endpoint(request: &str) -> &'static Endpoint {
    Endpoint::named("kafka", request.trim_end_matches("Request"))
}

pub(crate) fn begin(endpoint: &'static Endpoint, request: &dyn Any) -> Serving {
    // Kafka's protocol has no place for a trace, so instrumented producers put it in their records.
    endpoint.begin(|| {
        let partition =
            request.downcast_ref::<ProduceRequest>()?.topic_data.first()?.partition_data.first()?;
        Batch::parse(partition.records.as_ref()?).ok()?.first_header(TRACEPARENT)
    })
}

pub(crate) fn end(serving: Serving, reply: &Reply) {
    let error = match reply {
        Reply::Send(body) => Code::try_from_code(body.error_code()),
        Reply::Nothing => None,
        Reply::Close(Fault::Unacknowledged(code)) => Some(*code),
        Reply::Close(_) => Some(Code::UnknownServerError),
    };
    serving.end(error.map(name).as_deref());
}

/// As Kafka's documentation spells it.
fn name(code: Code) -> String {
    let mut name = String::new();
    for letter in format!("{code:?}").chars() {
        name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    name
}

/// A response that may hold error codes, at any depth.
pub(crate) trait Fallible {
    /// The first that is not 0.
    fn first_error(&self) -> Option<i16>;
}

/// Looks through the lists on a path, for the field at its end.
macro_rules! search {
    ($it:expr, $code:ident) => {
        Some($it.$code).filter(|&code| code != 0)
    };
    ($it:expr, $list:ident $($rest:ident)+) => {
        $it.$list.iter().find_map(|item| search!(item, $($rest)+))
    };
}

macro_rules! error_codes {
    ($($response:ty: $($($field:ident).+),+;)*) => {
        $(impl Fallible for $response {
            fn first_error(&self) -> Option<i16> {
                [$(search!(self, $($field)+)),+].into_iter().flatten().next()
            }
        })*
    };
}

// Answers that are encoded by hand tell their `Body` instead.
error_codes! {
    AddOffsetsToTxnResponse: error_code;
    AddPartitionsToTxnResponse:
        error_code,
        results_by_transaction.topic_results.results_by_partition.partition_error_code,
        results_by_topic_v3_and_below.results_by_partition.partition_error_code;
    AlterClientQuotasResponse: entries.error_code;
    AlterConfigsResponse: responses.error_code;
    AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    AlterReplicaLogDirsResponse: results.partitions.error_code;
    AlterUserScramCredentialsResponse: results.error_code;
    ApiVersionsResponse: error_code;
    ConsumerGroupDescribeResponse: groups.error_code;
    ConsumerGroupHeartbeatResponse: error_code;
    CreateAclsResponse: results.error_code;
    CreatePartitionsResponse: results.error_code;
    CreateTopicsResponse: topics.error_code;
    DeleteAclsResponse: filter_results.error_code;
    DeleteGroupsResponse: results.error_code;
    DeleteRecordsResponse: topics.partitions.error_code;
    DeleteTopicsResponse: responses.error_code;
    DescribeAclsResponse: error_code;
    DescribeClientQuotasResponse: error_code;
    DescribeClusterResponse: error_code;
    DescribeGroupsResponse: groups.error_code;
    DescribeLogDirsResponse: error_code, results.error_code;
    DescribeProducersResponse: topics.partitions.error_code;
    DescribeQuorumResponse: error_code, topics.partitions.error_code;
    DescribeTopicPartitionsResponse: topics.error_code, topics.partitions.error_code;
    DescribeTransactionsResponse: transaction_states.error_code;
    DescribeUserScramCredentialsResponse: error_code, results.error_code;
    ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    EndTxnResponse: error_code;
    FindCoordinatorResponse: error_code, coordinators.error_code;
    HeartbeatResponse: error_code;
    IncrementalAlterConfigsResponse: responses.error_code;
    InitProducerIdResponse: error_code;
    JoinGroupResponse: error_code;
    LeaveGroupResponse: error_code, members.error_code;
    ListConfigResourcesResponse: error_code;
    ListGroupsResponse: error_code;
    ListOffsetsResponse: topics.partitions.error_code;
    ListPartitionReassignmentsResponse: error_code;
    ListTransactionsResponse: error_code;
    OffsetCommitResponse: topics.partitions.error_code;
    OffsetDeleteResponse: error_code, topics.partitions.error_code;
    OffsetFetchResponse:
        error_code, topics.partitions.error_code, groups.error_code, groups.topics.partitions.error_code;
    OffsetForLeaderEpochResponse: topics.partitions.error_code;
    SaslAuthenticateResponse: error_code;
    SaslHandshakeResponse: error_code;
    SyncGroupResponse: error_code;
    TxnOffsetCommitResponse: topics.partitions.error_code;
    UpdateFeaturesResponse: error_code, results.error_code;
    WriteTxnMarkersResponse: markers.topics.partitions.error_code;
}
