//! Clusters that clean at once, and ways to write, read and search their disks.

use std::fs::File;
use std::io::{BufRead, Read};
use std::ops::ControlFlow;
use std::path::PathBuf;

use bytes::Bytes;
use loglane_records::{BatchBuilder, ProducerEpoch, ProducerId, batches};

use crate::support::*;

/// A record's key and value.
pub type Pair = (String, Option<String>);

pub fn eager_cluster(nodes: i32, more: &[&str]) -> Cluster {
    let settings = [
        "log.retention.check.interval.ms=200",
        "log.cleaner.backoff.ms=200",
        "raft.log.retention.ms=1000",
        "log.erase.delay.ms=1000",
        "log.scrub.interval.ms=1000",
    ];
    Cluster::start(nodes, &[&settings, more].concat())
}

pub fn pair(key: &str, value: Option<&str>) -> Pair {
    (key.into(), value.map(String::from))
}

/// An idempotent producer of partition 0, so that a retry after an election adds nothing.
pub struct Writer {
    pub topic: Topic,
    sequence: i32,
}

impl Writer {
    pub fn new(cluster: &Cluster, configs: &[(&'static str, &'static str)]) -> Self {
        Self { topic: cluster.create_topic(1, configs), sequence: 0 }
    }

    pub fn batch(&mut self, timestamp: i64, records: &[Pair]) -> Bytes {
        let mut builder = BatchBuilder::new();
        builder.producer(ProducerId(1), ProducerEpoch(0), self.sequence);
        for (key, value) in records {
            builder.push(timestamp, Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
        }
        self.sequence += records.len() as i32;
        builder.finish().into_bytes()
    }

    /// Returns the batch's base offset.
    pub fn send(&self, cluster: &Cluster, batch: &Bytes) -> i64 {
        eventually("the batch is written", || {
            let answer = cluster.leader(&self.topic, 0).produce(&self.topic, 0, batch.clone());
            (answer.error_code == 0).then_some(answer.base_offset)
        })
    }

    pub fn write(&mut self, cluster: &Cluster, timestamp: i64, records: &[Pair]) {
        let batch = self.batch(timestamp, records);
        self.send(cluster, &batch);
    }
}

/// Visits the records of one node's replica from `offset` on. Returns its log start, or `None` if it does not
/// serve them all.
pub fn visit(
    cluster: &Cluster,
    (node, topic, partition): (i32, &Topic, i32),
    mut offset: i64,
    mut each: impl FnMut(Option<&[u8]>, Option<&[u8]>),
) -> Option<i64> {
    loop {
        let request = fetch_from(topic, partition, offset);
        let answer = cluster.client(node).call(12, &request).responses.remove(0).partitions.remove(0);
        let records = answer.records.filter(|records| answer.error_code == 0 && !records.is_empty());
        let Some(records) = records else {
            return (answer.error_code == 0 && offset == answer.high_watermark)
                .then_some(answer.log_start_offset);
        };
        for batch in batches(&records).map(Result::unwrap) {
            assert!(batch.crc_matches(), "node {node} has served a damaged batch");
            let visited = batch.for_each_record(|record| {
                each(record.key, record.value);
                ControlFlow::<()>::Continue(())
            });
            visited.unwrap();
            offset = batch.last_offset().0 + 1;
        }
    }
}

/// Waits until every node's replica of partition 0 starts at `start` and holds exactly `expected`.
pub fn await_replicas(cluster: &Cluster, topic: &Topic, start: i64, expected: &[Pair]) {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    for node in cluster.ids().into_iter().filter(|&node| cluster.runs(node)) {
        eventually(&format!("node {node} holds {} records from {start}", expected.len()), || {
            let mut found = Vec::new();
            let note =
                |key: Option<&[u8]>, value: Option<&[u8]>| found.push((text(key.unwrap()), value.map(text)));
            (visit(cluster, (node, topic, 0), start, note)? == start && found == expected).then_some(())
        });
    }
}

/// The files in one of the store's directories, by name.
pub fn files(cluster: &Cluster, node: i32, dir: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(cluster.data_dir(node).join("store").join(dir)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Each of the node's segments and packs that holds `text`, and where. These tests write little, and the
/// rest of a segment is empty.
pub fn find(cluster: &Cluster, node: i32, text: &str) -> Vec<(PathBuf, u64)> {
    let search = |path: PathBuf| {
        let mut bytes = Vec::new();
        File::open(&path).ok()?.take(4 << 20).read_to_end(&mut bytes).ok()?;
        Some((path, position(&bytes, text.as_bytes())? as u64))
    };
    files(cluster, node, "log").into_iter().filter_map(search).collect()
}

/// `skip_until` is fast even in a build without optimisation.
fn position(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    while rest.skip_until(wanted[0]).ok()? > 0 {
        if rest.starts_with(&wanted[1..]) {
            return Some(bytes.len() - rest.len() - 1);
        }
    }
    None
}

pub fn await_erased(cluster: &Cluster, text: &str) {
    for node in cluster.ids() {
        eventually(&format!("{text} has left node {node}"), || {
            find(cluster, node, text).is_empty().then_some(())
        });
    }
}
