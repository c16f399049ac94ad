//! The receiving end of a transfer.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use loglane_records::{LogIndex, Offset, PartitionId};
use loglane_store::Damage;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::copies::Begun;
use super::throttle::Throttle;
use super::{Holding, Pace, Source, serve};
use crate::Machine;
use crate::lane::Core;
use crate::link::Target;
use crate::link::message::{Channel, Message, Pull, Pulled, Span, Stock};
use crate::node::Node;
use crate::raft::apply::State;

/// The store reads many partitions in one pass over its log.
const ROUND_PARTITIONS: usize = 1024;
/// A source that is connected and takes longer than this has a stuck disk.
const ROUND_TIMEOUT: Duration = Duration::from_secs(30);

/// Asks some sources for the records that a replica lacks. Safe to cancel.
pub(crate) struct Puller<'a> {
    node: &'a Node,
    into: &'a Core,
    pace: Pace,
    /// A replica of the same lane that has applied this entry knows which of the records still matter.
    as_of: Option<LogIndex>,
    /// The damaged batch at which a source stopped in this pass over them, by partition.
    unreadable: BTreeMap<PartitionId, Range<Offset>>,
    /// Where copies go on after a batch that no source can read.
    skips: BTreeMap<PartitionId, Offset>,
    outcome: Outcome,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub lacking: Vec<Holding>,
    /// Why the last source that could not answer could not.
    pub failure: Option<io::Error>,
    pub bytes: usize,
    /// How many copies it dropped, to pull them again.
    pub drops: u64,
}

/// A holding, and where its copy ended when the source was asked for more.
struct Asked {
    holding: Holding,
    end: Offset,
    from: Offset,
}

enum Next {
    Done,
    AskAgain,
    AskAnother,
}

impl<'a> Puller<'a> {
    pub fn new(node: &'a Node, into: &'a Core, pace: Pace, as_of: Option<LogIndex>) -> Self {
        let (unreadable, skips, outcome) = Default::default();
        Self { node, into, pace, as_of, unreadable, skips, outcome }
    }

    /// What it pulls is synced when it returns, and survives a crash after the next checkpoint.
    pub async fn run(mut self, mut sources: Vec<Source>, mut wanted: Vec<Holding>) -> Outcome {
        let (me, roster) = (self.node.link.me.node, &self.node.link.roster);
        sources.retain(|source| *source != Source { node: me, lane: self.into.id });
        sources.retain(|source| !roster.lock().is_gone(source.node));
        // A change of source can mean starting again, and the leader is the one that holds the clean
        // offset still.
        let begun = {
            let begun = &self.into.shared.state.lock().copies.begun;
            wanted.iter().find_map(|holding| begun.get(&holding.partition)).map(|begun| begun.source)
        };
        let leads = |source: &Source| {
            self.node.link.directory.leadership(source.lane).is_some_and(|led| led.leader == source.node)
        };
        sources.sort_by_cached_key(|source| (Some(source.node) != begun, source.node != me, !leads(source)));

        wanted.retain(|holding| self.ask_for(holding.clone()).is_some());
        loop {
            let bytes = self.outcome.bytes;
            for &source in &sources {
                wanted = self.drain(source, wanted.into()).await;
            }
            // Sources can be damaged in different places, so only a pass that brought nothing shows a loss.
            let unreadable = std::mem::take(&mut self.unreadable);
            let is_stuck = self.outcome.bytes == bytes;
            if wanted.is_empty() || unreadable.is_empty() || (is_stuck && self.outcome.failure.is_some()) {
                break;
            }
            for (partition, offsets) in unreadable.into_iter().filter(|_| is_stuck) {
                self.skips.insert(partition, offsets.end);
                self.node.note_lost(Damage { lane: self.into.id, partition, offsets });
            }
        }
        if self.outcome.bytes > 0 {
            self.node.store.sync().await;
        }
        Outcome { lacking: wanted, ..self.outcome }
    }

    /// Returns what the source does not have.
    async fn drain(&mut self, source: Source, mut wanted: VecDeque<Holding>) -> Vec<Holding> {
        let mut lacking = Vec::new();
        loop {
            let still_wanted = std::iter::from_fn(|| wanted.pop_front()).filter_map(|it| self.ask_for(it));
            let asked: Vec<_> = still_wanted.take(ROUND_PARTITIONS).collect();
            if asked.is_empty() {
                return lacking;
            }
            let nexts = match self.round(source, &asked).await {
                Ok(nexts) => nexts,
                Err(error) => {
                    self.outcome.failure = Some(error);
                    lacking.extend(asked.into_iter().map(|asked| asked.holding).chain(wanted));
                    return lacking;
                }
            };
            for (Asked { holding, .. }, next) in asked.into_iter().zip(nexts).rev() {
                match next {
                    Next::Done => {}
                    Next::AskAgain => wanted.push_front(holding),
                    Next::AskAnother => lacking.push(holding),
                }
            }
        }
    }

