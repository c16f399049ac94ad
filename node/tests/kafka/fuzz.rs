//! Invented and damaged requests of every API at every version. `LOGLANE_SEEDS=3..200` runs other seeds.

use std::net::Shutdown;
use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut, TryGetError};
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::api_versions;
use crate::support::*;

const WORDS: [&str; 12] = [
    "",
    "1",
    "5",
    "group",
    "consumer",
    "range",
    ".*",
    "retention.ms",
    "cleanup.policy",
    "compact",
    "__consumer_offsets",
    "__cluster_metadata",
];
/// The size and the start of the header, which decide only whether a frame is looked at.
const KEPT_BYTES: usize = 12;

/// Answers a decoder's every read with a likely value, so that decoding from it invents a request.
struct Inventor<'a> {
    random: &'a mut Rng,
    topic: &'a Topic,
}

impl Inventor<'_> {
    fn pick<T: Copy>(&mut self, values: &[T]) -> Result<T, TryGetError> {
        Ok(values[self.random.usize(..values.len())])
    }

    /// `None` if the version cannot be encoded, as those of Produce that are only advertised cannot.
    fn frame<R: Request>(&mut self, version: i16) -> Option<Vec<u8>> {
        let mut tries = (0..10_000).filter_map(|_| R::decode(self, version).ok());
        let request = tries.find(|request| request.encode(&mut BytesMut::new(), version).is_ok())?;
        Some(Client::frame(1, version, &request))
    }
}

impl Buf for Inventor<'_> {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    /// Ids are read from here.
    fn chunk(&self) -> &[u8] {
        self.topic.id.as_bytes()
    }

    fn advance(&mut self, _: usize) {}

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.pick(&[0, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3])
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        self.pick(&[-1, 0, 0, 1, 2, 2, 4, 32])
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        self.pick(&[-1, 0, 1, 1, 1, 1])
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.pick(&[i32::MIN, -1, 0, 0, 1, 1, 1, 1, 2, 7000, i32::MAX])
    }

    fn try_get_i64(&mut self) -> Result<i64, TryGetError> {
        self.pick(&[i64::MIN, -3, -2, -1, 0, 1, i64::MAX])
    }
}

impl ByteBuf for Inventor<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.get_bytes(range.len())
    }

    fn get_bytes(&mut self, _: usize) -> Bytes {
        match self.random.u8(..8) {
            0 => batch(&[b"a", b"b"]),
            1..4 => WORDS[self.random.usize(..WORDS.len())].into(),
            _ => self.topic.name.to_string().into(),
        }
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        Ok(self.get_bytes(size))
    }
}

fn invent(inventor: &mut Inventor<'_>, key: i16, version: i16) -> Option<Vec<u8>> {
    macro_rules! among {
        ($($request:ident)*) => {
            match key {
                $(_ if key == $request::KEY => inventor.frame::<$request>(version),)*
                _ => panic!("API {key} is advertised, so add it here"),
            }
        };
    }
    among!(
        ProduceRequest FetchRequest ListOffsetsRequest OffsetForLeaderEpochRequest MetadataRequest
        ApiVersionsRequest InitProducerIdRequest CreateTopicsRequest CreatePartitionsRequest DeleteTopicsRequest
        DeleteRecordsRequest DescribeLogDirsRequest AlterReplicaLogDirsRequest DescribeClusterRequest
        DescribeTopicPartitionsRequest DescribeQuorumRequest ElectLeadersRequest
        AlterPartitionReassignmentsRequest ListPartitionReassignmentsRequest DescribeConfigsRequest
        ListConfigResourcesRequest UpdateFeaturesRequest AlterConfigsRequest IncrementalAlterConfigsRequest FindCoordinatorRequest
        JoinGroupRequest SyncGroupRequest HeartbeatRequest LeaveGroupRequest ConsumerGroupHeartbeatRequest
        ConsumerGroupDescribeRequest OffsetCommitRequest OffsetFetchRequest ListGroupsRequest
        SaslHandshakeRequest SaslAuthenticateRequest DescribeAclsRequest CreateAclsRequest DeleteAclsRequest
        DescribeUserScramCredentialsRequest AlterUserScramCredentialsRequest
        DescribeClientQuotasRequest AlterClientQuotasRequest
        DescribeGroupsRequest DeleteGroupsRequest OffsetDeleteRequest AddPartitionsToTxnRequest
        AddOffsetsToTxnRequest TxnOffsetCommitRequest EndTxnRequest DescribeTransactionsRequest
        ListTransactionsRequest DescribeProducersRequest WriteTxnMarkersRequest
    )
}

fn damaged(random: &mut Rng, mut frame: Vec<u8>) -> Vec<u8> {
    for _ in 0..random.usize(1..4) {
        let (at, any) = (random.usize(KEPT_BYTES..frame.len()), random.u8(..));
        frame[at] = random.choice([0, 1, 2, 0x7f, 0x80, 0xff, any]).unwrap();
    }
    frame
}

/// Sends each frame on a connection of its own, and waits until the node has closed them all.
fn send_all(cluster: &Cluster, frames: &[Vec<u8>]) {
    let send = |frame: &Vec<u8>| {
        let mut client = cluster.any();
        client.write(frame);
        client.socket.shutdown(Shutdown::Write).ok();
        client
    };
    for mut client in frames.iter().map(send).collect::<Vec<_>>() {
        while client.read_frame().is_some() {}
    }
}

mod own {
    use super::*;

    #[test]
    fn fuzzed_requests_of_every_api_never_stop_the_node() {
        let cluster = Cluster::foreign_or_start(1, &[]);
        let apis = cluster.any().call(3, &api_versions::request()).api_keys;
        let seeds = std::env::var("LOGLANE_SEEDS").unwrap_or("0..3".into());
        let (first, end) = seeds.split_once("..").unwrap();
        for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
            let (mut random, topic) = (Rng::with_seed(seed), cluster.create_topic(2, &[]));
            let (mut frames, mut deletions) = (Vec::new(), Vec::new());
            for api in &apis {
                for version in api.min_version..=api.max_version {
                    let inventor = &mut Inventor { random: &mut random, topic: &topic };
                    let Some(frame) = invent(inventor, api.api_key, version) else {
                        assert!(api.api_key == ProduceRequest::KEY && version < 3, "{api:?} at {version}");
                        continue;
                    };
                    let list =
                        if api.api_key == DeleteTopicsRequest::KEY { &mut deletions } else { &mut frames };
                    list.extend([damaged(&mut random, frame.clone()), frame]);
                }
            }
            random.shuffle(&mut frames);
            // The others should find the topic there.
            frames.extend(deletions);
            println!("seed {seed}: {} frames", frames.len());
            frames.chunks(200).for_each(|frames| send_all(&cluster, frames));
        }
        assert_eq!(cluster.append(&cluster.create_topic(1, &[]), 0, batch(&[b"v"])), 0);
        if !cluster.is_foreign() {
            let log = cluster.log(1);
            assert!(!log.contains("panicked") && !log.contains("cannot be encoded"), "{log}");
        }
    }
}
