//! A history in the form that `jepsen.tests.kafka` checks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::transactions::{self, Transaction};
use crate::{Action, History, Key, Op, Outcome, Process, Record};

/// Displays the sends, transactions, assignments, polls and faults of a history as EDN, one event a line.
///
/// Partitions that are compacted, trimmed or deleted are left out, since that checker would call their records lost.
pub struct Edn<'a>(pub &'a History);

/// A Jepsen process has one op under way at a time, and none after an unknown outcome. A client that pipelines its
/// sends, or goes on after a timeout, is therefore shown as several processes.
#[derive(Default)]
struct Processes {
    /// For each client, its processes by the time at which they become free.
    free: BTreeMap<Process, BTreeSet<(Duration, u64)>>,
    count: u64,
}

impl fmt::Display for Edn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let history = self.0;
        let mut left_out = history.maybe_deleted();
        for op in &history.ops {
            if let Action::Send { key, row: Some(_), .. } | Action::Trim { key, .. } = op.action {
                left_out[key] = true;
            }
        }

        let mut events = Vec::new();
        let mut processes = Processes::default();
        let mut held = BTreeMap::<Process, BTreeSet<Key>>::new();
        let mut transactions = transactions::gather(history);
        for (_, mut op) in history.by_start() {
            let whole;
            let (name, asked, answered) = match &op.action {
                Action::Send { key, transaction, .. } if !left_out[*key] => match transaction {
                    None => sends("send", [op], &left_out),
                    Some(id) => {
                        let Some(transaction) = transactions.remove(id) else { continue };
                        whole = as_one_op(history, &transaction, op);
                        op = &whole;
                        sends("txn", transaction.sends.iter().map(|send| &history.ops[send.1]), &left_out)
                    }
                },
                Action::Poll { key, records } | Action::Scan { key, records, .. } if !left_out[*key] => {
                    ("poll", "[[:poll]]".to_owned(), format!("[[:poll {{{key} [{}]}}]]", pairs(records)))
                }
                // Jepsen forgets a consumer's position only in partitions that an assignment leaves out.
                Action::Assign { key, .. } if !left_out[*key] => {
                    let keys = held.entry(op.process).or_default();
                    keys.insert(*key);
                    let others: Vec<_> =
                        keys.iter().filter(|other| *other != key).map(Key::to_string).collect();
                    let others = format!("[{}]", others.join(" "));
                    ("assign", others.clone(), others)
                }
                _ => continue,
            };
            let process = processes.take(op);
            let event =
                |kind, value: &str| format!(":type :{kind}, :process {process}, :f :{name}, :value {value}");
            events.push((op.start, event("invoke", &asked)));
            events.push(match &op.outcome {
                Outcome::Ok => (op.end, event("ok", &answered)),
                Outcome::Failed(error) => {
                    (op.end, format!("{}, :error {}", event("fail", &asked), string(error)))
                }
                Outcome::Unknown(error) => {
                    (op.end, format!("{}, :error {}", event("info", &asked), string(error)))
                }
            });
        }
        for fault in &history.faults {
            let value = string(&format!("{}: {}", fault.name, fault.detail));
            for (time, name) in [(fault.during.start, "start"), (fault.during.end, "stop")] {
                events.push((time, format!(":type :info, :process :nemesis, :f :{name}, :value {value}")));
            }
        }

        events.sort_by_key(|(time, _)| *time);
        for (index, (time, event)) in events.iter().enumerate() {
            writeln!(f, "{{:index {index}, :time {}, {event}}}", time.as_nanos())?;
        }
        Ok(())
    }
}

impl Processes {
    fn take(&mut self, op: &Op) -> u64 {
        let free = self.free.entry(op.process).or_default();
        let reused = free.first().copied().filter(|(since, _)| *since <= op.start);
        // Each scan starts from the beginning again, which within one process would be a backward poll.
        let process = match reused {
            Some(entry) if !matches!(op.action, Action::Scan { .. }) => {
                free.remove(&entry);
                entry.1
            }
            _ => {
                self.count += 1;
                self.count - 1
            }
        };
        if !matches!(op.outcome, Outcome::Unknown(_)) {
            free.insert((op.end, process));
        }
        process
    }
}

/// A transaction's first send, made to last until its end and to share its outcome.
fn as_one_op(history: &History, transaction: &Transaction, first: &Op) -> Op {
    let commit = transaction.commit.map(|commit| &history.ops[commit]);
    let ops = transaction.sends.iter().map(|send| &history.ops[send.1]).chain(commit);
    Op {
        end: ops.map(|op| op.end).max().unwrap_or(first.end),
        outcome: commit.map_or(Outcome::Failed("not committed".into()), |commit| commit.outcome.clone()),
        ..first.clone()
    }
}

/// The name of an op that makes these sends, what it asked, and what it was answered.
fn sends<'a>(
    name: &'static str,
    ops: impl IntoIterator<Item = &'a Op>,
    left_out: &[bool],
) -> (&'static str, String, String) {
    let (mut asked, mut answered) = (Vec::new(), Vec::new());
    for op in ops {
        if let Action::Send { key, value, offset, .. } = op.action
            && !left_out[key]
        {
            let offset = offset.map_or("nil".to_owned(), |offset| offset.to_string());
            asked.push(format!("[:send {key} {value}]"));
            answered.push(format!("[:send {key} [{offset} {value}]]"));
        }
    }
    (name, format!("[{}]", asked.join(" ")), format!("[{}]", answered.join(" ")))
}

fn pairs(records: &[Record]) -> String {
    records.iter().map(|(offset, value)| format!("[{offset} {value}]")).collect::<Vec<_>>().join(" ")
}

fn string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " "))
}
