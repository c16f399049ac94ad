//! A blocking client of the consumer service, and the records that it reads.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest};
use loglane_proto::v1::admin_service_client::AdminServiceClient;
use loglane_proto::v1::consume_request::Request;
use loglane_proto::v1::consume_response::Response;
use loglane_proto::v1::consumer_service_client::ConsumerServiceClient;
use loglane_proto::v1::{self, *};
use loglane_records::{BatchBuilder, Compression, ProducerEpoch, ProducerId};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use crate::support::{self, Cluster, PATIENCE, eventually, unique};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[track_caller]
pub fn wait<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("the node answers")
}

fn channel(cluster: &Cluster, node: i32) -> Channel {
    wait(Endpoint::from_shared(format!("http://{}", cluster.grpc(node))).unwrap().connect()).unwrap()
}

pub fn stub(cluster: &Cluster, node: i32) -> ConsumerServiceClient<Channel> {
    ConsumerServiceClient::new(channel(cluster, node))
}

pub fn error_of(status: &Status) -> v1::Error {
    v1::Error::from_status(status).unwrap_or_else(|| panic!("not from a node: {status}"))
}

/// Repeats a call for as long as a node is unavailable.
#[track_caller]
pub fn retried<T>(mut call: impl AsyncFnMut() -> Result<tonic::Response<T>, Status>) -> Result<T, v1::Error> {
    let outcome = eventually("the call gets through", || {
        Some(wait(call())).filter(|it| !it.as_ref().is_err_and(|it| it.code() == tonic::Code::Unavailable))
    });
    outcome.map(tonic::Response::into_inner).map_err(|status| error_of(&status))
}

/// A new topic and a new group.
pub struct Scene<C = Arc<Cluster>> {
    pub cluster: C,
    pub topic: support::Topic,
    pub name: String,
    pub group: String,
}

impl Scene {
    pub fn shared(partitions: i32) -> Self {
        Self::on(Cluster::shared(), partitions, 3)
    }
}

impl<C: std::borrow::Borrow<Cluster>> Scene<C> {
    pub fn on(cluster: C, partitions: i32, replicas: i16) -> Self {
        let name = unique("topic");
        let topic = cluster.borrow().create(
            support::new_topic(&name, partitions, &[("retention.ms", "-1")])
                .with_replication_factor(replicas),
        );
        Self { cluster, topic, name, group: unique("group") }
    }

    pub fn admin(&self) -> AdminServiceClient<Channel> {
        let cluster = self.cluster.borrow();
        AdminServiceClient::new(channel(cluster, (1..=3).find(|&id| cluster.runs(id)).unwrap()))
    }

    pub fn coordinator(&self) -> i32 {
        let request = LocateRequest { groups: vec![self.group.clone()], ..LocateRequest::default() };
        eventually("the group has a coordinator", || {
            let node = wait(self.admin().locate(request.clone())).ok()?.into_inner().coordinators[0];
            self.cluster.borrow().runs(node).then_some(node)
        })
    }

    /// Writes a record for each offset, whose value and timestamp are that offset.
    pub fn write(&self, partition: i32, offsets: Range<i64>) {
        self.write_batch(partition, Compression::None, |batch| {
            offsets.for_each(|offset| _ = batch.push(offset, None, Some(offset.to_string().as_bytes())));
        });
    }

    /// Writes a batch through the Kafka listener, once whatever elections there are.
    pub fn write_batch(&self, partition: i32, codec: Compression, fill: impl FnOnce(&mut BatchBuilder)) {
        let mut batch = BatchBuilder::new();
        fill(batch.producer(ProducerId(fastrand::i64(1 << 40..1 << 60)), ProducerEpoch(0), 0));
        let bytes: Bytes = batch.finish_compressed(codec);
        eventually("the batch is written", || {
            let mut leader = self.cluster.borrow().leader(&self.topic, partition);
            (leader.produce(&self.topic, partition, bytes.clone()).error_code == 0).then_some(())
        });
    }

