//! The table of APIs. It drives both dispatch and ApiVersions, so what is advertised is what is served.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use futures_util::future::{BoxFuture, ready};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use loglane_telemetry::Endpoint;
use loglane_turns::{Budget, Pool};
use tracing::Instrument;

use crate::body::{Envelope, IntoReply, Reply};
use crate::context::{Context, Origin};
use crate::error::Fault;
use crate::metered::Metered;
use crate::observe;

macro_rules! api {
    ($request:ty, $versions:expr, $order:ident, $limits:expr, $($handler:ident)::+) => {
        Api {
            key: <$request>::KEY,
            versions: $versions,
            order: Order::$order,
            limits: $limits,
            decode: |origin, frame, version| {
                static ENDPOINT: LazyLock<&Endpoint> = LazyLock::new(|| observe::endpoint(stringify!($request)));
                let (cx, envelope, request) = decode::<$request>(origin, frame, version)?;
                Ok(Box::pin(async move {
                    let serving = observe::begin(*ENDPOINT, &request);
                    let answer = crate::$($handler)::+(cx, request).instrument(serving.span()).await;
                    let reply = answer.into_reply(envelope);
                    observe::end(serving, &reply);
                    reply
                }))
            },
        }
    };
}

pub(crate) static APIS: &[Api] = &[
    // Older librdkafka turns compression off unless Produce is advertised from v0. As in Kafka, a request
    // before v3 does not decode, and closes its connection.
    api!(ProduceRequest, 0..=13, Writes, RECORDS, produce::handle),
    api!(FetchRequest, 4..=18, Fetches, LARGE, fetch::handle),
    api!(ListOffsetsRequest, 1..=11, Locates, MEDIUM, list_offsets::handle),
    api!(OffsetForLeaderEpochRequest, 2..=4, Locates, MEDIUM, leader_epoch::handle),
    api!(MetadataRequest, 0..=13, Reads, LARGE, metadata::handle),
    api!(ApiVersionsRequest, 0..=5, Reads, SMALL, api_versions::handle),
    api!(UpdateFeaturesRequest, 0..=2, Reads, SMALL, features::update),
    api!(DescribeProducersRequest, 0..=0, Reads, MEDIUM, producers::describe),
    api!(WriteTxnMarkersRequest, 1..=2, Writes, SMALL, producers::write_markers),
    api!(CreateTopicsRequest, 2..=7, Writes, LARGE, topics::create),
    api!(CreatePartitionsRequest, 0..=3, Writes, MEDIUM, topics::grow),
    api!(DeleteTopicsRequest, 1..=6, Writes, MEDIUM, topics::delete),
    api!(DeleteRecordsRequest, 0..=2, Writes, MEDIUM, delete_records::handle),
    api!(DescribeLogDirsRequest, 1..=5, Reads, MEDIUM, log_dirs::describe),
    api!(AlterReplicaLogDirsRequest, 1..=2, Reads, MEDIUM, log_dirs::alter),
    api!(DescribeClusterRequest, 0..=2, Reads, SMALL, cluster::describe),
    api!(DescribeTopicPartitionsRequest, 0..=0, Reads, MEDIUM, topic_partitions::describe),
    api!(DescribeQuorumRequest, 0..=2, Reads, SMALL, cluster::describe_quorum),
    api!(ElectLeadersRequest, 0..=2, Writes, MEDIUM, elections::elect),
    api!(AlterPartitionReassignmentsRequest, 0..=1, Writes, LARGE, reassignments::alter),
    api!(ListPartitionReassignmentsRequest, 0..=0, Reads, MEDIUM, reassignments::list),
    api!(DescribeConfigsRequest, 1..=4, Reads, MEDIUM, configs::describe),
    // A login is over before a request gets here.
    api!(SaslHandshakeRequest, 0..=1, Reads, SMALL, login::late_handshake),
    api!(SaslAuthenticateRequest, 0..=2, Reads, SMALL, login::late_authenticate),
    api!(DescribeUserScramCredentialsRequest, 0..=0, Reads, MEDIUM, users::describe),
    api!(AlterUserScramCredentialsRequest, 0..=0, Writes, MEDIUM, users::alter),
    api!(DescribeAclsRequest, 1..=3, Reads, SMALL, acls::describe),
    api!(CreateAclsRequest, 1..=3, Writes, MEDIUM, acls::create),
    api!(DeleteAclsRequest, 1..=3, Writes, MEDIUM, acls::delete),
    api!(DescribeClientQuotasRequest, 0..=1, Reads, SMALL, quotas::describe),
    api!(AlterClientQuotasRequest, 0..=1, Writes, MEDIUM, quotas::alter),
    api!(ListConfigResourcesRequest, 0..=1, Reads, SMALL, configs::list),
    api!(AlterConfigsRequest, 0..=2, Writes, MEDIUM, alter_configs::replace),
    api!(IncrementalAlterConfigsRequest, 0..=1, Writes, MEDIUM, alter_configs::amend),
    api!(FindCoordinatorRequest, 0..=6, Reads, MEDIUM, groups::find_coordinator),
    api!(JoinGroupRequest, 0..=9, Writes, LARGE, groups::join_group),
    api!(SyncGroupRequest, 0..=5, Writes, LARGE, groups::sync_group),
    api!(HeartbeatRequest, 0..=4, Reads, SMALL, groups::heartbeat),
    api!(LeaveGroupRequest, 0..=5, Writes, MEDIUM, groups::leave_group),
    api!(ConsumerGroupHeartbeatRequest, 0..=1, Reads, MEDIUM, groups::consumer_heartbeat),
    api!(ConsumerGroupDescribeRequest, 0..=1, Reads, MEDIUM, groups::consumer_describe),
    api!(OffsetCommitRequest, 2..=10, Writes, LARGE, groups::offset_commit),
    api!(OffsetFetchRequest, 1..=10, Reads, MEDIUM, groups::offset_fetch),
    api!(ListGroupsRequest, 0..=5, Reads, SMALL, groups::list_groups),
    api!(DescribeGroupsRequest, 0..=6, Reads, MEDIUM, groups::describe_groups),
    api!(DeleteGroupsRequest, 0..=3, Writes, MEDIUM, groups::delete_groups),
    api!(OffsetDeleteRequest, 0..=0, Writes, MEDIUM, groups::offset_delete),
    api!(InitProducerIdRequest, 0..=5, Writes, SMALL, transactions::init_producer_id),
    api!(AddPartitionsToTxnRequest, 0..=5, Writes, MEDIUM, transactions::add_partitions),
    api!(AddOffsetsToTxnRequest, 0..=4, Writes, MEDIUM, transactions::add_offsets),
    api!(TxnOffsetCommitRequest, 0..=6, Writes, LARGE, groups::txn_offset_commit),
    api!(EndTxnRequest, 0..=5, Writes, SMALL, transactions::end),
    api!(DescribeTransactionsRequest, 0..=0, Reads, MEDIUM, transactions::describe),
    api!(ListTransactionsRequest, 0..=2, Reads, MEDIUM, transactions::list),
];

