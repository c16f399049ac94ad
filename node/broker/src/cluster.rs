//! The cluster as this node sees it: nodes, topics and who leads what.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use loglane_lanes::Leadership;
use loglane_records::{LaneId, LeaderEpoch, NodeId, Term, TopicId};
use loglane_state::metadata::{Action, Endpoint, NewTopic, Node, Refusal, RefusalKind, Request, TopicRef};
use loglane_state::{OFFSETS_TOPIC, Settings, TRANSACTIONS_TOPIC, Topic};
use rustc_hash::FxHashSet;
use tokio::time::Instant;

use crate::{Broker, Error};

/// Long enough for an election. Told "no leader", a client would back off for longer than that.
const ELECTION_PATIENCE: Duration = Duration::from_millis(1500);
const AUTO_CREATE_PATIENCE: Duration = Duration::from_secs(3);
/// As long as Kafka goes on listing a broker that has fallen silent.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(9);

/// Where Kafka clients reach this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertised {
    pub host: String,
    pub port: u16,
}

/// Where clients of either protocol reach this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listeners {
    pub kafka: Advertised,
    /// Further Kafka listeners, by name.
    pub named: BTreeMap<String, Endpoint>,
    /// `HOST:PORT`.
    pub grpc: Option<String>,
}

impl From<Advertised> for Listeners {
    fn from(kafka: Advertised) -> Self {
        Self { kafka, named: BTreeMap::new(), grpc: None }
    }
}

#[derive(Clone, Debug)]
pub struct Cluster {
    /// The live nodes, by id.
    pub nodes: Vec<Node>,
    /// The control lane's leader, or this node while there is none. Any node takes admin requests.
    pub controller: NodeId,
}

/// Topics, with the state of their lanes at one moment.
#[derive(Debug)]
pub struct Topics {
    pub cluster: Cluster,
    /// In the order asked. One that is still being created is [`Error::TimedOut`].
    pub topics: Vec<Result<Arc<Topic>, Error>>,
    lanes: BTreeMap<LaneId, LaneView>,
}

/// What holds for every partition of one lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneView {
    pub leader: Option<NodeId>,
    /// The leader's, or else the last leader's.
    term: Term,
    /// The preferred leader first.
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    pub offline: Vec<NodeId>,
}

/// Figures for monitoring.
#[derive(Clone, Debug)]
pub struct Status {
    pub metadata_version: u64,
    pub live_nodes: usize,
    pub topics: usize,
    pub partitions: usize,
    /// The term of each lane that has a replica here.
    pub terms: Vec<(LaneId, Term)>,
    /// Every lane of the cluster, the control lane first.
    pub lanes: Vec<(LaneId, Option<Leadership>)>,
}

impl LaneView {
    /// The leader epoch of one of the lane's partitions. Without a leader it is the last one's, as in Kafka.
    /// Told none, librdkafka would forget its own, validate its position anew, and could take a step back.
    pub fn epoch_of(&self, topic: &Topic, index: u32) -> LeaderEpoch {
        topic.leader_epoch(index, self.term)
    }
}

impl Topics {
    /// The lane must be one of these topics'.
    pub fn lane(&self, id: LaneId) -> &LaneView {
        &self.lanes[&id]
    }
}

impl Broker {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn cluster_id(&self) -> &str {
        self.host.cluster_id()
    }

    /// Fails until the cluster writes `format`: an older node could not read what the caller is about to store.
    pub fn require_format(&self, format: u32) -> Result<(), Error> {
        if self.metadata().format() >= format { Ok(()) } else { Err(Error::Upgrading(format)) }
    }

    pub fn node_id(&self) -> NodeId {
        self.control.me.id()
    }

    /// A node's address, whether or not it is alive.
    pub fn node(&self, id: NodeId) -> Option<Node> {
        if id == self.node_id() { Some(self.control.me.clone()) } else { self.metadata().node(id).cloned() }
    }

