//! A group's members, with the tallies that keep one member's request from looking at all the others.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use loglane_assignors::Assignor;
use loglane_coordination::Deadlines;
use rustc_hash::FxHashSet;

use super::Partition;
use super::receipt::Receipt;
use super::record::{self, Current, Details};
use super::stream::Feed;
use crate::MIN_PATIENCE;
use crate::record::Part;
use crate::roster::{Named, Roster, count_down};
use crate::step::Step;

/// What a member's three records are taken to occupy besides their names and partitions.
const OVERHEAD_BYTES: usize = 256;
/// Added to a KIP-848 member's rebalance timeout, for the answer that tells it and the heartbeat that reports.
const TRANSIT: Duration = Duration::from_secs(1);

pub(super) struct Member {
    pub id: Arc<str>,
    pub details: Details,
    pub current: Current,
    /// Sorted.
    pub target: Vec<Partition>,
    pub receipt: Receipt,
    pub feed: Feed,
    pub session_ends: Instant,
    /// By when it must have given partitions up or, if it is classic, have joined or synced.
    pub act_by: Option<Instant>,
}

impl Member {
    pub fn new(id: Arc<str>, details: Details, step: &Step<'_>) -> Self {
        let (current, target, receipt, feed, act_by) = Default::default();
        Self { id, details, current, target, receipt, feed, session_ends: step.cx.now.instant, act_by }
    }

    pub fn is_stream(&self) -> bool {
        self.details.stream.is_some()
    }

    pub fn renew_session(&mut self, group: &str, timers: &mut Deadlines, step: &Step<'_>) {
        let own = self.details.classic.as_ref().map(|it| it.session_timeout);
        let own = own.or_else(|| self.details.stream.as_ref()?.session_timeout);
        let timeout = own.unwrap_or_else(|| step.cx.catalog.timing(group).session_timeout);
        self.session_ends = step.cx.now.instant + timeout;
        timers.lower(&self.id, self.deadline());
    }

    /// Starts the rebalance timeout, unless it is running.
    pub fn expect_action(&mut self, step: &Step<'_>) {
        let timeout = match self.details.rebalance_timeout {
            own if self.is_stream() || self.details.classic.is_some() => own.max(MIN_PATIENCE),
            own => own + TRANSIT,
        };
        self.act_by.get_or_insert(step.cx.now.instant + timeout);
    }

    pub fn deadline(&self) -> Instant {
        [self.act_by, self.feed.progress_by].into_iter().flatten().fold(self.session_ends, Instant::min)
    }

    pub fn is_target(&self, partition: &Partition) -> bool {
        self.target.binary_search(partition).is_ok()
    }

    /// The partitions of its target that it has yet to get.
    pub fn missing(&self) -> impl Iterator<Item = &Partition> {
        self.target.iter().filter(|&it| !self.current.assigned.contains_key(it))
    }

    pub fn store(&self, group: &Arc<str>, step: &mut Step<'_>) {
        self.store_details(group, step);
        self.store_target(group, step);
        self.store_current(group, step);
    }

    pub fn store_details(&self, group: &Arc<str>, step: &mut Step<'_>) {
        step.log.write(group, Part::Member(self.id.clone()), self.details.encode());
    }

    pub fn store_target(&self, group: &Arc<str>, step: &mut Step<'_>) {
        step.log.write(group, Part::Target(self.id.clone()), record::encode_target(&self.target));
    }

    pub fn store_current(&self, group: &Arc<str>, step: &mut Step<'_>) {
        let value = self.current.encode(self.missing().next().is_some(), self.is_stream());
        step.log.write(group, Part::Current(self.id.clone()), value);
    }

    pub fn erase(&self, group: &Arc<str>, step: &mut Step<'_>) {
        for part in [Part::Current, Part::Target, Part::Member] {
            step.log.erase(group, part(self.id.clone()));
        }
    }
}