const SMALL: Limits = Limits { frame_bytes: 64 << 10, decoded_bytes: 1 << 20 };
const MEDIUM: Limits = Limits { frame_bytes: 1 << 20, decoded_bytes: 8 << 20 };
const LARGE: Limits = Limits { frame_bytes: 8 << 20, decoded_bytes: 32 << 20 };
/// Only `socket.request.max.bytes` limits the frame.
const RECORDS: Limits = Limits { frame_bytes: usize::MAX, decoded_bytes: 32 << 20 };
/// Decoding this much takes well under a millisecond. It is about 3,500 partitions of a Produce.
const QUICK_DECODED_BYTES: usize = 1 << 20;

pub(crate) struct Api {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub order: Order,
    pub limits: Limits,
    decode: for<'a> fn(Origin<'a>, &mut Metered, i16) -> Result<BoxFuture<'a, Reply>, Fault>,
}

/// How a request is ordered among the others of its connection. Kafka handles one at a time; these rules
/// keep what a client can rely on because of that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Starts once earlier writes have finished, so that it sees them, and holds nothing up.
    Reads,
    /// Reads records, and may wait for them. Starts once all but fetches have finished: records of an old leader
    /// epoch behind a Metadata answer that names a new one can make librdkafka step back.
    Fetches,
    /// Reads where a log ends, once earlier fetches have finished too. An end that lay before the records of an
    /// earlier answer would look like a truncation.
    Locates,
    /// Holds later requests up until it has finished or has called [`Context::ordered`].
    Writes,
}

