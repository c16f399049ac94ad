//! What the cluster keeps about its clients.

use std::ops::Deref;

use loglane_state::Metadata;
use loglane_state::access::{Access, QuotaChange};
use loglane_state::metadata::{AccessChange, AccessRequest, Action};
use parking_lot::RwLockReadGuard;

use super::DEFAULT_TIMEOUT;
use crate::{Broker, Error};

impl Broker {
    /// Holds the metadata's lock: call nothing else of the broker's meanwhile.
    pub fn access(&self) -> impl Deref<Target = Access> {
        RwLockReadGuard::map(self.metadata(), Metadata::access)
    }

    pub async fn alter_quotas(
        &self,
        changes: Vec<QuotaChange>,
        validate_only: bool,
    ) -> Vec<Result<(), Error>> {
        let changes = changes.into_iter().map(|change| (change.entity.clone(), AccessChange::Quota(change)));
        self.alter_access(changes.collect(), validate_only).await
    }

    async fn alter_access<K: std::hash::Hash + Eq>(
        &self,
        changes: Vec<(K, AccessChange)>,
        validate_only: bool,
    ) -> Vec<Result<(), Error>> {
        self.caught_up().await;
        let readable = self.metadata().check_access_format();
        if let Err(refusal) = readable {
            return vec![Err(refusal.into()); changes.len()];
        }
        let action = |(key, change)| (key, Action::AlterAccess(AccessRequest { change: Some(change) }));
        self.change(changes.into_iter().map(action).collect(), validate_only, DEFAULT_TIMEOUT).await
    }
}
