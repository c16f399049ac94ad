//! Every Kafka API, as a client without a login, with a wrong password, without the ACLs, and with them.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::Write;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request, StrBytes};
use loglane_state::access::Operation::*;
use loglane_state::access::Resource::{self, Cluster};

use crate::rig::{Grant, ROOT, Rig, creation, trials};
use crate::support::{self, Client, Code, Topic, batch, eventually, new_topic};

const TOPIC: Resource = Resource::Topic("orders");
const GROUP: Resource = Resource::Group("billing");
const TRANSACTION: Resource = Resource::TransactionalId("copier");
/// The four codes that end in AUTHORIZATION_FAILED.
const DENIALS: [i16; 4] = [29, 30, 31, 53];

struct Row {
    key: i16,
    frame: Vec<u8>,
    /// The answer as text.
    show: Box<dyn Fn(bytes::Bytes) -> String + Sync>,
    /// Each of them is needed, and together they are enough.
    needs: Vec<Grant>,
    /// A listing refuses nothing, and leaves this out.
    lists: Option<&'static str>,
}

fn row<R: Request<Response: Debug>>(version: i16, needs: &[Grant], request: R) -> Row {
    let show = move |mut frame: bytes::Bytes| {
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        format!("{:?}", R::Response::decode(&mut frame, version).unwrap())
    };
    Row {
        key: R::KEY,
        frame: Client::frame(1, version, &request),
        show: Box::new(show),
        needs: needs.into(),
        lists: None,
    }
}

impl Row {
    fn listing(self, name: &'static str) -> Self {
        Self { lists: Some(name), ..self }
    }

    /// `None` if the connection is closed.
    fn send(&self, client: &mut Client) -> Option<String> {
        client.socket.write_all(&self.frame).ok()?;
        client.read_frame().map(&self.show)
    }

    fn check(&self, client: &mut Client, is_allowed: bool) {
        // A listing may meet an election.
        let answer = eventually("a listing is whole", || {
            let answer = self.send(client).expect("an answer");
            (!is_allowed || self.lists.is_none_or(|name| answer.contains(name))).then_some(answer)
        });
        let is_denied = match self.lists {
            Some(name) => !answer.contains(name),
            None => DENIALS.iter().any(|code| {
                [",", " "].iter().any(|end| answer.contains(&format!("error_code: {code}{end}")))
            }),
        };
        assert_eq!(is_denied, !is_allowed, "needs {:?}: {answer}", self.needs);
    }
}

