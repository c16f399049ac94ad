//! Each committed offset is a linearizable register.
//!
//! Where every read names its write, no search is needed (Gibbons and Korach, "Testing Shared Memories"). A write and
//! its reads must take effect with nothing between them, so two such reigns conflict exactly when each has an op that
//! ended before one of the other began. Reads of an offset that was committed twice name no write, and are left out.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Action, Anomaly, History, Key, Kind, Offset};

#[derive(Default)]
struct Register {
    /// The commits of each offset.
    writes: BTreeMap<Offset, Vec<usize>>,
    reads: Vec<(Option<Offset>, usize)>,
}

/// A time and the op that it belongs to. `None` is before the run, when the register got its empty value.
type Moment = Option<(Duration, usize)>;

/// A write and the reads of its value.
struct Reign {
    offset: Option<Offset>,
    first_end: Moment,
    last_start: Moment,
}

pub(crate) fn check(history: &History, found: &mut Vec<Anomaly>) {
    let mut registers = BTreeMap::<(&str, Key), Register>::new();
    for (index, op) in history.ops.iter().enumerate() {
        match &op.action {
            Action::Commit { group, key, offset, .. } => {
                registers.entry((group, *key)).or_default().writes.entry(*offset).or_default().push(index);
            }
            Action::Committed { group, key, offset } if op.is_ok() => {
                registers.entry((group, *key)).or_default().reads.push((*offset, index));
            }
            _ => {}
        }
    }
    let deleted = history.maybe_deleted();
    for ((group, key), register) in registers.into_iter().filter(|((_, key), _)| !deleted[*key]) {
        let mut report = |what: String, evidence: Vec<usize>| {
            let summary = format!("group {group} on {}: {what}", history.partitions[key]);
            found.push(Anomaly::new(Kind::StaleCommit, summary, evidence));
        };
        let reigns = reigns(history, &register, &mut report);
        find_conflicts(reigns, &mut report);
    }
}

fn reigns(history: &History, register: &Register, report: &mut impl FnMut(String, Vec<usize>)) -> Vec<Reign> {
    let mut reigns = vec![Reign { offset: None, first_end: None, last_start: None }];
    // For each offset that may have been stored: its earliest commit, and its reign if it has only one.
    let mut sources = BTreeMap::new();
    for (&offset, writes) in &register.writes {
        let possible: Vec<_> = writes.iter().copied().filter(|&write| !history.ops[write].failed()).collect();
        if let Some(&earliest) = possible.iter().min_by_key(|&&write| history.ops[write].start) {
            sources.insert(offset, (earliest, (possible.len() == 1).then_some(reigns.len())));
        }
        reigns.extend(possible.into_iter().map(|write| {
            let op = &history.ops[write];
            let end = if op.is_ok() { op.end } else { Duration::MAX };
            Reign { offset: Some(offset), first_end: Some((end, write)), last_start: Some((op.start, write)) }
        }));
    }

    for &(offset, read) in &register.reads {
        let op = &history.ops[read];
        let reign = match offset.map(|offset| (offset, sources.get(&offset))) {
            None => Some(0),
            Some((_, Some(&(write, reign)))) if history.ops[write].start <= op.end => reign,
            Some((offset, _)) => {
                let write = register.writes.get(&offset).map(|writes| writes[0]);
                report(
                    format!("{offset} was read without having been committed"),
                    write.into_iter().chain([read]).collect(),
                );
                None
            }
        };
        if let Some(reign) = reign.map(|reign| &mut reigns[reign]) {
            reign.first_end = reign.first_end.min(Some((op.end, read)));
            reign.last_start = reign.last_start.max(Some((op.start, read)));
        }
    }
    reigns
}

fn find_conflicts(mut reigns: Vec<Reign>, report: &mut impl FnMut(String, Vec<usize>)) {
    let time = |moment: Moment| moment.map(|(time, _)| time);
    let name = |reign: &Reign| reign.offset.map_or("no offset".to_owned(), |offset| offset.to_string());
    reigns.sort_by_key(|reign| reign.first_end);
    // Of the first n + 1 reigns, the one that lasts longest.
    let mut longest: Vec<&Reign> = Vec::with_capacity(reigns.len());
    for (index, reign) in reigns.iter().enumerate() {
        let before = reigns[..index].partition_point(|other| time(other.first_end) < time(reign.last_start));
        if let Some(other) = longest[..before].last()
            && time(reign.first_end) < time(other.last_start)
        {
            let moments = [other.first_end, reign.last_start, reign.first_end, other.last_start];
            let evidence = moments.into_iter().flatten().map(|(_, op)| op).collect();
            report(format!("{} was current both before and after {}", name(other), name(reign)), evidence);
        }
        longest.push(
            longest.last().copied().filter(|other| other.last_start > reign.last_start).unwrap_or(reign),
        );
    }
}
