//! Acknowledged records last, deleted ones stay away, and all keep their order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::logs::{Log, Logs, Sighting};
use crate::transactions::Fate;
use crate::{Action, Anomaly, History, Key, Kind, Op, Record, Value};

pub(crate) fn check(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    check_durability(history, logs, found);
    check_deletions(history, logs, found);
    check_order(history, logs, found);
}

/// A successful scan.
pub(crate) struct Scan<'a> {
    pub(crate) op: usize,
    pub(crate) key: Key,
    pub(crate) node: i32,
    pub(crate) records: &'a [Record],
}

pub(crate) fn scans(history: &History) -> impl Iterator<Item = Scan<'_>> {
    history.ops.iter().enumerate().filter(|(_, op)| op.is_ok()).filter_map(|(index, op)| match &op.action {
        Action::Scan { key, node, records } => Some(Scan { op: index, key: *key, node: *node, records }),
        _ => None,
    })
}

/// What any replica still holds of a partition. A record that only some of them lack is a divergence, not a loss.
struct Remains {
    values: BTreeSet<Value>,
    /// The scan that reaches furthest, and its last offset.
    furthest: (Option<i64>, usize),
}

fn check_durability(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    let mut remains = BTreeMap::<Key, Remains>::new();
    for scan in scans(history) {
        let reach = (scan.records.last().map(|record| record.0), scan.op);
        let held =
            remains.entry(scan.key).or_insert_with(|| Remains { values: BTreeSet::new(), furthest: reach });
        held.values.extend(scan.records.iter().map(|record| record.1));
        held.furthest = held.furthest.max(reach);
    }
    let deleted = history.maybe_deleted();
    let is_kept = |value: &Value| {
        let key = logs.sends[value].key;
        remains
            .get(&key)
            .map_or(logs.by_key[key].reads.contains_key(value), |held| held.values.contains(value))
    };
    let mut broken = BTreeSet::new();

    for (value, sent) in logs.sends.iter().filter(|(_, sent)| !deleted[sent.key] && sent.is_public()) {
        let (log, partition) = (&logs.by_key[sent.key], &history.partitions[sent.key]);
        let (acknowledged, read) = (history.ops[sent.op].is_ok(), log.reads.get(value).copied());
        let offset = log.by_value.get(value).map(|sighting| sighting.offset);
        let must_last = match offset {
            Some(offset) => log.must_last(offset, sent.row),
            // Without its offset, nothing tells whether it was superseded or trimmed.
            None => acknowledged && sent.row.is_none() && log.floor == 0,
        };
        let held = remains.get(&sent.key);
        if !must_last || is_kept(value) {
            continue;
        }
        let place = offset.map_or(partition.to_string(), |offset| format!("offset {offset} of {partition}"));
        let scan = held.map(|held| held.furthest.1);
        if let Some((id, Fate::Committed(proof))) = sent.transaction {
            if broken.insert(id) {
                let (kind, rest) = match logs.transactions[&id].sends.iter().find(|send| is_kept(&send.0)) {
                    Some((kept, _)) => (Kind::TornTransaction, format!("while {kept} is there")),
                    None => (Kind::LostTransaction, "like the rest of it".to_owned()),
                };
                let summary = format!("{value} of committed transaction {id} is missing at {place}, {rest}");
                found.push(Anomaly::new(kind, summary, [sent.op, proof].into_iter().chain(scan)));
            }
            continue;
        }
        let passed = offset.is_some() && held.is_some_and(|held| held.furthest.0 >= offset);
        let (kind, witness, fate) = match read {
            Some(read) if !acknowledged || !passed => (Kind::LostWrite, read, "was read, and is gone"),
            _ if passed => (Kind::LostWrite, sent.op, "was acknowledged, and is gone"),
            _ => (Kind::UnseenWrite, sent.op, "was acknowledged, and never read"),
        };
        found.push(Anomaly::new(
            kind,
            format!("{value} at {place} {fate}"),
            [witness].into_iter().chain(scan),
        ));
    }
}

fn check_deletions(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    let mut trims = BTreeMap::new();
    for (index, op) in history.ops.iter().enumerate().filter(|(_, op)| op.is_ok()) {
        if let Action::Trim { key, below } = op.action {
            let highest = trims.entry(key).or_insert((below, index));
            *highest = (below, index).max(*highest);
        }
    }
    for scan in scans(history) {
        let (log, partition) = (&logs.by_key[scan.key], &history.partitions[scan.key]);
        if let (Some(&(first, _)), Some(&(below, trim))) = (scan.records.first(), trims.get(&scan.key))
            && first < below
        {
            let summary =
                format!("node {} serves offset {first} of {partition}, which was trimmed", scan.node);
            found.push(Anomaly::new(Kind::Resurrected, summary, [trim, scan.op]));
        }
        for (offset, value) in logs.outcome_of(scan.key, scan.records) {
            if let Some(tombstone) = tombstone_after(logs, log, (offset, value)) {
                let summary = format!(
                    "node {} holds {value} at offset {offset} of {partition} without the tombstone at offset {}",
                    scan.node, tombstone.offset
                );
                found.push(Anomaly::new(Kind::Resurrected, summary, [tombstone.op, scan.op]));
            }
        }
    }
}

fn tombstone_after<'a>(logs: &Logs, log: &'a Log, (offset, value): Record) -> Option<&'a Sighting> {
    let newest = log.newest(logs.sends.get(&value)?.row?.id)?;
    (newest.offset > offset && logs.sends[&newest.value].row?.tombstone).then_some(newest)
}

/// An acknowledged send with a known offset. One whose outcome is unknown may land at any later time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Placed {
    offset: i64,
    op: usize,
}

fn check_order(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    let place = |index: usize, op: &Op| match op.action {
        Action::Send { key, value, .. } if op.is_ok() => {
            Some((key, Placed { offset: logs.by_key[key].by_value.get(&value)?.offset, op: index }))
        }
        _ => None,
    };
    let sends: Vec<_> = history.by_start().into_iter().filter_map(|(index, op)| place(index, op)).collect();
    let mut answers: Vec<(Duration, Key, Placed)> =
        sends.iter().map(|&(key, send)| (history.ops[send.op].end, key, send)).collect();
    answers.sort_unstable();
    let mut answers = answers.into_iter().peekable();

    // A send must follow its own process's previous one, and all that were answered before it began.
    let mut previous = BTreeMap::new();
    let mut answered = vec![None; history.partitions.len()];
    for (key, send) in sends {
        let op = &history.ops[send.op];
        while let Some((_, key, earlier)) = answers.next_if(|answer| answer.0 < op.start) {
            answered[key] = answered[key].max(Some(earlier));
        }
        if let Some(earlier) = previous.insert((op.process, key), send).max(answered[key])
            && earlier.offset > send.offset
        {
            let summary = format!(
                "offset {} of {} was sent before offset {}",
                earlier.offset, history.partitions[key], send.offset
            );
            found.push(Anomaly::new(Kind::ReorderedSend, summary, [earlier.op, send.op]));
        }
    }
}