    pub fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.metadata().topic(name).cloned()
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.metadata().topic_by_id(id).cloned()
    }

    /// A partition's leader right now, without waiting.
    pub fn leader_of(&self, topic: &Topic, partition: i32) -> Option<(NodeId, LeaderEpoch)> {
        let (id, lane) = topic.partition(partition)?;
        self.live_leadership(lane).map(|lane| (lane.leader, topic.leader_epoch(id.index, lane.term)))
    }

    /// If this node leads the lane and is not in `rack`, a follower there that keeps up.
    pub fn follower_in_rack(&self, lane: LaneId, rack: &str) -> Option<NodeId> {
        let mut nodes = self.live_leadership(lane).filter(|led| led.leader == self.node_id())?.in_sync;
        let is_there = |id| self.node(id).is_some_and(|node| node.rack.as_deref() == Some(rack));
        nodes.retain(|&id| self.host.is_alive(id) && is_there(id));
        nodes.into_iter().min().filter(|_| !is_there(self.node_id()))
    }

    pub async fn describe_cluster(&self) -> Cluster {
        self.caught_up().await;
        self.cluster()
    }

    /// Adds the nodes that were lost a moment ago. librdkafka destroys its handle of a broker that Metadata omits,
    /// and a transactional producer that has it down as its group's coordinator then waits for it without a timeout.
    pub fn add_lately_lost(&self, nodes: &mut Vec<Node>) {
        let metadata = self.metadata();
        nodes
            .extend(metadata.nodes().filter(|it| self.host.may_be_alive(it.id(), ABSENCE_PATIENCE)).cloned());
        nodes.sort_by_key(Node::id);
        nodes.dedup_by_key(|node| node.id());
    }

    /// Describes the `wanted` topics, or all. It creates missing ones if both the caller and
    /// `auto.create.topics.enable` allow it, and holds the answer through an election in their lanes.
    pub async fn describe_topics(&self, wanted: Option<&[TopicRef]>, auto_create: bool) -> Topics {
        self.caught_up().await;
        let create = auto_create && self.settings.auto_create_topics;
        let failures = match wanted.filter(|_| create) {
            Some(wanted) => self.create_missing(wanted).await,
            None => BTreeMap::new(),
        };
        let deadline = Instant::now() + ELECTION_PATIENCE;
        loop {
            let Found { version, topics, lanes } = self.find_topics(wanted, &failures);
            let settled = || lanes.iter().all(|(lane, _)| self.has_settled(*lane, version));
            if !settled() && self.within(deadline, self.until(settled)).await.is_some() {
                // Meanwhile a partition may have moved, and its old lane may be gone.
                if self.metadata().version() != version && Instant::now() < deadline {
                    continue;
                }
            }
            let cluster = self.cluster();
            let view = |(lane, replicas)| (lane, self.view(lane, replicas, &cluster));
            return Topics { lanes: lanes.into_iter().map(view).collect(), cluster, topics };
        }
    }

    pub fn status(&self) -> Status {
        let live_nodes = self.cluster().nodes.len();
        let data_lanes: Vec<_> = self.metadata().lanes().iter().map(|lane| lane.id).collect();
        let lanes = [LaneId::CONTROL].into_iter().chain(data_lanes);
        let lanes = lanes.map(|lane| (lane, self.live_leadership(lane))).collect();
        let terms = self.host.terms();
        let metadata = self.metadata();
        Status {
            metadata_version: metadata.version(),
            live_nodes,
            topics: metadata.topics().len(),
            partitions: metadata.topics().map(|topic| topic.lanes.len()).sum(),
            terms,
            lanes,
        }
    }

    pub(crate) fn cluster(&self) -> Cluster {
        let me = &self.control.me;
        let (mut nodes, is_going) = {
            let metadata = self.metadata();
            let others: Vec<_> = metadata.nodes().filter(|node| node.id() != me.id()).cloned().collect();
            (others, metadata.is_leaving(me.id()) || metadata.has_departed(me.id()))
        };
        // The others hang up on a decommissioned node before it stops. Its clients must still learn of them.
        if !is_going || nodes.iter().any(|node| self.host.is_alive(node.id())) {
            nodes.retain(|node| self.host.is_alive(node.id()));
        }
        nodes.push(me.clone());
        nodes.sort_unstable_by_key(Node::id);
        let leader = self.host.leadership(LaneId::CONTROL).map(|lane| lane.leader);
        let controller = leader.filter(|leader| nodes.iter().any(|node| node.id() == *leader));
        Cluster { nodes, controller: controller.unwrap_or(me.id()) }
    }

    pub(crate) fn live_leadership(&self, lane: LaneId) -> Option<Leadership> {
        self.host.leadership(lane).filter(|lane| self.host.is_alive(lane.leader))
    }

    /// Clients cannot use a leader or a replica that is missing from the answer's list of nodes.
    fn view(&self, lane: LaneId, replicas: Vec<NodeId>, cluster: &Cluster) -> LaneView {
        let listed = |id: &NodeId| cluster.nodes.iter().any(|node| node.id() == *id);
        let leadership = self.host.leadership(lane).filter(|lane| listed(&lane.leader));
        let in_sync = |id: &NodeId| leadership.as_ref().is_some_and(|lane| lane.in_sync.contains(id));
        LaneView {
            leader: leadership.as_ref().map(|lane| lane.leader),
            term: leadership.as_ref().map_or_else(|| self.host.last_term(lane), |lane| lane.term),
            in_sync: replicas.iter().copied().filter(listed).filter(in_sync).collect(),
            offline: replicas.iter().copied().filter(|id| !listed(id)).collect(),
            replicas,
        }
    }

    /// `failures` has the reason for each of `wanted` that could not be created.
    fn find_topics(&self, wanted: Option<&[TopicRef]>, failures: &BTreeMap<usize, Error>) -> Found {
        let metadata = self.metadata();
        let find = |(at, topic)| {
            let reason = |refusal: Refusal| failures.get(&at).cloned().unwrap_or(refusal.into());
            metadata.find(topic).cloned().map_err(reason)
        };
        let topics: Vec<_> = match wanted {
            Some(wanted) => wanted.iter().enumerate().map(find).collect(),
            None => metadata.topics().cloned().map(Ok).collect(),
        };
        let mut used = FxHashSet::default();
        for lane in topics.iter().flatten().flat_map(|topic| &topic.lanes) {
            used.insert(*lane);
        }
        let lanes = metadata.lanes().iter().filter(|lane| used.contains(&lane.id));
        let lanes = lanes.map(|lane| (lane.id, lane.nodes().collect())).collect();
        Found { version: metadata.version(), topics, lanes }
    }

    /// Creates those of `wanted` that do not exist. Gives what to say of each if it still cannot be found.
    async fn create_missing(&self, wanted: &[TopicRef]) -> BTreeMap<usize, Error> {
        let creation = |(at, topic): (usize, &TopicRef)| {
            let refusal = self.metadata().find(topic).err()?;
            let action = match topic.as_name().filter(|_| refusal.kind() == RefusalKind::UnknownTopic)? {
                OFFSETS_TOPIC => Action::EnsureOffsetsTopic(()),
                TRANSACTIONS_TOPIC => Action::EnsureTransactionsTopic(()),
                name => Action::CreateTopic(NewTopic::named(name)),
            };
            Some((at, Request::new(action)))
        };
        let (missing, requests): (Vec<_>, Vec<_>) = wanted.iter().enumerate().filter_map(creation).unzip();
        let results = self.submit(requests, Instant::now() + AUTO_CREATE_PATIENCE).await;
        let failure = |result: Result<_, Error>| match result {
            Err(Error::Refused(refusal)) if refusal.kind() != RefusalKind::TopicExists => refusal.into(),
            _ => Error::TimedOut,
        };
        missing.into_iter().zip(results.into_iter().map(failure)).collect()
    }
}

/// Topics and the replicas of their lanes, all of one metadata version.
struct Found {
    version: u64,
    topics: Vec<Result<Arc<Topic>, Error>>,
    lanes: Vec<(LaneId, Vec<NodeId>)>,
}
