//! What the cluster keeps about its clients.

use std::ops::Deref;

use loglane_state::Metadata;
use loglane_state::access::{Access, Acl, FIRST_FORMAT, QuotaChange, UserChange};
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

    pub async fn alter_users(&self, changes: Vec<UserChange>) -> Vec<Result<(), Error>> {
        let changes = changes.into_iter().map(|change| (change.name.clone(), AccessChange::User(change)));
        self.alter_access(changes.collect(), false).await
    }

    /// One that exists already counts as added.
    pub async fn add_acls(&self, acls: Vec<Acl>) -> Vec<Result<(), Error>> {
        self.alter_access(acls.into_iter().map(AccessChange::AddAcl).enumerate().collect(), false).await
    }

    /// One that does not exist counts as removed.
    pub async fn remove_acls(&self, acls: Vec<Acl>) -> Vec<Result<(), Error>> {
        self.alter_access(acls.into_iter().map(AccessChange::RemoveAcl).enumerate().collect(), false).await
    }

    async fn alter_access<K: std::hash::Hash + Eq>(
        &self,
        changes: Vec<(K, AccessChange)>,
        validate_only: bool,
    ) -> Vec<Result<(), Error>> {
        self.caught_up().await;
        if let Err(error) = self.require_format(FIRST_FORMAT) {
            return vec![Err(error); changes.len()];
        }
        let action = |(key, change)| (key, Action::AlterAccess(AccessRequest { change: Some(change) }));
        self.change(changes.into_iter().map(action).collect(), validate_only, DEFAULT_TIMEOUT).await
    }
}
