//! What a node refuses: of a client that has not logged in, and of its own configuration.

use kafka_protocol::messages::ApiVersionsRequest;

use crate::process::{Process, refusal, serve};
use crate::rig::Rig;
use crate::support::{Client, Cluster, eventually};
use crate::wire::exchange;

const TLS: &str = "--tls-cert node.pem --tls-key node.key";

#[test]
fn a_client_that_does_not_log_in_is_sent_away_on_every_port() {
    let mut rig = Rig::new();
    rig.launch(1, "--set login.timeout.ms=200");
    let node = &rig.nodes[0];
    for port in [node.kafka, node.sasl, node.grpc, node.http, node.peer] {
        assert!(exchange(port, &[]).is_empty());
    }
    // After the handshake too, if that is made in time.
    for port in [node.kafka, node.grpc, node.http] {
        exchange(eventually("a handshake", || rig.tunnel(port, None).ok()).address, &[]);
    }
}

#[test]
fn a_large_frame_is_refused_before_the_login() {
    let mut rig = Rig::new();
    rig.launch(1, "");
    let start = [&(20_i32 << 10).to_be_bytes()[..], &18_i16.to_be_bytes()].concat();
    assert!(exchange(rig.nodes[0].sasl, &start).is_empty());
    rig.await_log("a request of 20480 bytes is not allowed");
}

#[test]
fn an_address_gets_no_more_connections_than_it_may() {
    let cluster = Cluster::start(1, &["max.connections.per.ip=1"]);
    let served = |mut client: Client| {
        let frame = client.prepare(0, &ApiVersionsRequest::default());
        std::io::Write::write_all(&mut client.socket, &frame).ok()?;
        client.read_frame().map(|_| client)
    };
    let first = served(cluster.any()).unwrap();
    assert!(served(cluster.any()).is_none());
    drop(first);
    eventually("its place is free again", || served(cluster.any()));
}

#[test]
fn a_configuration_with_a_gap_is_refused_by_its_cause() {
    let rig = Rig::new();
    let secured = format!("{TLS} --super-users users");
    for (arguments, cause) in [
        ("--tls-cert node.pem".into(), "--tls-cert needs --tls-key"),
        ("--super-users users".into(), "--super-users needs --tls-cert"),
        ("--tls-cert node.pem --tls-key ann.key".into(), "cannot be used as the key of"),
        ("--tls-cert node.key --tls-key node.key".into(), "expected certificates in PEM"),
        (format!("{TLS} --super-users missing"), "cannot read \"missing\""),
        (format!("{TLS} --kafka-listen 0.0.0.0:0"), "--super-users, or add --insecure"),
        (format!("{TLS} --kafka-protocols main=sasl_ssl"), "SASL_SSL needs --super-users"),
        (format!("{secured} --peer-listen 0.0.0.0:0"), "Give --peer-tls-ca"),
        (
            format!("{secured} --kafka-listeners a=0.0.0.0:0 --kafka-protocols a=SSL"),
            "SASL_SSL in --kafka-protocols",
        ),
        (format!("{secured} --kafka-protocols typo=SSL"), "--kafka-listeners has no typo"),
        (format!("{secured} --kafka-listeners Main=127.0.0.1:0"), "the name main is taken"),
        (
            format!("{secured} --peer-tls-ca ca.pem --tls-client-ca ca.pem"),
            "any client could pass for a node",
        ),
    ] {
        let said = refusal(&mut serve(rig.dir.path(), &arguments), 2);
        assert!(said.contains(cause), "{arguments}: {said}");
    }
    let mut lax = Process::start(&mut serve(rig.dir.path(), &secured));
    lax.ready();
    assert!(lax.stderr().contains("whoever reaches the peer port need not"));
}