    /// Sends partition 0 a raw batch through the gRPC producer service, and says why it is refused.
    pub fn write_raw(&self, raw: Bytes) -> ErrorReason {
        let batches = vec![v1::Batch { topic: self.name.clone(), raw, ..v1::Batch::default() }];
        let request = ProduceBatchesRequest { batches, ..ProduceBatchesRequest::default() };
        let cluster = self.cluster.borrow();
        let channel = channel(cluster, cluster.leader_id(&self.topic, 0));
        let mut stub = producer_service_client::ProducerServiceClient::new(channel);
        let mut answers =
            retried(async || stub.produce_batches(tokio_stream::once(request.clone())).await).unwrap();
        wait(answers.message()).unwrap().unwrap().results.remove(0).error.expect("it is refused").reason()
    }

    /// The group's offset as a Kafka client reads it.
    pub fn committed(&self, partition: i32) -> i64 {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partition_indexes(vec![partition]);
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(self.group.clone().into()))
            .with_topics(Some(vec![topic]));
        eventually("the offset is read", || {
            let answer = self.cluster.borrow().client(self.coordinator()).call(7, &request);
            (answer.error_code == 0).then(|| answer.topics[0].partitions[0].committed_offset)
        })
    }

    pub fn subscription(&self) -> Subscription {
        Subscription { topics: vec![self.name.clone()], ..Subscription::default() }
    }

    /// A member that reads the topic from its start.
    pub fn member(&self) -> Start {
        Start {
            group: self.group.clone(),
            source: Some(start::Source::Subscription(self.subscription())),
            reset_policy: ResetPolicy::Earliest.into(),
            // A stream waits half of this for its coordinator.
            session_timeout_ms: 2 * PATIENCE.as_millis() as u32,
            ..Start::default()
        }
    }

    /// A reader of the whole topic, without a group.
    pub fn reader(&self, from: Option<seek_target::Target>) -> Start {
        let from = from.map(|target| SeekTarget { target: Some(target) });
        let topics = vec![AssignedPartitions { topic: self.name.clone(), partitions: Vec::new(), from }];
        Start {
            group: String::new(),
            source: Some(start::Source::Assignment(Assignment { topics })),
            ..self.member()
        }
    }

    pub fn partitions(&self, partitions: &[i32]) -> Vec<TopicPartitions> {
        vec![TopicPartitions { topic: self.name.clone(), partitions: partitions.into() }]
    }

    pub fn open(&self, node: i32, start: Start) -> Stream {
        let mut stream = Stream::unopened(self.cluster.borrow(), node);
        stream.send(Request::Start(start));
        let Response::Started(started) = stream.next() else { panic!("Started comes first") };
        Stream { started, ..stream }
    }
}