impl Named for Member {
    fn id(&self) -> &Arc<str> {
        &self.id
    }

    fn instance_id(&self) -> Option<&Arc<str>> {
        self.details.instance_id.as_ref()
    }
}

/// To change a member's id or details, remove it and insert it again.
pub(super) struct Members {
    roster: Roster<Member>,
    /// The partitions that some member owns, or has yet to give up.
    taken: FxHashSet<Partition>,
    votes: HashMap<Assignor, usize>,
    custom_votes: HashMap<Arc<str>, usize>,
    classic: usize,
    streams: usize,
    /// How many classic members support each protocol.
    support: HashMap<Arc<str>, usize>,
    group_id_bytes: usize,
    bytes: usize,
}

impl Deref for Members {
    type Target = Roster<Member>;

    fn deref(&self) -> &Self::Target {
        &self.roster
    }
}

impl Members {
    pub fn new(group: &str) -> Self {
        let (roster, taken, votes, custom_votes, support) = Default::default();
        let group_id_bytes = group.len();
        Self { roster, taken, votes, custom_votes, classic: 0, streams: 0, support, group_id_bytes, bytes: 0 }
    }

    pub fn insert(&mut self, member: Member) {
        let Member { id, details, current, .. } = &member;
        self.taken.extend(current.held());
        if let Some(assignor) = details.assignor {
            *self.votes.entry(assignor).or_default() += 1;
        }
        if let Some(name) = details.custom_assignor() {
            *self.custom_votes.entry(name.clone()).or_default() += 1;
        }
        self.streams += usize::from(details.stream.is_some());
        self.classic += usize::from(details.classic.is_some());
        for protocol in details.protocols() {
            *self.support.entry(protocol.name.clone()).or_default() += 1;
        }
        self.bytes += self.bytes_of(id, details);
        self.roster.insert(member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.roster.remove(id)?;
        let Member { details, current, .. } = &member;
        current.held().for_each(|partition| _ = self.taken.remove(partition));
        if let Some(assignor) = &details.assignor {
            count_down(&mut self.votes, assignor);
        }
        if let Some(name) = details.custom_assignor() {
            count_down(&mut self.custom_votes, name);
        }
        self.streams -= usize::from(details.stream.is_some());
        self.classic -= usize::from(details.classic.is_some());
        for protocol in details.protocols() {
            count_down(&mut self.support, &protocol.name);
        }
        self.bytes -= self.bytes_of(id, details);
        Some(member)
    }

    /// No less than the members' records take, their partitions aside.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn bytes_of(&self, id: &str, details: &Details) -> usize {
        OVERHEAD_BYTES + 3 * (self.group_id_bytes + id.len()) + details.bytes()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.roster.iter_mut()
    }

    /// A member that is known to be there.
    pub fn present(&mut self, id: &str) -> &mut Member {
        self.with_taken(id).0
    }

    /// The same, for a caller that changes its partitions and keeps the set of those taken in step.
    pub fn with_taken(&mut self, id: &str) -> (&mut Member, &mut FxHashSet<Partition>) {
        (self.roster.get_mut(id).expect("the member has been identified"), &mut self.taken)
    }

    pub fn is_taken(&self, partition: &Partition) -> bool {
        self.taken.contains(partition)
    }

    pub fn votes(&self, assignor: Assignor) -> usize {
        self.votes.get(&assignor).copied().unwrap_or(0)
    }

    /// The assignor of their own that all members name.
    pub fn custom_assignor(&self) -> Option<&Arc<str>> {
        self.custom_votes.iter().next().filter(|&(_, &votes)| votes == self.len()).map(|(name, _)| name)
    }

    pub fn has_streams(&self) -> bool {
        self.streams > 0
    }

    pub fn are_all_classic(&self) -> bool {
        self.classic == self.len()
    }

    /// Whether all classic members support the protocol.
    pub fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.classic
    }
}