    /// `None` if the replica has all of it.
    fn ask_for(&mut self, holding: Holding) -> Option<Asked> {
        let (shared, Holding { partition, offsets, .. }) = (&self.into.shared, &holding);
        let mut state = shared.state.lock();
        let mut end = shared.store.index().end(*partition);
        if state.copies.forfeited.contains(partition)
            || (Offset(0) < end && end < offsets.start && !offsets.is_empty())
        {
            self.drop_copy(&mut state, *partition);
            end = Offset(0);
        }
        let from = self.skips.get(partition).map_or(end, |&skip| skip.max(end)).max(offsets.start);
        (from < offsets.end).then_some(Asked { holding, end, from })
    }

    fn drop_copy(&mut self, state: &mut State<dyn Machine>, partition: PartitionId) {
        state.drop_copy(&self.into.shared.store, partition);
        self.outcome.drops += 1;
        self.into.shared.wanting.notify_one();
    }

    async fn round(&mut self, source: Source, asked: &[Asked]) -> io::Result<Vec<Next>> {
        let store = &self.node.store;
        if !(store.has_room() || (self.pace == Pace::Urgent && store.takes_copies())) {
            return Err(io::Error::other("this node's disk is nearly full"));
        }
        let max_bytes = match self.pace {
            Pace::Throttled => self.node.throttle.admit().await,
            Pace::Urgent => Throttle::URGENT_ROUND_BYTES,
        };
        let span = |Asked { holding, from, .. }: &Asked| Span {
            partition: holding.partition.to_bits(),
            from: from.0,
            below: holding.offsets.end.0,
        };
        let pull =
            Pull { spans: asked.iter().map(span).collect(), max_bytes: max_bytes as u32, is_repair: false };
        let began = Instant::now();
        // The last round's batches are synced while the next ones travel.
        let (reply, ()) = tokio::join!(request(self.node, source, pull), self.node.store.sync());
        let (Pulled { stocks, applied_end }, mut body) = reply?;
        self.outcome.bytes += body.len();
        if self.pace == Pace::Throttled {
            self.node.throttle.charge(began, body.len());
        }

        let is_authority = source.lane == self.into.id && self.as_of.is_some_and(|it| it.0 < applied_end);
        // Until the first batch of a reply, no limit can be the reason that a span got none.
        let first_filled = stocks.iter().position(|stock| stock.len > 0).unwrap_or(stocks.len());
        let next = |(place, (asked, stock)): (usize, (&Asked, Stock))| {
            let (Holding { partition, offsets, forgotten, .. }, batches) =
                (&asked.holding, body.split_to(stock.len as usize));
            // The source has got an old disk back, and has not compacted again yet.
            if stock.end > asked.end.0 && asked.from.0.max(stock.compacted).max(stock.forgotten) < forgotten.0
            {
                let cause = format!("node {} may hold aborted records of partition {partition}", source.node);
                self.outcome.failure = Some(io::Error::other(cause));
                return Ok(Next::AskAnother);
            }
            if stock.end > asked.end.0 && !self.take(source, asked, stock, batches)? {
                return Ok(Next::AskAgain);
            }
            Ok(if stock.len > 0 || (place > first_filled && !stock.has_failed) {
                Next::AskAgain
            } else if stock.end >= offsets.end.0 {
                Next::Done
            } else if is_authority && !stock.is_claimed {
                self.into.shared.state.lock().copies.forfeited.insert(*partition);
                Next::Done
            } else {
                if let Some(end) = stock.damaged_end {
                    self.unreadable.insert(*partition, asked.from..Offset(end));
                } else if stock.has_failed {
                    let cause = format!("node {} cannot read partition {partition}", source.node);
                    self.outcome.failure = Some(io::Error::other(cause));
                }
                Next::AskAnother
            })
        };
        asked.iter().zip(stocks).enumerate().map(next).collect()
    }

