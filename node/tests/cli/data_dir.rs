//! A data directory that is not this node's to use is refused with the reason, and left as it was.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::{TempDir, tempdir};

use crate::process::{Founders, Process, get, refusal, serve};

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path).into_iter().chain([(path, Vec::new())]).collect(),
        false => vec![(path.clone(), fs::read(path).unwrap())],
    };
    fs::read_dir(dir).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[track_caller]
fn assert_refused_untouched(dir: &Path, mut command: Command, reason: &str) {
    let before = contents(dir);
    let said = refusal(&mut command, 1);
    assert!(said.contains(reason), "{said}");
    assert!(contents(dir) == before, "the directory was changed");
}

/// Holds the default data directory of a one-node cluster that has stopped.
fn used() -> TempDir {
    let dir = tempdir().unwrap();
    let mut node = Process::start(&mut serve(dir.path(), ""));
    node.ready();
    assert!(node.stop(Signal::TERM).success());
    dir
}

#[test]
fn one_in_use_is_refused_and_its_node_carries_on() {
    let dir = tempdir().unwrap();
    let mut first = Process::start(&mut serve(dir.path(), ""));
    let http = first.http();
    let said = refusal(&mut serve(dir.path(), ""), 1);
    assert!(said.contains("loglane-data\" is in use"), "{said}");
    assert_eq!(get(&http, "/readyz").unwrap().0, 200);
}

#[test]
fn another_nodes_is_refused() {
    let dir = used();
    assert_refused_untouched(
        dir.path(),
        serve(dir.path(), "--node-id 2"),
        "belongs to node 1, not to node 2",
    );
}

#[test]
fn a_newer_format_is_refused() {
    let dir = used();
    let identity = dir.path().join("loglane-data/identity");
    fs::write(&identity, fs::read_to_string(&identity).unwrap().replace("format=", "format=9")).unwrap();
    assert_refused_untouched(dir.path(), serve(dir.path(), ""), ", which is newer");
}

#[test]
fn that_of_a_cluster_with_other_founders_is_refused() {
    let dir = used();
    fs::rename(dir.path().join("loglane-data"), dir.path().join("node-1")).unwrap();
    assert_refused_untouched(dir.path(), Founders::new().node(dir.path(), 1), "belongs to another cluster");
}

#[test]
fn that_of_another_cluster_with_the_same_node_ids_is_refused() {
    let (ours, theirs, founders) = (tempdir().unwrap(), tempdir().unwrap(), Founders::new());
    drop(founders.start(theirs.path()));
    let [first, _second, _third] = founders.start(ours.path());
    drop(first);
    assert_refused_untouched(theirs.path(), founders.node(theirs.path(), 1), "belongs to another cluster");
}
