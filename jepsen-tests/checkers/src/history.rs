//! What clients did and saw, and what was done to the cluster meanwhile. Times count from the start of the run.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A partition: its index in [`History::partitions`].
pub type Key = usize;
/// One producer, consumer or other client. A client that starts afresh is a new process.
pub type Process = u32;
/// What a record holds. No two sends of a history have the same value.
pub type Value = u64;
pub type Offset = i64;
pub type Record = (Offset, Value);
/// No two transactions of a history have the same.
pub type TransactionId = u64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub partitions: Vec<Partition>,
    /// In any order, except that ops of one process that start at the same instant are listed as they were issued.
    pub ops: Vec<Op>,
    pub faults: Vec<Fault>,
    pub breakdowns: Vec<Breakdown>,
}

/// A topic's name stands for one topic: it is not used again after a deletion.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Op {
    pub process: Process,
    /// No later than the request was made.
    pub start: Duration,
    /// No earlier than the answer came, or the client gave up.
    pub end: Duration,
    pub action: Action,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ok,
    /// Refused: it did not take effect and never will.
    Failed(String),
    /// It may have taken effect, or may yet.
    Unknown(String),
}

/// What was asked, together with what was answered. Answers count only where the outcome is `Ok`.
///
/// Every read is of committed records only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// `offset` is the acknowledged one, if the answer named it. `row` is set on compacted topics, and only there.
    Send {
        key: Key,
        value: Value,
        row: Option<Row>,
        offset: Option<Offset>,
        transaction: Option<TransactionId>,
    },
    /// The process was given a partition, or sought in it, and its next poll starts afresh: at `from`, if known.
    ///
    /// A member of a `group` starts at the group's committed offset, or else at the beginning. `epoch` is the
    /// generation, member epoch or ownership epoch under which it holds the partition, if the client shows it.
    Assign {
        key: Key,
        from: Option<Offset>,
        group: Option<String>,
        epoch: Option<i64>,
    },
    /// The next records of one partition.
    Poll {
        key: Key,
        records: Vec<Record>,
    },
    /// All that one node holds of a partition, read after writing has stopped and the node has caught up.
    Scan {
        key: Key,
        node: i32,
        records: Vec<Record>,
    },
    /// Asks that the records below an offset be deleted.
    Trim {
        key: Key,
        below: Offset,
    },
    /// `epoch` is the one that the request carried. Commits are best judged when no two have the same offset.
    ///
    /// In a group whose offsets are read, each request is an op of its own: a retry can take effect a second time.
    Commit {
        group: String,
        key: Key,
        offset: Offset,
        epoch: Option<i64>,
    },
    /// Reads a committed offset.
    Committed {
        group: String,
        key: Key,
        offset: Option<Offset>,
    },
    /// The process takes over a transactional id. It does so once.
    InitTransactions {
        name: String,
    },
    /// One op for all attempts, which begins once every send has been acknowledged. A transaction without it is aborted.
    CommitTransaction {
        transaction: TransactionId,
        input: Option<Input>,
    },
    AbortTransaction {
        transaction: TransactionId,
    },
    /// One node's last stable offset and high watermark, read after every transaction has had time to time out.
    Stable {
        key: Key,
        node: i32,
        below: Offset,
        end: Offset,
    },
    /// The committed offset of a group that copies, read at the same time.
    Progress {
        group: String,
        key: Key,
        offset: Option<Offset>,
        is_stable: bool,
    },
    CreateTopic {
        topic: String,
        partitions: i32,
    },
    /// `partitions` is the new total.
    GrowTopic {
        topic: String,
        partitions: i32,
    },
    DeleteTopic {
        topic: String,
    },
    /// Every topic's partition count, as one node tells it after changes have stopped and it has caught up.
    ListTopics {
        node: i32,
        topics: BTreeMap<String, i32>,
    },
}

/// The record key by which a topic is compacted. A tombstone too must carry its [`Value`], in a header for example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub id: u32,
    pub tombstone: bool,
}

/// The records that a transaction copies. It also commits the offsets after them for the group, which began at 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub group: String,
    pub records: Vec<(Key, Offset)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// Its kind, such as `kill`.
    pub name: String,
    pub detail: String,
    pub during: Range<Duration>,
    /// No service is promised meanwhile: some partition has no majority, or clients cannot reach it.
    pub excuses_outage: bool,
}

/// A panic, an unexplained exit or a hang.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Breakdown {
    pub at: Duration,
    pub what: String,
}

impl History {
    /// Adds a partition and returns its key.
    pub fn add_partition(&mut self, topic: &str, index: i32) -> Key {
        self.partitions.push(Partition { topic: topic.to_owned(), index });
        self.partitions.len() - 1
    }

    /// The ops with their indexes, in the order in which they were issued.
    pub(crate) fn by_start(&self) -> Vec<(usize, &Op)> {
        let mut ops: Vec<_> = self.ops.iter().enumerate().collect();
        ops.sort_by_key(|(_, op)| op.start);
        ops
    }

    /// For each key, whether its topic may have been deleted.
    pub(crate) fn maybe_deleted(&self) -> Vec<bool> {
        let deletions = self.ops.iter().filter(|op| !op.failed()).filter_map(|op| match &op.action {
            Action::DeleteTopic { topic } => Some(topic),
            _ => None,
        });
        let topics: std::collections::BTreeSet<_> = deletions.collect();
        self.partitions.iter().map(|partition| topics.contains(&partition.topic)).collect()
    }
}

impl Op {
    pub fn is_ok(&self) -> bool {
        self.outcome == Outcome::Ok
    }

    pub fn failed(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// One line, however many records the op holds.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.3}..{:.3} s, process {}: ",
            self.start.as_secs_f64(),
            self.end.as_secs_f64(),
            self.process
        )?;
        let brief = |records: &[Record]| match records {
            [first, _, _, _, .., last] => format!("{} records, {first:?} to {last:?}", records.len()),
            few => format!("{few:?}"),
        };
        match &self.action {
            Action::Poll { key, records } => write!(f, "Poll {{ key: {key}, {} }}", brief(records)),
            Action::Scan { key, node, records } => {
                write!(f, "Scan {{ key: {key}, node: {node}, {} }}", brief(records))
            }
            Action::ListTopics { node, topics } => {
                write!(f, "ListTopics {{ node: {node}, {} topics }}", topics.len())
            }
            action => write!(f, "{action:?}"),
        }?;
        write!(f, " -> {:?}", self.outcome)
    }
}
