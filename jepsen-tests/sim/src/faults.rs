//! The faults of one run. They start at random times and overlap.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_broker::Broker;
use loglane_checkers::Fault;
use loglane_io::SimDisk;
use loglane_records::NodeId;
use tokio::sync::RwLock;
use tokio::time::sleep;

use crate::cluster::{Cluster, Death, Node};
use crate::run::RECOVERY;
use crate::world::pause;

/// The last fault starts this far into the run at the latest.
const SPAN_MS: u64 = 4000;
const LASTING_MS: std::ops::Range<u64> = 50..1500;
const GREETING: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Isolate,
    Split,
    Bridge,
    OneWay,
    Flap,
    SlowNetwork,
    LostAnswers,
    ClockJump,
    Halt(Death),
    HaltAll(Death),
    StuckDisk,
    FailedSync,
    FullDisk,
    FlippedBit,
    Wipe,
    Restore,
    Join,
    Decommission,
}

const KINDS: [Kind; 23] = {
    use Death::*;
    use Kind::*;
    [
        Isolate,
        Isolate,
        Split,
        Bridge,
        OneWay,
        Flap,
        SlowNetwork,
        LostAnswers,
        ClockJump,
        Halt(PowerCut),
        Halt(PowerCut),
        Halt(Kill),
        Halt(Terminate),
        HaltAll(PowerCut),
        HaltAll(Kill),
        StuckDisk,
        FailedSync,
        FullDisk,
        FlippedBit,
        Wipe,
        Restore,
        Join,
        Decommission,
    ]
};

struct Nemesis<'a> {
    cluster: &'a Rc<Cluster>,
    /// The nodes whose process or disk a fault has in hand.
    busy: RefCell<BTreeSet<NodeId>>,
    /// Three replicas are promised to outlast the loss of one copy, and no more until it is made good.
    has_lost_a_copy: Cell<bool>,
    has_joined: Cell<bool>,
    /// Every other fault holds it for reading. A restored disk is promised to be found out only if it can reach
    /// the peers that saw its lost writes, so it comes back between faults.
    calm: RwLock<()>,
}

/// Returns once every fault is over.
pub async fn inflict(cluster: &Rc<Cluster>) {
    let (busy, has_lost_a_copy, has_joined, calm) = Default::default();
    let nemesis = &Nemesis { cluster, busy, has_lost_a_copy, has_joined, calm };
    let strike = |_| async move {
        pause(100..SPAN_MS).await;
        let kind = KINDS[fastrand::usize(..KINDS.len())];
        nemesis.strike(kind, Duration::from_millis(fastrand::u64(LASTING_MS)), true).await;
    };
    // Now and then, one that leaves a majority and lasts long enough to show that service goes on under it.
    if fastrand::u8(..16) == 0 {
        let mild = [Kind::Isolate, Kind::Bridge, Kind::OneWay, Kind::Halt(Death::PowerCut)];
        pause(100..1000).await;
        nemesis.strike(mild[fastrand::usize(..mild.len())], RECOVERY + Duration::from_secs(1), false).await;
    } else {
        join_all((0..fastrand::u8(3..9)).map(strike)).await;
    }
}

