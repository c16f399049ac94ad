//! The coordinator's side of consumers that a node runs for a client: members, and readers from outside.

use loglane_records::{LeaderEpoch, Offset};

use crate::classic::Identity;
use crate::consumer::stream::{Attach, Attached, Caller, Mark, Refusal, Update, Updated};
use crate::coordinator::{Coordinator, check_group_id};
use crate::effects::{Reply, Waiter};
use crate::error::Error;
use crate::group::Group;
use crate::offsets::{Commit, Committer};
use crate::step::CommittedOffsets;

const OUTSIDER: Committer<'_> = Committer {
    who: Identity { member_id: "", instance_id: None, generation: -1 },
    knows_epochs: true,
    retention: None,
};

impl Coordinator<'_> {
    /// Like every answer to a stream, this one holds once all records so far are committed.
    pub fn attach(&mut self, group: &str, attach: &Attach) -> Result<Attached, Error> {
        check_group_id(group)?;
        self.with_group(group, |group, step| group.attach(attach, step))
    }

    pub fn update(&mut self, group: &str, caller: &Caller, update: &Update) -> Result<Updated, Refusal> {
        check_group_id(group)?;
        let outcome = self.with_group(group, |group, step| match group {
            Group::Consumer(group) => group.update(caller, update, step),
            Group::Classic(_) => Err(Error::UnknownMember.into()),
        });
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::NoFencing.is_on()
            && !update.commits.is_empty()
            && !outcome.as_ref().is_ok_and(|it| it.refused.is_empty())
        {
            self.commit(group, OUTSIDER, &Vec::from_iter(update.commits.iter().map(as_commit)));
            return Ok(Updated { refused: Vec::new(), ..outcome.unwrap_or_default() });
        }
        outcome
    }

    /// Answers with [`Reply::News`] once the member's node should send an update, or with
    /// [`Reply::Dismissed`].
    pub fn watch(&mut self, group: &str, caller: &Caller, waiter: Waiter) {
        self.with_group(group, |group, step| match group {
            Group::Consumer(group) => group.watch(caller, waiter, step),
            Group::Classic(_) => step.reply(waiter, Reply::News),
        });
    }

    /// Commits for a reader that is no member, with an outcome for each. Only `seeks` can lower an offset,
    /// and they come first.
    pub fn commit_outside(
        &mut self,
        group: &str,
        seeks: &[Mark],
        commits: &[Mark],
    ) -> Vec<Result<(), Error>> {
        let mut all: Vec<_> = seeks.iter().map(as_commit).collect();
        self.commit(group, OUTSIDER, &all);
        let mut offsets = CommittedOffsets::new(group, self.stored, &self.working.unapplied);
        all = Vec::from_iter(commits.iter().map(|mark| {
            let offset = match self.cx.catalog.find(&mark.topic) {
                Some(info) => offsets.raise(&mark.topic, info.serial, mark.partition, mark.offset),
                None => mark.offset,
            };
            Commit { offset: Offset(offset), ..as_commit(mark) }
        }));
        self.commit(group, OUTSIDER, &all)
    }
}

fn as_commit(mark: &Mark) -> Commit<'_> {
    Commit {
        topic: &mark.topic,
        topic_id: None,
        partition: mark.partition,
        offset: Offset(mark.offset),
        leader_epoch: LeaderEpoch(-1),
        metadata: "",
    }
}
