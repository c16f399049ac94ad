//! Faults built in on purpose, to show that the chaos checkers notice them.
//!
//! This module and every use of it are under `cfg(debug_assertions)`, so a release build holds none of them.

use std::cell::Cell;

/// The variable that names the flaw of a process.
pub const VARIABLE: &str = "LOGLANE_FLAW";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    AnswerBeforeSync,
    CommitWithoutMajority,
    NoDeduplication,
    NoFencing,
    NoAbortedList,
    NoStableOffset,
    AbortLastPartition,
    NoTransactionTimeout,
    OffsetsOutsideTransaction,
}

thread_local! {
    static CHOSEN: Cell<Option<Flaw>> = Cell::new(std::env::var(VARIABLE).ok().and_then(|name| Flaw::named(&name)));
}

impl Flaw {
    pub const ALL: [Self; 9] = [
        Self::AnswerBeforeSync,
        Self::CommitWithoutMajority,
        Self::NoDeduplication,
        Self::NoFencing,
        Self::NoAbortedList,
        Self::NoStableOffset,
        Self::AbortLastPartition,
        Self::NoTransactionTimeout,
        Self::OffsetsOutsideTransaction,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::AnswerBeforeSync => "answer-before-sync",
            Self::CommitWithoutMajority => "commit-without-majority",
            Self::NoDeduplication => "no-deduplication",
            Self::NoFencing => "no-fencing",
            Self::NoAbortedList => "no-aborted-list",
            Self::NoStableOffset => "no-stable-offset",
            Self::AbortLastPartition => "abort-last-partition",
            Self::NoTransactionTimeout => "no-transaction-timeout",
            Self::OffsetsOutsideTransaction => "offsets-outside-transaction",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|flaw| flaw.name() == name)
    }

    pub fn is_on(self) -> bool {
        CHOSEN.get() == Some(self)
    }

    /// Chooses the flaw of this thread, and so of a cluster simulated on it.
    pub fn choose(flaw: Option<Self>) {
        CHOSEN.set(flaw);
    }
}
