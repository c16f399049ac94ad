//! A transaction is read whole or not at all, only its producer's latest instance commits, and none stays open.
//!
//! That all records of a committed one last is checked with the other records', in `writes`.

use std::collections::BTreeMap;

use crate::logs::Logs;
use crate::{Action, Anomaly, History, Kind, TransactionId, Value};

#[derive(Default)]
pub(crate) struct Transaction {
    /// Its values and the ops that sent them, in the order issued.
    pub(crate) sends: Vec<(Value, usize)>,
    /// The op that asked to commit it.
    pub(crate) commit: Option<usize>,
    pub(crate) fate: Fate,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Nobody asked to commit it, or that was refused.
    #[default]
    Aborted,
    /// Its commit got no answer, and none of its records was read.
    Unknown,
    /// As this op shows: the commit, or else a read of one of its records.
    Committed(usize),
}

pub(crate) fn gather(history: &History) -> BTreeMap<TransactionId, Transaction> {
    let (mut transactions, mut members) = (BTreeMap::<_, Transaction>::new(), BTreeMap::new());
    let ops = history.by_start();
    for &(index, op) in &ops {
        match op.action {
            Action::Send { value, transaction: Some(id), .. } => {
                transactions.entry(id).or_default().sends.push((value, index));
                members.insert(value, id);
            }
            Action::CommitTransaction { transaction: id, .. } => {
                let transaction = transactions.entry(id).or_default();
                assert!(transaction.commit.replace(index).is_none(), "the history commits {id} twice");
                transaction.fate = match op {
                    _ if op.is_ok() => Fate::Committed(index),
                    _ if op.failed() => Fate::Aborted,
                    _ => Fate::Unknown,
                };
            }
            _ => {}
        }
    }
    for (index, op) in ops.into_iter().filter(|(_, op)| op.is_ok()) {
        let (Action::Poll { records, .. } | Action::Scan { records, .. }) = &op.action else { continue };
        for id in records.iter().filter_map(|(_, value)| members.get(value)) {
            if let Some(transaction) = transactions.get_mut(id).filter(|it| it.fate == Fate::Unknown) {
                transaction.fate = Fate::Committed(index);
            }
        }
    }
    transactions
}

pub(crate) fn check(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    check_isolation(history, logs, found);
    check_fencing(history, logs, found);
    check_ends(history, found);
}

fn check_isolation(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    for (id, transaction) in &logs.transactions {
        found.extend(transaction.sends.iter().find_map(|&(value, send)| {
            let key = logs.sends[&value].key;
            let read = *logs.by_key[key].reads.get(&value)?;
            let fault = match transaction.commit {
                Some(commit) if history.ops[read].end < history.ops[commit].start => "was still open",
                _ if transaction.fate == Fate::Aborted => "was not committed",
                _ => return None,
            };
            let partition = &history.partitions[key];
            let summary = format!("{value} was read from {partition}, although transaction {id} {fault}");
            Some(Anomaly::new(Kind::AbortedRead, summary, [send, read].into_iter().chain(transaction.commit)))
        }));
    }
}

/// A producer is fenced by any other of its name that began to start after it had started itself.
fn check_fencing(history: &History, logs: &Logs, found: &mut Vec<Anomaly>) {
    let (mut starts, mut instances) = (BTreeMap::new(), BTreeMap::<&str, Vec<(usize, usize)>>::new());
    for (index, op) in history.by_start().into_iter().filter(|(_, op)| op.is_ok()) {
        if let Action::InitTransactions { name } = &op.action {
            starts.insert(op.process, (name, op.end));
            instances.entry(name).or_default().push((index, index));
        }
    }
    // Each start is paired with the first to be answered of it and all later ones.
    for instances in instances.values_mut() {
        for place in (1..instances.len()).rev() {
            let (own, later) = (instances[place - 1].1, instances[place].1);
            instances[place - 1].1 = std::cmp::min_by_key(own, later, |&op| history.ops[op].end);
        }
    }

    for (id, transaction) in &logs.transactions {
        let (Some(commit), Fate::Committed(proof)) = (transaction.commit, transaction.fate) else { continue };
        let Some(&(name, started)) = starts.get(&history.ops[commit].process) else { continue };
        let instances = &instances[name.as_str()];
        let later = instances.partition_point(|&(op, _)| history.ops[op].start <= started);
        if let Some(&(_, successor)) = instances.get(later)
            && history.ops[successor].end < history.ops[commit].start
        {
            let summary =
                format!("transaction {id} was committed after its producer {name} had been replaced");
            found.push(Anomaly::new(Kind::FencedCommit, summary, [successor, commit, proof]));
        }
    }
}

fn check_ends(history: &History, found: &mut Vec<Anomaly>) {
    for (index, op) in history.ops.iter().enumerate().filter(|(_, op)| op.is_ok()) {
        let summary = match &op.action {
            Action::Stable { key, node, below, end } if below < end => {
                let partition = &history.partitions[*key];
                format!("on node {node}, {partition} ends at offset {end} and is stable only below {below}")
            }
            Action::Progress { group, key, is_stable: false, .. } => {
                format!(
                    "the offset of group {group} on {} is still in a transaction",
                    history.partitions[*key]
                )
            }
            _ => continue,
        };
        found.push(Anomaly::new(Kind::HangingTransaction, summary, [index]));
    }
}
