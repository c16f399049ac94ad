//! The operator's way out of a lost majority, on the data directory of one stopped survivor.
//!
//! It only notes which replicas are written off. The nodes pass that on, and each lane that is left
//! without a majority then goes on from the best log among its survivors.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use loglane_io::Disk;
use loglane_records::{LaneId, LogIndex, NodeId};
use loglane_store::{LaneStore, Store};
use openraft::{EntryPayload, LogIdOptionExt};

use crate::identity::{DataDir, Identity, list};
use crate::raft::{Membership, apply, codec};
use crate::rescue::lacks_majority;
use crate::{Replica, StartError};

const READ_BYTES: usize = 16 << 20;

/// An unsafe recovery that has changed nothing yet. Its `Display` says what may be lost.
pub struct Recovery {
    dir: DataDir,
    identity: Identity,
    written_off: BTreeSet<Replica>,
    lanes: Vec<LaneLoss>,
    /// Why a node on its own cannot open its store.
    damage: Option<loglane_store::Error>,
}

/// A lane of this node that has lost its majority.
struct LaneLoss {
    id: LaneId,
    voters: BTreeSet<Replica>,
    last: Option<LogIndex>,
    partitions: usize,
}

impl Recovery {
    /// The disks of the `lost` nodes are gone for good. Disks that have been replaced already need not be
    /// named.
    pub async fn assess(disk: Arc<dyn Disk>, data_dir: &Path, lost: &[NodeId]) -> Result<Self, StartError> {
        let refuse = |reason: String| Err(StartError::CannotRecover(reason));
        let no_member = || refuse(format!("{data_dir:?} is not the data directory of a cluster's member"));
        if !data_dir.exists() {
            return no_member();
        }
        let dir = DataDir::lock(data_dir)?;
        let Some(identity) = dir.load()?.filter(|identity| identity.founded) else { return no_member() };
        let (me, book) = (identity.me, &identity.book);
        let is_alone = book.entries.len() == 1;
        if lost.contains(&me.node) || (book.bars(me) && !is_alone) {
            return refuse(format!(
                "this is the directory of node {}; use that of a surviving node",
                me.node
            ));
        }
        if let Some(node) = lost.iter().find(|node| !book.entries.contains_key(node)) {
            return refuse(format!("the cluster has no node {node}; it has {}", list(book.entries.keys())));
        }
        let is_lost =
            |it: &Replica| *it != me && (lost.contains(&it.node) || book.replica(it.node) != Some(*it));
        let founders = identity.manifest.iter().flat_map(|manifest| &manifest.founders);
        let mut written_off: BTreeSet<_> =
            book.replicas.iter().chain(founders).copied().filter(is_lost).collect();
        let (lanes, damage) = match Store::open(disk, &dir.store_path(), Default::default()).await {
            Ok(store) => {
                let lanes = losses(&store, &written_off).await;
                store.close().await;
                (lanes?, None)
            }
            Err(damage) if damage.is_damage() && is_alone => {
                written_off.insert(me);
                (Vec::new(), Some(damage))
            }
            Err(damage) if damage.is_damage() => {
                return refuse(format!("{damage}; start this node once first"));
            }
            Err(error) => return Err(error.into()),
        };
        if written_off.is_empty() {
            return refuse(
                "this node knows of no disk that was replaced; name the nodes that are lost".into(),
            );
        }
        Ok(Self { dir, identity, written_off, lanes, damage })
    }

    /// Takes effect when the node is started again.
    pub fn force(mut self) -> Result<(), StartError> {
        self.identity.book.written_off.extend(self.written_off);
        self.dir.save(&self.identity, 0)
    }
}

async fn losses(store: &Store, written_off: &BTreeSet<Replica>) -> Result<Vec<LaneLoss>, StartError> {
    let mut losses = Vec::new();
    for id in store.lanes().into_iter().filter(|&id| id != LaneId::ROSTER) {
        let lane = store.lane(id);
        let membership = last_membership(&lane).await?;
        if let Some(voters) = membership.get_joint_config().iter().find(|it| lacks_majority(it, written_off))
        {
            losses.push(LaneLoss {
                id,
                voters: voters.iter().copied().map(Replica::from_bits).collect(),
                last: lane.last().map(|last| last.index),
                partitions: lane.index().partitions().len(),
            });
        }
    }
    Ok(losses)
}

async fn last_membership(lane: &LaneStore) -> Result<Membership, StartError> {
    let unreadable = |source| StartError::Checkpoint { lane: lane.id(), source };
    let meta = apply::stored_meta(&lane.rows()?).map_err(unreadable)?;
    let (mut membership, mut next) =
        (meta.last_membership.membership().clone(), meta.last_log_id.next_index());
    loop {
        let entries = lane.entries(LogIndex(next)..LogIndex(u64::MAX), READ_BYTES).await?;
        let Some(last) = entries.last() else { return Ok(membership) };
        next = last.id.index.0 + 1;
        for entry in entries.into_iter().flat_map(codec::decode_entry) {
            if let EntryPayload::Membership(newer) = entry.payload {
                membership = newer;
            }
        }
    }
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(damage) = &self.damage {
            return write!(
                f,
                "This node is the only one, and {damage}.\n\n\
                 It will keep what is sound and start from there. Records, offset commits and changes to topics\n\
                 that follow the damage MAY BE LOST although they were acknowledged, and their offsets will be\n\
                 used again. If it is the index that is damaged, all files are set aside and the node starts empty."
            );
        }
        let nodes = |replicas: &mut dyn Iterator<Item = &Replica>| {
            list(replicas.map(|replica| replica.node).collect::<BTreeSet<_>>())
        };
        writeln!(
            f,
            "This gives up the lost disks of nodes {} for good.",
            nodes(&mut self.written_off.iter())
        )?;
        writeln!(f, "Such a node can come back only with an empty data directory.\n")?;
        for LaneLoss { id, voters, last, partitions } in &self.lanes {
            let (lost, all) = (nodes(&mut voters.intersection(&self.written_off)), nodes(&mut voters.iter()));
            let last = last.map_or("no entry".into(), |last| format!("entries up to {last}"));
            write!(f, "Lane {id} has lost voters {lost} of {all}. This node has {last}")?;
            match *id {
                LaneId::CONTROL => writeln!(f, " of the cluster's metadata.")?,
                _ => writeln!(f, ", and checkpointed records of {partitions} partitions.")?,
            }
        }
        if self.lanes.is_empty() {
            writeln!(f, "No lane that this node has a log of has lost its majority.")?;
        }
        write!(
            f,
            "\nEvery lane without a majority, here or on other nodes, will go on from the best log among its\n\
             surviving replicas, or empty if it has none. What only the lost disks held MAY BE LOST although it\n\
             was acknowledged: records, offset commits, and changes to topics. The offsets of lost records will\n\
             be used again for new ones."
        )
    }
}
