//! The rules that a request must meet, which are Kafka's, and the change that it then makes.

use std::collections::BTreeSet;
use std::sync::Arc;

use loglane_records::TopicId;
use uuid::Uuid;

use super::RefusalKind::*;
use super::format::{self, Change, LaneRecord, TopicRecord};
use super::placement::{Placement, Roster};
use super::{Action, Metadata, NewPartitions, NewTopic, Outcome, Refusal, Request, TopicRef, metric_name};
use crate::config::{Overrides, Settings, TopicConfig, excerpt};
use crate::topic::{MAX_PARTITIONS, OFFSETS_SERIAL, OFFSETS_TOPIC, Topic};

/// Names that Kafka gives a meaning. A user's topic must not take one.
const RESERVED: [&str; 4] =
    [OFFSETS_TOPIC, "__transaction_state", "__share_group_state", "__cluster_metadata"];

#[derive(Default)]
pub(super) struct Plan {
    /// `None` if things are already as asked.
    pub change: Option<Change>,
    pub new_lanes: Vec<LaneRecord>,
    pub outcome: Outcome,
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
            Action::Register(node) => {
                let is_news = self.node(node.id()) != Some(node);
                Ok(Plan { change: is_news.then(|| Change::Node(node.clone())), ..Plan::default() })
            }
            Action::CreateTopic(new) => self.plan_topic(id, new, roster),
            Action::CreatePartitions(new) => self.plan_partitions(new, roster),
            Action::DeleteTopic(topic) => self.plan_deletion(topic),
            Action::AlterGroup(change) => self.plan_group_change(change),
            Action::EnsureOffsetsTopic(()) => self.plan_offsets_topic(id, roster),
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
        let mut placement = Placement::new(self, roster);
        let lanes = if new.assignments.is_empty() {
            let count = new.partitions.unwrap_or(self.settings.num_partitions);
            let count = usize::try_from(count).ok().filter(|count| *count > 0).ok_or_else(|| {
                InvalidPartitions.because(format!("the number of partitions must be at least 1, not {count}"))
            })?;
            self.check_room(count)?;
            let default = factor_or_default(self.settings.default_replication_factor, roster);
            placement.spread(count, new.replication_factor.unwrap_or(default), self.partitions)?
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
            placement.assign(sorted[0].replicas.len(), sorted)?
        };
        let record = TopicRecord {
            serial: self.next_serial.0,
            name: new.name.clone(),
            id: id.as_bytes().to_vec(),
            lanes,
            configs: overrides.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            version: 0,
        };
        let plan = self.put(record, placement.finish());
        check_min_in_sync(&TopicConfig::new(&overrides, &self.settings), plan.outcome.replication_factor)?;
        Ok(plan)
    }

    fn plan_offsets_topic(&self, id: Uuid, roster: &Roster) -> Result<Plan, Refusal> {
        if let Some(topic) = self.topic_by_serial(OFFSETS_SERIAL) {
            return Ok(Plan { outcome: self.outcome(&TopicRecord::from(&**topic), &[]), ..Plan::default() });
        }
        let factor = factor_or_default(self.settings.offsets_topic_replication_factor, roster);
        let mut placement = Placement::new(self, roster);
        // The broker's defaults for users' topics must not loosen or block commits.
        let configs = [("cleanup.policy", "compact"), ("flush.messages", "1"), ("min.insync.replicas", "1")];
        let record = TopicRecord {
            serial: OFFSETS_SERIAL.0,
            name: OFFSETS_TOPIC.into(),
            id: id.as_bytes().to_vec(),
            lanes: placement.spread(self.settings.offsets_topic_partitions as usize, factor, 0)?,
            configs: configs.map(|(name, value)| (name.into(), value.into())).into(),
            version: 0,
        };
        Ok(self.put(record, placement.finish()))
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
        let factor = self.lanes[topic.lanes[0].0 as usize - 1].members.len();
        let mut placement = Placement::new(self, roster);
        let mut record = TopicRecord::from(topic);
        record.lanes.extend(match new.assignments.len() {
            0 => placement.extend(added, factor, topic.lanes[has - 1])?,
            given if given == added => placement.assign(factor, &new.assignments)?,
            given => {
                let message = format!("{added} partition(s) are to be added, but {given} are assigned");
                return Err(InvalidReplicaAssignment.because(message));
            }
        });
        Ok(self.put(record, placement.finish()))
    }

    fn plan_deletion(&self, topic: &TopicRef) -> Result<Plan, Refusal> {
        if !self.settings.delete_topic_enable {
            return Err(DeletionDisabled.because("topics cannot be deleted, as delete.topic.enable is false"));
        }
        let record = TopicRecord::from(self.users_topic(topic)?);
        let outcome = self.outcome(&record, &[]);
        Ok(Plan { change: Some(Change::DeleteTopic(record.serial)), outcome, ..Plan::default() })
    }

    fn put(&self, record: TopicRecord, new_lanes: Vec<LaneRecord>) -> Plan {
        Plan { outcome: self.outcome(&record, &new_lanes), change: Some(Change::Topic(record)), new_lanes }
    }

    fn outcome(&self, topic: &TopicRecord, new_lanes: &[LaneRecord]) -> Outcome {
        let mut members =
            self.lanes.iter().map(|lane| &lane.members).chain(new_lanes.iter().map(|lane| &lane.members));
        let mut lanes = BTreeSet::new();
        lanes.extend(&topic.lanes);
        Outcome {
            topic: topic.name.clone(),
            id: topic.id.clone(),
            partitions: topic.lanes.len() as i32,
            replication_factor: members.nth(topic.lanes[0] as usize - 1).map_or(0, Vec::len) as i32,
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

    fn users_topic(&self, topic: &TopicRef) -> Result<&Topic, Refusal> {
        // Here Kafka calls a name that no topic can have unknown, not invalid.
        let topic = self.find(topic).map_err(|refusal| match refusal.kind() {
            InvalidTopic => UnknownTopic.because(refusal),
            _ => refusal,
        })?;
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

/// Above the factor it is honoured as in Kafka, by refusing every `acks=all` write.
fn check_min_in_sync(config: &TopicConfig, factor: i32) -> Result<(), Refusal> {
    let (wanted, majority) = (config.min_insync_replicas, factor as usize / 2 + 1);
    if wanted <= majority || wanted > factor as usize {
        return Ok(());
    }
    Err(InvalidConfig.because(format!(
        "min.insync.replicas cannot be {wanted}: Loglane acknowledges a write once a majority, {majority} of \
         {factor} replicas, has synced it"
    )))
}

fn factor_or_default(setting: Option<i16>, roster: &Roster) -> i32 {
    setting.unwrap_or(Settings::replication_factor_for(roster.size())).into()
}
