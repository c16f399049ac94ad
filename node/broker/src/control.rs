//! This node's part in the control lane: its copy of the metadata, and the tasks that act on it.

mod call;
mod join;
mod machine;
mod producer_ids;
mod reconcile;
mod tend;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use loglane_lanes::{Fatal, Host, Lane, Replica, StartError};
use loglane_records::LaneId;
use loglane_state::metadata::{FORMAT, Member, Node, Roster};
use loglane_state::{Metadata, Settings};
use parking_lot::RwLockReadGuard;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::Broker;
use crate::cluster::Listeners;
use join::Stage;
use machine::{ControlMachine, Published};
use producer_ids::Stock;

pub(crate) struct Control {
    lane: Lane<ControlMachine>,
    published: Arc<Published>,
    /// This node, as it registers itself.
    pub me: Node,
    stage: watch::Sender<Stage>,
    /// Touched when a data lane led here has applied topic changes.
    reconciled: watch::Sender<()>,
    failure: watch::Sender<Option<Fatal>>,
    producer_ids: Stock,
}

impl Control {
    /// Opens the control lane with the metadata of its last checkpoint.
    pub async fn open(
        host: &Host,
        settings: &Settings,
        me: impl Into<Listeners>,
    ) -> Result<Self, StartError> {
        let Listeners { kafka, named, grpc } = me.into();
        let published = Arc::new(Published::new(Metadata::new(Arc::new(settings.clone()))));
        let machine = ControlMachine::new(published.clone());
        Ok(Self {
            lane: host.open_lane(LaneId::CONTROL, host.founders(), machine).await?,
            published,
            me: Node {
                member: member(host.me()),
                host: kafka.host,
                port: kafka.port.into(),
                rack: settings.rack.clone(),
                grpc,
                software: env!("CARGO_PKG_VERSION").into(),
                format: FORMAT,
                topic_defaults: settings.topic_defaults().to_stored(),
                listeners: named,
            },
            stage: watch::Sender::new(Stage::Starting),
            reconciled: watch::Sender::new(()),
            failure: watch::Sender::new(None),
            producer_ids: Stock::default(),
        })
    }
}

impl Broker {
    /// Starts joining the cluster and following its metadata.
    pub(crate) fn start_control(self: &Arc<Self>) {
        self.spawn_until_stopped(self.clone().join());
        self.spawn_until_stopped(self.clone().stock_producer_ids());
        self.spawn_until_stopped(self.clone().follow_cluster());
        self.spawn_until_stopped(self.clone().tend());
        self.tasks.spawn(self.clone().keep_data_lanes());
    }

    /// The applied metadata. Take no lane's lock while holding it.
    pub(crate) fn metadata(&self) -> RwLockReadGuard<'_, Metadata> {
        self.control.published.metadata.read()
    }

    /// Whether any client has a quota. It takes no lock.
    pub fn has_quotas(&self) -> bool {
        self.control.published.has_quotas.load(Ordering::Relaxed)
    }

    /// The cluster's nodes, as this node sees them.
    pub(crate) fn roster(&self, metadata: &Metadata) -> Roster {
        let founders: Vec<_> = self.host.founders().into_iter().map(member).collect();
        Roster::new(metadata, &founders, |node| self.host.is_alive(node))
            .with_widths(|node| self.host.width(node))
    }

    /// The data lanes that have a leader.
    fn led_lanes(&self) -> Vec<LaneId> {
        let mut lanes: Vec<_> = self.metadata().lanes().iter().map(|lane| lane.id).collect();
        lanes.retain(|lane| self.live_leadership(*lane).is_some());
        lanes
    }

    /// Waits for a condition on metadata, leadership, liveness or the topics of lanes led here.
    pub(crate) async fn until(&self, mut condition: impl FnMut() -> bool) {
        let mut host = self.host.changes();
        let mut metadata = self.control.published.changed.subscribe();
        let mut reconciled = self.control.reconciled.subscribe();
        while !condition() {
            tokio::select! {
                Ok(()) = host.changed() => {}
                Ok(()) = reconciled.changed() => {}
                _ = metadata.changed() => {}
                // A lease can lapse and come back unannounced.
                () = tokio::time::sleep(std::time::Duration::from_secs(1)) => {}
            }
        }
    }

    /// The same, but no longer than to `deadline` or until the node stops.
    pub(crate) async fn until_or(&self, deadline: Instant, mut condition: impl FnMut() -> bool) {
        if !condition() {
            self.within(deadline, self.until(condition)).await;
        }
    }

    /// Gives up on `work` at `deadline`, or when the node stops.
    pub(crate) async fn within<T>(&self, deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
        self.stop.run_until_cancelled(timeout_at(deadline, work)).await?.ok()
    }

    fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}

fn member(replica: Replica) -> Member {
    Member { node: replica.node.0, incarnation: replica.incarnation }
}