    /// Adds the batches to the copy. False if they do not continue it.
    fn take(&mut self, source: Source, asked: &Asked, stock: Stock, batches: Bytes) -> io::Result<bool> {
        let (shared, Holding { partition, clean, .. }) = (&self.into.shared, &asked.holding);
        // Held to the end, since applying an entry can remove the partition.
        let mut state = shared.state.lock();
        if shared.stop.is_cancelled() {
            return Err(io::Error::other(format!("lane {} is closing", self.into.id)));
        }
        if shared.store.index().end(*partition) != asked.end {
            return Ok(false);
        }
        let (clean, swept) = (Offset(stock.clean).max(*clean), Offset(stock.swept));
        if asked.end == Offset(0) && clean > Offset(0) {
            state.copies.begun.insert(*partition, Begun { source: source.node, clean, swept });
        }
        // The copy may hold a value whose tombstone the source has dropped.
        let continues =
            |begun: &Begun| begun.source == source.node && begun.clean >= clean && begun.swept == swept;
        if asked.end < clean && !state.copies.begun.get(partition).is_some_and(continues) {
            self.drop_copy(&mut state, *partition);
            return Ok(false);
        }
        if !batches.is_empty() {
            check_offsets(&batches, &asked.holding, asked.end)?;
            shared.store.append_pulled(*partition, batches).map_err(io::Error::other)?;
        }
        Ok(true)
    }
}

/// Asks one source, which may be another lane of this node.
pub(crate) async fn request(node: &Node, source: Source, pull: Pull) -> io::Result<(Pulled, Bytes)> {
    let spans = pull.spans.len();
    let reply = async {
        if source.node == node.link.me.node {
            let (message, body) = serve::answer_pull(node, source.lane, pull).await?;
            return Ok((message, body.concat().into()));
        }
        let (target, request) = (Target::Node(source.node), (Message::Pull(pull), vec![]));
        node.link.request(target, Channel::Bulk, source.lane, request).await.map_err(io::Error::other)
    };
    let total = |pulled: &Pulled| pulled.stocks.iter().map(|stock| stock.len as usize).sum::<usize>();
    match timeout(ROUND_TIMEOUT, reply).await?? {
        (Message::Pulled(pulled), body) if pulled.stocks.len() == spans && total(&pulled) == body.len() => {
            Ok((pulled, body))
        }
        (Message::Refused(reason), _) => Err(io::Error::other(format!("node {}: {reason}", source.node))),
        _ => Err(io::Error::other("the reply does not fit the request")),
    }
}

/// Damage on the source's disk must not spread. The store checks the CRCs, which do not cover offsets.
fn check_offsets(
    batches: &Bytes,
    Holding { partition, offsets, .. }: &Holding,
    end: Offset,
) -> io::Result<()> {
    // A copy that was trimmed past its last batch ends at the log start, which can lie inside the next one.
    let mut next = if end <= offsets.start { Offset(0) } else { end };
    for batch in loglane_records::batches(batches) {
        let batch = batch.map_err(io::Error::other)?;
        if batch.base_offset() < next || batch.last_offset() >= offsets.end {
            warn!(%partition, offset = %next, "a peer sent a batch with wrong offsets");
            return Err(io::Error::other(format!("the batch for offset {next} of {partition} is damaged")));
        }
        next = batch.last_offset() + 1;
    }
    Ok(())
}

impl Outcome {
    pub fn into_result(self) -> io::Result<()> {
        let Some(Holding { partition, offsets, .. }) = self.lacking.first() else { return Ok(()) };
        let missing = || format!("no source has partition {partition} up to offset {}", offsets.end);
        Err(self.failure.unwrap_or_else(|| io::Error::other(missing())))
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use loglane_records::{BatchBuilder, LeaderEpoch};

    use super::*;

    #[test]
    fn only_a_batch_that_straddles_the_log_start_may_begin_below_the_end_of_the_copy() {
        let (mut batch, mut bytes) = (BatchBuilder::new(), BytesMut::new());
        (0..3).for_each(|_| _ = batch.push(0, None, None));
        batch.finish().write_to(&mut bytes, Offset(18), LeaderEpoch(1));
        let fits = |start, end| {
            let holding = Holding {
                partition: PartitionId::from_bits(1),
                offsets: Offset(start)..Offset(30),
                clean: Offset(0),
                forgotten: Offset(0),
            };
            check_offsets(&bytes.clone().freeze(), &holding, Offset(end)).is_ok()
        };
        assert_eq!([fits(19, 19), fits(0, 18), fits(0, 19)], [true, true, false]);
    }
}
