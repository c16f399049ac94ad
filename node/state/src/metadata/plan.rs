//! The rules that a request must meet, which are Kafka's, and the change that it then makes.

use std::collections::BTreeSet;
use std::sync::Arc;

use loglane_records::{LaneId, NodeId, TopicId, TopicSerial};
use uuid::Uuid;

use super::RefusalKind::*;
use super::format::{self, Change, ClusterRecord, LaneRecord, Shift, TopicRecord};
use super::placement::{Placement, Roster};
use super::topics::metric_name;
use super::{Action, Metadata, NewPartitions, NewTopic, Outcome, Refusal, Request, TopicRef};
use crate::config::{Overrides, excerpt};
use crate::topic::{
    MAX_PARTITIONS, OFFSETS_SERIAL, OFFSETS_TOPIC, TRANSACTIONS_SERIAL, TRANSACTIONS_TOPIC, Topic,
};

/// Names that Kafka gives a meaning. A user's topic must not take one.
const RESERVED: [&str; 4] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state", "__cluster_metadata"];

/// The configs of internal topics that neither a default nor a user can change, since other values could
/// lose, loosen or block commits.
pub(super) const INTERNAL_CONFIGS: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("compression.type", "producer"),
    ("flush.messages", "1"),
    ("min.insync.replicas", "1"),
];

/// The parts of a command, and what the request is answered.
#[derive(Default)]
pub(super) struct Plan {
    pub new_lanes: Vec<LaneRecord>,
    pub change: Option<Change>,
    pub shifts: Vec<Shift>,
    pub retired: Vec<u32>,
    pub cluster: Option<ClusterRecord>,
    pub outcome: Outcome,
}

impl Plan {
    /// Whether things are already as asked.
    pub fn changes_nothing(&self) -> bool {
        self.change.is_none() && self.shifts.is_empty() && self.retired.is_empty() && self.cluster.is_none()
    }
}

impl NewTopic {
    /// The topic's configs, checked.
    pub fn overrides(&self) -> Result<Overrides, Refusal> {
        let pairs = self.configs.iter().map(|config| match &config.value {
            Some(value) => Ok((config.name.as_str(), value.as_str())),
            None => Err(InvalidConfig.because(format!("config {} has a null value", excerpt(&config.name)))),
        });
        Overrides::parse(pairs.collect::<Result<Vec<_>, _>>()?).map_err(|error| InvalidConfig.because(error))
    }
}

impl Metadata {
    pub(super) fn plan(&self, id: Uuid, request: &Request, roster: &Roster) -> Result<Plan, Refusal> {
        match request.action.as_ref().ok_or_else(|| InvalidRequest.because("an unknown kind of request"))? {
            Action::Register(node) => self.plan_registration(node, roster),
            Action::CreateTopic(new) => self.plan_topic(id, new, roster),
            Action::CreatePartitions(new) => self.plan_partitions(new, roster),
            Action::DeleteTopic(topic) => self.plan_deletion(topic),
            Action::AlterAccess(request) => self.plan_access(request),
            Action::AlterGroup(change) => self.plan_group_change(change),
            Action::AlterTopic(change) => self.plan_topic_change(change),
            Action::AlterSettings(change) => self.plan_settings_change(change, roster),
            Action::Reassign(reassignment) => self.plan_reassignment(reassignment, roster),
            Action::SetReplication(replication) => self.plan_replication(replication, roster),
            Action::Advance(advances) => Ok(self.plan_advances(advances)),
            Action::Decommission(node) => self.plan_decommission(NodeId(*node), roster),
            Action::CancelDecommission(node) => self.plan_stay(NodeId(*node), roster),
            Action::Tend(tend) => Ok(self.plan_tending(tend, roster)),
            Action::EnsureOffsetsTopic(()) => self.plan_offsets_topic(id, roster),
            Action::EnsureTransactionsTopic(()) => self.plan_transactions_topic(id, roster),
            Action::ReserveProducerIds(count) => Ok(Plan {
                change: Some(Change::NextProducerId(self.next_producer_id + i64::from(*count))),
                outcome: Outcome { first_producer_id: self.next_producer_id, ..Outcome::default() },
                ..Plan::default()
            }),
        }
    }

