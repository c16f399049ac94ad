//! The schedule of faults.
//!
//! A run is a series of episodes. Each has one fault, or several of different classes that overlap, and then all is
//! mended. The seed decides every episode; only who leads what, and how long recovery takes, differ between runs.

mod host;
mod network;
mod reshape;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::cluster::{NodeId, set_clock};
use crate::plan::{Plan, name};
use crate::run::Run;
use crate::wire::Wire;
use crate::{shell, survey, workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Fault {
    /// Splits the nodes into a majority and a minority.
    Partition,
    /// Cuts every node from every other.
    PartitionAll,
    /// Cuts a partition's leader from the other nodes. Clients still reach it.
    IsolateLeader,
    /// The same for a group's coordinator.
    IsolateCoordinator,
    /// Two halves that cannot talk, and one node that talks to both.
    Bridge,
    /// A node can send to the others but not hear them, or the reverse.
    OneWay,
    /// A node is cut off and let back, again and again.
    Flapping,
    /// A node loses up to 30% of its packets.
    PacketLoss,
    /// Clients cannot reach some nodes.
    CutClients,
    /// Some nodes hear the clients, but their answers are lost.
    LoseAnswers,
    /// SIGKILL for a minority.
    Kill,
    KillAll,
    /// SIGSTOP for a minority.
    Pause,
    /// SIGTERM for each node in turn.
    RollingRestart,
    /// Some nodes lose all that they had not synced.
    PowerLoss,
    PowerLossAll,
    /// A running node's file system fails every call.
    FailingSync,
    /// Some nodes have little or no free space.
    FullDisk,
    FlipBits,
    TruncateFile,
    WipeDisk,
    /// A node comes back with an older copy of its disk.
    RestoreDisk,
    /// A member of each group stalls for longer than its session, then goes on as if it had not.
    PauseConsumer,
    /// Every node's wall clock is off by its own amount, up to 50 minutes.
    ClockSkew,
    /// One node's wall clock leaps back and forth.
    ClockJump,
    /// Partitions are given other replicas.
    Move,
    Join,
    Decommission,
}

/// Faults of one class would undo one another, so an episode has one of each at most.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Network,
    Host,
    Consumer,
    Clock,
    Reshape,
}

impl Fault {
    fn class(self) -> Class {
        use Fault::*;
        match self {
            Partition | PartitionAll | IsolateLeader | IsolateCoordinator | Bridge | OneWay | Flapping
            | PacketLoss | CutClients | LoseAnswers => Class::Network,
            Kill | KillAll | Pause | RollingRestart | PowerLoss | PowerLossAll | FailingSync | FullDisk
            | FlipBits | TruncateFile | WipeDisk | RestoreDisk => Class::Host,
            PauseConsumer => Class::Consumer,
            ClockSkew | ClockJump => Class::Clock,
            Move | Join | Decommission => Class::Reshape,
        }
    }

    pub fn bends_clocks(self) -> bool {
        self.class() == Class::Clock
    }

    /// Kafka's nodes are its controller quorum here, which is fixed.
    pub fn applies_to_kafka(self) -> bool {
        !matches!(self, Self::Join | Self::Decommission)
    }

    /// Whether it destroys a copy of synced data.
    fn destroys(self) -> bool {
        matches!(self, Self::FlipBits | Self::TruncateFile | Self::WipeDisk | Self::RestoreDisk)
    }

    /// A node that has lost synced writes unawares learns it from the peers that saw them. With those out of reach,
    /// no protocol could keep the data, so such faults are not mixed with those that cut links or change peers.
    fn mixes_with(self, other: Self) -> bool {
        let hides = |silent: Self, other: Self| {
            silent.destroys()
                && match other.class() {
                    Class::Network => silent != Self::WipeDisk,
                    class => class == Class::Reshape,
                }
        };
        self.class() != other.class() && !hides(self, other) && !hides(other, self)
    }
}

/// Deals the faults of each episode. Every fault leads an episode before any leads a second.
struct Schedule<'a> {
    plan: &'a Plan,
    random: Rng,
    deck: Vec<Fault>,
}

