//! What a host's tasks share, and how it is opened and closed.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::LaneId;
use loglane_store::{Damage, Store};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use crate::checkpoint;
use crate::identity::{DataDir, Identity};
use crate::lane::Core;
use crate::link::marks::Marks;
use crate::link::roster::Roster;
use crate::link::{self, Link};
use crate::transfer::throttle::Throttle;
use crate::{HostConfig, Service, StartError};

const MAX_LOST_LISTED: usize = 1024;

pub(crate) struct Node {
    pub link: Arc<Link>,
    pub store: Store,
    pub throttle: Throttle,
    /// What transfers have had to leave out.
    pub lost: Mutex<Vec<Damage>>,
    pub raft_log_age: RwLock<Duration>,
    pub lanes: RwLock<BTreeMap<LaneId, Arc<Core>>>,
    pub service: RwLock<Option<Arc<dyn Service>>>,
}

impl Node {
    pub async fn open(
        config: HostConfig,
        join: Option<&str>,
        stop: &CancellationToken,
    ) -> Result<Self, StartError> {
        let address = config.peers.get(&config.node).ok_or(StartError::NotAPeer(config.node))?;
        // Every node may be given the same address to join, the first one too.
        let (is_joining, join) = (join.is_some(), join.filter(|join| join != address));
        let dir = DataDir::lock(&config.data_dir)?;
        let stored = dir.load()?;
        if let Some(identity) = &stored {
            identity.check(&config, is_joining)?;
        }
        let identity = stored.unwrap_or_else(|| Identity::fresh(config.node));
        let mut roster = Roster::new(identity, config.peers, join.is_some());
        // A node on its own gives up its promises only when a recovery tells it to.
        let is_alone = roster.peers().is_empty();
        let is_recovering = is_alone && roster.identity.book.written_off.contains(&roster.identity.me);
        if is_recovering {
            roster.identity = roster.identity.reborn();
        }
        let admission = link::admit(&mut roster, dir.path(), &*config.network, join);
        stop.run_until_cancelled(admission).await.ok_or(StartError::Stopped)??;
        if !dir.holds(&roster.identity) {
            dir.save(&roster.identity, 0)?;
        }

        let store = match Store::open(config.disk.clone(), &dir.store_path(), config.store.clone()).await {
            Err(damage) if damage.is_damage() => {
                if is_alone && !is_recovering {
                    return Err(StartError::DamagedAlone(damage));
                }
                warn!("{damage}; this node keeps what is sound and catches up as a new replica");
                roster.identity = roster.identity.reborn();
                dir.save(&roster.identity, 0)?;
                Store::salvage(config.disk, &dir.store_path(), config.store).await?
            }
            opened => opened?,
        };
        let marks = Marks::recover(store.lane(LaneId::ROSTER).rows()?, store.memo().as_deref());
        let marks = marks.map_err(|source| StartError::Checkpoint { lane: LaneId::ROSTER, source })?;
        roster.recover(store.progress(), marks);
        let link = Arc::new(Link::new(roster, dir, config.network, store.clone(), config.width));
        let (throttle, lost, lanes, service) = Default::default();
        Ok(Self {
            link,
            store,
            throttle,
            lost,
            raft_log_age: checkpoint::RAFT_LOG_AGE.into(),
            lanes,
            service,
        })
    }

    pub fn open_core(&self, lane: LaneId) -> io::Result<Arc<Core>> {
        self.core(lane).ok_or_else(|| io::Error::other(format!("lane {lane} is not open here")))
    }

    pub fn core(&self, lane: LaneId) -> Option<Arc<Core>> {
        self.lanes.read().get(&lane).cloned()
    }

    pub fn cores(&self) -> Vec<Arc<Core>> {
        self.lanes.read().values().cloned().collect()
    }

    pub fn service(&self) -> Option<Arc<dyn Service>> {
        self.service.read().clone()
    }

    pub fn note_lost(&self, damage: Damage) {
        let (Damage { lane, partition, offsets }, mut lost) = (&damage, self.lost.lock());
        if !lost.contains(&damage) {
            error!(%lane, %partition, "no replica can read offsets {} to {}", offsets.start, offsets.end.0 - 1);
            let has_place = lost.len() < MAX_LOST_LISTED;
            lost.extend(has_place.then_some(damage));
        }
    }

    pub async fn discard_lane(&self, id: LaneId) -> Result<(), loglane_store::Error> {
        // A node that forgot the lane's retirement would open it again, without the votes that it cast.
        checkpoint::take(self).await?;
        let core = self.lanes.write().remove(&id);
        if let Some(core) = core {
            core.tasks.stop().await;
            core.end();
            self.link.directory.announce_waiting(id, false);
            self.link.directory.announce(id, None);
            core.raft.shutdown().await.ok();
            core.shared.state.lock().is_discarded = true;
        }
        self.store.lane(id).discard().await
    }

    pub async fn close(&self) {
        self.service.write().take();
        self.link.tasks.stop().await;
        for core in self.cores() {
            core.tasks.stop().await;
        }
        let orderly = async {
            for core in self.cores() {
                core.raft.shutdown().await.ok();
            }
            checkpoint::take(self).await
        };
        // Nothing is ever synced after the store has failed, so Raft might wait for ever.
        tokio::select! {
            biased;
            _ = self.store.failed() => {}
            taken = orderly => if let Err(cause) = taken {
                error!("cannot write the last checkpoint: {cause}");
            },
        }
        std::mem::take(&mut *self.lanes.write()).into_values().for_each(|core| core.end());
        self.store.close().await;
        self.link.dir.unlock();
    }
}
