//! What the checkers find.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::History;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Anomaly {
    pub kind: Kind,
    pub summary: String,
    /// The few ops that prove it, as indexes into [`History::ops`].
    pub evidence: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A record that was acknowledged or read is gone.
    LostWrite,
    /// An acknowledged record was never read, and the log ends before it.
    UnseenWrite,
    /// One value at two offsets.
    Duplicate,
    /// Two values at one offset.
    ConflictingOffset,
    /// A refused write was read.
    FailedWriteRead,
    /// A value was read where nobody sent it.
    Phantom,
    /// A deleted key or trimmed record is back.
    Resurrected,
    ReorderedSend,
    SkippedPoll,
    BackwardPoll,
    /// A record was read whose transaction was aborted, or still open.
    AbortedRead,
    /// Only a part of a transaction took effect.
    TornTransaction,
    /// Nothing is left of a committed transaction.
    LostTransaction,
    /// A transaction stayed open long after its timeout.
    HangingTransaction,
    /// A group that copies in transactions copied a record twice.
    DuplicateCopy,
    /// It passed a record and did not copy it.
    MissedCopy,
    /// Committed offsets are not linearizable.
    StaleCommit,
    /// A member committed for a partition that had passed to another, or a producer after it was replaced.
    FencedCommit,
    TwoOwners,
    DivergentReplicas,
    /// A topic's creation, growth or deletion did not last, or happened unasked.
    WrongTopic,
    /// Service did not return in time although a majority could talk.
    Unavailable,
    /// A panic, an unexplained exit or a hang.
    Breakdown,
}

impl Anomaly {
    pub(crate) fn new(kind: Kind, summary: String, evidence: impl IntoIterator<Item = usize>) -> Self {
        let mut evidence: Vec<_> = evidence.into_iter().collect();
        evidence.sort_unstable();
        evidence.dedup();
        Self { kind, summary, evidence }
    }

    /// The summary, then a line for each op of the evidence.
    pub fn explain(&self, history: &History) -> String {
        let ops = self.evidence.iter().map(|&op| format!("\n    {}", history.ops[op]));
        format!("{}: {}{}", self.kind, self.summary, ops.collect::<String>())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::LostWrite => "lost-write",
            Self::UnseenWrite => "unseen-write",
            Self::Duplicate => "duplicate",
            Self::ConflictingOffset => "conflicting-offset",
            Self::FailedWriteRead => "failed-write-read",
            Self::Phantom => "phantom",
            Self::Resurrected => "resurrected",
            Self::ReorderedSend => "reordered-send",
            Self::SkippedPoll => "skipped-poll",
            Self::BackwardPoll => "backward-poll",
            Self::AbortedRead => "aborted-read",
            Self::TornTransaction => "torn-transaction",
            Self::LostTransaction => "lost-transaction",
            Self::HangingTransaction => "hanging-transaction",
            Self::DuplicateCopy => "duplicate-copy",
            Self::MissedCopy => "missed-copy",
            Self::StaleCommit => "stale-commit",
            Self::FencedCommit => "fenced-commit",
            Self::TwoOwners => "two-owners",
            Self::DivergentReplicas => "divergent-replicas",
            Self::WrongTopic => "wrong-topic",
            Self::Unavailable => "unavailable",
            Self::Breakdown => "breakdown",
        })
    }
}
