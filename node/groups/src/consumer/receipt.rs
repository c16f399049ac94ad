//! What a member is known to have heard. Answers get lost, as librdkafka drops any that takes longer than the
//! heartbeat interval, and then three habits of clients matter:
//!
//! - The next heartbeat need not show the loss. So an assignment is repeated until it is reported back.
//! - A report may be older than an assignment that the client is about to take up. It then proves no release.
//! - An assignment equal to the one that a client has gets no report. So a partition is not taken back before
//!   the member has heard that it got it.
//!
//! No report is awaited on a topic that the member no longer subscribes to: it may never learn that one's name.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::messages::JOIN;
use super::{Group, Heartbeat, Partition};
use crate::step::Step;

/// How long a member that has dropped a topic may change its subscription further before it must act.
const GRACE: Duration = Duration::from_millis(100);

/// The leader's own knowledge, which is not stored.
#[derive(Clone, Copy, Default)]
pub(super) struct Receipt {
    gains: Gains,
    /// The member has reported exactly its assignment.
    pub is_confirmed: bool,
    /// Until then the member is told nothing new, unless it reports.
    grace_ends: Option<Instant>,
}

/// How far the news of the partitions that a member was given has come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Gains {
    /// A heartbeat with this epoch, if there is one, will show that it has arrived.
    Sent(Option<i32>),
    #[default]
    Heard,
    Reported,
}

impl Group {
    /// Lets an application finish a burst of changes to its subscription. If librdkafka unsubscribes and
    /// subscribes while it is giving partitions up, it leaves the group and never joins again.
    pub(super) fn holds_back_news(&mut self, id: &str, beat: &Heartbeat<'_>, step: &Step<'_>) -> bool {
        let (member, now) = (self.members.present(id), step.cx.now.instant);
        let is_dropped = |it: &Partition| !self.subscriptions.includes(&member.details, &it.0);
        let drops = beat.has_details() && member.current.assigned.keys().any(is_dropped);
        let receipt = &mut member.receipt;
        // Further changes do not prolong it, and a report is never left unread.
        let ends = receipt.grace_ends.or((drops && receipt.is_confirmed).then(|| now + GRACE));
        receipt.grace_ends = ends.filter(|&ends| now < ends && beat.owned.is_none());
        receipt.grace_ends.is_some()
    }

    /// Takes the member's next step as far as its heartbeat allows.
    pub(super) fn follow_up(&mut self, id: &Arc<str>, beat: &Heartbeat<'_>, step: &mut Step<'_>) {
        let report: Option<BTreeSet<Partition>> = beat.owned().map(Iterator::collect);
        let gains = self.gains(id, beat.member_epoch, report.as_ref());
        let member = self.members.present(id);
        member.receipt.gains = gains;
        member.receipt.is_confirmed &= !matches!(gains, Gains::Sent(_));
        if member.current.revoking.is_empty() {
            let must_go =
                |it: &Partition| !member.is_target(it) && self.subscriptions.includes(&member.details, &it.0);
            if matches!(gains, Gains::Sent(_)) && member.current.assigned.keys().any(must_go) {
                return member.expect_action(step);
            }
            member.act_by = None;
        }

        let trusted = report.as_ref().filter(|_| gains == Gains::Reported).map(|it| it.iter().copied());
        let change =
            self.unsettled.contains(id).then(|| self.reconcile(id, beat.member_epoch, trusted, step));
        let change = change.unwrap_or_default();
        let topics = self.subscriptions.topics();
        let member = self.members.present(id);
        if change.has_gained || (beat.member_epoch == JOIN && !member.current.assigned.is_empty()) {
            member.receipt.gains =
                Gains::Sent(Some(member.current.epoch).filter(|&it| it != beat.member_epoch));
        }
        member.receipt.is_confirmed = !change.has_lost
            && match report {
                Some(report) => {
                    report.iter().eq(member.current.assigned.keys().filter(|it| topics.contains_key(&it.0)))
                }
                None => member.receipt.is_confirmed && !change.has_gained,
            };
    }

    fn gains(&self, id: &str, epoch: i32, report: Option<&BTreeSet<Partition>>) -> Gains {
        let member = self.members.get(id).expect("it has been admitted");
        let mut told =
            member.current.assigned.keys().filter(|it| self.subscriptions.includes(&member.details, &it.0));
        match (member.receipt.gains, report) {
            _ if epoch == JOIN => Gains::Reported,
            (Gains::Reported, _) => Gains::Reported,
            (_, Some(report)) if told.all(|it| report.contains(it)) => Gains::Reported,
            (_, Some(_)) => Gains::Sent(None),
            (Gains::Sent(Some(proof)), None) if epoch >= proof => Gains::Heard,
            (gains, None) => gains,
        }
    }
}
