//! What a host's tasks share, and how it is opened and closed.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::LaneId;
use loglane_store::Store;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::checkpoint::{self, ROSTER_LANE};
use crate::identity::{DataDir, Identity};
use crate::lane::Core;
use crate::link::roster::Roster;
use crate::link::{self, Link};
use crate::transfer::throttle::Throttle;
use crate::{HostConfig, Service, StartError};

pub(crate) struct Node {
    pub link: Arc<Link>,
    pub store: Store,
    pub throttle: Throttle,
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
        let identity = stored.clone().unwrap_or_else(|| Identity::fresh(config.node));
        let mut roster = Roster::new(identity, config.peers, join.is_some());
        let admission = link::admit(&mut roster, dir.path(), &*config.network, join);
        stop.run_until_cancelled(admission).await.ok_or(StartError::Stopped)??;
        if !dir.holds(&roster.identity) {
            dir.save(&roster.identity, 0)?;
        }

        let store = Store::open(config.disk, &dir.store_path(), config.store).await?;
        let recovered = roster.recover(store.progress(), store.lane(ROSTER_LANE).rows()?);
        recovered.map_err(|source| StartError::Checkpoint { lane: ROSTER_LANE, source })?;
        let link = Arc::new(Link::new(roster, dir, config.network, store.clone()));
        let (throttle, lanes, service) = Default::default();
        Ok(Self { link, store, throttle, raft_log_age: checkpoint::RAFT_LOG_AGE.into(), lanes, service })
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