/// Takes the next response, which must be of this kind.
macro_rules! take {
    ($stream:expr, $kind:ident) => {
        match $stream.next() {
            loglane_proto::v1::consume_response::Response::$kind(it) => it,
            other => panic!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}
pub(crate) use take;

pub struct Stream {
    pub started: Started,
    /// Where each partition that it owns stands after what it has been sent.
    pub owned: BTreeMap<i32, Position>,
    requests: mpsc::UnboundedSender<ConsumeRequest>,
    responses: Streaming<ConsumeResponse>,
    /// Those that came while it waited for another.
    early: VecDeque<Response>,
}

impl Stream {
    pub fn unopened(cluster: &Cluster, node: i32) -> Self {
        let (requests, receiver) = mpsc::unbounded_channel();
        let responses =
            wait(stub(cluster, node).consume(UnboundedReceiverStream::new(receiver))).unwrap().into_inner();
        Self {
            started: Started::default(),
            owned: BTreeMap::new(),
            requests,
            responses,
            early: VecDeque::new(),
        }
    }

    pub fn send(&self, request: Request) {
        // The status of a stream that has ended is read with its responses.
        self.requests.send(ConsumeRequest { request: Some(request) }).ok();
    }

    /// The next message, keepalives too, or the end of the stream.
    #[track_caller]
    pub fn receive(&mut self) -> Result<Option<Response>, Status> {
        let response = wait(self.responses.message())?.and_then(|it| it.response);
        let positions = match &response {
            Some(Response::Assigned(it)) => it.positions.clone(),
            Some(Response::Sought(it)) => it.positions.clone(),
            Some(Response::Records(it)) => it.partitions.iter().flat_map(|it| it.next.clone()).collect(),
            _ => Vec::new(),
        };
        self.owned.extend(positions.into_iter().map(|it| (it.partition, it)));
        Ok(response)
    }

    #[track_caller]
    pub fn next(&mut self) -> Response {
        self.early.pop_front().unwrap_or_else(|| self.next_fresh())
    }

    #[track_caller]
    fn next_fresh(&mut self) -> Response {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.receive().unwrap().expect("the stream goes on") {
                Response::Keepalive(_) => assert!(Instant::now() < deadline, "only keepalives come"),
                response => return response,
            }
        }
    }

    /// Reads to the end of the stream.
    pub fn end(&mut self) -> Result<(), v1::Error> {
        let deadline = Instant::now() + PATIENCE;
        while self.receive().map_err(|status| error_of(&status))?.is_some() {
            assert!(Instant::now() < deadline, "the stream does not end");
        }
        Ok(())
    }

    /// Waits until it has been assigned so many partitions.
    pub fn await_share(&mut self, count: usize) {
        while self.owned.len() < count {
            match self.next_fresh() {
                Response::Assigned(_) => {}
                other => self.early.push_back(other),
            }
        }
    }

    /// Reads at least so many records, and returns their offsets by partition.
    #[track_caller]
    pub fn read(&mut self, count: usize) -> BTreeMap<i32, Vec<i64>> {
        let mut offsets = BTreeMap::<_, Vec<_>>::new();
        while offsets.values().map(Vec::len).sum::<usize>() < count {
            match self.next() {
                Response::Records(it) => {
                    for it in it.partitions {
                        offsets
                            .entry(it.next.unwrap().partition)
                            .or_default()
                            .extend(it.records.iter().map(|it| it.offset));
                    }
                }
                Response::Assigned(_) => {}
                other => panic!("expected records, got {other:?}"),
            }
        }
        offsets
    }

    /// Reads exactly these offsets of partition 0.
    #[track_caller]
    pub fn read_only(&mut self, offsets: Range<i64>) {
        let offsets = Vec::from_iter(offsets);
        assert_eq!(self.read(offsets.len()), BTreeMap::from([(0, offsets)]));
    }

    pub fn at(&self, partition: i32, offset: i64) -> Position {
        Position { offset, ..self.owned[&partition].clone() }
    }

    pub fn ack(&self, partition: i32, offset: i64) {
        self.send(Request::Ack(Ack { positions: vec![self.at(partition, offset)] }));
    }

    /// Returns why any are refused. The server has then also acted on all earlier requests.
    pub fn commit(&mut self, positions: Vec<Position>) -> Vec<ErrorReason> {
        self.send(Request::Commit(v1::Commit { id: 7, positions }));
        loop {
            match self.next_fresh() {
                Response::Committed(it) if it.id == 7 => return reasons(&it.refused),
                other => self.early.push_back(other),
            }
        }
    }

    /// Seeks all partitions. What was sent before is dropped.
    pub fn seek(&mut self, target: seek_target::Target) {
        loop {
            self.send(Request::Seek(Seek {
                id: 9,
                partitions: Vec::new(),
                to: Some(SeekTarget { target: Some(target) }),
            }));
            let sought = loop {
                if let Response::Sought(it) = self.next() {
                    break it;
                }
            };
            assert_eq!(sought.id, 9);
            match reasons(&sought.refused)[..] {
                [] => return,
                [ErrorReason::NotLeader, ..] => {}
                _ => panic!("{sought:?}"),
            }
        }
    }

    pub fn release(&mut self, revoke: Revoke) {
        revoke.partitions.iter().for_each(|it| _ = self.owned.remove(&it.partition));
        self.send(Request::Release(Release { partitions: revoke.partitions, positions: Vec::new() }));
    }

    pub fn leave(mut self) {
        self.send(Request::Leave(Leave::default()));
        self.end().unwrap();
    }

    /// The same Start, for taking this stream up.
    pub fn resuming(&self, start: Start) -> Start {
        Start { resume_token: self.started.resume_token.clone(), ..start }
    }

    /// Closes the client's half, and waits for the server to end the stream.
    pub fn hang_up(&mut self) {
        self.requests = mpsc::unbounded_channel().0;
        self.end().unwrap();
    }
}

pub fn reasons(faults: &[PartitionFault]) -> Vec<ErrorReason> {
    faults.iter().map(|it| it.error.as_ref().unwrap().reason()).collect()
}
