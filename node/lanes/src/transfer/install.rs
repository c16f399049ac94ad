//! Catch-up of a replica that needs entries which its leader has purged.
//!
//! The leader offers its applied state and the offsets to reach. The replica pulls the batches that it
//! lacks, syncs them, and only then takes over the state.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use loglane_io::offload;
use loglane_records::LogIndex;
use loglane_store::{Row, Store};
use prost::Message as _;
use tokio::time::{Instant, sleep};
use tracing::info;

use super::pull::Puller;
use super::{Holding, HoldingMsg, Pace, Source};
use crate::lane::Core;
use crate::link::Outgoing;
use crate::link::message::{Install, Message};
use crate::node::Node;
use crate::raft::apply::{self, Image, Shared, Snapshot};
use crate::raft::{SnapshotMeta, Vote};
use crate::{Replica, checkpoint};

/// A replica that needs another install this soon is losing the race with the lane's writes, so it is not
/// throttled again.
const RELAPSE: Duration = Duration::from_secs(30);

/// A node without room lets this pass before it asks for a newer state, in which more may be deleted.
const FULL_PAUSE: Duration = Duration::from_secs(3);

#[derive(prost::Message)]
pub(crate) struct ImageMsg {
    #[prost(message, repeated, tag = "1")]
    holdings: Vec<HoldingMsg>,
    #[prost(message, repeated, tag = "2")]
    rows: Vec<RowMsg>,
}

#[derive(prost::Message)]
struct RowMsg {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

impl ImageMsg {
    pub fn new(holdings: Vec<Holding>, rows: Vec<Row>) -> Self {
        Self {
            holdings: holdings.into_iter().map(Into::into).collect(),
            rows: rows.into_iter().map(|(key, value)| RowMsg { key, value }).collect(),
        }
    }
}

/// The lane's state now. It is checkpointed and read back on a helper thread, so that the lane's lock is
/// held only for the rows that have changed.
pub(crate) async fn make_image(shared: &Shared, store: &Store) -> io::Result<(SnapshotMeta, Bytes)> {
    let mut checkpoint = store.checkpoint().await;
    let (meta, holdings) = {
        let mut state = shared.state.lock();
        state.capture(&shared.store, &mut checkpoint);
        (state.meta.clone(), state.holdings())
    };
    checkpoint.commit().await.map_err(io::Error::other)?;

    let (no_other_checkpoint, lane) = (store.checkpoint().await, shared.store.clone());
    let encode = move || {
        let rows = lane.rows().map_err(io::Error::other)?;
        drop(no_other_checkpoint);
        if apply::stored_meta(&rows).map_err(io::Error::other)?.last_log_id != meta.last_log_id {
            return Err(io::Error::other("another checkpoint came in between"));
        }
        Ok((meta, ImageMsg::new(holdings, rows).encode_to_vec().into()))
    };
    offload(encode).await?
}

pub(crate) async fn install(
    node: &Node,
    core: &Core,
    leader: Replica,
    offer: Install,
    body: Bytes,
) -> io::Result<Outgoing> {
    let mut last_installed = core.last_installed.lock().await;
    info!(lane = %core.id, from = %leader.node, "catching up by transfer");
    let (vote, meta) = (Vote::from(offer.vote), SnapshotMeta::from(offer.meta));
    let ImageMsg { holdings, rows } = offload(move || ImageMsg::decode(body)).await??;
    let holdings: Vec<Holding> = holdings.into_iter().map(Into::into).collect();
    let rows: Vec<Row> = rows.into_iter().map(|RowMsg { key, value }| (key, value)).collect();

    if core.shared.state.lock().drop_outdated(&core.shared.store, &rows) {
        core.shared.wanting.notify_one();
    }
    if !node.store.has_room() {
        core.shared.state.lock().delete_ahead(&core.shared.store, &holdings);
        checkpoint::take(node).await.map_err(io::Error::other)?;
        sleep(FULL_PAUSE).await;
    }
    let relapsed = last_installed.is_some_and(|at| at.elapsed() < RELAPSE);
    let pace = if relapsed { Pace::Urgent } else { Pace::Throttled };
    let mut sources = core.sources();
    sources.retain(|source| source.node != leader.node);
    sources.insert(0, Source { node: leader.node, lane: core.id });
    let as_of = meta.last_log_id.map(|id| LogIndex(id.index));
    Puller::new(node, core, pace, as_of).run(sources, holdings.clone()).await.into_result()?;

    let snapshot = Snapshot { meta, snapshot: Image { rows, holdings } };
    let response = core.raft.install_full_snapshot(vote, snapshot).await.map_err(io::Error::other)?;
    *last_installed = Some(Instant::now());
    Ok((Message::Installed(response.vote.into()), vec![]))
}
