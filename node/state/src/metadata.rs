//! The control lane's state: nodes, lanes, topics, moves, configs and producer ids.
//!
//! The leader turns a [`Request`] into a command with [`Metadata::decide`], and every replica applies that
//! command. Only deciding validates and places, so those rules can change without changing a stored format.

mod access;
mod balance;
mod configs;
mod format;
mod group_configs;
mod lanes;
mod membership;
mod moves;
mod placement;
mod plan;
mod request;
mod rows;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use loglane_records::{LaneId, NodeId, PartitionId, TopicId, TopicSerial};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::config::Settings;
use crate::topic::Topic;
use access::StoredAccess;
pub use access::{AccessChange, AccessRequest};
pub use format::{BadFormat, Endpoint, FORMAT, Member, Node};
use format::{Change, ClusterRecord, Command, LaneRecord, Receipt};
use group_configs::GroupConfigs;
pub use lanes::DataLane;
pub use membership::Drain;
pub use moves::{Advance, Move, Stage, Step};
pub use placement::{MAX_LISTS, Roster};
pub use request::{
    Action, Advances, Assignment, Config, GroupChange, NewPartitions, NewTopic, Outcome, Reassignment,
    Refusal, RefusalKind, Replication, Request, SettingsChange, Tend, TopicChange, TopicRef,
};
use rows::Key;

/// How many of the latest requests are remembered, so that a retry gets its first answer.
const RECEIPTS: usize = 8192;

#[derive(Clone, Debug)]
pub struct Metadata {
    /// This node's own, with the cluster's defaults for topic configs in place of its own.
    settings: Arc<Settings>,
    version: u64,
    next_serial: TopicSerial,
    next_producer_id: i64,
    /// Data lanes count up from 1, and a retired lane's id is never used again.
    next_lane: LaneId,
    cluster: ClusterRecord,
    nodes: BTreeMap<NodeId, Node>,
    /// By id.
    lanes: Vec<DataLane>,
    topics: BTreeMap<TopicSerial, Arc<Topic>>,
    by_name: FxHashMap<Arc<str>, TopicSerial>,
    by_id: FxHashMap<TopicId, TopicSerial>,
    by_metric_name: FxHashMap<String, TopicSerial>,
    /// Each topic ever made, under the version that last added to it. A deleted one stays as the proof.
    changes: BTreeMap<u64, TopicSerial>,
    /// Of users' topics.
    partitions: usize,
    moves: BTreeMap<PartitionId, Move>,
    groups: GroupConfigs,
    access: StoredAccess,
    receipts: FxHashMap<u128, Outcome>,
    receipt_order: VecDeque<u128>,
    /// Rows that changed since they were last taken.
    dirty: BTreeSet<Key>,
}

impl Metadata {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            version: 0,
            next_serial: TopicSerial(1),
            next_producer_id: 0,
            next_lane: LaneId(1),
            cluster: ClusterRecord::default(),
            nodes: BTreeMap::new(),
            lanes: Vec::new(),
            topics: BTreeMap::new(),
            by_name: FxHashMap::default(),
            by_id: FxHashMap::default(),
            by_metric_name: FxHashMap::default(),
            changes: BTreeMap::new(),
            partitions: 0,
            moves: BTreeMap::new(),
            groups: GroupConfigs::default(),
            access: StoredAccess::default(),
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
            self.add_lane(self.next_lane, LaneRecord { created: self.version, ..lane });
            self.next_lane.0 += 1;
        }
        match command.change {
            Some(Change::Node(node)) => self.put_node(node),
            Some(Change::Topic(record)) => self.change_topic(record)?,
            Some(Change::DeleteTopic(serial)) => self.delete_topic(TopicSerial(serial))?,
            Some(Change::Group(record)) => self.put_group(self.version, record)?,
            Some(Change::Access(record)) => self.put_access(self.version, record)?,
            Some(Change::NextProducerId(next)) => self.next_producer_id = next,
            None => {}
        }
        command.shifts.into_iter().try_for_each(|shift| self.shift(shift))?;
        command.retired.into_iter().try_for_each(|lane| self.retire_lane(LaneId(lane)))?;
        command.cluster.into_iter().try_for_each(|cluster| self.put_cluster(cluster))?;
        self.keep(command.receipt)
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
        if request.validate_only || plan.changes_nothing() {
            return Ok(Outcome { version: self.version, ..plan.outcome });
        }
        let outcome = Outcome { version: self.version + 1, ..plan.outcome };
        let command = Command {
            format: self.format(),
            receipt: Receipt { request: request.id.clone(), outcome: outcome.clone() },
            new_lanes: plan.new_lanes,
            change: plan.change,
            shifts: plan.shifts,
            retired: plan.retired,
            cluster: plan.cluster,
        };
        command.encode_length_delimited(draft).expect("the draft grows");
        self.execute(command).expect("a planned command applies");
        // A working copy is never stored.
        self.dirty.clear();
        Ok(outcome)
    }
}
