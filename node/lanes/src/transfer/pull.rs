//! The receiving end of a transfer.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use bytes::Bytes;
use loglane_records::{Batch, LogIndex, Offset, PartitionId};
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::copies::Begun;
use super::throttle::Throttle;
use super::{Holding, Pace, Source, serve};
use crate::Machine;
use crate::lane::Core;
use crate::link::message::{Errand, Message, Pull, Pulled, Span, Stock};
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
    /// The first source that stopped at a damaged batch in this pass over them, by partition.
    unreadable: BTreeMap<PartitionId, (Source, Asked, Stock)>,
    outcome: Outcome,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub lacking: Vec<Holding>,
    /// Why the last source that could not answer could not.
    pub failure: Option<io::Error>,
    /// A source that lacks something has yet to apply entries that may bring it.
    pub is_early: bool,
    pub bytes: usize,
    /// How many copies it dropped, to pull them again.
    pub drops: u64,
}

/// A holding, and where its copy ended when the source was asked for more.
#[derive(Clone)]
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
        let (unreadable, outcome) = Default::default();
        Self { node, into, pace, as_of, unreadable, outcome }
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
            for (source, asked, stock) in unreadable.into_values().filter(|_| is_stuck) {
                if let Err(error) = self.take(source, &asked, stock, Bytes::new()) {
                    self.outcome.failure = Some(error);
                }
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
        let from = end.max(offsets.start);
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
        let (Pulled { stocks, applied_end, has_more_to_apply }, mut body) = reply?;
        self.outcome.bytes += body.len();
        if self.pace == Pace::Throttled {
            self.node.throttle.charge(began, body.len());
        }

        let is_peer = source.lane == self.into.id;
        let is_authority = is_peer && self.as_of.is_some_and(|it| it.0 < applied_end);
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
                self.outcome.is_early |= is_peer && !is_authority && has_more_to_apply;
                if stock.damaged.is_some() {
                    self.unreadable.entry(*partition).or_insert_with(|| (source, asked.clone(), stock));
                } else if stock.has_failed {
                    let cause = format!("node {} cannot read partition {partition}", source.node);
                    self.outcome.failure = Some(io::Error::other(cause));
                }
                Next::AskAnother
            })
        };
        asked.iter().zip(stocks).enumerate().map(next).collect()
    }

    /// Adds the batches to the copy, or a stand-in for a damaged one. False if they do not continue it.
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
        if let Some(outline) = stock.damaged {
            check_offsets([Some((outline.base(), Offset(outline.last)))], asked)?;
            shared.store.append_stand_in(*partition, outline).map_err(io::Error::other)?;
            self.outcome.bytes += outline.len as usize;
        } else if !batches.is_empty() {
            let bounds = |batch: Batch<'_>| (batch.base_offset(), batch.last_offset());
            check_offsets(loglane_records::batches(&batches).map(|batch| batch.ok().map(bounds)), asked)?;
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
        node.link
            .run_errand(source.node, source.lane, Errand::Pull(pull), vec![])
            .await
            .map_err(io::Error::other)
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
/// `batches` holds the first and last offset of each one that could be parsed.
fn check_offsets(
    batches: impl IntoIterator<Item = Option<(Offset, Offset)>>,
    Asked { holding: Holding { partition, offsets, .. }, end, from }: &Asked,
) -> io::Result<()> {
    // A copy that was trimmed past its last batch ends at the log start, which can lie inside the next one.
    let mut next = if *end <= offsets.start { Offset(0) } else { *end };
    for batch in batches {
        let fits = |(base, last): &(Offset, Offset)| *base >= next && (*from..offsets.end).contains(last);
        let Some((_, last)) = batch.filter(fits) else {
            warn!(%partition, offset = %next, "a peer sent a batch with wrong offsets");
            return Err(io::Error::other(format!("the batch for offset {next} of {partition} is damaged")));
        };
        next = last + 1;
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
    use super::*;

    #[test]
    fn only_a_batch_that_straddles_the_log_start_may_begin_below_the_end_of_the_copy() {
        let fits = |start, end| {
            let holding = Holding {
                partition: PartitionId::from_bits(1),
                offsets: Offset(start)..Offset(30),
                clean: Offset(0),
                forgotten: Offset(0),
            };
            let asked = Asked { holding, end: Offset(end), from: Offset(end) };
            check_offsets([Some((Offset(18), Offset(20)))], &asked).is_ok()
        };
        assert_eq!([fits(19, 19), fits(0, 18), fits(0, 19)], [true, true, false]);
    }
}