impl Nemesis<'_> {
    async fn strike(&self, kind: Kind, lasting: Duration, excuses_outage: bool) {
        let world = &self.cluster.world;
        let _unrest = if matches!(kind, Kind::Restore) { None } else { Some(self.calm.read().await) };
        let (began, mut nodes) = (world.now(), self.cluster.nodes());
        fastrand::shuffle(&mut nodes);
        tracing::info!(?kind, first = %nodes[0].id, "a fault begins");
        if self.apply(kind, &nodes, lasting).await.is_some() {
            let detail = format!("{:?}", nodes.iter().map(|node| node.id.0).collect::<Vec<_>>());
            let fault =
                Fault { name: format!("{kind:?}"), detail, during: began..world.now(), excuses_outage };
            world.history.borrow_mut().faults.push(fault);
            tracing::info!(?kind, "a fault ends");
        }
    }

    /// Strikes the first of `nodes`, or as many as the fault takes. `None` if it cannot be done now.
    async fn apply(&self, kind: Kind, nodes: &[Rc<Node>], lasting: Duration) -> Option<()> {
        let (switch, world) = (&self.cluster.switch, &self.cluster.world);
        let at: Vec<_> = nodes.iter().map(|node| node.address()).collect();
        match kind {
            Kind::Isolate => switch.partition(&at[..1], &at[1..]),
            Kind::Split => switch.partition(&at[..2], &at[2..]),
            Kind::Bridge => switch.partition(&at[..at.len() / 2], &at[at.len() / 2 + 1..]),
            Kind::OneWay if fastrand::bool() => {
                at[1..].iter().for_each(|&other| switch.cut_one_way(at[0], other))
            }
            Kind::OneWay => at[1..].iter().for_each(|&other| switch.cut_one_way(other, at[0])),
            Kind::Flap => {
                for _ in 0..3 {
                    switch.partition(&at[..1], &at[1..]);
                    pause(100..600).await;
                    switch.heal();
                    pause(0..200).await;
                }
                return Some(());
            }
            Kind::SlowNetwork => {
                switch.set_delay(Duration::from_millis(fastrand::u64(1..60)));
                switch.set_loss(fastrand::f64() / 5.0);
            }
            Kind::LostAnswers => world.answer_loss.set(0.3),
            Kind::ClockJump => world.clock_error_s.set(f64::from(fastrand::i32(-600..600))),
            Kind::Join => return self.join(nodes),
            Kind::Decommission => return self.decommission(nodes).await,
            Kind::HaltAll(_) => return self.with_nodes(kind, nodes, lasting).await,
            _ => return self.with_nodes(kind, &nodes[..1], lasting).await,
        }
        sleep(lasting).await;
        match kind {
            Kind::SlowNetwork => {
                switch.set_delay(Duration::ZERO);
                switch.set_loss(0.0);
            }
            Kind::LostAnswers => world.answer_loss.set(0.0),
            Kind::ClockJump => world.clock_error_s.set(0.0),
            _ => switch.heal(),
        }
        Some(())
    }

    async fn with_nodes(&self, kind: Kind, nodes: &[Rc<Node>], lasting: Duration) -> Option<()> {
        let free: Vec<_> =
            nodes.iter().filter(|node| self.busy.borrow_mut().insert(node.id)).cloned().collect();
        let done = self.strike_nodes(kind, &free, lasting).await;
        self.busy.borrow_mut().retain(|id| free.iter().all(|node| node.id != *id));
        done
    }

    async fn strike_nodes(&self, kind: Kind, nodes: &[Rc<Node>], lasting: Duration) -> Option<()> {
        let (cluster, node) = (self.cluster, nodes.first()?);
        if matches!(kind, Kind::FlippedBit | Kind::Wipe | Kind::Restore) && self.has_lost_a_copy.replace(true)
        {
            return None;
        }
        let disk = || node.disk.borrow().clone();
        match kind {
            Kind::Halt(death) | Kind::HaltAll(death) => self.while_halted(nodes, death, lasting, || ()).await,
            Kind::StuckDisk => {
                disk().stall_syncs(true);
                sleep(lasting).await;
                // Whatever it has answered meanwhile had better not have counted on those syncs.
                self.while_halted(nodes, Death::PowerCut, Duration::ZERO, || ()).await;
            }
            Kind::FailedSync => {
                node.may_fail.set(true);
                disk().fail_next_sync();
                sleep(lasting).await;
            }
            Kind::FullDisk => {
                disk().set_free_bytes(0);
                sleep(lasting).await;
                disk().set_free_bytes(u64::MAX);
            }
            Kind::FlippedBit => {
                self.while_halted(nodes, Death::Kill, lasting, || disk().flip_any_bit()).await
            }
            Kind::Wipe => {
                let wipe = || node.replace_volume(SimDisk::new(fastrand::u64(..)), None);
                self.while_halted(nodes, Death::Kill, lasting, wipe).await;
            }
            Kind::Restore => {
                let files = cluster.world.scratch.join("backup");
                let back_up = || {
                    copy_tree(&node.dir, &files);
                    node.disk.replace_with(|disk| disk.restart_process())
                };
                let backup = self.while_halted(nodes, Death::Kill, Duration::ZERO, back_up).await;
                pause(500..1500).await;
                cluster.halt(nodes, Death::Kill).await;
                node.replace_volume(backup.restart_process(), Some(&files));
                sleep(lasting).await;
                let _calm = self.calm.write().await;
                // Peers that have just been started again open their stores first.
                sleep(GREETING).await;
                cluster.boot(node);
                sleep(GREETING).await;
            }
            _ => unreachable!("{kind:?} does not strike a node"),
        }
        Some(())
    }

    async fn while_halted<T>(
        &self,
        nodes: &[Rc<Node>],
        death: Death,
        lasting: Duration,
        meddle: impl FnOnce() -> T,
    ) -> T {
        self.cluster.halt(nodes, death).await;
        let outcome = meddle();
        sleep(lasting).await;
        nodes.iter().for_each(|node| self.cluster.boot(node));
        outcome
    }

    fn join(&self, nodes: &[Rc<Node>]) -> Option<()> {
        let last = nodes.iter().map(|node| node.id.0).max()?;
        // Above the id of any founder that has gone.
        (!self.has_joined.replace(true)).then(|| self.cluster.add(NodeId(last + 5)))
    }

    /// Drains a node, after adding one if three would not be left. Node 1 stays, as the address to join by.
    async fn decommission(&self, nodes: &[Rc<Node>]) -> Option<()> {
        let (world, leaving) = (&self.cluster.world, nodes.iter().map(|node| node.id).find(|id| id.0 != 1)?);
        if nodes.len() == 3 {
            self.join(nodes)?;
            pause(300..1000).await;
        }
        let request = |broker: Arc<Broker>| async move { broker.decommission(leaving).await };
        world.ask(world.any_node(), request).await.ok().map(drop)
    }
}

fn copy_tree(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).expect("the scratch directory can be written");
    for entry in std::fs::read_dir(from).into_iter().flatten().flatten() {
        let to = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &to);
        } else {
            std::fs::copy(entry.path(), to).expect("a halted node's file can be copied");
        }
    }
}
