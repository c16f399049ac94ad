//! `loglane dev`.

use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::tempdir;

use crate::process::{Process, base_port, eventually, get, loglane, metric, refusal};

fn http(base: u16) -> [String; 3] {
    [3, 103, 203].map(|port| format!("127.0.0.1:{}", base + port))
}

#[test]
fn it_announces_a_ready_cluster_outlives_a_node_and_ends_the_rest() {
    let (dir, base) = (tempdir().unwrap(), base_port());
    let mut command =
        loglane(dir.path(), &format!("dev --nodes 3 --base-port {base} --set io.backend=plain"));
    let mut dev = Process::start(command.env("LOGLANE_PEER_ADVERTISE", "127.0.0.1:1"));
    let said = dev.ready();
    assert!(
        said.contains(&format!("=127.0.0.1:{base},127.0.0.1:{},127.0.0.1:{}\n", base + 100, base + 200)),
        "{said}"
    );
    assert!(said.contains(&format!("The console is at http://{}\n", http(base)[0])), "{said}");
    for node in http(base) {
        assert_eq!(get(&node, "/readyz").unwrap().0, 200);
        assert_eq!(metric(&node, r#"loglane_io_backend{backend="plain"}"#), Some(1));
    }

    let row = said.lines().find_map(|line| line.strip_prefix("2 ")).unwrap();
    let pid = row.split_whitespace().next().unwrap().parse().ok().and_then(Pid::from_raw).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    eventually("the death is reported", || dev.stderr().contains("node 2 has ended").then_some(()));
    assert_eq!(get(&http(base)[0], "/healthz").unwrap().0, 200);

    assert!(dev.stop(Signal::INT).success());
    assert_eq!(http(base).map(|node| get(&node, "/healthz")), [None, None, None]);
    assert!(dir.path().join("loglane-dev/node-3/identity").exists());
}

#[test]
fn its_nodes_end_when_it_is_killed() {
    let (dir, base) = (tempdir().unwrap(), base_port());
    let mut dev =
        Process::start(&mut loglane(dir.path(), &format!("dev --nodes 1 --base-port {base} --data-dir d")));
    dev.ready();
    dev.stop(Signal::KILL);
    eventually("the node has ended", || get(&http(base)[0], "/healthz").is_none().then_some(()));
}

#[test]
fn a_node_that_cannot_start_ends_them_all_with_its_reason() {
    let (dir, base) = (tempdir().unwrap(), base_port());
    let _taken = TcpListener::bind(("127.0.0.1", base + 100)).unwrap();
    let said = refusal(&mut loglane(dir.path(), &format!("dev --base-port {base}")), 1);
    assert!(said.contains("node 2: error: cannot listen on"), "{said}");
    assert_eq!(http(base).map(|node| get(&node, "/healthz")), [None, None, None]);
}
