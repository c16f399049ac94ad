//! What the rules ask their caller to do.

use std::sync::Arc;

use loglane_coordination::{Producer, Record};

use crate::classic::{Joined, Synced};
use crate::consumer::stream::Loss;
use crate::error::Error;
use crate::history::{Phase, Rebalance};

/// The outcome of a [`Coordinator`](crate::Coordinator)'s work.
#[derive(Debug, Default)]
#[must_use]
pub struct Effects {
    /// To be appended as one batch, after those of earlier effects.
    pub records: Vec<Record>,
    /// To be appended after those, as one batch of this producer's transaction.
    pub pending: Option<(Producer, Vec<Record>)>,
    /// To be sent once these records and all earlier ones are committed.
    pub replies: Vec<(Waiter, Reply)>,
    /// The rebalances that ended, each with its group.
    pub rebalances: Vec<(Arc<str>, Rebalance)>,
    /// The phases that groups' rebalances have entered, in order. Each of `rebalances` has its `Settled` here.
    pub phases: Vec<(Arc<str>, Phase)>,
}

/// The caller's name for a request that may be answered by a later step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waiter(pub u64);

/// The one answer that each [`Waiter`] gets.
#[derive(Debug)]
pub enum Reply {
    Joined(Joined),
    /// The client is to join again, under this id.
    MemberIdRequired(Arc<str>),
    Synced(Synced),
    Refused(Error),
    /// A stream member's node is to ask how things stand.
    News,
    /// A stream member has been removed.
    Dismissed(Loss),
}