/// A message with some of its fields set.
macro_rules! with {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

fn name<T: From<StrBytes>>(resource: Resource<'static>) -> T {
    StrBytes::from(resource.name()).into()
}

fn records(topic: &Topic) -> Vec<Row> {
    let (read, write, describe) = (&[(Read, TOPIC)], &[(Write, TOPIC)], &[(Describe, TOPIC)]);
    let produce = || support::produce(topic, -1, [(0, batch(&[b"v"]))]);
    let mut transactional = loglane_records::BatchBuilder::new();
    transactional.transactional(loglane_records::ProducerId(1 << 40), loglane_records::ProducerEpoch(0), 0);
    transactional.push(support::now_ms(), None, Some(b"v"));
    let transactional = support::produce(topic, -1, [(0, transactional.finish().into_bytes())]);
    let epochs = with!(offset_for_leader_epoch_request::OffsetForLeaderTopic {
        topic: name(TOPIC),
        partitions: vec![<_>::default()]
    });
    let cut = with!(delete_records_request::DeleteRecordsTopic {
        name: name(TOPIC),
        partitions: vec![<_>::default()]
    });
    let producers =
        with!(describe_producers_request::TopicRequest { name: name(TOPIC), partition_indexes: vec![0] });
    vec![
        row(3, write, produce()),
        row(13, write, produce()),
        row(
            11,
            &[(Write, TOPIC), (Write, TRANSACTION)],
            transactional.with_transactional_id(Some(name(TRANSACTION))),
        ),
        row(4, read, support::fetch_from(topic, 0, 0)),
        row(17, read, support::fetch_from(topic, 0, 0)),
        row(9, describe, support::latest_offset(topic, 0)),
        row(4, describe, with!(OffsetForLeaderEpochRequest { topics: vec![epochs] })),
        row(2, &[(Delete, TOPIC)], with!(DeleteRecordsRequest { topics: vec![cut] })),
        row(0, read, with!(DescribeProducersRequest { topics: vec![producers] })),
        row(5, write, with!(InitProducerIdRequest { transactional_id: None })),
        row(5, &[(IdempotentWrite, Cluster)], with!(InitProducerIdRequest { transactional_id: None })),
    ]
}

fn topics(topic: &Topic) -> Vec<Row> {
    const NEW: Resource = Resource::Topic("new");
    let describe = &[(Describe, TOPIC)];
    let by_id = with!(metadata_request::MetadataRequestTopic { name: None, topic_id: topic.id });
    let create = || support::create_topics(vec![new_topic(NEW.name(), 1, &[])]).with_validate_only(true);
    let grown = with!(create_partitions_request::CreatePartitionsTopic { name: name(TOPIC) });
    let paged = with!(describe_topic_partitions_request::TopicRequest { name: name(TOPIC) });
    vec![
        row(12, describe, support::metadata(&[&topic.name])),
        row(12, describe, with!(MetadataRequest { topics: Some(vec![by_id]) })),
        row(12, describe, with!(MetadataRequest { topics: None })).listing(TOPIC.name()),
        row(0, describe, with!(DescribeTopicPartitionsRequest { topics: vec![paged] })),
        row(0, describe, DescribeTopicPartitionsRequest::default()).listing(TOPIC.name()),
        row(4, &[(Create, NEW)], create()),
        row(7, &[(Create, Cluster), (DescribeConfigs, NEW)], create()),
        row(3, &[(Alter, TOPIC)], with!(CreatePartitionsRequest { topics: vec![grown] })),
        row(5, &[(Delete, NEW)], with!(DeleteTopicsRequest { topic_names: vec![name(NEW)] })),
        row(
            12,
            &[(Describe, NEW), (Create, NEW)],
            support::metadata(&[&name(NEW)]).with_allow_auto_topic_creation(true),
        ),
    ]
}

fn configs() -> Vec<Row> {
    let rows = [(2, TOPIC), (32, GROUP), (4, Cluster)].map(|(kind, resource)| {
        let named = || if resource == Cluster { StrBytes::new() } else { name(resource) };
        let described = with!(describe_configs_request::DescribeConfigsResource {
            resource_type: kind,
            resource_name: named()
        });
        let replaced = with!(alter_configs_request::AlterConfigsResource {
            resource_type: kind,
            resource_name: named()
        });
        let amended = with!(incremental_alter_configs_request::AlterConfigsResource {
            resource_type: kind,
            resource_name: named()
        });
        [
            row(
                4,
                &[(DescribeConfigs, resource)],
                with!(DescribeConfigsRequest { resources: vec![described] }),
            ),
            row(2, &[(AlterConfigs, resource)], with!(AlterConfigsRequest { resources: vec![replaced] })),
            row(
                1,
                &[(AlterConfigs, resource)],
                with!(IncrementalAlterConfigsRequest { resources: vec![amended] }),
            ),
        ]
    });
    rows.into_iter().flatten().collect()
}

fn commit(topic: &Topic) -> OffsetCommitRequest {
    let partition = with!(offset_commit_request::OffsetCommitRequestPartition { committed_offset: 4711 });
    let topic = with!(offset_commit_request::OffsetCommitRequestTopic {
        name: name(TOPIC),
        topic_id: topic.id,
        partitions: vec![partition]
    });
    with!(OffsetCommitRequest { group_id: name(GROUP), topics: vec![topic] })
}

fn groups(topic: &Topic) -> Vec<Row> {
    const OTHER: Resource = Resource::Group("other");
    let (read, describe) = (&[(Read, GROUP)], &[(Describe, GROUP)]);
    let (commits, fetches) = (&[(Read, GROUP), (Read, TOPIC)], &[(Describe, GROUP), (Describe, TOPIC)]);
    let asked = with!(offset_fetch_request::OffsetFetchRequestTopic {
        name: name(TOPIC),
        partition_indexes: vec![0]
    });
    let fetch = |topics| with!(OffsetFetchRequest { group_id: name(GROUP), topics: topics });
    let partition = with!(offset_delete_request::OffsetDeleteRequestPartition { partition_index: 1 });
    let dropped = with!(offset_delete_request::OffsetDeleteRequestTopic {
        name: name(TOPIC),
        partitions: vec![partition]
    });
    let beat = with!(ConsumerGroupHeartbeatRequest {
        group_id: name(GROUP),
        member_epoch: 7,
        subscribed_topic_names: Some(vec![name(TOPIC)])
    });
    vec![
        row(3, describe, with!(FindCoordinatorRequest { key: name(GROUP) })),
        row(9, read, with!(JoinGroupRequest { group_id: name(GROUP) })),
        row(3, read, with!(SyncGroupRequest { group_id: name(GROUP) })),
        row(4, read, with!(HeartbeatRequest { group_id: name(GROUP) })),
        row(2, read, with!(LeaveGroupRequest { group_id: name(GROUP) })),
        row(1, &[(Read, GROUP), (Describe, TOPIC)], beat),
        row(1, describe, with!(ConsumerGroupDescribeRequest { group_ids: vec![name(GROUP)] })),
        row(5, describe, with!(DescribeGroupsRequest { groups: vec![name(GROUP)] })),
        row(5, describe, ListGroupsRequest::default()).listing(GROUP.name()),
        row(5, &[(Describe, Cluster)], ListGroupsRequest::default()).listing(GROUP.name()),
        row(8, commits, commit(topic)),
        row(10, commits, commit(topic)),
        row(1, fetches, fetch(Some(vec![asked.clone()]))),
        row(7, fetches, fetch(Some(vec![asked]))).listing("committed_offset: 4711"),
        row(7, fetches, fetch(None)).listing(TOPIC.name()),
        row(
            0,
            &[(Delete, GROUP), (Read, TOPIC)],
            with!(OffsetDeleteRequest { group_id: name(GROUP), topics: vec![dropped] }),
        ),
        row(2, &[(Delete, OTHER)], with!(DeleteGroupsRequest { groups_names: vec![name(OTHER)] })),
    ]
}

fn init() -> InitProducerIdRequest {
    with!(InitProducerIdRequest { transactional_id: Some(name(TRANSACTION)), transaction_timeout_ms: 60_000 })
}

fn transactions(producer: ProducerId) -> Vec<Row> {
    let (write, describe) = ((Write, TRANSACTION), &[(Describe, TRANSACTION)]);
    let added = with!(add_partitions_to_txn_request::AddPartitionsToTxnTopic {
        name: name(TOPIC),
        partitions: vec![0]
    });
    let add = with!(AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: name(TRANSACTION),
        v3_and_below_producer_id: producer,
        v3_and_below_topics: vec![added],
    });
    let offsets = with!(txn_offset_commit_request::TxnOffsetCommitRequestTopic {
        name: name(TOPIC),
        partitions: vec![<_>::default()]
    });
    let commit = with!(TxnOffsetCommitRequest {
        transactional_id: name(TRANSACTION),
        producer_id: producer,
        group_id: name(GROUP),
        topics: vec![offsets]
    });
    let marked = with!(write_txn_markers_request::WritableTxnMarkerTopic {
        name: name(TOPIC),
        partition_indexes: vec![0]
    });
    let marker = with!(write_txn_markers_request::WritableTxnMarker {
        producer_id: ProducerId(1 << 41),
        topics: vec![marked]
    });
    vec![
        row(
            4,
            describe,
            with!(FindCoordinatorRequest { key_type: 1, coordinator_keys: vec![name(TRANSACTION)] }),
        ),
        row(3, &[write, (Write, TOPIC)], add),
        row(4, &[(ClusterAction, Cluster)], AddPartitionsToTxnRequest::default()),
        row(
            3,
            &[write, (Read, GROUP)],
            with!(AddOffsetsToTxnRequest {
                transactional_id: name(TRANSACTION),
                producer_id: producer,
                group_id: name(GROUP)
            }),
        ),
        row(3, &[write, (Read, GROUP), (Read, TOPIC)], commit),
        row(0, describe, with!(DescribeTransactionsRequest { transactional_ids: vec![name(TRANSACTION)] })),
        row(1, describe, ListTransactionsRequest::default()).listing(TRANSACTION.name()),
        row(3, &[write], with!(EndTxnRequest { transactional_id: name(TRANSACTION), producer_id: producer })),
        row(4, &[write], init()),
        row(1, &[(Alter, Cluster)], with!(WriteTxnMarkersRequest { markers: vec![marker] })),
    ]
}