pub(crate) struct Limits {
    pub frame_bytes: usize,
    /// As [`Metered`] estimates it.
    decoded_bytes: usize,
}

/// A decoded request. Nothing happens until `work` is polled.
pub(crate) struct Prepared<'a> {
    pub work: BoxFuture<'a, Reply>,
    pub memory_bytes: usize,
}

impl Api {
    /// The API that a frame asks for. ApiVersions is found at any version.
    pub fn find(key: i16, version: i16) -> Result<&'static Self, Fault> {
        APIS.iter()
            .find(|api| api.key == key)
            .filter(|api| api.versions.contains(&version) || key == ApiVersionsRequest::KEY)
            .ok_or(Fault::Unsupported { key, version })
    }

    /// Decodes a frame that [`Self::find`] has led here.
    pub fn prepare<'a>(&self, origin: Origin<'a>, frame: &Bytes) -> Result<Prepared<'a>, Fault> {
        self.prepare_from(origin, frame, &mut Metered::new(frame.clone(), self.limits.decoded_bytes))
    }

    /// Like [`Self::prepare`], but gives up on a frame that takes long to decode.
    pub fn prepare_quickly<'a>(
        &self,
        origin: Origin<'a>,
        frame: &Bytes,
    ) -> Result<Option<Prepared<'a>>, Fault> {
        let mut metered = Metered::new(frame.clone(), QUICK_DECODED_BYTES.min(self.limits.decoded_bytes));
        match self.prepare_from(origin, frame, &mut metered) {
            Err(_) if metered.is_limiting() => Ok(None),
            prepared => prepared.map(Some),
        }
    }

    /// The most that [`Prepared::memory_bytes`] can be.
    pub fn worst_memory_bytes(&self, frame: &Bytes) -> usize {
        frame.len() + Metered::worst_cost(frame.len()).min(self.limits.decoded_bytes)
    }

    fn prepare_from<'a>(
        &self,
        origin: Origin<'a>,
        frame: &Bytes,
        metered: &mut Metered,
    ) -> Result<Prepared<'a>, Fault> {
        let mut start = &frame[2..];
        let (version, correlation_id) = (start.get_i16(), start.get_i32());
        let work = if self.versions.contains(&version) {
            (self.decode)(origin, metered, version)?
        } else {
            let envelope = Envelope { correlation_id, version: 0, flexible: false };
            Box::pin(ready(crate::api_versions::unsupported(self).into_reply(envelope)))
        };
        Ok(Prepared { work, memory_bytes: frame.len() + metered.cost() })
    }

    /// The pool that pays for a request while it is worked on.
    pub fn pool<'a>(&self, budget: &'a Budget) -> &'a Pool {
        if self.key == ProduceRequest::KEY { &budget.produce } else { &budget.other }
    }
}

pub(crate) fn decode<'a, R: Request>(
    origin: Origin<'a>,
    frame: &mut Metered,
    version: i16,
) -> Result<(Context<'a>, Envelope, R), Fault> {
    let (header, request) = RequestHeader::decode(frame, R::header_version(version))
        .and_then(|header| Ok((header, R::decode(frame, version)?)))
        .map_err(|error| Fault::Malformed { key: R::KEY, version, why: error.to_string() })?;
    let flexible = R::Response::header_version(version) >= 1;
    let envelope = Envelope { correlation_id: header.correlation_id, version, flexible };
    Ok((Context::new(origin, envelope, header.client_id), envelope, request))
}
