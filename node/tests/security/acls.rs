//! What ACLs mean over time and across nodes.

use futures_util::StreamExt;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreateAclsRequest, DeleteTopicsRequest, FetchRequest};
use loglane_client::{Assignment, ErrorReason, Message, Reset, Subscription, Tls};
use loglane_state::access::Operation::{Describe, Read, Write};
use loglane_state::access::Resource::{Group, Topic};

use crate::rig::{ROOT, Rig, creation, password};
use crate::support::{Client, Cluster, Code, PATIENCE, batch, error, fetch_from, metadata};

async fn connect(rig: &Rig, user: &str) -> loglane_client::Client {
    let builder = loglane_client::Client::builder(&rig.nodes[0].grpc.to_string()).direct(false);
    let builder = builder.tls(Tls::default().authority(std::fs::read(rig.path("ca.pem")).unwrap()));
    let builder = builder.login(user, &password(user)).timeout(PATIENCE).silence_timeout(PATIENCE);
    builder.connect_timeout(PATIENCE).connect().await.unwrap()
}

#[test]
fn a_denied_request_changes_nothing_and_gives_no_name_away() {
    let rig = Rig::start(1);
    let (topic, mut root, mut ann) = (rig.topic("payroll", 1), rig.kafka(ROOT), rig.kafka("ann"));
    assert_eq!(
        error(ann.produce(&topic, 0, batch(&[b"v"])).error_code),
        Some(Code::TopicAuthorizationFailed)
    );
    let by_id = DeleteTopicState::default().with_name(None).with_topic_id(topic.id);
    let refused = ann.call(6, &DeleteTopicsRequest::default().with_topics(vec![by_id])).responses.remove(0);
    assert_eq!(error(refused.error_code), Some(Code::TopicAuthorizationFailed));
    assert!(!format!("{refused:?}").contains("payroll"));
    assert_eq!(root.end(&topic, 0), 0);

    rig.grant(&[(Write, Topic("payroll"))]);
    let described = ann.call(12, &metadata(&[&topic.name]).with_include_topic_authorized_operations(true));
    assert_eq!(described.topics[0].topic_authorized_operations, 1 << Write as i32 | 1 << Describe as i32);
}