fn cluster() -> Vec<Row> {
    let (describe, alter) = (&[(Describe, Cluster)], &[(Alter, Cluster)]);
    let moved = with!(alter_replica_log_dirs_request::AlterReplicaLogDirTopic {
        name: name(TOPIC),
        partitions: vec![0]
    });
    let dir = with!(alter_replica_log_dirs_request::AlterReplicaLogDir { topics: vec![moved] });
    let elected = with!(elect_leaders_request::TopicPartitions { topic: name(TOPIC), partitions: vec![0] });
    vec![
        row(0, &[], ApiVersionsRequest::default()),
        row(1, &[], with!(SaslHandshakeRequest { mechanism: "PLAIN".into() })),
        row(2, &[], SaslAuthenticateRequest::default()),
        row(1, &[], DescribeClusterRequest::default()),
        row(2, describe, DescribeQuorumRequest::default()),
        row(4, describe, DescribeLogDirsRequest::default()),
        row(1, describe, with!(DescribeLogDirsRequest { topics: None })).listing(TOPIC.name()),
        row(2, alter, with!(AlterReplicaLogDirsRequest { dirs: vec![dir] })),
        row(0, alter, with!(ElectLeadersRequest { topic_partitions: Some(vec![elected]) })),
        row(2, alter, with!(ElectLeadersRequest { topic_partitions: None })),
        row(2, alter, UpdateFeaturesRequest::default()),
        row(0, alter, AlterPartitionReassignmentsRequest::default()),
        row(0, describe, ListPartitionReassignmentsRequest::default()),
        row(1, &[(DescribeConfigs, Cluster)], ListConfigResourcesRequest::default()),
        row(1, &[(DescribeConfigs, Cluster)], DescribeClientQuotasRequest::default()),
        row(1, &[(AlterConfigs, Cluster)], with!(AlterClientQuotasRequest { entries: vec![<_>::default()] })),
        row(0, describe, DescribeUserScramCredentialsRequest::default()),
        row(0, alter, with!(AlterUserScramCredentialsRequest { deletions: vec![<_>::default()] })),
        row(3, describe, DescribeAclsRequest::default()),
        row(3, alter, with!(CreateAclsRequest { creations: vec![creation(&(Read, TOPIC))] })),
        row(3, alter, with!(DeleteAclsRequest { filters: vec![<_>::default()] })),
    ]
}