    fn plan_topic(&self, id: Uuid, new: &NewTopic, roster: &Roster) -> Result<Plan, Refusal> {
        self.check_new_name(&new.name)?;
        let overrides = new.overrides()?;
        overrides.check(&self.settings).map_err(|error| InvalidConfig.because(error))?;
        let mut placement = Placement::new(self, roster);
        let (lanes, replication) = if new.assignments.is_empty() {
            let count = new.partitions.unwrap_or(self.settings.num_partitions);
            let count = usize::try_from(count).ok().filter(|count| *count > 0).ok_or_else(|| {
                InvalidPartitions.because(format!("the number of partitions must be at least 1, not {count}"))
            })?;
            self.check_room(count)?;
            let asked = new.replication_factor.or(self.settings.default_replication_factor.map(i32::from));
            let factor = asked.map(|factor| roster.check_factor(factor)).transpose()?;
            (placement.spread(count, factor.unwrap_or(roster.default_factor()), self.partitions)?, factor)
        } else {
            if new.partitions.is_some() || new.replication_factor.is_some() {
                return Err(InvalidRequest.because(
                    "with a manual assignment, the number of partitions and the replication factor must be -1",
                ));
            }
            self.check_room(new.assignments.len())?;
            let mut sorted: Vec<_> = new.assignments.iter().collect();
            sorted.sort_unstable_by_key(|assignment| assignment.partition);
            if !sorted.iter().zip(0..).all(|(assignment, index)| assignment.partition == index) {
                return Err(
                    InvalidReplicaAssignment.because("partitions must count up from 0, each given once")
                );
            }
            let factor = sorted[0].replicas.len();
            (placement.assign(factor, sorted)?, Some(factor))
        };
        let record = TopicRecord {
            serial: self.next_serial.0,
            name: new.name.clone(),
            id: id.as_bytes().to_vec(),
            lanes,
            configs: overrides.to_stored(),
            replication: replication.map(|factor| factor as u32),
            pinned: !new.assignments.is_empty(),
            ..TopicRecord::default()
        };
        Ok(self.put(record, placement))
    }

    fn plan_offsets_topic(&self, id: Uuid, roster: &Roster) -> Result<Plan, Refusal> {
        let shape = (self.settings.offsets_topic_partitions, self.settings.offsets_topic_replication_factor);
        self.plan_internal_topic(id, (OFFSETS_SERIAL, OFFSETS_TOPIC), shape, roster)
    }

    fn plan_transactions_topic(&self, id: Uuid, roster: &Roster) -> Result<Plan, Refusal> {
        if self.format() < 2 {
            return Err(InvalidRequest.because("transactions can be used once every node is upgraded"));
        }
        let shape =
            (self.settings.transaction_log_partitions, self.settings.transaction_log_replication_factor);
        self.plan_internal_topic(id, (TRANSACTIONS_SERIAL, TRANSACTIONS_TOPIC), shape, roster)
    }

    fn plan_internal_topic(
        &self,
        id: Uuid,
        (serial, name): (TopicSerial, &str),
        (count, asked_factor): (i32, Option<i16>),
        roster: &Roster,
    ) -> Result<Plan, Refusal> {
        if let Some(topic) = self.topic_by_serial(serial) {
            return Ok(Plan { outcome: self.outcome(&TopicRecord::from(&**topic), &[]), ..Plan::default() });
        }
        let factor = asked_factor.map(|factor| roster.check_factor(factor.into())).transpose()?;
        let mut placement = Placement::new(self, roster);
        let record = TopicRecord {
            serial: serial.0,
            name: name.into(),
            id: id.as_bytes().to_vec(),
            lanes: placement.spread(count as usize, factor.unwrap_or(roster.default_factor()), 0)?,
            configs: INTERNAL_CONFIGS.map(|(name, value)| (name.into(), value.into())).into(),
            replication: factor.map(|factor| factor as u32),
            ..TopicRecord::default()
        };
        Ok(self.put(record, placement))
    }

    fn plan_partitions(&self, new: &NewPartitions, roster: &Roster) -> Result<Plan, Refusal> {
        let topic = self.users_topic(&TopicRef::by_name(&new.topic))?;
        let has = topic.lanes.len();
        let added = usize::try_from(new.count).unwrap_or(0).saturating_sub(has);
        if added == 0 {
            let message =
                format!("topic {} has {has} partition(s); {} would not be more", topic.name, new.count);
            return Err(InvalidPartitions.because(message));
        }
        self.check_room(added)?;
        // As in Kafka, partition 0 sets the factor. Where a reassignment changed it, the cluster must not undo that.
        let usual = self.wanted_factor(topic, topic.lanes[0], roster);
        let factor =
            if topic.marks[0].pinned { self.known_lane(topic.lanes[0]).members.len() } else { usual };
        let mut placement = Placement::new(self, roster);
        let lanes = match new.assignments.len() {
            0 => placement.extend(added, factor, topic.lanes[has - 1])?,
            given if given == added => placement.assign(factor, &new.assignments)?,
            given => {
                let message = format!("{added} partition(s) are to be added, but {given} are assigned");
                return Err(InvalidReplicaAssignment.because(message));
            }
        };
        let pinned = !new.assignments.is_empty() || factor != usual;
        Ok(self.put(TopicRecord { lanes, pinned, ..TopicRecord::from(topic) }, placement))
    }