#[test]
fn a_fetch_session_serves_nobody_else_and_ends_with_its_acl() {
    let rig = Rig::start(1);
    let (topic, mut ann) = (rig.topic("orders", 1), rig.kafka("ann"));
    rig.grant(&[(Read, Topic("orders"))]);
    let start =
        |client: &mut Client| client.call(12, &fetch_from(&topic, 0, 0).with_session_epoch(0)).session_id;
    let go_on = |client: &mut Client, session, epoch| {
        error(
            client
                .call(12, &FetchRequest::default().with_session_id(session).with_session_epoch(epoch))
                .error_code,
        )
    };

    let session = start(&mut ann);
    assert_eq!(go_on(&mut ann, session, 1), None);
    assert_eq!(go_on(&mut rig.kafka("bob"), session, 2), Some(Code::FetchSessionIdNotFound));
    let session = start(&mut ann);
    rig.grant(&[]);
    assert_eq!(go_on(&mut ann, session, 1), Some(Code::FetchSessionIdNotFound));
    assert_eq!(start(&mut ann), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn calls_that_other_nodes_serve_and_streams_that_are_open_are_guarded_too() {
    let rig = Rig::start(3);
    for name in ["orders", "other"] {
        rig.topic(name, 3);
    }
    let (ann, root) = (connect(&rig, "ann").await, connect(&rig, ROOT).await);
    rig.grant(&[(Read, Topic("orders")), (Read, Group("billing")), (Write, Topic("orders"))]);
    let producer = ann.producer().build().await.unwrap();
    let send =
        async |partition| producer.send(Message::to("orders").partition(partition).value("v")).await?.await;
    let mut consumer =
        ann.consumer().reset(Reset::Earliest).assign([Assignment::topic("orders")]).await.unwrap();
    for partition in 0..3 {
        send(partition).await.unwrap();
        assert_eq!(consumer.next().await.unwrap().unwrap().partition(), partition);
    }

    // The pattern also matches a topic that may not be read.
    let member = ann.consumer().group("billing").subscribe(Subscription::pattern("o.*")).await;
    let denial = async { member?.next().await.unwrap() }.await.unwrap_err();
    assert!(denial.is(ErrorReason::PermissionDenied) && !denial.to_string().contains("other"), "{denial}");
    let (group, history) =
        (ann.admin().describe_group("billing").await, ann.admin().group_history("billing").await);
    let shown = format!("{:?} {:?}", group.unwrap(), history.unwrap());
    assert!(!shown.contains("other"), "{shown}");

    rig.grant(&[]);
    for partition in 0..3 {
        assert!(send(partition).await.unwrap_err().is(ErrorReason::PermissionDenied));
    }
    let late = root.producer().build().await.unwrap();
    assert_eq!(
        late.send(Message::to("orders").partition(0).value("late")).await.unwrap().await.unwrap().offset,
        1
    );
    assert!(consumer.next().await.unwrap().unwrap_err().is(ErrorReason::PermissionDenied));
}

#[test]
fn the_command_line_manages_users_and_acls_that_outlive_a_restart() {
    let mut rig = Rig::start(1);
    rig.topic("logs-1", 1);
    let (code, said) = rig.command("ann", "produce logs-1", "hello\n");
    assert!(
        code == Some(1) && said.contains(r#"user "ann" lacks"#) && said.contains("loglane acl add"),
        "{said}"
    );

    for acl in [
        "--principal ann --operation read,Write --topic logs- --prefixed",
        "--principal User:* --deny --operation all --cluster",
    ] {
        assert_eq!(rig.command(ROOT, &format!("acl add {acl}"), "").0, Some(0));
    }
    let (code, said) = rig.command(ROOT, "acl add --principal bob --operation read,reed --topic t", "");
    assert!(code == Some(1) && said.contains("none of all, read"), "{said}");
    assert_eq!(rig.command(ROOT, "user delete bob", "").0, Some(0));
    rig.restart(0);

    assert_eq!(rig.command(ROOT, "user list", "").1, "USER  MECHANISMS\nann   SCRAM-SHA-256,SCRAM-SHA-512\n");
    assert_eq!(rig.command(ROOT, "acl list", "").1.lines().count(), 4);
    assert_eq!(rig.command("bob", "topic list", "").0, Some(1));
    assert_eq!(rig.command("ann", "produce logs-1", "hello\n").0, Some(0));
    assert!(rig.command("ann", "consume logs-1 --from earliest --count 1", "").1.starts_with("hello\n"));

    assert_eq!(rig.command(ROOT, "acl delete", "").0, Some(2));
    assert_eq!(rig.command(ROOT, "acl delete --principal ann --operation write", "").1.lines().count(), 2);
    assert_eq!(rig.command("ann", "produce logs-1", "hello\n").0, Some(1));
}

#[test]
fn acls_are_refused_where_they_would_have_no_effect_and_can_be_enforced_without_logins() {
    let request = CreateAclsRequest::default().with_creations(vec![creation(&(Read, Topic("orders")))]);
    let create = |cluster: &Cluster| error(cluster.any().call(3, &request).results[0].error_code);
    assert_eq!(create(&Cluster::start(1, &[])), Some(Code::SecurityDisabled));

    let authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let cluster = Cluster::start(1, &[authorizer, "allow.everyone.if.no.acl.found=true"]);
    assert_eq!(create(&cluster), None);
    let describe = |name| error(cluster.any().describe(&crate::support::topic_name(name)).error_code);
    assert_eq!(describe("orders"), Some(Code::TopicAuthorizationFailed));
    assert_eq!(describe("other"), Some(Code::UnknownTopicOrPartition));
}
