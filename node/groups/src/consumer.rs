//! Groups whose assignment the coordinator computes (KIP-848).
//!
//! ```text
//!   a member or a topic changes     the next heartbeat            each member, at its own pace,
//!   ------------------------->  runs the assignor  ---------->  gives up what it must and then
//!       the group epoch          the assignment epoch            takes what is free: its epoch
//! ```
//!
//! Every change is stored before a member hears of it, so a new coordinator carries on in the middle of a
//! rebalance. `classic_members` lets members of the classic protocol take part, and `stream` those
//! that a node runs for a client.

mod classic_members;
mod heartbeat;
mod member;
mod messages;
mod migration;
mod receipt;
mod reconcile;
pub(crate) mod record;
mod session;
pub mod stream;
mod subscriptions;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use loglane_coordination::Deadlines;
use loglane_records::TopicId;

pub(crate) use self::heartbeat::Admission;
use self::member::{Member, Members};
pub use self::messages::{Heartbeat, Standing};
use self::record::{Current, Details, EpochValue, Topics};
use self::stream::Planning;
use self::subscriptions::Subscriptions;
use crate::admin::{Kind, Listing, State};
use crate::embedded::CONSUMER;
use crate::history::Story;
use crate::record::Part;
use crate::step::{Counts, Step};
use crate::view::{MemberView, TopicPartitions, View};

type Partition = (TopicId, u32);

/// A new group's epoch is 1, and its first member raises that.
const FIRST_MEMBER_EPOCH: i32 = 2;

/// The working state of one consumer group.
pub(crate) struct Group {
    id: Arc<str>,
    epoch: i32,
    /// The group epoch for which the members' targets were computed.
    assignment_epoch: i32,
    /// A large group does not run its assignor again before this.
    assign_after: Option<Instant>,
    /// Set while the target is up to a member with a custom assignor.
    planning: Option<Planning>,
    members: Members,
    subscriptions: Subscriptions,
    /// The members that have yet to reach their target.
    unsettled: BTreeSet<Arc<str>>,
    /// A target has changed or a partition is free, since stream members last took their steps.
    is_stirred: bool,
    /// For each member, a time no later than its deadline. Heartbeats leave it alone.
    timers: Deadlines,
    /// The ids handed out to classic clients that have yet to join with them.
    invited: Deadlines,
    story: Option<Story>,
    /// Who had each partition that has changed hands in this rebalance, and who has it now.
    moves: BTreeMap<Partition, [Option<Arc<str>>; 2]>,
    /// The topics that were dropped in this rebalance, so that their moves have names.
    dropped_topics: Topics,
    /// The topics that the group has offsets for and no longer subscribes to.
    unread: Counts,
}

impl Group {
    fn new(id: Arc<str>, epoch: i32, subscriptions: Subscriptions) -> Self {
        Self {
            members: Members::new(&id),
            id,
            epoch,
            assignment_epoch: epoch,
            assign_after: None,
            planning: None,
            is_stirred: false,
            subscriptions,
            unsettled: BTreeSet::new(),
            timers: Deadlines::default(),
            invited: Deadlines::default(),
            story: None,
            moves: BTreeMap::new(),
            dropped_topics: Topics::new(),
            unread: Counts::new(),
        }
    }

    /// Carries on from the group's records. Every member gets a whole session to find this coordinator.
    pub fn resume(id: Arc<str>, step: &Step<'_>) -> Self {
        const CHECKED: &str = "it was encoded here, or checked when applied";
        let parts = step.log.parts(&id);
        let value = EpochValue::decode(&parts[&Part::Epoch]).expect(CHECKED);
        let topics = parts.get(&Part::Topics).map(|it| record::decode_topics(it).expect(CHECKED));
        let (topics, unread) = topics.unwrap_or_default();
        let mut group = Self::new(id, value.epoch, Subscriptions::new(topics));
        (group.story, group.unread) = (value.story, unread);
        if let Some(value) = parts.get(&Part::TargetEpoch) {
            group.assignment_epoch = record::decode_target_epoch(value).expect(CHECKED);
        }
        for (part, value) in &parts {
            let Part::Member(id) = part else { continue };
            let current = parts.get(&Part::Current(id.clone())).map(|it| Current::decode(it).expect(CHECKED));
            let target =
                parts.get(&Part::Target(id.clone())).map(|it| record::decode_target(it).expect(CHECKED));
            let mut member = Member::new(id.clone(), Details::decode(value).expect(CHECKED), step);
            (member.current, member.target) = (current.unwrap_or_default(), target.unwrap_or_default());
            if !member.current.revoking.is_empty() {
                member.expect_action(step);
            }
            group.insert(member, step);
        }
        group.find_unsettled();
        group
    }