impl Schedule<'_> {
    fn next(&mut self) -> (Vec<Fault>, Rng) {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.plan.faults);
            self.random.shuffle(&mut self.deck);
        }
        let mut faults: Vec<_> = self.deck.pop().into_iter().collect();
        for _ in 0..if self.plan.alone { 0 } else { self.random.u8(..3) } {
            let fitting =
                self.plan.faults.iter().filter(|other| faults.iter().all(|fault| fault.mixes_with(**other)));
            faults.extend(self.random.choice(fitting.copied().collect::<Vec<_>>()));
        }
        (faults, self.random.fork())
    }
}

/// Injects faults for the plan's duration, and returns whether the cluster recovered from them all.
pub async fn strike(run: &Run) -> Result<bool> {
    let plan = &run.plan;
    let mut schedule = Schedule { plan, random: Rng::with_seed(plan.seed), deck: Vec::new() };
    let mut rotten = None;
    let end = run.recorder.now() + plan.duration;
    while run.recorder.now() < end {
        let (faults, mut random) = schedule.next();
        // One copy at a time: a cluster that is still healing has none to spare.
        let needs_health =
            plan.alone || faults.iter().any(|fault| fault.destroys() || fault.class() == Class::Reshape);
        if needs_health && !heals(run).await {
            return Ok(false);
        }
        let mut strikes = Vec::new();
        for fault in faults {
            strikes.push(Strike::aim(run, fault, random.fork(), &mut rotten).await);
        }
        let impaired: BTreeSet<_> = strikes.iter().flat_map(Strike::impaired).collect();
        let excused = impaired.len() > plan.tolerance();
        let sound = try_join_all(strikes.into_iter().map(|strike| strike.carry_out(excused))).await?;

        run.cluster.clear_away().await?;

        // The checker judges how long this takes. Here it only must not be for ever.
        let mended = run.recorder.now();
        let served = shell::retry(plan.patience(), || async {
            workload::served_since(run, mended)?;
            // A node that is still starting would be one more victim of the next episode.
            run.cluster.all_ready().await
        })
        .await;
        if !run.expect("the cluster did not recover", served) || sound.contains(&false) {
            return Ok(false);
        }
        sleep(Duration::from_millis(random.u64(..1000))).await;
    }
    Ok(heals(run).await)
}

async fn heals(run: &Run) -> bool {
    run.expect("the cluster did not heal", shell::retry(run.plan.patience(), || survey::healed(run)).await)
}

/// A fault with its victims.
struct Strike<'a> {
    run: &'a Run,
    fault: Fault,
    victims: Vec<NodeId>,
    /// The other members.
    rest: Vec<NodeId>,
    random: Rng,
    /// No service is promised during this episode.
    excused: bool,
    /// What was done, beyond the fault's name and victims.
    detail: String,
    /// All that the fault waited for came about.
    sound: bool,
}

impl<'a> Strike<'a> {
    /// Damage to files can lie unnoticed, so all of it goes to one node, `rotten`.
    async fn aim(run: &'a Run, fault: Fault, mut random: Rng, rotten: &mut Option<NodeId>) -> Self {
        use Fault::*;
        let mut members = run.cluster.members();
        random.shuffle(&mut members);
        let (anyone, mut wire) = (members[0], Wire::default());
        let first = match fault {
            IsolateLeader => wire.leader(anyone, workload::QUEUE.name, 0).await.ok(),
            IsolateCoordinator => wire.coordinator(anyone, workload::REGISTER_GROUP).await.ok(),
            FlipBits | TruncateFile => *rotten,
            _ => None,
        };
        members.sort_by_key(|&member| Some(member) != first);
        if matches!(fault, FlipBits | TruncateFile) {
            *rotten = Some(members[0]);
        }
        let count = match fault {
            Partition | Bridge => (members.len() - 1) / 2,
            Kill | Pause => random.usize(1..=run.plan.tolerance()),
            CutClients | LoseAnswers | PowerLoss => random.usize(1..members.len()),
            FullDisk => random.usize(1..=members.len()),
            PartitionAll | KillAll | RollingRestart | PowerLossAll | ClockSkew => members.len(),
            PauseConsumer | Move | Join | Decommission => 0,
            _ => 1,
        };
        let rest = members.split_off(count);
        Self {
            run,
            fault,
            victims: members,
            rest,
            random,
            excused: false,
            detail: String::new(),
            sound: true,
        }
    }

