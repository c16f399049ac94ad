//! A node's life: founding, readiness, metrics and stopping.

use std::fs;
use std::io::Read;
use std::net::TcpStream;

use rustix::process::Signal;
use tempfile::tempdir;

use crate::process::{Founders, Process, eventually, get, metric, serve};

const CONTROL_LEADER: &str = r#"loglane_lane_leader{lane="0"}"#;

#[test]
fn one_node_starts_quietly_stops_on_either_signal_and_starts_again() {
    let dir = tempdir().unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let mut node = Process::start(&mut serve(dir.path(), "--set io.backend=plain"));
        let http = node.http();
        assert_eq!(get(&http, "/healthz"), Some((200, "ok\n".into())));
        assert_eq!(get(&http, "/readyz"), Some((200, "ready\n".into())));
        assert_eq!(get(&http, "/nothing").unwrap().0, 404);
        assert_eq!(metric(&http, CONTROL_LEADER), Some(1));
        assert!(metric(&http, "loglane_plain_writes_total") > Some(0));
        assert_eq!(metric(&http, "loglane_uring_writes_total"), Some(0));
        assert!(node.stop(signal).success());
        assert!(!node.stderr().contains("ERROR"), "{}", node.stderr());
    }
}

#[test]
fn founders_start_in_any_order_and_are_ready_only_together() {
    let (dir, founders) = (tempdir().unwrap(), Founders::new());
    let start = |id| Process::start(&mut founders.node(dir.path(), id));
    let (mut third, mut first) = (start(3), start(1));
    for id in [3, 1] {
        assert_eq!(eventually("HTTP answers", || get(&founders.http(id), "/healthz")).0, 200);
        assert_eq!(get(&founders.http(id), "/readyz").unwrap().0, 503);
    }
    assert!(first.stop(Signal::TERM).success());

    let (mut second, mut first) = (start(2), start(1));
    for node in [&mut first, &mut second, &mut third] {
        assert_eq!(metric(&node.http(), "loglane_live_nodes"), Some(3));
    }
}

#[test]
fn a_stopped_leader_is_succeeded_and_is_not_ready_without_a_majority() {
    let (dir, founders) = (tempdir().unwrap(), Founders::new());
    let [mut first, mut second, mut third] = founders.start(dir.path());
    let leader = || metric(&founders.http(2), CONTROL_LEADER);
    eventually("node 1 leads", || leader().filter(|id| *id == 1));
    assert!(first.stop(Signal::TERM).success());
    eventually("another node leads", || leader().filter(|id| *id > 1));
    assert!(second.stop(Signal::TERM).success());
    assert!(third.stop(Signal::TERM).success());

    let mut first = Process::start(&mut founders.node(dir.path(), 1));
    let readiness = || get(&founders.http(1), "/readyz");
    eventually("it has recovered", || readiness().filter(|page| *page == (503, "catching up\n".into())));
    let _second = Process::start(&mut founders.node(dir.path(), 2));
    first.ready();
}

#[test]
fn a_node_started_from_an_old_copy_of_its_disk_starts_again_as_a_new_replica() {
    let (dir, founders) = (tempdir().unwrap(), Founders::new());
    let (data, copy) = (dir.path().join("node-3"), dir.path().join("copy"));
    let replica = || {
        let identity = fs::read_to_string(data.join("identity")).unwrap();
        identity.lines().find(|line| line.starts_with("replica=")).unwrap().to_string()
    };
    let run_third = || {
        let mut third = Process::start(&mut founders.node(dir.path(), 3));
        third.ready();
        assert!(third.stop(Signal::TERM).success());
    };
    let [_first, _second, mut third] = founders.start(dir.path());
    assert!(third.stop(Signal::TERM).success());
    assert!(std::process::Command::new("cp").arg("-a").args([&data, &copy]).status().unwrap().success());
    let before = replica();
    // Each run adds entries, and tells the peers at its start how far the one before had come.
    run_third();
    run_third();
    assert_eq!(replica(), before);

    fs::remove_dir_all(&data).unwrap();
    fs::rename(&copy, &data).unwrap();
    run_third();
    assert_ne!(replica(), before);
}

#[test]
fn stalled_http_clients_make_way_for_a_probe() {
    let dir = tempdir().unwrap();
    let mut node = Process::start(&mut serve(dir.path(), ""));
    let http = node.http();
    let mut stalled: Vec<_> = (0..100).map(|_| TcpStream::connect(&http).unwrap()).collect();
    assert_eq!(get(&http, "/healthz").unwrap().0, 200);
    assert_eq!(stalled[0].read(&mut [0]).unwrap(), 0, "the oldest is closed");
}
