//! What can be wrong with a group, and how to say it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::{Offset, ProducerId};

/// A sentence names at most this many partitions or members.
const NAMED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// A rebalance cannot end until this member has joined again or given up partitions.
    Waiting { member: Who, waited: Duration, cause: String },
    /// The group rebalances over and over.
    Churning { rebalances: usize, within: Duration, last_cause: String },
    /// The owner commits no progress, although there are records to read.
    Stalled {
        topic: Arc<str>,
        partition: i32,
        member: Who,
        offset: Offset,
        records: u64,
        still_for: Duration,
    },
    /// The group has come as far as an open transaction lets a reader of committed records.
    Blocked { topic: Arc<str>, partition: i32, producer: ProducerId, offset: Offset, still_for: Duration },
    /// No member reads these partitions.
    Unowned { topic: Arc<str>, partitions: Vec<i32>, records: u64 },
    /// There are more members than partitions.
    Crowded { members: usize, partitions: usize, idle: Vec<Who> },
}

/// A member, with what helps to find its process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Who {
    pub id: Arc<str>,
    pub client_id: Arc<str>,
    pub host: Arc<str>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting { member, waited, cause } => {
                write!(f, "Waiting for member {member}: the rebalance began {} ago ({cause}).", span(*waited))
            }
            Self::Churning { rebalances, within, last_cause } => write!(
                f,
                "Rebalancing over and over: {rebalances} times in the last {} (most recently: {last_cause}).",
                span(*within)
            ),
            Self::Stalled { topic, partition, member, offset, records, still_for } => write!(
                f,
                "Stalled on partition {partition} of {topic}: member {member} has been at offset {offset} for {}, \
                 with {} unread.",
                span(*still_for),
                count(*records, "record")
            ),
            Self::Blocked { topic, partition, producer, offset, still_for } => write!(
                f,
                "Blocked on partition {partition} of {topic}: producer {producer} has a transaction open at offset \
                 {offset}, and the group has not moved for {}.",
                span(*still_for)
            ),
            Self::Unowned { topic, partitions, records } => {
                let noun = if partitions.len() == 1 { "partition" } else { "partitions" };
                write!(f, "No member owns {noun} {} of {topic}", some(partitions))?;
                if *records > 0 {
                    write!(f, ", with {} unread.", count(*records, "record"))
                } else {
                    f.write_str(".")
                }
            }
            Self::Crowded { members, partitions, idle } => write!(
                f,
                "More members than partitions: {members} for {partitions}. Nothing is left for {}.",
                some(idle)
            ),
        }
    }
}

/// Clients choose these names, so they are quoted and escaped.
impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} (client {:?} at {})", self.id, self.client_id, self.host.trim_start_matches('/'))
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// In the largest unit of which it has at least two.
fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "second"));
    count(seconds / size, unit)
}

fn some(items: &[impl ToString]) -> String {
    let named = items.iter().take(NAMED).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if items.len() > NAMED { format!("{named} and {} more", items.len() - NAMED) } else { named }
}
