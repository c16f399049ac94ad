//! All that a stream member says once it is attached: progress, commits, seeks, releases and its going.

use std::collections::BTreeMap;
use std::sync::Arc;

use loglane_records::Offset;

use super::{Caller, Exit, Interest, Mark, Refusal, Update, Updated};
use crate::MIN_PATIENCE;
use crate::consumer::Group;
use crate::consumer::heartbeat::Admission;
use crate::effects::Reply;
use crate::error::Error;
use crate::history::Cause;
use crate::record::{MAX_WRITE_BYTES, offset_record_bytes};
use crate::step::Step;

impl Group {
    pub fn update(
        &mut self,
        caller: &Caller,
        update: &Update,
        step: &mut Step<'_>,
    ) -> Result<Updated, Refusal> {
        let id = self.stream_of(caller)?;
        let written = update.commits.iter().chain(&update.seeks);
        if written.map(|it| offset_record_bytes(&self.id, &it.topic, "")).sum::<usize>() > MAX_WRITE_BYTES / 2
        {
            return Err(Error::TooManyOffsets.into());
        }
        if let Some(interest) = &update.interest {
            self.resubscribe(&id, interest, step)?;
        }
        if let Some(plan) = &update.plan
            && let Err(fault) = self.take_plan(&id, plan, step)
        {
            self.expel(&id, Cause::Evicted, step);
            return Err(Refusal::BadPlan(fault));
        }
        self.acknowledge(&id, update.acknowledged.iter().chain(&update.commits), step);
        let refused = self.commit_marks(&id, &update.commits, step);
        self.seek_marks(&id, &update.seeks, step);
        let current = &self.members.present(&id).current;
        if !current.revoking.is_empty() && update.released == Some(current.stream.revocations) {
            let kept = current.assigned.keys().copied().collect();
            self.move_stream(&id, Some(kept), step);
        }
        self.keep_time(&id, update.is_busy, step);
        if update.exit.is_some() {
            self.end_stream(&id, update.exit(), step);
            return Ok(Updated { refused, holdings: None });
        }
        self.advance_streams(step);
        let is_due = update.wants_holdings || !self.members.present(&id).feed.is_informed;
        Ok(Updated {
            refused,
            holdings: (is_due && caller.stream.is_some()).then(|| self.holdings(&id, step)),
        })
    }

    fn resubscribe(&mut self, id: &Arc<str>, interest: &Interest, step: &mut Step<'_>) -> Result<(), Error> {
        let details = interest.applied_to(self.members.present(id).details.clone(), step.cx.config)?;
        let admission = Admission { id: id.clone(), place: Some(id.clone()), details: Some(details) };
        self.check_room(&admission, step)?;
        self.admit(admission, false, step);
        Ok(())
    }

    pub(super) fn acknowledge<'a>(
        &mut self,
        id: &str,
        marks: impl IntoIterator<Item = &'a Mark>,
        step: &Step<'_>,
    ) {
        let member = self.members.present(id);
        for mark in marks {
            if let Some(partition) = member.current.owned(mark, step)
                && member.current.stream.acknowledged.get(&partition) < Some(&mark.offset)
            {
                member.current.stream.acknowledged.insert(partition, mark.offset);
                member.feed.progress_by = None;
            }
        }
    }

    /// Returns the places of those that are refused.
    fn commit_marks(&mut self, id: &str, marks: &[Mark], step: &mut Step<'_>) -> Vec<u32> {
        if marks.is_empty() {
            return Vec::new();
        }
        let current = &self.members.present(id).current;
        let (mut highest, mut refused) = (BTreeMap::new(), Vec::new());
        for (place, mark) in (0..).zip(marks) {
            if current.owned(mark, step).is_some() {
                let offset = highest.entry((&*mark.topic, mark.partition)).or_insert(mark.offset);
                *offset = mark.offset.max(*offset);
            } else {
                refused.push(place);
            }
        }
        let offsets = step.committed_offsets(&self.id);
        let rises = highest.into_iter().filter_map(|((topic, partition), offset)| {
            let info = step.cx.catalog.find(topic)?;
            (offsets.get(topic, info.serial, partition) < Some(offset))
                .then_some((topic, info, partition, offset))
        });
        for (topic, info, partition, offset) in rises.collect::<Vec<_>>() {
            step.set_offset(&self.id, topic, info, partition, Offset(offset));
        }
        refused
    }

    fn seek_marks(&mut self, id: &str, marks: &[Mark], step: &mut Step<'_>) {
        let (member, mut has_moved) = (self.members.present(id), false);
        for mark in marks {
            if let Some(partition) = member.current.owned(mark, step)
                && let Some(info) = step.cx.catalog.find(&mark.topic)
            {
                member.current.renew_ownership(partition);
                step.set_offset(&self.id, &mark.topic, info, mark.partition, Offset(mark.offset));
                has_moved = true;
            }
        }
        if has_moved {
            member.feed.progress_by = None;
            member.store_current(&self.id, step);
            member.feed.announce(step);
        }
    }

    /// Renews the session. The processing timeout runs on unless there was progress.
    fn keep_time(&mut self, id: &str, is_busy: Option<bool>, step: &Step<'_>) {
        let member = self.members.present(id);
        if let (Some(is_busy), Some(stream)) = (is_busy, &member.details.stream) {
            let fresh = step.cx.now.instant + stream.processing_timeout.max(MIN_PATIENCE);
            member.feed.progress_by = is_busy.then(|| member.feed.progress_by.unwrap_or(fresh));
        }
        member.renew_session(&self.id, &mut self.timers, step);
    }

    fn end_stream(&mut self, id: &Arc<str>, exit: Exit, step: &mut Step<'_>) {
        let member = self.members.present(id);
        member.feed.is_detached = true;
        member.feed.wake(Reply::News, step);
        match exit {
            Exit::Detach => member.store_current(&self.id, step),
            Exit::Stop if member.details.instance_id.is_some() => {
                member.feed.progress_by = None;
                self.excuse(id, step);
            }
            Exit::Stop | Exit::Leave => self.expel(id, Cause::Left, step),
            Exit::Silent => self.expel(id, Cause::SessionExpired, step),
        }
    }
}
