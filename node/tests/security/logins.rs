//! The ways to log in.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest, FindCoordinatorRequest,
    MetadataRequest,
};
use loglane_state::access::Operation::Describe;
use loglane_state::access::Resource::Topic;

use crate::rig::{ROOT, Rig, finish, password};
use crate::support::{Client, Code, error, eventually, topic_name};
use crate::wire::salted;

/// Whether the connection is `ann`'s, who alone may describe this topic. `None` if it is closed.
fn is_ann(client: &mut Client) -> Option<bool> {
    let request = crate::support::metadata(&[&topic_name("anns")]);
    let frame = client.prepare(12, &request);
    std::io::Write::write_all(&mut client.socket, &frame).ok()?;
    let answer = client.try_receive::<MetadataRequest>()?;
    Some(error(answer.topics[0].error_code) != Some(Code::TopicAuthorizationFailed))
}

#[test]
fn each_listener_takes_the_logins_that_are_safe_on_it() {
    let rig = Rig::start(1);
    rig.grant(&[(Describe, Topic("anns"))]);
    rig.certify("forged", Some("ca"));
    let (node, right) = (&rig.nodes[0], password("ann"));
    let over_tls = |address, identity| Client::connect(rig.tunnel(address, identity).unwrap().address);

    for version in [0, 1] {
        let mut client = Client::connect(node.sasl);
        assert_eq!((client.scram(version, "ann", &right), is_ann(&mut client)), (None, Some(true)));
        assert_eq!(client.handshake(1, "SCRAM-SHA-512"), Some(Code::IllegalSaslState));
        assert!(Client::connect(node.sasl).scram(version, "ann", "a guess").is_some());
    }
    assert_eq!(Client::connect(node.sasl).scram(1, "nobody", &right), Some(Code::SaslAuthenticationFailed));
    assert_eq!(Client::connect(node.sasl).plain("ann", &right), Some(Code::UnsupportedSaslMechanism));
    assert_eq!(is_ann(&mut rig.kafka("ann")), Some(true));
    assert_eq!(over_tls(node.kafka, None).plain("ann", "a guess"), Some(Code::SaslAuthenticationFailed));
    assert_eq!(is_ann(&mut Client::connect(node.open)), Some(false));

    for address in [node.kafka, node.certs] {
        assert_eq!(is_ann(&mut over_tls(address, Some("ann"))), Some(true));
        assert_eq!(is_ann(&mut over_tls(address, Some("forged"))), None);
        assert_eq!(is_ann(&mut over_tls(address, None)), None);
    }
    let (code, said) =
        finish(&mut rig.anonymous_command("topic describe anns --cert-file ann.pem --key-file ann.key", ""));
    assert!(code == Some(1) && said.contains("no topic is named anns"), "{said}");
    let (code, said) = finish(&mut rig.anonymous_command("topic list", ""));
    assert!(code == Some(1) && said.contains("Log in with --user"), "{said}");
}

#[test]
fn a_password_that_kafkas_tools_set_serves_every_port_until_it_changes_and_is_shown_nowhere() {
    let rig = Rig::start(1);
    let mut root = rig.kafka(ROOT);
    let new = |password: &str, rounds: u32| {
        let upsertion = ScramCredentialUpsertion::default().with_name("eve".into()).with_mechanism(2);
        let upsertion = upsertion.with_iterations(rounds as i32).with_salt("\0salt".into());
        let upsertion = upsertion.with_salted_password(salted(password, b"\0salt", rounds).into());
        AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])
    };
    let deletion = ScramCredentialDeletion::default().with_name("eve".into()).with_mechanism(2);
    let deletion = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    let mut alter =
        |request: &AlterUserScramCredentialsRequest| error(root.call(0, request).results[0].error_code);
    let gets_in =
        |password| !rig.https("/metrics", Some(("eve", password)), None).starts_with("HTTP/1.1 401");

    assert_eq!(alter(&new("s3cret-1", 100)), Some(Code::UnacceptableCredential));
    assert_eq!(alter(&new("s3cret-1", 4096)), None);
    assert_eq!(Client::connect(rig.nodes[0].sasl).scram(1, "eve", "s3cret-1"), None);
    assert!(gets_in("s3cret-1") && !gets_in("s3cret-2"));
    assert_eq!(alter(&new("s3cret-2", 4097)), None);
    assert!(!gets_in("s3cret-1") && gets_in("s3cret-2"));
    let users = rig.kafka(ROOT).call(0, &DescribeUserScramCredentialsRequest::default()).results;
    assert_eq!((users[2].user.as_str(), users[2].credential_infos[0].iterations), ("eve", 4097));
    assert_eq!((alter(&deletion), alter(&deletion)), (None, Some(Code::ResourceNotFound)));
    assert!(!gets_in("s3cret-2"));

    let metrics = rig.https("/metrics", Some((ROOT, &password(ROOT))), None);
    assert!(metrics.contains("loglane_failed_logins_total 3"), "{metrics}");
    let (code, settings) = rig.command(ROOT, "cluster config --node 1", "");
    assert_eq!(code, Some(0), "{settings}");
    for text in [metrics, settings, rig.nodes[0].process.stderr()] {
        assert!(!text.contains("s3cret") && !text.contains("PRIVATE KEY"), "{text}");
    }
}

#[test]
fn each_listener_names_the_nodes_by_its_own_addresses() {
    let mut rig = Rig::new();
    rig.replace("users", format!("ANONYMOUS\n{ROOT}:{}", password(ROOT)));
    rig.launch(2, "");
    let addresses = |client: &mut Client| -> Vec<_> {
        client
            .call(12, &MetadataRequest::default())
            .brokers
            .iter()
            .map(|it| format!("{}:{}", it.host, it.port))
            .collect()
    };
    let mut open = Client::connect(rig.nodes[0].open);
    eventually("both are known", || {
        (addresses(&mut open) == ["open-1.example:1", "open-2.example:1"]).then_some(())
    });
    let (mut root, mains) =
        (rig.kafka(ROOT), Vec::from_iter(rig.nodes.iter().map(|node| node.kafka.to_string())));
    eventually("the main listener names its own", || (addresses(&mut root) == mains).then_some(()));
    let coordinator = eventually("the group has a coordinator", || {
        Some(open.call(3, &FindCoordinatorRequest::default().with_key("g".into())))
            .filter(|it| it.error_code == 0)
    });
    assert_eq!(coordinator.host.as_str(), format!("open-{}.example", coordinator.node_id.0));
}
