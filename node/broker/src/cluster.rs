//! The cluster as this node sees it: nodes, topics and who leads what.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use loglane_lanes::Leadership;
use loglane_records::{LaneId, LeaderEpoch, NodeId, Term, TopicId};
use loglane_state::metadata::{Action, NewTopic, Node, RefusalKind, Request, TopicRef};
use loglane_state::{OFFSETS_TOPIC, Settings, Topic};
use tokio::time::Instant;

use crate::{Broker, Error};

/// Long enough for an election. Told "no leader", a client would back off for longer than that.
const ELECTION_PATIENCE: Duration = Duration::from_millis(1500);
const AUTO_CREATE_PATIENCE: Duration = Duration::from_secs(3);

/// Where Kafka clients reach this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertised {
    pub host: String,
    pub port: u16,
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
    pub leader: Option<(NodeId, LeaderEpoch)>,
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
        let (_, lane) = topic.partition(partition)?;
        self.live_leadership(lane).map(|lane| (lane.leader, lane.term.into()))
    }

    pub async fn describe_cluster(&self) -> Cluster {
        self.caught_up().await;
        self.cluster()
    }

    /// Describes the `wanted` topics, or all. It creates missing ones if both the caller and
    /// `auto.create.topics.enable` allow it, and holds the answer through an election in their lanes.
    pub async fn describe_topics(&self, wanted: Option<&[TopicRef]>, auto_create: bool) -> Topics {
        self.caught_up().await;
        let topics = match wanted {
            Some(wanted) => self.find_topics(wanted, auto_create && self.settings.auto_create_topics).await,
            None => self.metadata().topics().cloned().map(Ok).collect(),
        };
        let (version, lanes) = {
            let metadata = self.metadata();
            let mut used = vec![false; metadata.lanes().len() + 1];
            topics
                .iter()
                .flatten()
                .flat_map(|topic| &topic.lanes)
                .for_each(|lane| used[lane.0 as usize] = true);
            let lanes = metadata.lanes().iter().filter(|lane| used[lane.id.0 as usize]);
            (metadata.version(), lanes.map(|lane| (lane.id, lane.nodes().collect())).collect::<Vec<_>>())
        };
        let settled = || lanes.iter().all(|(lane, _)| self.has_settled(*lane, version));
        self.until_or(Instant::now() + ELECTION_PATIENCE, settled).await;

        let cluster = self.cluster();
        let view = |(lane, replicas)| (lane, self.view(lane, replicas, &cluster));
        Topics { lanes: lanes.into_iter().map(view).collect(), cluster, topics }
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
        let mut nodes: Vec<_> = self.metadata().nodes().cloned().collect();
        nodes.retain(|node| node.id() != me.id() && self.host.is_alive(node.id()));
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
            leader: leadership.as_ref().map(|lane| (lane.leader, lane.term.into())),
            in_sync: replicas.iter().copied().filter(listed).filter(in_sync).collect(),
            offline: replicas.iter().copied().filter(|id| !listed(id)).collect(),
            replicas,
        }
    }

    async fn find_topics(&self, wanted: &[TopicRef], create: bool) -> Vec<Result<Arc<Topic>, Error>> {
        let find = |topic| self.metadata().find(topic).cloned().map_err(Error::Refused);
        let mut found: Vec<_> = wanted.iter().map(find).collect();
        let creation = |(at, topic): (usize, &TopicRef)| {
            let action =
                match topic.as_name().filter(|_| is_refusal(&found[at], RefusalKind::UnknownTopic))? {
                    OFFSETS_TOPIC => Action::EnsureOffsetsTopic(()),
                    name => Action::CreateTopic(NewTopic::named(name)),
                };
            Some((at, Request::new(action)))
        };
        let (missing, requests): (Vec<_>, Vec<_>) =
            wanted.iter().enumerate().filter(|_| create).filter_map(creation).unzip();
        let results = self.submit(requests, Instant::now() + AUTO_CREATE_PATIENCE).await;
        for (at, result) in missing.into_iter().zip(results) {
            found[at] = find(&wanted[at]).map_err(|_| {
                let exists = is_refusal(&result, RefusalKind::TopicExists);
                result.err().filter(|_| !exists).unwrap_or(Error::TimedOut)
            });
        }
        found
    }
}

fn is_refusal<T>(result: &Result<T, Error>, kind: RefusalKind) -> bool {
    matches!(result, Err(Error::Refused(refusal)) if refusal.kind() == kind)
}
