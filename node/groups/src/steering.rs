//! What an operator can do to a running group: move its offsets, and evict a member.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use loglane_coordination::codec::{Malformed, new_value, open_value};
use loglane_records::Offset;

use crate::coordinator::{Coordinator, check_group_id};
use crate::error::Error;
use crate::record::{MAX_WRITE_BYTES, Part, offset_record_bytes};

const VERSION: i16 = 0;
/// How long a group that a seek has emptied refuses commits from outside, unless a member is back sooner.
/// Some clients forget their generation when they are fenced, and their commits look like a tool's.
const FENCE: Duration = Duration::from_secs(60);

/// Where a group is to go on reading a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: Offset,
}

impl Coordinator<'_> {
    /// Commits the offsets and removes all members, in one write. Returns those members.
    ///
    /// Being unknown is the one signal on which every client drops its partitions and their positions. It
    /// then joins again, and reads the committed offsets.
    pub fn seek(&mut self, group: &str, positions: &[Position<'_>]) -> Result<Vec<Arc<str>>, Error> {
        check_group_id(group)?;
        let topics = positions.iter().map(|it| {
            let topic = self.cx.catalog.find(it.topic).filter(|topic| topic.has_partition(it.partition));
            topic.ok_or(Error::UnknownPartition)
        });
        let topics = topics.collect::<Result<Vec<_>, _>>()?;
        if positions.iter().map(|it| offset_record_bytes(group, it.topic, "")).sum::<usize>()
            > MAX_WRITE_BYTES / 2
        {
            return Err(Error::TooManyOffsets);
        }
        if positions.is_empty() {
            return Ok(Vec::new());
        }
        let fenced = self.with_group(group, |group, step| {
            let fenced = group.fence_all(step);
            if !fenced.is_empty() {
                step.log.write(
                    group.id(),
                    Part::Fence,
                    encode_fence(step.cx.now.unix_ms + FENCE.as_millis() as i64),
                );
            }
            for (position, topic) in positions.iter().zip(topics) {
                step.set_offset(group.id(), position.topic, topic, position.partition, position.offset);
            }
            fenced
        });
        self.expire_within(group, Duration::ZERO);
        Ok(fenced)
    }

    /// Removes the member that has this member id or instance id. If it is alive, it will join again.
    pub fn evict(&mut self, group: &str, member: &str) -> Result<(), Error> {
        self.with_existing(group, |group, step| group.evict(member, step))?
    }

    pub(crate) fn is_fenced(&mut self, group: &str) -> bool {
        let until = self.log().part(group, &Part::Fence).and_then(|value| decode_fence(value).ok());
        until.is_some_and(|until| self.cx.now.unix_ms < until)
    }
}

/// Reads the time at which a fence ends.
pub(crate) fn decode_fence(bytes: &[u8]) -> Result<i64, Malformed> {
    open_value(bytes, VERSION)?.i64()
}

fn encode_fence(until_ms: i64) -> Bytes {
    let mut out = new_value(VERSION);
    out.put_i64(until_ms);
    out.freeze()
}
