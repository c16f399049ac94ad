//! The history of a run, as it grows.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use loglane_checkers::{Action, Breakdown, Fault, History, Key, Offset, Op, Outcome, Process, Value};
use parking_lot::Mutex;

/// The end of an op that has not ended.
const OPEN: Duration = Duration::MAX;

pub struct Recorder {
    began: Instant,
    processes: AtomicU32,
    values: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    history: History,
    keys: BTreeMap<(String, i32), Key>,
    /// For each partition, when its latest acknowledged send began, and the offset that it got.
    acknowledged: BTreeMap<Key, (Duration, Option<Offset>)>,
    transacted: Transacted,
}

/// When the latest acknowledged commit of each kind of transaction began.
#[derive(Clone, Copy, Default)]
pub struct Transacted {
    pub written: Duration,
    pub copied: Duration,
}

/// An op under way. If it is dropped, its outcome stays unknown.
pub struct Pending(usize);

impl Recorder {
    pub fn new() -> Self {
        Self { began: Instant::now(), processes: 0.into(), values: 0.into(), state: Mutex::default() }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Writes a line to the run's log.
    pub fn say(&self, what: impl std::fmt::Display) {
        eprintln!("{:8.3} {what}", self.now().as_secs_f64());
    }

    pub fn new_process(&self, role: &str) -> Process {
        let process = self.processes.fetch_add(1, Ordering::Relaxed);
        self.say(format_args!("process {process} is {role}"));
        process
    }

    pub fn new_value(&self) -> Value {
        self.values.fetch_add(1, Ordering::Relaxed)
    }

    pub fn key(&self, topic: &str, index: i32) -> Key {
        let State { history, keys, .. } = &mut *self.state.lock();
        *keys.entry((topic.to_owned(), index)).or_insert_with(|| history.add_partition(topic, index))
    }

    pub fn begin(&self, process: Process, action: Action) -> Pending {
        let ops = &mut self.state.lock().history.ops;
        ops.push(Op {
            process,
            start: self.now(),
            end: OPEN,
            action,
            outcome: Outcome::Unknown("no answer".into()),
        });
        Pending(ops.len() - 1)
    }

    /// Ends an op. A send or a read of a committed offset ends with the offset that it was told.
    pub fn end(&self, pending: Pending, result: Result<Option<Offset>, Outcome>) {
        let State { history, acknowledged, transacted, .. } = &mut *self.state.lock();
        let op = &mut history.ops[pending.0];
        op.end = self.now();
        op.outcome = match (result, &mut op.action) {
            (Err(outcome), _) => outcome,
            (Ok(told), Action::Send { key, offset, .. }) => {
                *offset = told;
                let latest = acknowledged.entry(*key).or_default();
                *latest = (op.start, told).max(*latest);
                Outcome::Ok
            }
            (Ok(told), Action::Committed { offset, .. }) => {
                *offset = told;
                Outcome::Ok
            }
            (Ok(_), Action::CommitTransaction { input, .. }) => {
                let latest = if input.is_some() { &mut transacted.copied } else { &mut transacted.written };
                *latest = op.start.max(*latest);
                Outcome::Ok
            }
            (Ok(_), _) => Outcome::Ok,
        };
    }

    /// Records something that a client has just been told.
    pub fn observe(&self, process: Process, action: Action) {
        let ops = &mut self.state.lock().history.ops;
        let now = self.now();
        ops.push(Op { process, start: now, end: now, action, outcome: Outcome::Ok });
    }

    /// Records an op of which only the answer tells what it was.
    pub fn succeeded(&self, process: Process, start: Duration, action: Action) {
        self.state.lock().history.ops.push(Op {
            process,
            start,
            end: self.now(),
            action,
            outcome: Outcome::Ok,
        });
    }

    pub fn last_acknowledged(&self, key: Key) -> (Duration, Option<Offset>) {
        self.state.lock().acknowledged.get(&key).copied().unwrap_or_default()
    }

    pub fn last_transacted(&self) -> Transacted {
        self.state.lock().transacted
    }

    pub fn fault(&self, fault: Fault) {
        self.state.lock().history.faults.push(fault);
    }

    pub fn breakdown(&self, what: String) {
        self.say(format_args!("BREAKDOWN: {what}"));
        self.state.lock().history.breakdowns.push(Breakdown { at: self.now(), what });
    }

    /// All that has happened so far.
    pub fn history(&self) -> History {
        let mut history = self.state.lock().history.clone();
        let now = self.now();
        history.ops.iter_mut().filter(|op| op.end == OPEN).for_each(|op| op.end = now);
        history
    }
}