    fn plan_deletion(&self, topic: &TopicRef) -> Result<Plan, Refusal> {
        if !self.settings.delete_topic_enable {
            return Err(DeletionDisabled.because("topics cannot be deleted, as delete.topic.enable is false"));
        }
        let record = TopicRecord::from(self.users_topic(topic)?);
        let outcome = self.outcome(&record, &[]);
        Ok(Plan { change: Some(Change::DeleteTopic(record.serial)), outcome, ..Plan::default() })
    }

    fn put(&self, record: TopicRecord, placement: Placement<'_>) -> Plan {
        let cluster = self.amend_cluster(|cluster| cluster.unsettled |= placement.uneven && !record.pinned);
        let new_lanes = placement.finish();
        let outcome = self.outcome(&record, &new_lanes);
        Plan { outcome, change: Some(Change::Topic(record)), new_lanes, cluster, ..Plan::default() }
    }

    /// Describes the topic as it is once it has the record's partitions too.
    fn outcome(&self, record: &TopicRecord, new_lanes: &[LaneRecord]) -> Outcome {
        let old = self.topic_by_serial(TopicSerial(record.serial)).map_or(&[][..], |topic| &topic.lanes);
        let all = || old.iter().copied().chain(record.lanes.iter().copied().map(LaneId));
        let first = all().next().expect("a topic has a partition");
        let members = match self.lane(first) {
            Some(lane) => &lane.members,
            None => &new_lanes[(first.0 - self.next_lane.0) as usize].members,
        };
        let mut lanes = BTreeSet::new();
        lanes.extend(all().map(|lane| lane.0));
        Outcome {
            topic: record.name.clone(),
            id: record.id.clone(),
            partitions: (old.len() + record.lanes.len()) as i32,
            replication_factor: members.len() as i32,
            lanes: lanes.into_iter().collect(),
            ..Outcome::default()
        }
    }

    fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        check_name(name)?;
        if self.by_name.contains_key(name) {
            // Tools match this text.
            return Err(TopicExists.because(format!("Topic '{name}' already exists.")));
        }
        let metric = metric_name(name);
        if RESERVED.contains(&metric.as_str()) {
            return Err(
                InvalidRequest.because(format!("the name {metric} is kept for the cluster's own use"))
            );
        }
        match self.by_metric_name.get(&metric) {
            Some(other) => Err(InvalidTopic.because(format!(
                "topic {name} collides with topic {}: names must differ in more than '.' and '_'",
                self.topics[other].name
            ))),
            None => Ok(()),
        }
    }

    fn check_room(&self, added: usize) -> Result<(), Refusal> {
        if self.partitions + added <= MAX_PARTITIONS {
            return Ok(());
        }
        Err(OverLimit.because(format!(
            "a cluster holds at most {MAX_PARTITIONS} partitions; this one has {}, and {added} more were asked for",
            self.partitions
        )))
    }

    /// The topic, or why there is none.
    pub fn find(&self, topic: &TopicRef) -> Result<&Arc<Topic>, Refusal> {
        let Some(name) = topic.as_name() else {
            let found = format::uuid(&topic.id).ok().and_then(|id| self.topic_by_id(TopicId(id)));
            return found.ok_or_else(|| UnknownTopicId.because("no topic has that id"));
        };
        check_name(name)?;
        self.topic(name).ok_or_else(|| UnknownTopic.because(format!("no topic is named {name}")))
    }

    /// The same for a change. There Kafka calls a name that no topic can have unknown, not invalid.
    pub(super) fn existing(&self, topic: &TopicRef) -> Result<&Arc<Topic>, Refusal> {
        self.find(topic).map_err(|refusal| match refusal.kind() {
            InvalidTopic => UnknownTopic.because(refusal),
            _ => refusal,
        })
    }

    fn users_topic(&self, topic: &TopicRef) -> Result<&Topic, Refusal> {
        let topic = self.existing(topic)?;
        if topic.internal {
            return Err(InvalidRequest.because(format!("topic {} belongs to the cluster itself", topic.name)));
        }
        Ok(topic)
    }
}

fn check_name(name: &str) -> Result<(), Refusal> {
    Topic::check_name(name)
        .map_err(|why| InvalidTopic.because(format!("{} cannot name a topic: {why}", excerpt(name))))
}