    /// The nodes that service must do without. Where it is not promised at all, that is every node.
    fn impaired(&self) -> Vec<NodeId> {
        const ONE_AT_A_TIME: NodeId = 0;
        match self.fault {
            Fault::CutClients | Fault::LoseAnswers | Fault::FullDisk => self.run.cluster.members(),
            Fault::RollingRestart => vec![ONE_AT_A_TIME],
            fault if matches!(fault.class(), Class::Network | Class::Host) => self.victims.clone(),
            _ => Vec::new(),
        }
    }

    async fn carry_out(mut self, excused: bool) -> Result<bool> {
        self.excused = excused;
        sleep(Duration::from_millis(self.random.u64(..1500))).await;
        let (recorder, name) = (&self.run.recorder, name(&self.fault));
        recorder.say(format_args!("FAULT {name} {:?}", self.victims));
        let start = recorder.now();
        match self.fault.class() {
            Class::Network => self.cut().await?,
            Class::Host => self.harm().await?,
            Class::Consumer => self.pause_consumer().await,
            Class::Clock => self.bend_clocks().await?,
            Class::Reshape => self.reshape().await?,
        }
        let victims =
            if self.victims.is_empty() { String::new() } else { format!("nodes {:?} ", self.victims) };
        let detail = (victims + &self.detail).trim().to_owned();
        recorder.say(format_args!("MENDED {name} {detail}"));
        // Waiting for a move to end excuses nothing.
        let excuses_outage = excused && !self.impaired().is_empty();
        recorder.fault(loglane_checkers::Fault {
            name,
            detail,
            during: start..recorder.now(),
            excuses_outage,
        });
        Ok(self.sound)
    }

    /// Lets a fault last for some seconds. If service is promised in spite of it, it lasts until there is service, or
    /// until the checker will say that there was none.
    async fn hold(&mut self) {
        let since = self.run.recorder.now();
        sleep(Duration::from_millis(self.random.u64(3500..7000))).await;
        if !self.excused {
            let served = || async { workload::served_since(self.run, since) };
            _ = shell::retry(self.run.plan.recovery, served).await;
        }
    }

    async fn pause_consumer(&mut self) {
        self.run.consumer_paused.store(true, std::sync::atomic::Ordering::Relaxed);
        sleep(workload::SESSION * 2).await;
        self.run.consumer_paused.store(false, std::sync::atomic::Ordering::Relaxed);
    }

    async fn bend_clocks(&mut self) -> Result<()> {
        // Beyond an hour a node rightly refuses records from its future.
        const FURTHEST: i32 = 50 * 60;
        for _ in 0..if self.fault == Fault::ClockJump { 5 } else { 1 } {
            for &victim in &self.victims {
                let seconds = self.random.i32(-FURTHEST..=FURTHEST) >> self.random.u8(..10);
                self.detail += &format!("{seconds:+} s ");
                set_clock(victim, seconds)?;
            }
            sleep(Duration::from_millis(1200)).await;
        }
        if self.fault == Fault::ClockSkew {
            self.hold().await;
        }
        self.victims.iter().try_for_each(|&victim| set_clock(victim, 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn episodes(seed: u64) -> Vec<Vec<Fault>> {
        let plan = Plan::example(seed);
        let mut schedule = Schedule { plan: &plan, random: Rng::with_seed(seed), deck: Vec::new() };
        plan.faults.iter().map(|_| schedule.next().0).collect()
    }

    #[test]
    fn a_seed_deals_every_fault_and_always_alike() {
        assert_eq!(episodes(1), episodes(1));
        assert_ne!(episodes(1), episodes(2));
        assert!(
            Fault::value_variants().iter().all(|fault| episodes(1).iter().any(|faults| faults[0] == *fault))
        );
    }

    #[test]
    fn a_restored_node_can_always_reach_its_peers() {
        for faults in (0..50).flat_map(episodes).filter(|faults| faults.contains(&Fault::RestoreDisk)) {
            assert!(faults.iter().all(|fault| fault.class() != Class::Network), "{faults:?}");
        }
    }
}
