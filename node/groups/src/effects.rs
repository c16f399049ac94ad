//! What the rules ask their caller to do.

use std::sync::Arc;
use std::time::Duration;

use crate::classic::{Joined, Synced};
use crate::error::Error;
use crate::record::Record;

/// The outcome of a [`Coordinator`](crate::Coordinator)'s work.
#[derive(Debug, Default)]
#[must_use]
pub struct Effects {
    /// To be appended as one batch, after those of earlier effects.
    pub records: Vec<Record>,
    /// To be sent once these records and all earlier ones are committed.
    pub replies: Vec<(Waiter, Reply)>,
    /// The rebalances that ended.
    pub rebalances: Vec<Rebalance>,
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
}

/// The story of one rebalance, from its cause to a stored assignment or an empty group.
#[derive(Debug)]
pub struct Rebalance {
    pub group: Arc<str>,
    pub cause: Cause,
    pub generation: i32,
    pub members: usize,
    /// The member that joined last.
    pub waited_for: Option<Arc<str>>,
    pub took: Duration,
}

/// What started a rebalance. Each names a member, or a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Joined(Arc<str>),
    /// The member joined again: as the leader, or with another subscription.
    Rejoined(Arc<str>),
    Left(Arc<str>),
    SessionExpired(Arc<str>),
    /// The member did not ask for its assignment in time.
    NeverSynced(Arc<str>),
    /// A subscribed topic appeared or grew.
    TopicChanged(Arc<str>),
}
