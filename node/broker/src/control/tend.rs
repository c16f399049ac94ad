//! Keeps the cluster going towards the shape it wants. Every node follows the metadata's membership and
//! throttle. The control leader also decides the next steps, whenever something that they rest on has changed.

use std::sync::Arc;
use std::time::Duration;

use loglane_records::{LaneId, NodeId, Term};
use loglane_state::metadata::{Action, Request, Tend};
use tokio::time::{Instant, sleep, timeout};

use crate::Broker;

/// Nodes must have neither come nor gone for this long before partitions are spread over them.
const CALM: Duration = Duration::from_secs(2);
/// The least time between two rounds, each of which may look at every partition.
const PAUSE: Duration = Duration::from_millis(100);
/// How often to look again while the metadata stays as it is.
const RECHECK: Duration = Duration::from_millis(500);

/// What the metadata asks of this node's host.
#[derive(PartialEq)]
struct Orders {
    voters: Vec<NodeId>,
    learners: Vec<NodeId>,
    departed: Vec<NodeId>,
    transfer_rate: u64,
    format: u32,
}

/// All that a round's decisions depend on.
#[derive(PartialEq)]
struct Sight {
    term: Term,
    version: u64,
    nodes: Vec<(NodeId, bool)>,
    led: Vec<LaneId>,
    tend: Tend,
}

impl Broker {
    /// The nodes that have a vote in the control lane.
    pub(crate) fn control_voters(&self) -> Vec<NodeId> {
        let mut voters = self.control.lane.members().voters;
        voters.sort_unstable();
        voters.dedup();
        voters
    }

    pub(super) async fn follow_cluster(self: Arc<Self>) {
        self.host.set_raft_log_age(self.settings.raft_log_retention.min(self.settings.erase_delay));
        let mut followed = None;
        loop {
            let version = self.metadata().version();
            let orders = self.orders();
            if followed.as_ref() != Some(&orders) {
                self.control.lane.set_members(&orders.voters, &orders.learners);
                self.host.set_transfer_rate(orders.transfer_rate);
                self.host.raise_format(orders.format);
                orders.departed.iter().for_each(|node| self.host.forget(*node));
                followed = Some(orders);
            }
            self.until(|| self.metadata().version() != version).await;
        }
    }

    fn orders(&self) -> Orders {
        let metadata = self.metadata();
        let mut voters: Vec<_> = metadata.voters().collect();
        if voters.is_empty() {
            voters.extend(self.host.founders().iter().map(|founder| founder.node));
        }
        Orders {
            learners: self.roster(&metadata).ids().filter(|node| !voters.contains(node)).collect(),
            voters,
            departed: metadata.departed().collect(),
            transfer_rate: metadata.settings_of(self.node_id()).transfer_rate(),
            format: metadata.format(),
        }
    }

    pub(super) async fn tend(self: Arc<Self>) {
        let (mut nodes, mut since, mut decided) = (Vec::new(), Instant::now(), None);
        loop {
            let version = self.metadata().version();
            let now = self.roster(&self.metadata()).ids().map(|id| (id, self.host.is_alive(id))).collect();
            if nodes != now {
                (nodes, since) = (now, Instant::now());
            }
            if let Some(led) =
                self.host.leadership(LaneId::CONTROL).filter(|led| led.leader == self.node_id())
            {
                let voters = self.control_voters().iter().map(|node| node.0).collect();
                let tend = Tend { voters, calm: since.elapsed() >= CALM };
                let request = Request::new(Action::Tend(tend.clone()));
                let sight = Some(Sight {
                    term: led.term,
                    version,
                    nodes: nodes.clone(),
                    led: self.led_lanes(),
                    tend,
                });
                if sight != decided && self.decide_as_leader(&[request]).await.is_some() {
                    decided = sight;
                }
            }
            sleep(PAUSE).await;
            timeout(RECHECK, self.until(|| self.metadata().version() != version)).await.ok();
        }
    }
}
