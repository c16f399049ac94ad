//! The steps that the new lane's leader takes. Each gives `None` if it has to be tried again.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use loglane_lanes::{Lane, Leader};
use loglane_records::{LaneId, LeaderEpoch};
use loglane_state::is_internal;
use loglane_state::metadata::{Advance, Stage, Step};
use loglane_state::partition::Standing;

use super::call::{Answer, Ask, Call, Cargo, Sealed};
use crate::Broker;
use crate::data::{DataMachine, transit};

/// How far a partition's epoch jumps at its adoption. A node that has not heard of the move goes on telling
/// clients the old lane's term, through any elections there, and clients ignore an epoch that goes back.
const EPOCH_JUMP: i32 = 1000;

/// How many partitions travel together.
const CONVOY_PARTITIONS: usize = 256;

/// The two lanes of some moves.
struct Convoy {
    from: LaneId,
    to: Lane<DataMachine>,
}

impl Convoy {
    fn call(&self, ask: Ask, cargo: &[Cargo]) -> Call {
        Call::new(ask, self.from, self.to.id(), cargo.to_vec())
    }
}

impl Broker {
    /// Takes some of the moves between two lanes further.
    pub(super) async fn drive(&self, from: LaneId, to: LaneId) -> Option<()> {
        let convoy = &Convoy { from, to: self.lane(to)? };
        let next_at = |stage| {
            let metadata = self.metadata();
            let moves = metadata.moves().filter(|(_, it)| (it.from, it.to, it.stage) == (from, to, stage));
            let cargo: Vec<_> =
                moves.take(CONVOY_PARTITIONS).map(|(partition, it)| Cargo::new(partition, it.id)).collect();
            (!cargo.is_empty()).then_some(cargo)
        };
        // A sealed partition takes no writes, so nothing else is done until it has arrived.
        if let Some(cargo) = next_at(Stage::Sealing) {
            return self.drive_handover(convoy, cargo).await;
        }
        // No handover begins across a broken link.
        self.live_leadership(from)?;
        let release = async { self.drive_release(convoy, next_at(Stage::Adopted)?).await };
        let released = release.await;
        let copy = async { self.drive_copy(convoy, next_at(Stage::Copying)?).await };
        copy.await.or(released)
    }

    async fn drive_copy(&self, convoy: &Convoy, cargo: Vec<Cargo>) -> Option<()> {
        let mut cargo = self.expect(convoy, cargo).await?;
        // The second pass leaves next to nothing for the time in which the partitions take no writes.
        for pass in [Ask::CopyAhead, Ask::CopyRest] {
            cargo = self.ask_old_leader(convoy.call(Ask::Survey, &cargo)).await?.cargo;
            self.ask_live_replicas(convoy.call(pass, &cargo)).await?;
        }
        self.advance(cargo.iter().map(|it| (it, Step::Seal))).await?;
        self.drive_handover(convoy, cargo).await
    }

    async fn expect(&self, convoy: &Convoy, cargo: Vec<Cargo>) -> Option<Vec<Cargo>> {
        let expect = self.commit_step(&convoy.to, |leader| {
            let cargo = self.at_stage(leader, cargo, Stage::Copying)?;
            let (machine, draft) = leader.split();
            for it in cargo
                .iter()
                .filter(|it| machine.partitions.standing(it.id()) != Some((Standing::Expected, it.by)))
            {
                transit::draft_expect(draft, it.id(), it.by);
            }
            Some(cargo)
        });
        expect.await
    }

    async fn drive_handover(&self, convoy: &Convoy, cargo: Vec<Cargo>) -> Option<()> {
        // A move that was cancelled just ahead of its sealing must not be sealed.
        let cargo =
            self.commit_step(&convoy.to, |leader| self.at_stage(leader, cargo, Stage::Sealing)).await?;
        let mut waiting = cargo.clone();
        waiting.retain(|it| convoy.to.lock().partitions.get(it.id()).is_none());
        if !waiting.is_empty() {
            self.adopt(convoy, &waiting).await?;
        }
        let adopted = |it: &Cargo| {
            Some(Step::Adopt { epoch_base: convoy.to.lock().partitions.get(it.id())?.epoch_base() })
        };
        self.advance(cargo.iter().filter_map(|it| Some((it, adopted(it)?)))).await
    }

