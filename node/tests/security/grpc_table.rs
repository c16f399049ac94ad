//! Every gRPC method and HTTP route, as a client without a login, with a wrong password, without the ACLs, and
//! with them.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::join_all;
use loglane_proto::v1::{self, *};
use loglane_state::access::Operation::*;
use loglane_state::access::Resource::{self as On, Cluster};
use prost::Message;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::rig::{Grant, ROOT, Rig, password, trials};
use crate::wire::basic;

const TOPIC: On = On::Topic("orders");
/// As a partition's lag begins.
const TOPIC_FIELD: &str = "\n\x06orders";
const GROUP: On = On::Group("billing");
const HEALTH: [&str; 2] = ["grpc.health.v1.Health/Check", "grpc.health.v1.Health/Watch"];
const REFLECTION: [&str; 2] = [
    "grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];

struct Row {
    method: String,
    request: Bytes,
    /// Each of them is needed, and together they are enough.
    needs: Vec<Grant>,
    /// A listing refuses nothing, and leaves this out.
    lists: Option<&'static str>,
}

fn row(method: &str, needs: &[Grant], request: impl Message) -> Row {
    let method = if method.starts_with("grpc.") { method.into() } else { format!("loglane.v1.{method}") };
    Row { method, request: request.encode_to_vec().into(), needs: needs.into(), lists: None }
}

/// A row of the admin service, whose methods are named as their requests are.
macro_rules! admin {
    ($needs:expr, $request:ident { $($field:ident: $value:expr),* }) => {{
        let mut request = $request::default();
        let _ = &mut request;
        $(request.$field = $value;)*
        row(concat!("AdminService/", stringify!($request)).trim_end_matches("Request"), $needs, request)
    }};
}

impl Row {
    fn listing(self, name: &'static str) -> Self {
        Self { lists: Some(name), ..self }
    }

    /// The status, and the first message as text.
    async fn call(&self, channel: &Channel, login: Option<(&str, &str)>) -> (Code, String) {
        let mut request = tonic::Request::new(tokio_stream::once(self.request.clone()));
        if let Some((user, password)) = login {
            request.metadata_mut().insert("authorization", basic(user, password).parse().unwrap());
        }
        let mut client = tonic::client::Grpc::new(channel.clone());
        client.ready().await.unwrap();
        let path = format!("/{}", self.method).parse().unwrap();
        match async { client.streaming(request, path, Raw).await?.into_inner().message().await }.await {
            Ok(message) => (Code::Ok, String::from_utf8_lossy(&message.unwrap_or_default()).into()),
            Err(status) => (status.code(), String::new()),
        }
    }

    /// The same call through the console, if that takes it.
    fn post(&self, rig: &Rig, user: &str) -> Option<String> {
        let path = format!("/{}", self.method);
        let takes = |route: &str| {
            route == path || route.strip_suffix("{method}").is_some_and(|it| path.starts_with(it))
        };
        let body = [&[0][..], &(self.request.len() as u32).to_be_bytes(), &self.request].concat();
        loglane_console::paths()
            .any(takes)
            .then(|| rig.https(&path, Some((user, &password(user))), Some(&body)))
    }

    async fn check(&self, rig: &Rig, channel: &Channel, user: &str, is_allowed: bool) {
        let password = password(user);
        let (code, answer) = self.call(channel, Some((user, &password))).await;
        // Some methods refuse each item by itself.
        let is_denied =
            |text: &str| self.lists.map_or(text.contains("\" lacks "), |name| !text.contains(name));
        assert!(
            ![Code::Unauthenticated, Code::Unimplemented, Code::Unknown].contains(&code),
            "{}: {code}",
            self.method
        );
        assert_eq!(
            code == Code::PermissionDenied || is_denied(&answer),
            !is_allowed,
            "{}: {code} {answer}",
            self.method
        );
        if let Some(answer) = self.post(rig, user) {
            assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
            assert_eq!(
                answer.contains("grpc-status: 7\r") || is_denied(&answer),
                !is_allowed,
                "{}: {answer}",
                self.method
            );
        }
    }
}

fn clients() -> Vec<Row> {
    const NEW: On = On::Topic("made-by-a-producer");
    let (topic, write, reads) =
        (|| TOPIC.name().to_owned(), &[(Write, TOPIC)], &[(Read, GROUP), (Read, TOPIC)]);
    let records = || vec![NewRecord::default()];
    let start = |source| Start {
        group: GROUP.name().into(),
        source: Some(source),
        fetch_max_wait_ms: 1,
        ..<_>::default()
    };
    let assigned = start(start::Source::Assignment(Assignment {
        topics: vec![AssignedPartitions { topic: topic(), ..<_>::default() }],
    }));
    let consume = |start| ConsumeRequest { request: Some(consume_request::Request::Start(start)) };
    // In a group of its own, since its member stays.
    let subscribed = Start {
        group: "members".into(),
        ..start(start::Source::Subscription(Subscription { topics: vec![topic()], ..<_>::default() }))
    };
    let batch = Batch { topic: topic(), records: records(), ..<_>::default() };
    let positions = vec![Position { topic: topic(), ..<_>::default() }];
    vec![
        row(
            "ProducerService/Produce",
            write,
            ProduceRequest { topic: topic(), records: records(), ..<_>::default() },
        ),
        row("ProducerService/InitProducer", write, InitProducerRequest { topic: topic() }),
        row("ProducerService/InitProducer", write, InitProducerRequest::default()),
        row(
            "ProducerService/InitProducer",
            &[(Write, NEW), (Create, NEW)],
            InitProducerRequest { topic: NEW.name().into() },
        ),
        row(
            "ProducerService/ProduceBatches",
            write,
            ProduceBatchesRequest { batches: vec![batch], ..<_>::default() },
        ),
        row(
            "ConsumerService/Commit",
            reads,
            CommitRequest { group: GROUP.name().into(), positions, ..<_>::default() },
        ),
        row("ConsumerService/Poll", reads, PollRequest { start: Some(assigned.clone()), ..<_>::default() }),
        row("ConsumerService/Consume", reads, consume(assigned)),
        row("ConsumerService/Consume", &[(Read, On::Group("members")), (Read, TOPIC)], consume(subscribed)),
    ]
}

fn administration() -> Vec<Row> {
    const GONE: On = On::Topic("gone");
    let (topic, group) = (|| TOPIC.name().to_owned(), || GROUP.name().to_owned());
    let (describe, alter) = (&[(Describe, Cluster)], &[(Alter, Cluster)]);
    let earliest = Some(Place { place: Some(place::Place::Earliest(true)) });
    let scope = vec![TopicPartitions { topic: topic(), partitions: Vec::new() }];
    let mut rows = vec![
        admin!(&[], LocateRequest {}),
        admin!(
            &[(Describe, TOPIC), (Describe, GROUP)],
            LocateRequest { topics: vec![topic()], groups: vec![group()] }
        ),
        admin!(&[(Create, GONE)], CreateTopicRequest { topic: GONE.name().into(), validate_only: true }),
        admin!(&[(Describe, TOPIC)], ListTopicsRequest {}).listing(TOPIC.name()),
        admin!(&[(Describe, TOPIC)], DescribeTopicRequest { topic: topic() }),
        admin!(&[(Alter, TOPIC)], AddPartitionsRequest { topic: topic() }),
        admin!(alter, SetReplicationFactorRequest { topic: topic() }),
        admin!(&[(Delete, GONE)], DeleteTopicRequest { topic: GONE.name().into() }),
        admin!(&[(Delete, TOPIC)], DeleteRecordsRequest { topic: topic(), before: earliest }),
        admin!(&[(Describe, TOPIC)], ListOffsetsRequest { topic: topic(), place: earliest }),
        admin!(describe, DescribeClusterRequest {}),
        admin!(alter, MovePartitionRequest { topic: topic() }),
        admin!(describe, ListMovesRequest {}),
        admin!(alter, ElectLeadersRequest {}),
        admin!(alter, DecommissionRequest { node_id: 9 }),
        admin!(describe, DecommissionRequest { node_id: 9, progress_only: true }),
        admin!(describe, CheckSafeToStopRequest { node_id: 1 }),
        admin!(&[(Describe, GROUP)], ListGroupsRequest {}).listing(GROUP.name()),
        admin!(&[(Describe, GROUP), (Describe, TOPIC)], DescribeGroupRequest { group: group() })
            .listing(TOPIC_FIELD),
        admin!(&[(Describe, GROUP)], GetGroupHistoryRequest { group: group() }),
        admin!(&[(Read, GROUP), (Read, TOPIC)], SeekGroupRequest { group: group(), to: earliest }),
        admin!(
            &[(Read, GROUP), (Read, TOPIC)],
            SeekGroupRequest { group: group(), to: earliest, topics: scope }
        ),
        admin!(&[(Read, GROUP)], EvictMemberRequest { group: group() }),
        admin!(&[(Delete, GROUP)], DeleteGroupRequest { group: group() }),
        admin!(describe, ListUsersRequest {}),
        admin!(alter, SetUserRequest {}),
        admin!(alter, DeleteUserRequest {}),
        admin!(describe, ListAclsRequest {}),
        admin!(alter, CreateAclsRequest {}),
        admin!(alter, DeleteAclsRequest {}),
    ];
    use resource::Resource as Kind;
    for (kind, on) in [(Kind::Topic(topic()), TOPIC), (Kind::Group(group()), GROUP), (Kind::Node(1), Cluster)]
    {
        let resource = Some(v1::Resource { resource: Some(kind) });
        rows.push(admin!(&[(DescribeConfigs, on)], DescribeConfigsRequest { resource: resource.clone() }));
        rows.push(admin!(&[(AlterConfigs, on)], AlterConfigsRequest { resource: resource }));
    }
    rows
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_method_needs_a_login_and_exactly_its_acls_also_through_the_console() {
    let rig = Rig::start(1);
    rig.topic(TOPIC.name(), 1);
    let tunnel = rig.tunnel(rig.nodes[0].grpc, None).unwrap();
    let channel =
        Endpoint::from_shared(format!("http://{}", tunnel.address)).unwrap().connect().await.unwrap();
    let standard = HEALTH.into_iter().chain(REFLECTION).map(|method| row(method, &[], ()));
    let rows: Vec<_> = clients().into_iter().chain(administration()).chain(standard).collect();

    let mut served: BTreeSet<_> = REFLECTION.map(String::from).into();
    for descriptors in [loglane_proto::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET] {
        for file in prost_types::FileDescriptorSet::decode(descriptors).unwrap().file {
            for service in &file.service {
                served.extend(
                    service
                        .method
                        .iter()
                        .map(|it| format!("{}.{}/{}", file.package(), service.name(), it.name())),
                );
            }
        }
    }
    assert_eq!(served, rows.iter().map(|row| row.method.clone()).collect(), "each method needs a row here");

    for login in [None, Some(("ann", "a guess"))] {
        for (row, (code, _)) in
            rows.iter().zip(join_all(rows.iter().map(|row| row.call(&channel, login))).await)
        {
            let expected =
                if HEALTH.contains(&row.method.as_str()) { Code::Ok } else { Code::Unauthenticated };
            assert_eq!(code, expected, "{}", row.method);
        }
    }
    for row in &rows {
        for (grants, is_enough) in trials(&row.needs) {
            rig.grant(&grants);
            row.check(&rig, &channel, "ann", is_enough).await;
        }
        row.check(&rig, &channel, "bob", row.needs.is_empty()).await;
    }
}

#[test]
fn every_http_route_but_the_probes_needs_a_login() {
    let rig = Rig::start(1);
    rig.grant(&[(Describe, Cluster)]);
    // The statuses without a login, with a wrong password, without ACLs and with them.
    let own = [("/healthz", [200; 4]), ("/readyz", [200; 4]), ("/metrics", [401, 401, 403, 200])];
    let routed = include_str!("../../src/http.rs")
        .split(".route(\"")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap());
    assert!(routed.eq(own.map(|(path, _)| path)), "each route needs a row here");

    // The console's files hold no data. Its calls take no GET, and have their rows above.
    let console = loglane_console::paths().map(|path| {
        let known = if path.starts_with("/loglane.v1.") { 405 } else { 200 };
        (path, [401, 401, known, known])
    });
    let (ann, bob, rig) = (password("ann"), password("bob"), &rig);
    let logins = [None, Some((ROOT, "a guess")), Some(("bob", bob.as_str())), Some(("ann", ann.as_str()))];
    let routes: Vec<_> = own.into_iter().chain(console).chain([("/unknown", [401, 401, 404, 404])]).collect();
    // Side by side, since each failed login is answered late, but within what the port takes at once.
    for some in routes.chunks(8) {
        std::thread::scope(|threads| {
            for &(path, statuses) in some {
                threads.spawn(move || {
                    let status = |login| {
                        rig.https(&path.replace("{method}", "Locate"), login, None)[9..12].parse().unwrap()
                    };
                    assert_eq!(logins.map::<_, u16>(status), statuses, "{path}");
                });
            }
        });
    }
}

/// Leaves messages as they are on the wire.
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, to: &mut EncodeBuf<'_>) -> Result<(), Status> {
        to.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
