//! All replicas end identical. Each compacts at its own pace, so there they need only agree on every row's value.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::logs::Logs;
use crate::writes::scans;
use crate::{Anomaly, History, Kind};

pub(crate) fn check(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    let deleted = history.maybe_deleted();
    let mut firsts = BTreeMap::new();
    for scan in scans(history).filter(|scan| !deleted[scan.key]) {
        let records = logs.outcome_of(scan.key, scan.records);
        let (first, expected) = match firsts.entry(scan.key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert((scan, records));
                continue;
            }
        };
        if let Some(record @ (offset, value)) = records.symmetric_difference(expected).next() {
            let (has, lacks) =
                if records.contains(record) { (scan.node, first.node) } else { (first.node, scan.node) };
            let partition = &history.partitions[scan.key];
            let summary = format!(
                "node {has} has {value} at offset {offset} of {partition}, and node {lacks} does not"
            );
            found.push(Anomaly::new(Kind::DivergentReplicas, summary, [first.op, scan.op]));
        }
    }
}