    fn insert(&mut self, mut member: Member, step: &Step<'_>) {
        member.renew_session(&self.id, &mut self.timers, step);
        self.subscriptions.add(&member.details);
        self.members.insert(member);
    }

    fn take_out(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.subscriptions.remove(&member.details);
        self.timers.clear(id);
        self.unsettled.remove(id);
        self.planning.take_if(|it| *it.planner == *id);
        Some(member)
    }

    fn store_epoch(&self, step: &mut Step<'_>) {
        let value = EpochValue::encode(self.epoch, step.cx.now.unix_ms, self.story.as_ref());
        step.log.write(&self.id, Part::Epoch, value);
    }

    fn store_target_epoch(&self, step: &mut Step<'_>) {
        step.log.write(&self.id, Part::TargetEpoch, record::encode_target_epoch(self.assignment_epoch));
    }

    fn store_topics(&self, step: &mut Step<'_>) {
        step.log.write(
            &self.id,
            Part::Topics,
            record::encode_topics(self.subscriptions.topics(), &self.unread, self.epoch),
        );
    }

    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        // No heartbeat has to come for stream members to get a new target.
        let assign =
            self.assign_after.filter(|_| self.members.has_streams() && self.epoch != self.assignment_epoch);
        let plan = self.planning.as_ref().map(|it| it.due);
        [self.timers.earliest(), self.invited.earliest(), assign, plan].into_iter().flatten().min()
    }

    fn state(&self) -> State {
        if self.members.is_empty() {
            State::Empty
        } else if self.epoch != self.assignment_epoch {
            State::Assigning
        } else if self.unsettled.is_empty() {
            State::Stable
        } else {
            State::Reconciling
        }
    }

    pub fn listing(&self) -> Listing {
        let (group, protocol_type) = (self.id.clone(), CONSUMER.into());
        Listing { group, kind: Kind::Consumer, state: self.state(), protocol_type }
    }

    pub fn view(&self, step: &Step<'_>) -> View {
        let members = self.members.iter().map(|Member { id, details, current, target, .. }| MemberView {
            id: id.clone(),
            client_id: details.client_id.clone(),
            client_host: details.client_host.clone(),
            instance_id: details.instance_id.clone(),
            rack_id: details.rack_id.clone(),
            regex: details.regex.clone(),
            kind: if details.classic.is_some() { Kind::Classic } else { Kind::Consumer },
            is_stream: details.stream.is_some(),
            epoch: current.epoch,
            topics: details.topics.clone(),
            assigned: self.by_topic(current.assigned.keys()),
            revoking: self.by_topic(current.revoking.keys()),
            target: self.by_topic(target),
        });
        let subscribed = self.subscriptions.topics().values().filter(|_| !self.is_empty());
        let mut topics: Vec<_> = subscribed.map(|topic| topic.name.clone()).collect();
        topics.sort_unstable();
        // Those that wait for partitions hold nobody up.
        let holds_up = |id: &&Arc<str>| self.members.get(id).is_some_and(|it| !self.is_blocked(it));
        let waiting_for = || match &self.planning {
            Some(planning) => vec![planning.planner.clone()],
            None => self.unsettled.iter().filter(holds_up).cloned().collect(),
        };
        let custom = self.members.custom_assignor().cloned();
        View {
            kind: Kind::Consumer,
            state: self.state(),
            protocol_type: CONSUMER.into(),
            epoch: self.epoch,
            assignment_epoch: self.assignment_epoch,
            assignor: custom.or_else(|| Some(self.assignor(step).name().into())),
            topics,
            members: members.collect(),
            rebalance: self.story.as_ref().map(|story| story.ongoing(waiting_for())),
        }
    }

    /// Groups sorted partitions by topic, leaving out topics that are deleted or no longer subscribed.
    fn by_topic<'a>(&self, partitions: impl IntoIterator<Item = &'a Partition>) -> Vec<TopicPartitions> {
        let mut topics: Vec<TopicPartitions> = Vec::new();
        for &(id, index) in partitions {
            if let Some(last) = topics.last_mut().filter(|last| last.id == id) {
                last.partitions.push(index.cast_signed());
            } else if let Some(topic) = self.subscriptions.topics().get(&id) {
                topics.push(TopicPartitions {
                    id,
                    name: topic.name.clone(),
                    partitions: vec![index.cast_signed()],
                });
            }
        }
        topics
    }

    /// The topics whose offsets must not be deleted.
    pub fn topics_in_use(&self) -> BTreeSet<Box<str>> {
        self.subscriptions.names().map(|name| Box::from(&**name)).collect()
    }

    pub fn withdraw_invitations(&mut self) {
        self.invited = Deadlines::default();
    }
}
