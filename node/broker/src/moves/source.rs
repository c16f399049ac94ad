//! The old lane's part in a move. Its leader answers.

use loglane_lanes::Machine;
use loglane_records::Offset;
use loglane_state::partition::Standing;

use super::call::{Answer, Call, Cargo, Sealed};
use crate::Broker;
use crate::data::transit;

/// About how much state goes into one answer, and so into one entry of the new lane.
const STATE_BYTES: usize = 4 << 20;
/// The same for aborted transactions, which are many for their size.
const ABORT_BYTES: usize = 256 << 10;

impl Broker {
    /// Says how far the partitions reach at the moment.
    pub(super) fn survey(&self, call: &Call) -> Option<Answer> {
        let lane = self.lane(call.old_lane())?;
        let machine = lane.lock();
        let measure = |it: &Cargo| Some(Cargo::of(machine.holding(it.id())?, it.by));
        let mut answer = Answer::new();
        answer.cargo = call.cargo.iter().filter_map(measure).collect();
        Some(answer)
    }

    /// Seals the partitions, and gives the state of as many as fit.
    pub(super) async fn seal(&self, call: &Call) -> Option<Answer> {
        let lane = self.lane(call.old_lane())?;
        let seal = self.commit_step(&lane, |leader| {
            let (machine, draft) = leader.split();
            call.cargo.iter().for_each(|it| machine.seal(draft, it.id(), it.by));
            Some(leader.term())
        });
        let term = seal.await?;

        let (machine, mut answer, mut bytes) = (lane.lock(), Answer::new(), 0);
        for it in &call.cargo {
            if machine.partitions.standing(it.id()) == Some((Standing::Sealed, it.by)) && bytes < STATE_BYTES
            {
                let partition = machine.partitions.find(it.id())?;
                let state = partition.encode();
                bytes += state.len();
                answer.cargo.push(Cargo::of(machine.holding(it.id())?, it.by));
                let (epoch, has_aborts) = (partition.epoch(term).0, !partition.aborts().is_empty());
                answer.sealed.push(Sealed { state: state.into(), epoch, has_aborts });
            }
        }
        Some(answer)
    }

    /// The next page of the coordinator's state in a sealed partition. It is empty after the last.
    pub(super) fn sealed_shard_rows(&self, call: &Call) -> Option<Answer> {
        let (lane, it) = (self.lane(call.old_lane())?, call.cargo.first()?);
        let machine = lane.lock();
        machine.partitions.standing(it.id()).filter(|standing| *standing == (Standing::Sealed, it.by))?;
        let mut answer = Answer::new();
        answer.shard_rows = machine.shards.sealed_rows(it.id(), &call.after, STATE_BYTES);
        Some(answer)
    }

    /// The next pages of a sealed partition's aborted transactions.
    pub(super) fn sealed_aborts(&self, call: &Call) -> Option<Answer> {
        let (lane, it) = (self.lane(call.old_lane())?, call.cargo.first()?);
        let machine = lane.lock();
        machine.partitions.standing(it.id()).filter(|standing| *standing == (Standing::Sealed, it.by))?;
        let aborts = machine.partitions.find(it.id())?.aborts();
        let (mut answer, mut from, mut bytes) = (Answer::new(), Offset(call.aborts_from), 0);
        while let Some((page, next)) = aborts.page_from(from) {
            if bytes >= ABORT_BYTES {
                answer.more_aborts_from = Some(from.0);
                break;
            }
            (from, bytes) = (next, bytes + page.len());
            answer.abort_pages.push(page.into());
        }
        Some(answer)
    }

    pub(super) async fn release(&self, call: &Call) -> Option<Answer> {
        let lane = self.lane(call.old_lane())?;
        let release = self.commit_step(&lane, |leader| {
            // Else a later leader with old metadata could create the partition here again, empty.
            let has_heard = leader.metadata_version() >= call.version;
            has_heard.then(|| {
                call.cargo.iter().for_each(|it| transit::draft_release(leader.split().1, it.id(), it.by));
                Answer::new()
            })
        });
        release.await
    }
}
