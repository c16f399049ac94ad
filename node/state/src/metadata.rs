//! The control lane's state: nodes, lanes, topics, group configs and producer ids.
//!
//! The leader turns a [`Request`] into a command with [`Metadata::decide`], and every replica applies that
//! command. Only deciding validates and places, so those rules can change without changing a stored format.

mod format;
mod group_configs;
mod placement;
mod plan;
mod request;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use loglane_records::{LaneId, NodeId, TopicId, TopicSerial};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::config::{Overrides, Settings, TopicConfig};
use crate::topic::{OFFSETS_SERIAL, Topic};
pub use format::{BadFormat, Member, Node};
use format::{Change, Command, FORMAT, LaneRecord, Receipt, TopicRecord};
use group_configs::GroupConfigs;
pub use placement::{MAX_LANES, Roster};
pub use request::{
    Action, Assignment, Config, GroupChange, NewPartitions, NewTopic, Outcome, Refusal, RefusalKind, Request,
    TopicRef,
};
use rows::Key;

/// How many of the latest requests are remembered, so that a retry gets its first answer.
const RECEIPTS: usize = 8192;

#[derive(Clone, Debug)]
pub struct Metadata {
    /// This node's own. They are no part of the replicated state.
    settings: Arc<Settings>,
    version: u64,
    next_serial: TopicSerial,
    next_producer_id: i64,
    nodes: BTreeMap<NodeId, Node>,
    /// Data lanes count up from 1.
    lanes: Vec<DataLane>,
    topics: BTreeMap<TopicSerial, Arc<Topic>>,
    by_name: FxHashMap<Arc<str>, Arc<Topic>>,
    by_id: FxHashMap<TopicId, TopicSerial>,
    by_metric_name: FxHashMap<String, TopicSerial>,
    /// Each topic ever made, under the version that last changed it. A deleted one stays as the proof.
    changes: BTreeMap<u64, TopicSerial>,
    /// Of users' topics.
    partitions: usize,
    groups: GroupConfigs,
    receipts: FxHashMap<u128, Outcome>,
    receipt_order: VecDeque<u128>,
    /// Rows that changed since they were last taken.
    dirty: BTreeSet<Key>,
}

/// A lane that carries partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataLane {
    pub id: LaneId,
    /// Its replicas when it was made, the preferred leader first.
    pub members: Vec<Member>,
    created: u64,
    /// The last version that changed a topic with partitions here.
    pub changed: u64,
}

impl DataLane {
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.members.iter().map(Member::id)
    }
}

