//! The source's end of a transfer.

use std::io;

use loglane_io::Chunk;
use loglane_records::{LaneId, Offset, PartitionId};
use loglane_store::{Cleaned, Read};
use openraft::LogIdOptionExt;

use super::throttle::Throttle;
use crate::Machine;
use crate::lane::Core;
use crate::link::Outgoing;
use crate::link::message::{Message, Pull, Pulled, Span, Stock};
use crate::node::Node;
use crate::raft::apply::State;

pub(crate) async fn answer_pull(node: &Node, lane: LaneId, pull: Pull) -> io::Result<Outgoing> {
    let Some(core) = node.core(lane) else {
        if node.store.lanes().contains(&lane) {
            return Err(io::Error::other(format!("lane {lane} is not open here")));
        }
        let stocks = vec![Stock::default(); pull.spans.len()];
        return Ok((Message::Pulled(Pulled { stocks, ..Pulled::default() }), vec![]));
    };
    let logged_end = core.shared.store.last().map_or(0, |last| last.index.0 + 1);
    let (mut before, applied_end, is_wanting, drops) = {
        let mut state = core.shared.state.lock();
        let stocks: Vec<_> = pull.spans.iter().map(|span| stock(&core, &state, span)).collect();
        for span in pull.spans.iter().filter(|_| !pull.is_repair) {
            state.copies.note_served(PartitionId::from_bits(span.partition));
        }
        (stocks, state.meta.last_log_id.next_index(), state.copies.is_wanting(), state.copies.drops)
    };
    let max_bytes = (pull.max_bytes as usize).min(Throttle::URGENT_ROUND_BYTES);
    let read = |(span, stock): (&Span, &Stock)| Read {
        lane: core.shared.store.clone(),
        partition: PartitionId::from_bits(span.partition),
        from: Offset(span.from),
        below: Offset(span.below.min(stock.end)),
        max_bytes,
        zero_copy: false,
    };
    let reads: Vec<_> = pull.spans.iter().zip(&before).map(read).collect();
    let results = node.store.read(&reads, max_bytes).await;
    for ((read, result), stock) in reads.iter().zip(&results).zip(&mut before) {
        if result.as_ref().is_err_and(|error| error.is_damage()) {
            stock.damaged = read.lane.outline(read.partition, read.from).await;
        }
    }

    let state = core.shared.state.lock();
    let (mut stocks, mut body) = (Vec::new(), Vec::new());
    for ((span, before), result) in pull.spans.iter().zip(before).zip(results) {
        let after = stock(&core, &state, span);
        // A partition that was removed during the read would look like one with a gap.
        let stayed = after.end >= before.end && state.copies.drops == drops && after.swept == before.swept;
        // A repair takes the batches to be compacted as far as the stock says.
        let stayed = stayed && !(pull.is_repair && after.compacted != before.compacted);
        stocks.push(match result {
            Ok(records) if stayed => {
                body.extend(records.chunks.into_iter().map(|chunk| match chunk {
                    Chunk::Memory(bytes) => bytes,
                    _ => unreachable!("the read was not zero-copy"),
                }));
                Stock { len: records.len as u32, clean: after.clean, compacted: after.compacted, ..before }
            }
            _ => Stock { end: 0, has_failed: true, ..before },
        });
    }
    let has_more_to_apply = applied_end < logged_end && !is_wanting;
    Ok((Message::Pulled(Pulled { stocks, applied_end, has_more_to_apply }), body))
}

fn stock(core: &Core, state: &State<dyn Machine>, span: &Span) -> Stock {
    let (partition, copies) = (PartitionId::from_bits(span.partition), &state.copies);
    let claimed = state.machine.holding(partition).filter(|holding| holding.offsets.end > Offset(0));
    let index = core.shared.store.index();
    let (stored_end, Cleaned { compacted, swept }) = (index.end(partition), index.cleaned(partition));
    let end = match &claimed {
        _ if copies.forfeited.contains(&partition) => Offset(0),
        Some(holding) if !copies.owed.contains(&partition) => stored_end.max(holding.offsets.end),
        _ => stored_end,
    };
    let begun = copies.begun.get(&partition).map(|begun| begun.clean);
    let clean = claimed.as_ref().map(|holding| holding.clean).max(begun).unwrap_or(Offset(0));
    let (compacted, swept, is_claimed) = (compacted.0, swept.0, claimed.is_some());
    let forgotten = claimed.map_or(0, |holding| holding.forgotten.0);
    Stock { end: end.0, clean: clean.0, is_claimed, compacted, swept, forgotten, ..Stock::default() }
}