    async fn adopt(&self, convoy: &Convoy, cargo: &[Cargo]) -> Option<()> {
        let sources = self.nodes_of(convoy.from)?;
        let Answer { cargo, sealed, .. } = self.ask_old_leader(convoy.call(Ask::Seal, cargo)).await?;
        let shards =
            cargo.iter().filter(|it| is_internal(it.id().topic)).map(|it| self.stow_shard(convoy, it));
        let (copied, stowed) =
            tokio::join!(self.ask_majority(convoy.call(Ask::CopyRest, &cargo)), join_all(shards));
        stowed.into_iter().chain([copied]).collect::<Option<()>>()?;

        let aborts = cargo.iter().zip(&sealed).filter(|(_, sealed)| sealed.has_aborts);
        join_all(aborts.map(|(it, _)| self.stow_aborts(convoy, it)))
            .await
            .into_iter()
            .collect::<Option<()>>()?;

        let adopt = self.commit_step(&convoy.to, |leader| {
            // No replica could ever get the records of a topic that has been deleted meanwhile.
            self.at_stage(leader, cargo.clone(), Stage::Sealing).filter(|left| left.len() == cargo.len())?;
            let term = LeaderEpoch::from(leader.term()).0;
            leader.require(cargo.iter().map(Cargo::holding), convoy.from, &sources);
            for (it, Sealed { state, epoch, .. }) in cargo.iter().zip(sealed) {
                let epoch_base = (epoch.saturating_add(EPOCH_JUMP) - term).max(1);
                transit::draft_adopt(leader.split().1, it.id(), it.by, state, epoch_base);
            }
            Some(())
        });
        adopt.await?;
        tracing::info!(count = cargo.len(), from = %convoy.from, to = %convoy.to.id(), "moved partitions between lanes");
        Some(())
    }

    async fn stow_shard(&self, convoy: &Convoy, it: &Cargo) -> Option<()> {
        let mut call = convoy.call(Ask::ShardRows, std::slice::from_ref(it));
        loop {
            let rows = self.ask_old_leader(call.clone()).await?.shard_rows;
            let Some(last) = rows.last() else { return Some(()) };
            call.after = last.key.clone();
            let stow = self.commit_step(&convoy.to, |leader| {
                transit::draft_stow(leader.split().1, it.id(), it.by, rows);
                Some(())
            });
            stow.await?;
        }
    }

    async fn stow_aborts(&self, convoy: &Convoy, it: &Cargo) -> Option<()> {
        let mut call = convoy.call(Ask::Aborts, std::slice::from_ref(it));
        loop {
            let Answer { abort_pages, more_aborts_from, .. } = self.ask_old_leader(call.clone()).await?;
            let stow = self.commit_step(&convoy.to, |leader| {
                for page in abort_pages {
                    transit::draft_stow_aborts(leader.split().1, it.id(), it.by, page);
                }
                Some(())
            });
            stow.await?;
            let Some(from) = more_aborts_from else { return Some(()) };
            call.aborts_from = from;
        }
    }

    async fn drive_release(&self, convoy: &Convoy, cargo: Vec<Cargo>) -> Option<()> {
        self.ask_live_replicas(convoy.call(Ask::Secure, &cargo)).await?;
        let mut release = convoy.call(Ask::Release, &cargo);
        release.version = self.metadata().lane(convoy.from)?.changed;
        self.ask_old_leader(release).await?;
        self.advance(cargo.iter().map(|it| (it, Step::End))).await
    }

    /// Those of `cargo` whose moves are at `stage`, if there are any and this node's metadata is no older
    /// than what the lane has followed. An older one might name a topic that the lane has since deleted.
    fn at_stage(
        &self,
        leader: &Leader<'_, DataMachine>,
        mut cargo: Vec<Cargo>,
        stage: Stage,
    ) -> Option<Vec<Cargo>> {
        let metadata = self.metadata();
        cargo.retain(|it| {
            metadata.move_of(it.id()).is_some_and(|known| (known.id, known.stage) == (it.by, stage))
        });
        (metadata.version() >= leader.metadata_version() && !cargo.is_empty()).then_some(cargo)
    }

    async fn advance(&self, steps: impl Iterator<Item = (&Cargo, Step)>) -> Option<()> {
        let steps: Vec<_> = steps.map(|(it, step)| Advance { partition: it.id(), id: it.by, step }).collect();
        if steps.is_empty() {
            return None;
        }
        self.advance_moves(steps).await;
        Some(())
    }

    async fn ask_old_leader(&self, call: Call) -> Option<Answer> {
        if let Some(led) = self.live_leadership(call.old_lane()) {
            return self.ask(led.leader, &call).await;
        }
        // Only its peers hear that a node leads, so one behind a broken link has to be found by asking.
        for node in self.nodes_of(call.old_lane())?.into_iter().filter(|node| !self.host.is_alive(*node)) {
            if let Some(answer) = self.ask(node, &call).await {
                return Some(answer);
            }
        }
        None
    }

    /// Succeeds if every live replica of the new lane does, and they are a majority.
    async fn ask_live_replicas(&self, call: Call) -> Option<()> {
        let replicas = self.nodes_of(call.new_lane())?;
        let live = replicas.iter().filter(|node| self.host.is_alive(**node));
        let answers = join_all(live.map(|node| self.ask(*node, &call))).await;
        (answers.len() > replicas.len() / 2 && answers.iter().all(Option::is_some)).then_some(())
    }

    /// Succeeds as soon as a majority of the new lane has, with this node in it.
    async fn ask_majority(&self, call: Call) -> Option<()> {
        let (replicas, call) = (self.nodes_of(call.new_lane())?, &call);
        let ask = |&node| async move { self.ask(node, call).await.map(|_| node) };
        let (mut answers, mut done) = (replicas.iter().map(ask).collect::<FuturesUnordered<_>>(), Vec::new());
        while done.len() <= replicas.len() / 2 || !done.contains(&self.node_id()) {
            done.extend(answers.next().await?);
        }
        Some(())
    }
}