impl Metadata {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            version: 0,
            next_serial: TopicSerial(1),
            next_producer_id: 0,
            nodes: BTreeMap::new(),
            lanes: Vec::new(),
            topics: BTreeMap::new(),
            by_name: FxHashMap::default(),
            by_id: FxHashMap::default(),
            by_metric_name: FxHashMap::default(),
            changes: BTreeMap::new(),
            partitions: 0,
            groups: GroupConfigs::default(),
            receipts: FxHashMap::default(),
            receipt_order: VecDeque::new(),
            dirty: BTreeSet::new(),
        }
    }

    /// How many commands have been applied. It names the same state on every node.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// The nodes that have registered, by id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn lane(&self, id: LaneId) -> Option<&DataLane> {
        self.lanes.get((id.0 as usize).checked_sub(1)?)
    }

    pub fn lanes(&self) -> &[DataLane] {
        &self.lanes
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topic_by_serial(*self.by_id.get(&id)?)
    }

    pub fn topic_by_serial(&self, serial: TopicSerial) -> Option<&Arc<Topic>> {
        self.topics.get(&serial)
    }

    /// Oldest first.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// Whether the topic existed and is gone. One that this node has not heard of yet is not deleted.
    pub fn is_deleted(&self, serial: TopicSerial) -> bool {
        serial != OFFSETS_SERIAL && serial < self.next_serial && !self.topics.contains_key(&serial)
    }

    /// What a lane that has applied version `since` must do to be up to date: for each topic that changed
    /// later, all its partitions in the lane, or none if it was deleted. `None` if the lane is up to date,
    /// or knows more than this node does.
    pub fn lane_changes(&self, id: LaneId, since: u64) -> Option<Vec<(TopicSerial, Vec<u32>)>> {
        let lane = self.lane(id).filter(|lane| lane.changed > since)?;
        let change = |serial: &TopicSerial| {
            let Some(topic) = self.topics.get(serial) else { return Some((*serial, Vec::new())) };
            let here = (0..).zip(&topic.lanes).filter(|(_, lane)| **lane == id);
            let indexes: Vec<u32> = here.map(|(index, _)| index).collect();
            (!indexes.is_empty()).then_some((*serial, indexes))
        };
        let versions = lane.created.max(since + 1)..=lane.changed;
        Some(self.changes.range(versions).filter_map(|(_, serial)| change(serial)).collect())
    }

    /// Applies the commands of one entry.
    pub fn apply(&mut self, mut body: &[u8]) -> Result<(), BadFormat> {
        while !body.is_empty() {
            self.execute(Command::decode_length_delimited(&mut body)?)?;
        }
        Ok(())
    }

    fn execute(&mut self, command: Command) -> Result<(), BadFormat> {
        format::check(command.format)?;
        self.version += 1;
        self.dirty.insert(Key::Head);
        for lane in command.new_lanes {
            self.add_lane(LaneRecord { created: self.version, ..lane });
        }
        match command.change.ok_or(BadFormat::new("a command without a change"))? {
            Change::Node(node) => self.put_node(node),
            Change::Topic(record) => {
                let topic = self.put_topic(TopicRecord { version: self.version, ..record })?;
                self.next_serial = self.next_serial.max(TopicSerial(topic.serial.0 + 1));
                self.touch_lanes(&topic);
            }
            Change::DeleteTopic(serial) => {
                let topic = self.take_topic(TopicSerial(serial)).ok_or(BadFormat::new("an unknown topic"))?;
                self.changes.insert(self.version, topic.serial);
                self.dirty.insert(Key::Deletion(self.version));
                self.touch_lanes(&topic);
            }
            Change::Group(record) => self.put_group(self.version, record)?,
            Change::NextProducerId(next) => self.next_producer_id = next,
        }
        self.keep(command.receipt)
    }

    fn put_node(&mut self, node: Node) {
        self.dirty.insert(Key::Node(node.id()));
        self.nodes.insert(node.id(), node);
    }

    fn add_lane(&mut self, LaneRecord { members, created, changed }: LaneRecord) {
        let id = LaneId(self.lanes.len() as u32 + 1);
        self.dirty.insert(Key::Lane(id));
        self.lanes.push(DataLane { id, members, created, changed });
    }

    fn touch_lanes(&mut self, topic: &Topic) {
        for &id in &topic.lanes {
            let lane = &mut self.lanes[id.0 as usize - 1];
            if lane.changed != self.version {
                lane.changed = self.version;
                self.dirty.insert(Key::Lane(id));
            }
        }
    }

    fn put_topic(&mut self, record: TopicRecord) -> Result<Arc<Topic>, BadFormat> {
        let serial = TopicSerial(record.serial);
        let lanes: Vec<_> = record.lanes.into_iter().map(LaneId).collect();
        if lanes.is_empty() || lanes.iter().any(|lane| self.lane(*lane).is_none()) {
            return Err(BadFormat::new("a topic outside the known lanes"));
        }
        let configs = record.configs.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let overrides = Overrides::stored(configs).map_err(BadFormat::new)?;
        let topic = Arc::new(Topic {
            name: record.name.into(),
            id: TopicId(format::uuid(&record.id)?),
            serial,
            lanes,
            config: TopicConfig::new(&overrides, &self.settings),
            overrides,
            internal: serial == OFFSETS_SERIAL,
            version: record.version,
        });
        self.take_topic(serial);
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.by_id.insert(topic.id, serial);
        self.by_metric_name.insert(metric_name(&topic.name), serial);
        self.changes.insert(topic.version, serial);
        self.partitions += counted_partitions(&topic);
        self.topics.insert(serial, topic.clone());
        self.dirty.insert(Key::Topic(serial));
        Ok(topic)
    }

    fn take_topic(&mut self, serial: TopicSerial) -> Option<Arc<Topic>> {
        let topic = self.topics.remove(&serial)?;
        self.by_name.remove(&topic.name);
        self.by_id.remove(&topic.id);
        self.by_metric_name.remove(&metric_name(&topic.name));
        self.changes.remove(&topic.version);
        self.partitions -= counted_partitions(&topic);
        self.dirty.insert(Key::Topic(serial));
        Some(topic)
    }

    fn keep(&mut self, Receipt { request, outcome }: Receipt) -> Result<(), BadFormat> {
        let request = format::uuid(&request)?.as_u128();
        self.dirty.insert(Key::Receipt(outcome.version));
        self.receipts.insert(request, outcome);
        self.receipt_order.push_back(request);
        if self.receipt_order.len() > RECEIPTS
            && let Some(oldest) = self.receipt_order.pop_front().and_then(|id| self.receipts.remove(&id))
        {
            self.dirty.insert(Key::Receipt(oldest.version));
        }
        Ok(())
    }

    /// Decides a request on a leader's working copy. If it changes anything, its command is added to `draft`
    /// and applied to this copy. The answer holds once the draft has committed.
    pub fn decide(
        &mut self,
        request: &Request,
        roster: &Roster,
        draft: &mut bytes::BytesMut,
    ) -> Result<Outcome, Refusal> {
        let id = format::uuid(&request.id).map_err(|bad| RefusalKind::InvalidRequest.because(bad))?;
        if let Some(outcome) = self.receipts.get(&id.as_u128()) {
            return Ok(outcome.clone());
        }
        let plan = self.plan(id, request, roster)?;
        let Some(change) = plan.change.filter(|_| !request.validate_only) else {
            return Ok(Outcome { version: self.version, ..plan.outcome });
        };
        let outcome = Outcome { version: self.version + 1, ..plan.outcome };
        let command = Command {
            format: FORMAT,
            receipt: Receipt { request: request.id.clone(), outcome: outcome.clone() },
            new_lanes: plan.new_lanes,
            change: Some(change),
        };
        command.encode_length_delimited(draft).expect("the draft grows");
        self.execute(command).expect("a planned command applies");
        // A working copy is never stored.
        self.dirty.clear();
        Ok(outcome)
    }
}

/// Kafka's metrics write '.' as '_', so it refuses two topics that differ only in those.
fn metric_name(name: &str) -> String {
    name.replace('.', "_")
}

fn counted_partitions(topic: &Topic) -> usize {
    if topic.internal { 0 } else { topic.lanes.len() }
}
