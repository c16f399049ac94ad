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
/// A change of the control lane's voters, or the return of a lease, is not announced.
const RECHECK: Duration = Duration::from_millis(500);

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
        self.host.founders().iter().map(|founder| founder.node).collect()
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
