//! The classic group protocol: members join, one of them computes the assignment, and all fetch it.
//!
//! ```text
//!            a member joins              all have joined,            the leader
//!                                        or time is up               has synced
//!   Empty ------------------> Joining ------------------> Syncing ---------------> Stable
//!     ^                        |   ^                         |                       |
//!     +----- nobody is left ---+   +-------------------------+-----------------------+
//!                                     a member or a subscribed topic has changed
//! ```
//!
//! Only `Empty` and `Stable` are stored. A coordinator that takes over in between resumes the last
//! stored generation, which is safe because no assignment is handed out before it is stored.

mod join;
mod members;
mod messages;
mod rebalance;
pub(crate) mod record;
mod session;
mod subscription;
mod sync;
mod view;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use loglane_coordination::Deadlines;

use self::members::{Member, Members};
pub use self::messages::{Identity, Join, Joined, JoinedMember, Leaver, Protocol, Sync, Synced};
use self::rebalance::Window;
use self::record::{GroupValue, MemberValue};
use crate::admin::{Description, Kind, Listing, MemberDescription, State};
use crate::history::Story;
use crate::record::Part;
use crate::step::{Counts, Step};

/// The working state of one classic group.
pub(crate) struct Group {
    id: Arc<str>,
    phase: Phase,
    generation: i32,
    protocol_type: Arc<str>,
    protocol: Option<Arc<str>>,
    leader: Option<Arc<str>>,
    members: Members,
    /// When each member's session ends. It does not run while the member waits for a reply.
    sessions: Deadlines,
    /// The ids handed out to clients that have yet to join with them.
    invited: Deadlines,
    /// When the generation began, if that was under this coordinator.
    began: Option<Instant>,
    /// When members that have not asked for this generation's assignment are removed.
    sync_deadline: Option<Instant>,
    /// The subscribed topics and their partition counts when the generation began.
    assigned_topics: Counts,
    /// The version of the topics that those were last compared with.
    topics_version: Option<u64>,
    /// The rebalance under way.
    story: Option<Story>,
    /// The members that it has taken out of the stored generation, so that their partitions' moves are known.
    evicted: Vec<MemberValue>,
}

enum Phase {
    Empty,
    Joining(Window),
    Syncing,
    Stable,
}

impl Group {
    /// Carries on from a stored generation. Every member gets a whole session to find this coordinator.
    pub fn resume(id: Arc<str>, value: GroupValue, step: &mut Step<'_>) -> Self {
        let now = step.cx.now.instant;
        let (mut members, mut sessions) = (Members::default(), Deadlines::default());
        for member in value.members {
            sessions.set(&member.id, now + member.session_timeout);
            members.insert(Member::resume(member, value.protocol.clone().unwrap_or_default()));
        }
        let mut group = Self {
            id,
            phase: if members.is_empty() { Phase::Empty } else { Phase::Stable },
            generation: value.generation,
            protocol_type: value.protocol_type,
            protocol: value.protocol,
            leader: value.leader,
            members,
            sessions,
            invited: Deadlines::default(),
            began: None,
            sync_deadline: None,
            assigned_topics: value.assigned_topics,
            topics_version: None,
            story: value.unfinished,
            evicted: Vec::new(),
        };
        if let Some(story) = &group.story {
            group.open_window(story.cause().clone(), step);
        }
        group
    }

    pub fn value(&self, now_ms: i64) -> GroupValue {
        GroupValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            stored_at_ms: now_ms,
            members: self.members.iter().map(|member| member.value(self.protocol.as_deref())).collect(),
            assigned_topics: self.assigned_topics.clone(),
            unfinished: None,
        }
    }

    /// Stores a generation, which ends the rebalance.
    fn store(&mut self, value: &GroupValue, record: Bytes, step: &mut Step<'_>) {
        let mut before = step.last_classic(&self.id).unwrap_or_default();
        before.members.append(&mut self.evicted);
        step.log.write(&self.id, Part::Classic, record);
        if !value.members.is_empty() {
            step.lift_fence(&self.id);
        }
        step.start_added_partitions(&self.id, &before.assigned_topics, &self.assigned_topics);
        if let Some(story) = self.story.take() {
            let moves = view::moves(&before, value, step);
            step.tell(&self.id, story, Kind::Classic, self.generation, self.members.len(), moves);
        }
    }

    pub fn story(&self) -> Option<&Story> {
        self.story.as_ref()
    }

    pub fn protocols(&self, member: &str) -> &[Protocol] {
        self.members.get(member).map_or(&[], |member| &member.protocols)
    }

    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.phase, Phase::Empty)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let window =
            if let Phase::Joining(window) = &self.phase { Some(window.next_deadline()) } else { None };
        [window, self.sync_deadline, self.sessions.earliest(), self.invited.earliest()]
            .into_iter()
            .flatten()
            .min()
    }

    fn is_leader(&self, member: &str) -> bool {
        self.leader.as_deref() == Some(member)
    }

    fn state(&self) -> State {
        match self.phase {
            Phase::Empty => State::Empty,
            Phase::Joining(_) => State::PreparingRebalance,
            Phase::Syncing => State::CompletingRebalance,
            Phase::Stable => State::Stable,
        }
    }

    pub fn listing(&self) -> Listing {
        let (group, protocol_type) = (self.id.clone(), self.protocol_type.clone());
        Listing { group, kind: Kind::Classic, state: self.state(), protocol_type }
    }

    pub fn describe(&self) -> Description {
        let protocol = self.protocol.clone().filter(|_| self.state() == State::Stable);
        let members = self.members.iter().map(|member| MemberDescription {
            id: member.id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            subscription: member.subscription(protocol.as_deref()),
            assignment: protocol.as_ref().map(|_| member.assignment.clone()).unwrap_or_default(),
        });
        Description {
            state: self.state(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            members: members.collect(),
            protocol,
        }
    }

    pub fn withdraw_invitations(&mut self) {
        self.invited = Deadlines::default();
    }
}