#[test]
fn every_api_needs_a_login_and_exactly_its_acls() {
    let rig = Rig::start(1);
    let (topic, mut root) = (rig.topic(TOPIC.name(), 1), rig.kafka(ROOT));
    eventually("the group has an offset", || {
        root.call(3, &with!(FindCoordinatorRequest { key: name(GROUP) }));
        (root.call(8, &commit(&topic)).topics[0].partitions[0].error_code == 0).then_some(())
    });
    let producer = eventually("the transactional id is known", || {
        root.call(3, &with!(FindCoordinatorRequest { key_type: 1, key: name(TRANSACTION) }));
        Some(root.call(4, &init())).filter(|answer| answer.error_code == 0)
    });
    let rows = [
        records(&topic),
        topics(&topic),
        configs(),
        groups(&topic),
        transactions(producer.producer_id),
        cluster(),
    ];
    let rows: Vec<_> = rows.into_iter().flatten().collect();

    let advertised = root.call(0, &ApiVersionsRequest::default()).api_keys;
    let advertised: BTreeSet<_> = advertised.iter().map(|api| api.api_key).collect();
    assert_eq!(advertised, rows.iter().map(|row| row.key).collect(), "each API needs a row here");

    // Side by side, since each failed login is answered late.
    let address = rig.nodes[0].sasl;
    std::thread::scope(|threads| {
        for row in &rows {
            threads.spawn(move || {
                let is_open = [ApiVersionsRequest::KEY, SaslHandshakeRequest::KEY].contains(&row.key);
                assert_eq!(row.send(&mut Client::connect(address)).is_some(), is_open, "API {}", row.key);

                let mut guesser = Client::connect(address);
                assert_eq!(guesser.handshake(1, "SCRAM-SHA-256"), None);
                let challenge = guesser.authenticate("n,,n=ann,r=nonce".into()).unwrap();
                let guess = format!("c=biws,{},p={}=", challenge.split(',').next().unwrap(), "A".repeat(43));
                assert_eq!(guesser.authenticate(guess), Err(Code::SaslAuthenticationFailed));
                assert_eq!(row.send(&mut guesser), None, "API {}", row.key);
            });
        }
    });

    let (mut ann, mut bob) = (rig.kafka("ann"), rig.kafka("bob"));
    for row in &rows {
        for (grants, is_enough) in trials(&row.needs) {
            rig.grant(&grants);
            row.check(&mut ann, is_enough);
        }
        row.check(&mut bob, row.needs.is_empty());
    }
}
