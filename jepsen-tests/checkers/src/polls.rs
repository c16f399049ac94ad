//! A consumer gets every record, once and in order, and so does a group between its members.

use std::collections::{BTreeMap, BTreeSet};

use crate::logs::Logs;
use crate::{Action, Anomaly, History, Key, Kind, Offset};

/// Where a process stands in a partition.
#[derive(Default)]
struct Cursor<'a> {
    /// The next offset, and the op that made it so.
    next: Option<(Offset, usize)>,
    group: Option<&'a str>,
}

pub(crate) fn check(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    let mut cursors = BTreeMap::<_, Cursor>::new();
    let mut group_reads = BTreeMap::<(&str, Key), BTreeSet<(Offset, usize)>>::new();
    for (index, op) in history.by_start().into_iter().filter(|(_, op)| op.is_ok()) {
        match &op.action {
            Action::Assign { key, from, group, .. } => {
                let cursor = Cursor { next: from.map(|from| (from, index)), group: group.as_deref() };
                cursors.insert((op.process, *key), cursor);
            }
            Action::Poll { key, records } => {
                let cursor = cursors.entry((op.process, *key)).or_default();
                for &(offset, _) in records {
                    if let Some(expected) = cursor.next.replace((offset + 1, index)) {
                        found.extend(judge_step(history, logs, *key, expected, (offset, index)));
                    }
                    if let Some(group) = cursor.group {
                        group_reads.entry((group, *key)).or_default().insert((offset, index));
                    }
                }
            }
            _ => {}
        }
    }

    for ((group, key), reads) in group_reads {
        let mut next = 0;
        for (offset, op) in reads {
            if let Some(missed) = logs.by_key[key].lasting(next..offset).next() {
                let summary = format!(
                    "group {group} read offset {offset} of {}, but never offset {}",
                    history.partitions[key], missed.offset
                );
                found.push(Anomaly::new(Kind::SkippedPoll, summary, [missed.op, op]));
            }
            next = offset + 1;
        }
    }
}

fn judge_step(
    history: &History,
    logs: &Logs,
    key: Key,
    (expected, before): (Offset, usize),
    (offset, op): (Offset, usize),
) -> Option<Anomaly> {
    let partition = &history.partitions[key];
    if offset < expected {
        let summary = format!("a consumer at offset {expected} of {partition} went back to {offset}");
        return Some(Anomaly::new(Kind::BackwardPoll, summary, [before, op]));
    }
    let missed = logs.by_key[key].lasting(expected..offset).next()?;
    let summary = format!("a consumer of {partition} got offset {offset} without offset {}", missed.offset);
    Some(Anomaly::new(Kind::SkippedPoll, summary, [before, missed.op, op]))
}
