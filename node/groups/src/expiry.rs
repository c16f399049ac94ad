//! Forgetting the offsets of groups that have long had no members, and then the groups.
//!
//! The leader keeps, for each such group, a time before which none of its offsets can expire, and looks at
//! the group only then.

use std::sync::Arc;
use std::time::Duration;

use crate::classic::record::GroupValue;
use crate::consumer::record::EpochValue;
use crate::coordinator::Coordinator;
use crate::record::{Part, offset_record_bytes};

/// The most bytes of tombstones that one look at a group writes.
const STEP_BYTES: usize = 256 << 10;
/// When to look again at a group that has records on their way.
const RETRY: Duration = Duration::from_secs(1);
/// Any longer wait is cut short, so that it fits a clock.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

impl Coordinator<'_> {
    /// Sees to it that the group is looked at within this time.
    pub(crate) fn expire_within(&mut self, group: &str, wait: Duration) {
        self.working.expiries.lower(group, self.cx.now.instant + wait.min(LONGEST_WAIT));
    }

    /// Deletes what has expired of a group, and plans the next look. Returns how many offsets it looked at.
    pub(crate) fn expire_offsets(&mut self, group: &Arc<str>) -> usize {
        if self.is_occupied(group) {
            // It is looked at again when it becomes empty.
            return 0;
        }
        let (now_ms, retention_ms) = (self.cx.now.unix_ms, millis(self.cx.config.offsets_retention));
        let (stored, empty_since_ms) = (self.stored, self.empty_since_ms(group));
        let (mut expired, mut next_ms, mut seen, mut bytes) = (Vec::new(), None::<i64>, 0, 0);
        for offset in stored.offsets.of_group(group) {
            let since_ms = offset.value.committed_at_ms.max(empty_since_ms.unwrap_or(i64::MIN));
            let at_ms = offset.value.expires_at_ms.unwrap_or(since_ms.saturating_add(retention_ms));
            seen += 1;
            if at_ms <= now_ms && bytes < STEP_BYTES {
                bytes += offset_record_bytes(group, offset.topic, "");
                expired.push(offset);
            } else {
                next_ms = Some(next_ms.map_or(at_ms, |next| next.min(at_ms)));
            }
        }
        if seen == 0 {
            // A group that never committed keeps its history for as long as it would have kept offsets.
            next_ms =
                empty_since_ms.map(|since| since.saturating_add(retention_ms)).filter(|&at| at > now_ms);
        }

        let has_work = !expired.is_empty() || next_ms.is_none();
        if has_work
            && (self.working.groups.contains_key(group)
                || !self.working.unapplied.commits_of(group, self.stored).is_empty())
        {
            self.expire_within(group, RETRY);
            return seen;
        }
        for offset in expired {
            self.working.unapplied.delete_offset(group, offset.topic, offset.partition);
        }
        match next_ms {
            Some(at_ms) => {
                // A commit on its way may expire sooner than all that are stored, but no sooner than this.
                let wait_ms = at_ms.saturating_sub(now_ms).min(retention_ms).max(0);
                self.expire_within(group, Duration::from_millis(wait_ms.cast_unsigned()).max(RETRY));
            }
            None => self.erase_parts(group),
        }
        seen
    }

    fn empty_since_ms(&mut self, group: &str) -> Option<i64> {
        let log = self.log();
        match log.part(group, &Part::Epoch) {
            Some(value) => EpochValue::decode(value).ok().map(|it| it.stored_at_ms),
            None => GroupValue::decode(log.part(group, &Part::Classic)?).ok().map(|it| it.stored_at_ms),
        }
    }
}

pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}
