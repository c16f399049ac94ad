//! Each partition's log, pieced together from every acknowledgement and read. Pieces that do not fit are anomalies.
//!
//! It is the log that readers are to get, so of transactions it holds only those that are known to be committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::transactions::{self, Fate, Transaction};
use crate::{Action, Anomaly, History, Key, Kind, Offset, Record, Row, TransactionId, Value};

pub(crate) struct Logs {
    pub(crate) by_key: Vec<Log>,
    pub(crate) sends: BTreeMap<Value, Sent>,
    pub(crate) transactions: BTreeMap<TransactionId, Transaction>,
}

#[derive(Clone, Copy)]
pub(crate) struct Sent {
    pub(crate) op: usize,
    pub(crate) key: Key,
    pub(crate) row: Option<Row>,
    pub(crate) transaction: Option<(TransactionId, Fate)>,
}

impl Sent {
    /// Whether readers are to get it, if it was written.
    pub(crate) fn is_public(&self) -> bool {
        matches!(self.transaction, None | Some((_, Fate::Committed(_))))
    }
}

/// The first op that showed a record.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) offset: Offset,
    pub(crate) value: Value,
    pub(crate) op: usize,
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) by_value: BTreeMap<Value, Sighting>,
    /// The first op that read each value.
    pub(crate) reads: BTreeMap<Value, usize>,
    /// Records below this offset may have been trimmed.
    pub(crate) floor: Offset,
    by_offset: BTreeMap<Offset, Sighting>,
    /// The highest offset seen of each row.
    newest: BTreeMap<u32, Offset>,
    /// Rows with a tombstone that may have been written and removed again without anybody learning its offset.
    maybe_erased: BTreeSet<u32>,
    /// The records that neither compaction nor trimming may remove.
    lasting: BTreeMap<Offset, Sighting>,
}

impl Logs {
    pub(crate) fn assemble(history: &History, found: &mut Vec<Anomaly>) -> Self {
        let mut logs =
            Self { by_key: Vec::new(), sends: BTreeMap::new(), transactions: transactions::gather(history) };
        logs.by_key.resize_with(history.partitions.len(), Log::default);
        for (index, op) in history.ops.iter().enumerate() {
            match op.action {
                Action::Send { key, value, row, transaction, .. } => {
                    let transaction = transaction.map(|id| (id, logs.transactions[&id].fate));
                    let earlier = logs.sends.insert(value, Sent { op: index, key, row, transaction });
                    assert!(earlier.is_none(), "the history sends value {value} twice");
                }
                Action::Trim { key, below } if !op.failed() => {
                    logs.by_key[key].floor = logs.by_key[key].floor.max(below);
                }
                _ => {}
            }
        }

        let mut seen = BTreeSet::new();
        for (index, op) in history.by_start().into_iter().filter(|(_, op)| op.is_ok()) {
            match &op.action {
                &Action::Send { key, value, offset: Some(offset), .. }
                    if seen.insert((key, offset, value)) =>
                {
                    logs.place(history, key, Sighting { offset, value, op: index }, found);
                }
                Action::Poll { key, records } | Action::Scan { key, records, .. } => {
                    for &(offset, value) in records {
                        logs.by_key[*key].reads.entry(value).or_insert(index);
                        if seen.insert((*key, offset, value)) {
                            logs.place(history, *key, Sighting { offset, value, op: index }, found);
                        }
                    }
                }
                _ => {}
            }
        }
        logs.find_what_lasts(history);
        logs
    }

    fn place(&mut self, history: &History, key: Key, new: Sighting, found: &mut Vec<Anomaly>) {
        let Sighting { offset, value, op } = new;
        let partition = &history.partitions[key];
        let log = &mut self.by_key[key];
        let Some(sent) = self.sends.get(&value).filter(|sent| sent.key == key) else {
            let summary = format!("{partition} holds {value} at offset {offset}, which nobody sent there");
            return found.push(Anomaly::new(Kind::Phantom, summary, [op]));
        };
        if !sent.is_public() {
            return;
        }
        if history.ops[sent.op].failed() {
            let summary =
                format!("{partition} holds {value} at offset {offset}, although its send was refused");
            found.push(Anomaly::new(Kind::FailedWriteRead, summary, [sent.op, op]));
        }
        let old = *log.by_offset.entry(offset).or_insert(new);
        if old.value != value {
            let summary = format!("offset {offset} of {partition} is both {} and {value}", old.value);
            found.push(Anomaly::new(Kind::ConflictingOffset, summary, [old.op, op]));
        }
        let old = *log.by_value.entry(value).or_insert(new);
        if old.offset != offset {
            let summary = format!("{partition} holds {value} at offsets {} and {offset}", old.offset);
            found.push(Anomaly::new(Kind::Duplicate, summary, [old.op, op]));
        }
        if let Some(row) = sent.row {
            let newest = log.newest.entry(row.id).or_insert(offset);
            *newest = offset.max(*newest);
        }
    }

    fn find_what_lasts(&mut self, history: &History) {
        for (value, sent) in &self.sends {
            let log = &mut self.by_key[sent.key];
            if let Some(Row { id, tombstone: true }) = sent.row
                && !history.ops[sent.op].failed()
                && !matches!(sent.transaction, Some((_, Fate::Aborted)))
                && !log.by_value.contains_key(value)
            {
                log.maybe_erased.insert(id);
            }
        }
        for log in &mut self.by_key {
            let lasts =
                |sighting: &&Sighting| log.must_last(sighting.offset, self.sends[&sighting.value].row);
            log.lasting =
                log.by_offset.values().filter(lasts).map(|sighting| (sighting.offset, *sighting)).collect();
        }
    }

    /// What a consumer of these records ends up with: all that cannot have been trimmed, or each row's live value.
    pub(crate) fn outcome_of(&self, key: Key, records: &[Record]) -> BTreeSet<Record> {
        let (mut plain, mut rows) = (BTreeSet::new(), BTreeMap::new());
        for &record in records.iter().filter(|record| record.0 >= self.by_key[key].floor) {
            match self.sends.get(&record.1).and_then(|sent| sent.row) {
                None => _ = plain.insert(record),
                Some(Row { id, tombstone: false }) => _ = rows.insert(id, record),
                Some(Row { id, tombstone: true }) => _ = rows.remove(&id),
            }
        }
        plain.extend(rows.into_values());
        plain
    }
}

impl Log {
    /// Whether a record has to stay for good.
    pub(crate) fn must_last(&self, offset: Offset, row: Option<Row>) -> bool {
        let is_live = |row: Row| {
            !row.tombstone
                && self.newest.get(&row.id) == Some(&offset)
                && !self.maybe_erased.contains(&row.id)
        };
        offset >= self.floor && row.is_none_or(is_live)
    }

    /// The records in a range that every reader of that range must get.
    pub(crate) fn lasting(&self, offsets: Range<Offset>) -> impl Iterator<Item = &Sighting> {
        self.lasting.range(offsets.start..offsets.end.max(offsets.start)).map(|(_, sighting)| sighting)
    }

    /// The newest record of a row.
    pub(crate) fn newest(&self, row: u32) -> Option<&Sighting> {
        self.by_offset.get(self.newest.get(&row)?)
    }
}
