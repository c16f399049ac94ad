//! A group of either kind: which rules a request goes to, and when the group changes its kind.

use std::sync::Arc;
use std::time::Instant;

use crate::admin::Listing;
use crate::classic::{self, Identity, Join, Leaver, Sync};
use crate::consumer::stream::{Attach, Attached};
use crate::consumer::{self, Admission, Heartbeat, Standing};
use crate::effects::{Reply, Waiter};
use crate::error::Error;
use crate::record::Part;
use crate::step::Step;
use crate::view::View;

pub(crate) enum Group {
    Classic(Box<classic::Group>),
    Consumer(Box<consumer::Group>),
}

/// Calls a method that both kinds have.
macro_rules! either {
    ($group:expr, $it:ident => $call:expr) => {
        match $group {
            Group::Classic($it) => $call,
            Group::Consumer($it) => $call,
        }
    };
}

impl Group {
    /// Builds the group from its records. One without any is an empty classic group.
    pub fn resume(id: Arc<str>, step: &mut Step<'_>) -> Self {
        if step.log.part(&id, &Part::Epoch).is_some() {
            return Self::Consumer(Box::new(consumer::Group::resume(id, step)));
        }
        let value = step.last_classic(&id).unwrap_or_default();
        Self::Classic(classic::Group::resume(id, value, step).into())
    }

    pub fn id(&self) -> &Arc<str> {
        either!(self, it => it.id())
    }

    pub fn is_empty(&self) -> bool {
        either!(self, it => it.is_empty())
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        either!(self, it => it.next_deadline())
    }

    pub fn listing(&self) -> Listing {
        either!(self, it => it.listing())
    }

    pub fn view(&self, step: &Step<'_>) -> View {
        either!(self, it => it.view(step))
    }

    pub fn expire(&mut self, step: &mut Step<'_>) {
        either!(self, it => it.expire(step))
    }

    pub fn leave(&mut self, leavers: &[Leaver<'_>], step: &mut Step<'_>) -> Vec<Result<(), Error>> {
        either!(self, it => it.leave(leavers, step))
    }

    pub fn evict(&mut self, name: &str, step: &mut Step<'_>) -> Result<(), Error> {
        either!(self, it => it.evict(name, step))
    }

    pub fn fence_all(&mut self, step: &mut Step<'_>) -> Vec<Arc<str>> {
        either!(self, it => it.fence_all(step))
    }

    /// Makes the group ready to be deleted, unless it has members.
    pub fn dissolve(&mut self) -> Result<(), Error> {
        if !self.is_empty() {
            return Err(Error::NonEmptyGroup);
        }
        either!(self, it => it.withdraw_invitations());
        Ok(())
    }

    pub fn join(&mut self, mut join: Join<'_>, waiter: Waiter, step: &mut Step<'_>) -> Result<(), Error> {
        join.check(step.cx.config)?;
        match self {
            Self::Classic(group) => group.join(join, waiter, step)?,
            Self::Consumer(group) if group.is_empty() => {
                let value = group.downgraded(step);
                let record = value.encode();
                let mut classic = classic::Group::resume(group.id().clone(), value, step);
                classic.join(join, waiter, step)?;
                group.erase(step);
                step.log.write(classic.id(), Part::Classic, record);
                *self = Self::Classic(classic.into());
            }
            Self::Consumer(group) => {
                let reply = group.classic_join(&join, step)?;
                step.reply(waiter, reply);
            }
        }
        Ok(())
    }

    pub fn sync(&mut self, sync: Sync<'_>, waiter: Waiter, step: &mut Step<'_>) -> Result<(), Error> {
        match self {
            Self::Classic(group) => group.sync(sync, waiter, step),
            Self::Consumer(group) => group.classic_sync(&sync, step).map(|reply| step.reply(waiter, reply)),
        }
    }

    pub fn heartbeat(&mut self, who: Identity<'_>, step: &mut Step<'_>) -> Result<(), Error> {
        match self {
            Self::Classic(group) => group.heartbeat(who, step),
            Self::Consumer(group) => group.classic_heartbeat(who, step),
        }
    }

    pub fn consumer_heartbeat(
        &mut self,
        beat: &Heartbeat<'_>,
        step: &mut Step<'_>,
    ) -> Result<Standing, Error> {
        match self {
            _ if beat.member_epoch == 0 => self.enter(
                step,
                |group, step| group.check(beat, step),
                |group, admission, step| group.heartbeat(admission, beat, step),
            ),
            Self::Consumer(group) => Ok(group.heartbeat(group.check(beat, step)?, beat, step)),
            // Losing this very member may be what made the group classic. Clients take an unknown group for
            // fatal, but join again as an unknown member.
            // Only a group that once was a consumer group has a record of its topics.
            Self::Classic(group) if step.log.part(group.id(), &Part::Topics).is_some() => {
                Err(Error::UnknownMember)
            }
            Self::Classic(_) => Err(Error::OtherKind("there is no consumer group of this id")),
        }
    }

    pub fn attach(&mut self, attach: &Attach, step: &mut Step<'_>) -> Result<Attached, Error> {
        self.enter(
            step,
            |group, step| group.check_attach(attach, step),
            |group, admission, step| group.attach(admission, attach, step),
        )
    }

    /// Lets a member in that needs a consumer group. A classic group becomes one if the member passes.
    fn enter<T>(
        &mut self,
        step: &mut Step<'_>,
        check: impl FnOnce(&consumer::Group, &Step<'_>) -> Result<Admission, Error>,
        admit: impl FnOnce(&mut consumer::Group, Admission, &mut Step<'_>) -> T,
    ) -> Result<T, Error> {
        let answer = match self {
            Self::Consumer(group) => {
                let admission = check(group, step)?;
                admit(group, admission, step)
            }
            Self::Classic(classic) => {
                let mut group = consumer::Group::upgraded(classic, step)?;
                let admission = check(&group, step)?;
                let joining = classic.hand_over_waiters(step);
                step.log.erase(classic.id(), Part::Classic);
                group.store(step);
                let answer = admit(&mut group, admission, step);
                for (id, waiter) in joining {
                    let reply = group.finish_join(&id, step).unwrap_or_else(Reply::Refused);
                    step.reply(waiter, reply);
                }
                *self = Self::Consumer(Box::new(group));
                answer
            }
        };
        step.lift_fence(self.id());
        Ok(answer)
    }

    pub fn advance_streams(&mut self, step: &mut Step<'_>) {
        if let Self::Consumer(group) = self {
            group.advance_streams(step);
        }
    }

    /// Makes a consumer group classic again once only classic members are left.
    pub fn downgrade_if_due(&mut self, step: &mut Step<'_>) {
        let Self::Consumer(group) = self else { return };
        if group.is_due_for_downgrade(step) {
            let value = group.downgraded(step);
            group.erase(step);
            step.log.write(group.id(), Part::Classic, value.encode());
            *self = Self::Classic(classic::Group::resume(group.id().clone(), value, step).into());
        }
    }
}
