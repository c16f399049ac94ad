//! What the clients and the faults of one run share: the way to the nodes, and the history.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use loglane_broker::{Broker, Error};
use loglane_checkers::{Action, Breakdown, History, Key, Op, Outcome, Partition, Process};
use loglane_records::NodeId;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long a client waits for an answer.
pub const PATIENCE: Duration = Duration::from_millis(1500);

pub struct World {
    pub history: RefCell<History>,
    /// The nodes that take requests, each with a token that is cancelled as it goes down.
    pub doors: RefCell<BTreeMap<NodeId, (Arc<Broker>, CancellationToken)>>,
    /// The share of answers that do not reach their client.
    pub answer_loss: Cell<f64>,
    /// How far the wall clock is ahead. Nodes and clients share it.
    pub clock_error_s: Cell<f64>,
    /// Holds the nodes' identity files and indexes, which are not on the simulated disks.
    pub scratch: PathBuf,
    /// Tells the clients to finish.
    pub closing: CancellationToken,
    start: Instant,
    last_number: Cell<u32>,
}

/// Why a client has no result.
#[derive(Clone, Debug)]
pub enum Miss {
    /// The node is down, or none is known to ask.
    Unsent,
    Unanswered,
    Refused(Error),
}

impl Miss {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Unanswered | Self::Refused(Error::TimedOut | Error::CoordinatorNotAvailable) => {
                Outcome::Unknown(format!("{self:?}"))
            }
            Self::Unsent | Self::Refused(_) => Outcome::Failed(format!("{self:?}")),
        }
    }
}

pub fn outcome_of<T>(result: &Result<T, Miss>) -> Outcome {
    result.as_ref().map_or_else(Miss::outcome, |_| Outcome::Ok)
}

impl World {
    pub fn new(scratch: PathBuf) -> Self {
        let (history, doors, answer_loss, clock_error_s, closing, last_number) = Default::default();
        Self {
            history,
            doors,
            answer_loss,
            clock_error_s,
            scratch,
            closing,
            start: Instant::now(),
            last_number,
        }
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    /// One that this run has not used yet, for a process, a value or a name.
    pub fn number(&self) -> u32 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    pub fn partition(&self, key: Key) -> Partition {
        self.history.borrow().partitions[key].clone()
    }

    /// Notes an op that ends now.
    pub fn note(&self, process: Process, start: Duration, action: Action, outcome: Outcome) {
        let op = Op { process, start, end: self.now(), action, outcome };
        tracing::info!(target: "ops", "{op}");
        self.history.borrow_mut().ops.push(op);
    }

    pub fn break_down(&self, what: String) {
        self.history.borrow_mut().breakdowns.push(Breakdown { at: self.now(), what });
    }

    pub fn any_node(&self) -> Option<NodeId> {
        fastrand::choice(self.doors.borrow().keys().copied())
    }

    /// Sends a request to a node, and waits for the answer as a client would.
    pub async fn ask<T, F: Future<Output = Result<T, Error>>>(
        &self,
        node: Option<NodeId>,
        request: impl FnOnce(Arc<Broker>) -> F,
    ) -> Result<T, Miss> {
        pause(0..2).await;
        let door = node.and_then(|node| self.doors.borrow().get(&node).cloned());
        let (broker, down) = door.ok_or(Miss::Unsent)?;
        let answer = down.run_until_cancelled(timeout(PATIENCE, request(broker))).await;
        pause(0..2).await;
        let answer = answer.and_then(Result::ok).filter(|_| fastrand::f64() >= self.answer_loss.get());
        answer.ok_or(Miss::Unanswered)?.map_err(Miss::Refused)
    }

    /// Pauses between two rounds of a client. False once it is to finish.
    pub async fn goes_on(&self, millis: Range<u64>) -> bool {
        self.closing.run_until_cancelled(pause(millis)).await.is_some()
    }
}

pub async fn pause(millis: Range<u64>) {
    sleep(Duration::from_millis(fastrand::u64(millis))).await;
}
