//! Certificates, and the peer port.

use std::fs;
use std::io::Read;
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::process::{Process, serve};
use crate::rig::{ROOT, Rig, password};
use crate::support::{Client, PATIENCE, batch, error, eventually};
use crate::wire::exchange;

/// What a real node says first when it asks to join.
fn hello(rig: &Rig) -> Vec<u8> {
    let listener = TcpListener::bind((rig.host, 0)).unwrap();
    let arguments = format!("--node-id 9 --data-dir stranger --join {}", listener.local_addr().unwrap());
    let _stranger = Process::start(&mut serve(rig.dir.path(), &arguments));
    eventually("it says hello", || {
        let (mut socket, mut hello) = (listener.accept().unwrap().0, Vec::new());
        socket.shutdown(Shutdown::Write).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_to_end(&mut hello).unwrap();
        (!hello.is_empty()).then_some(hello)
    })
}

#[test]
fn a_stranger_on_the_peer_port_gets_nothing() {
    let mut rig = Rig::new();
    rig.launch(1, "");
    rig.certify("rogue", None);
    rig.certify("impostor", Some("rogue"));
    let (peer, hello) = (rig.nodes[0].peer, hello(&rig));
    let _stalling = TcpStream::connect(peer).unwrap();

    const ALERT: u8 = 21;
    assert!(matches!(exchange(peer, &hello)[..], [] | [ALERT, _, _, 0, 2, _, _]));
    let answer = |identity| exchange(rig.tunnel(peer, identity).unwrap().address, &hello);
    for identity in [None, Some("ann"), Some("impostor")] {
        assert_eq!(answer(identity), [0_u8; 0], "{identity:?}");
    }
    // A slow machine may pass the time that a node gives a hello.
    eventually("a node is answered", || (!answer(Some("node")).is_empty()).then_some(()));
    rig.await_log("a TLS handshake on the peer link failed");
}

#[test]
fn certificates_and_super_users_change_without_a_restart() {
    let mut rig = Rig::new();
    rig.launch(1, "");
    rig.certify("renewed", Some("ca"));
    let (node, mut earlier) = (&rig.nodes[0], rig.kafka(ROOT));
    let shows = |certificate| {
        let ports = [node.kafka, node.grpc, node.http, node.peer];
        ports.into_iter().all(|port| rig.tunnel(port, None).unwrap().certificate == certificate)
    };
    let (old, renewed) = (rig.certificate("node"), rig.certificate("renewed"));

    rig.replace("node.pem", fs::read(rig.path("renewed.pem")).unwrap());
    rig.await_log("keeping the certificates and super users that are in use");
    assert!(shows(old));

    rig.replace("users", format!("heir:{}", password("heir")));
    rig.replace("node.key", fs::read(rig.path("renewed.key")).unwrap());
    eventually("the renewed certificate is shown", || shows(renewed.clone()).then_some(()));
    assert_eq!([ROOT, "heir"].map(|user| rig.command(user, "cluster status", "").0), [Some(1), Some(0)]);
    let topic = crate::support::topic_name("any");
    assert_eq!(
        error(earlier.describe(&topic).error_code),
        Some(crate::support::Code::TopicAuthorizationFailed)
    );
}

#[test]
fn records_that_would_be_spliced_are_read_for_tls() {
    let mut rig = Rig::new();
    rig.launch(1, "");
    let topic = rig.topic("cold", 1);
    let (mut client, records) = (rig.kafka(ROOT), batch(&[&[7; 900_000]]));
    for _ in 0..6 {
        eventually("a batch is written", || {
            (client.produce(&topic, 0, records.clone()).error_code == 0).then_some(())
        });
    }
    rig.restart(0);

    let mut plain = Client::connect(rig.nodes[0].sasl);
    assert_eq!(plain.scram(1, ROOT, &password(ROOT)), None);
    // Only the first reader's batches are read past the page cache.
    let direct = rig.kafka(ROOT).read(&topic, 0, 0);
    let spliced = plain.read(&topic, 0, 0);
    assert!(spliced.len() >= 6 * records.len() && direct == spliced);
    assert!(rig.kafka(ROOT).read(&topic, 0, 0) == spliced);
    let metrics = rig.https("/metrics", Some((ROOT, &password(ROOT))), None);
    assert!(
        !metrics.contains("spliced_bytes_total 0\n") || !metrics.contains("sendfile_bytes_total 0\n"),
        "{metrics}"
    );
}
