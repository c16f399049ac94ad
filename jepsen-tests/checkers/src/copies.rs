//! A group that commits its offsets in the transactions that hold its output copies every record exactly once.
//!
//! The output must go where nothing is removed, so that a transaction of which nothing is ever read did not commit.

use std::collections::BTreeMap;

use crate::logs::Logs;
use crate::transactions::Fate;
use crate::{Action, Anomaly, History, Key, Kind, Offset};

/// What a group has done with one partition.
#[derive(Default)]
struct Work {
    /// The commit of each record's copy.
    copied: BTreeMap<Offset, usize>,
    /// The offset that the group ended with, and the op that read it.
    progress: Option<(Offset, usize)>,
}

pub(crate) fn check(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    let mut works = BTreeMap::<(&str, Key), Work>::new();
    for (index, op) in history.by_start() {
        match &op.action {
            Action::CommitTransaction { transaction, input: Some(input) }
                if matches!(logs.transactions[transaction].fate, Fate::Committed(_)) =>
            {
                for &(key, offset) in &input.records {
                    let copied = &mut works.entry((&input.group, key)).or_default().copied;
                    if let Some(earlier) = copied.insert(offset, index) {
                        let (group, partition) = (&input.group, &history.partitions[key]);
                        let summary = format!("group {group} copied offset {offset} of {partition} twice");
                        found.push(Anomaly::new(Kind::DuplicateCopy, summary, [earlier, index]));
                    }
                }
            }
            Action::Progress { group, key, offset, is_stable: true } if op.is_ok() => {
                works.entry((group, *key)).or_default().progress = Some((offset.unwrap_or(0), index));
            }
            _ => {}
        }
    }

    for ((group, key), Work { copied, progress }) in works {
        let partition = &history.partitions[key];
        let reach = copied.last_key_value().map(|(last, &commit)| (last + 1, commit));
        if let (Some((reach, commit)), Some((offset, read))) = (reach, progress)
            && offset < reach
        {
            let summary =
                format!("group {group} copied {partition} up to offset {reach}, and its offset is {offset}");
            found.push(Anomaly::new(Kind::TornTransaction, summary, [commit, read]));
        }
        let Some((passed, proof)) = reach.max(progress) else { continue };
        for missed in logs.by_key[key].lasting(0..passed).filter(|it| !copied.contains_key(&it.offset)) {
            let summary =
                format!("group {group} passed offset {} of {partition} without a copy", missed.offset);
            found.push(Anomaly::new(Kind::MissedCopy, summary, [missed.op, proof]));
        }
    }
}
