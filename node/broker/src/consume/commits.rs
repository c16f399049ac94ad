//! Commits, and the errands that carry them and everything else to the coordinator.

use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use super::consumer::BEAT;
use super::desk::Answer;
use super::link::{Errand, Heard, Receipt};
use super::track::Key;
use super::{Consumer, Event, Fault, FaultKind, Mark};

/// How soon the coordinator hears of an acknowledgement, which is how much a resumed stream may repeat if
/// its node dies.
const REPORT_DELAY: Duration = Duration::from_millis(100);

impl Consumer {
    pub(super) fn commit(&mut self, id: u64, mut marks: Vec<Mark>) -> Result<(), Fault> {
        if self.link.is_none() {
            return Err(Fault::invalid("commit", "the consumer has no group"));
        }
        self.acknowledge(&marks);
        if marks.is_empty() {
            marks = self.uncommitted();
        }
        // A member's epochs are for its coordinator to judge.
        let is_stale = |mark: &mut Mark| {
            !self.is_member() && self.tracks.get(&Key::of(mark)).is_none_or(|track| track.epoch != mark.epoch)
        };
        let refused = marks.extract_if(.., is_stale).map(|mark| Fault::not_owner().at(mark)).collect();
        let count = marks.len();
        if let Some(errand) = self.add_commits(marks) {
            let end = errand.update.commits.len();
            errand.receipts.push(Receipt { id, places: end - count..end, refused });
        }
        Ok(())
    }

    fn uncommitted(&self) -> Vec<Mark> {
        self.tracks.iter().filter_map(|(key, track)| track.uncommitted(key)).collect()
    }

    /// Commits what is acknowledged, if the mode says so.
    pub(super) fn commit_automatically(&mut self) {
        let marks = self.options.auto_commit.map(|_| self.uncommitted()).unwrap_or_default();
        if !marks.is_empty() {
            self.add_commits(marks);
        }
    }

    /// Commits what is acknowledged of a partition that the consumer gives up, if the mode says so.
    pub(super) fn hand_back(&mut self, key: &Key) {
        if let Some(mark) = self.options.auto_commit.and_then(|_| self.tracks.get(key)?.uncommitted(key)) {
            self.add_commits(vec![mark]);
        }
        self.drop_track(key);
    }

    pub(super) fn add_commits(&mut self, marks: Vec<Mark>) -> Option<&mut Errand> {
        let link = self.link.as_mut()?;
        let may_rewind = |mark: &&Mark| {
            self.tracks.get_mut(&Key::of(mark)).is_some_and(|track| mem::take(&mut track.may_rewind))
        };
        let rewinds: Vec<_> = marks.iter().filter(may_rewind).cloned().collect();
        // An errand's seeks come before its commits, so those from before the seek must go first.
        if !rewinds.is_empty() && link.has_waiting() {
            link.push(Errand::default());
        }
        let errand = link.for_commits();
        errand.update.seeks.extend(rewinds);
        errand.update.commits.extend(marks);
        Some(errand)
    }

    pub(super) fn report_soon(&mut self) {
        self.beat_at = self.beat_at.min(Instant::now() + REPORT_DELAY);
    }

    /// Sees to it that an update goes out.
    pub(super) fn beat(&mut self) {
        self.beat_at = Instant::now() + BEAT.min(self.session_timeout / 4);
        if let Some(link) =
            self.link.as_mut().filter(|link| link.is_member() && !link.has_waiting() && !self.is_ending)
        {
            link.push(Errand::default());
        }
    }

    pub(super) fn send_errand(&mut self) {
        let Some(mut errand) = self.link.as_mut().and_then(|link| link.due()) else { return };
        if self.is_member() {
            self.report(&mut errand.update);
        }
        if let Some(moving) = &mut errand.moving {
            errand.update.seeks = self.seeks_of(moving);
        }
        self.link.as_mut().expect("the errand came from it").send(errand);
    }

    pub(super) fn hear(&mut self, heard: Heard) {
        match heard {
            Heard::Done(done) => self.finish_errand(done.0, done.1),
            Heard::News => self.beat(),
            Heard::Lost(loss) => self.lose(loss),
            Heard::Failed(fault) => self.end(Err(fault)),
        }
    }

    fn finish_errand(&mut self, Errand { update, receipts, moving }: Errand, mut answer: Answer) {
        for (_, mark) in (0..).zip(&update.commits).filter(|(place, _)| !answer.refused.contains_key(place)) {
            if let Some(track) = self.tracks.get_mut(&Key::of(mark)).filter(|it| it.epoch == mark.epoch) {
                track.committed = track.committed.max(Some(mark.offset));
            }
        }
        for Receipt { id, places, mut refused } in receipts {
            let faults = places.filter_map(|place| Some((place, answer.refused.remove(&(place as u32))?)));
            refused.extend(faults.map(|(place, fault)| fault.at(update.commits[place].clone())));
            self.emit(Event::Committed { id, refused });
        }
        // Nobody waits for an automatic commit, so this is the only way to say that none will be made.
        if let Some(fault) = answer.refused.into_values().find(|it| it.kind() == FaultKind::GroupNotEmpty) {
            return self.end(Err(fault));
        }
        if update.exit.is_some() {
            return self.exited(update.exit());
        }
        if let Some(plan) = update.plan {
            self.membership.plan_asked.take_if(|epoch| *epoch == plan.epoch);
        }
        if let Some(holdings) = answer.holdings {
            self.hold(holdings);
        }
        if let Some(moving) = moving {
            self.finish_stored_move(moving, &update.seeks);
        }
    }
}
