//! Catch-up of a replica that needs entries which its leader has purged.
//!
//! The leader offers its applied state and the offsets to reach. The replica pulls the committed batches
//! that it lacks, syncs them, and only then takes over the state. Committed batches are the same on every
//! replica, so whatever an interrupted attempt has pulled is kept, and the next goes on from there.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use loglane_io::Chunk;
use loglane_records::{Offset, PartitionId};
use loglane_store::{Read, Store};
use tracing::info;

use crate::Replica;
use crate::lane::Core;
use crate::link::message::{Channel, Install, Message, Pull, Pulled, RowMsg, Span};
use crate::link::{Outgoing, Target};
use crate::raft::Vote;
use crate::raft::apply::{Image, Snapshot};

const PULL_BYTES: usize = 4 << 20;
/// The store reads many partitions in one pass over its log.
const PULL_PARTITIONS: usize = 1024;

pub(crate) fn offer(vote: Vote, Snapshot { meta, snapshot: image }: Snapshot) -> Message {
    let span = |(partition, offsets): (PartitionId, std::ops::Range<Offset>)| Span {
        partition: partition.to_bits(),
        from: offsets.start.0,
        below: offsets.end.0,
    };
    Message::Install(Install {
        vote: vote.into(),
        meta: (&meta).into(),
        partitions: image.partitions.into_iter().map(span).collect(),
        rows: image.rows.into_iter().map(|(key, value)| RowMsg { key, value }).collect(),
    })
}

pub(crate) async fn install(
    core: &Core,
    store: &Store,
    source: Replica,
    offer: Install,
) -> io::Result<Outgoing> {
    let _one_at_a_time = core.catching_up.lock().await;
    info!(lane = %core.id, from = %source.node, "catching up by transfer");
    pull(core, store, source, offer.partitions.iter().copied().collect()).await?;

    let partition =
        |span: Span| (PartitionId::from_bits(span.partition), Offset(span.from)..Offset(span.below));
    let image = Image {
        rows: offer.rows.into_iter().map(|RowMsg { key, value }| (key, value)).collect(),
        partitions: offer.partitions.into_iter().map(partition).collect(),
    };
    let snapshot = Snapshot { meta: offer.meta.into(), snapshot: image };
    let response =
        core.raft.install_full_snapshot(offer.vote.into(), snapshot).await.map_err(io::Error::other)?;
    Ok((Message::Installed(response.vote.into()), vec![]))
}

async fn pull(core: &Core, store: &Store, source: Replica, mut wanted: VecDeque<Span>) -> io::Result<()> {
    let own = &core.shared.store;
    while !wanted.is_empty() {
        let still_lacking = |span: Span| {
            let from = span.from.max(own.index().end(PartitionId::from_bits(span.partition)).0);
            (from < span.below).then_some(Span { from, ..span })
        };
        let spans: Vec<_> = std::iter::from_fn(|| wanted.pop_front())
            .filter_map(still_lacking)
            .take(PULL_PARTITIONS)
            .collect();
        if spans.is_empty() {
            break;
        }
        let request = (Message::Pull(Pull { spans: spans.clone() }), vec![]);
        // The last round's batches are synced while the next ones travel.
        let (reply, ()) = tokio::join!(
            core.link.request(Target::Replica(source), Channel::Bulk, core.id, request),
            store.sync()
        );
        let (Message::Pulled(Pulled { lens }), mut body) = reply.map_err(io::Error::other)? else {
            return Err(io::Error::other("the source cannot serve its records"));
        };
        if body.is_empty() || lens.iter().map(|&len| len as usize).sum::<usize>() != body.len() {
            return Err(io::Error::other("the source no longer has the records that it offered"));
        }
        for (span, len) in spans.iter().zip(lens).filter(|(_, len)| *len > 0) {
            let batches = body.split_to(len as usize);
            check_offsets(&batches, span)?;
            own.append_pulled(PartitionId::from_bits(span.partition), batches).map_err(io::Error::other)?;
        }
        spans.into_iter().rev().for_each(|span| wanted.push_front(span));
    }
    store.sync().await;
    Ok(())
}

/// Damage on the source's disk must not spread. The store checks the CRCs, which do not cover offsets.
fn check_offsets(batches: &Bytes, span: &Span) -> io::Result<()> {
    let mut next = Offset(span.from);
    for batch in loglane_records::batches(batches) {
        let batch = batch.map_err(io::Error::other)?;
        if batch.base_offset() < next || batch.last_offset().0 >= span.below {
            let partition = PartitionId::from_bits(span.partition);
            return Err(io::Error::other(format!(
                "the batch pulled for offset {next} of {partition} is damaged"
            )));
        }
        next = batch.last_offset() + 1;
    }
    Ok(())
}

pub(crate) async fn serve_pull(core: &Core, store: &Store, Pull { spans }: Pull) -> io::Result<Outgoing> {
    let read = |span: &Span| Read {
        lane: core.shared.store.clone(),
        partition: PartitionId::from_bits(span.partition),
        from: Offset(span.from),
        below: Offset(span.below),
        max_bytes: PULL_BYTES,
        zero_copy: false,
    };
    let (mut lens, mut body) = (Vec::new(), Vec::new());
    for records in store.read(&spans.iter().map(read).collect::<Vec<_>>(), PULL_BYTES).await {
        let records = records.map_err(io::Error::other)?;
        lens.push(records.len as u32);
        body.extend(records.chunks.into_iter().map(|chunk| match chunk {
            Chunk::Memory(bytes) => bytes,
            Chunk::File(_) => unreachable!("the read was not zero-copy"),
        }));
    }
    Ok((Message::Pulled(Pulled { lens }), body))
}
