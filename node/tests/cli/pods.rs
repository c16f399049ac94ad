//! Nodes that all have the same flags but for their ordinals, as a StatefulSet starts them.

use std::fs;

use rustix::process::Signal;
use tempfile::{TempDir, tempdir};

use crate::process::{Founders, Process, base_port, eventually, get, loglane, metric, serve};

/// Ordinal 0 founds the cluster.
struct Set {
    dir: TempDir,
    base: u16,
}

impl Set {
    fn address(&self, ordinal: u16, port: u16) -> String {
        format!("127.0.0.1:{}", self.base + 100 * ordinal + port)
    }

    fn start(&self, ordinal: u16) -> Process {
        let (founder, grpc, peer) = (self.address(0, 2), self.address(ordinal, 1), self.address(ordinal, 2));
        let own =
            format!("--ordinal {ordinal} --data-dir {ordinal} --grpc-listen {grpc} --peer-listen {peer}");
        Process::start(&mut serve(self.dir.path(), &format!("{own} --peers 0={founder} --join {founder}")))
    }

    fn shrink_to_one(&self) {
        let arguments = format!("cluster decommission --from-ordinal 1 --server {}", self.address(0, 1));
        assert!(Process::start(&mut loglane(self.dir.path(), &arguments)).wait().success());
    }
}

#[test]
fn an_ordinal_that_was_decommissioned_comes_back_under_a_new_id() {
    let set = Set { dir: tempdir().unwrap(), base: base_port() };
    let (mut second, mut first) = (set.start(1), set.start(0));
    assert!(first.ready().starts_with("node 0 ") && second.ready().starts_with("node 1 "));
    set.shrink_to_one();
    assert!(second.wait().success());
    set.shrink_to_one();

    let mut drained = set.start(1);
    drained.wait();
    assert!(drained.stderr().contains("decommissioned"), "{}", drained.stderr());

    fs::remove_dir_all(set.dir.path().join("1")).unwrap();
    let mut second = set.start(1);
    assert!(second.ready().starts_with("node 1001 "));
    assert!(second.stop(Signal::TERM).success());
    let mut second = set.start(1);
    assert!(second.ready().starts_with("node 1001 "));
    set.shrink_to_one();
    assert!(second.wait().success());
}

#[test]
fn a_node_that_is_told_to_stop_stays_while_the_others_need_it() {
    let (dir, founders) = (tempdir().unwrap(), Founders::new());
    let start = |id| Process::start(founders.node(dir.path(), id).env("LOGLANE_STOP_WAIT", "3600"));
    let [mut first, mut second, mut third] = [1, 2, 3].map(start);
    for node in [&mut first, &mut second, &mut third] {
        node.ready();
    }
    assert!(third.stop(Signal::TERM).success());
    eventually("node 2 misses it", || {
        metric(&founders.http(2), "loglane_live_nodes").filter(|live| *live == 2)
    });

    second.signal(Signal::TERM);
    eventually("it says why", || second.stderr().contains("not stopping until").then_some(()));
    assert_eq!(get(&founders.http(2), "/readyz").unwrap().0, 200);
    let _third = start(3);
    assert!(second.wait().success());
    assert!(first.stop(Signal::INT).success());
}
