//! [`Access`] as commands and rows. A command changes one item, whose row is named by the command's version.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

use super::RefusalKind::{InvalidRequest, Upgrading};
use super::format::{BadFormat, Change};
use super::plan::Plan;
use super::rows::Key;
use super::{Metadata, Refusal};
use crate::access::{Access, FIRST_FORMAT, Quota, QuotaChange};

/// What [`super::Action::AlterAccess`] asks for.
#[derive(Clone, PartialEq, Message)]
pub struct AccessRequest {
    #[prost(oneof = "AccessChange", tags = "1")]
    pub change: Option<AccessChange>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum AccessChange {
    #[prost(message, tag = "1")]
    Quota(QuotaChange),
}

#[derive(Clone, Message)]
pub(super) struct AccessRecord {
    #[prost(oneof = "Item", tags = "1")]
    item: Option<Item>,
}

#[derive(Clone, Oneof)]
enum Item {
    /// One without rates removes its entity's.
    #[prost(message, tag = "1")]
    Quota(Quota),
}

#[derive(Clone, Debug, Default)]
pub(super) struct StoredAccess {
    current: Access,
    pub rows: BTreeMap<u64, AccessRecord>,
}

impl Metadata {
    pub fn access(&self) -> &Access {
        &self.access.current
    }

    /// Refuses while the cluster has nodes that could not read an [`AccessRequest`].
    pub fn check_access_format(&self) -> Result<(), Refusal> {
        if self.format() < FIRST_FORMAT {
            return Err(Upgrading.because("this can be stored only once every node has been upgraded"));
        }
        Ok(())
    }

    pub(super) fn plan_access(&self, request: &AccessRequest) -> Result<Plan, Refusal> {
        self.check_access_format()?;
        let access = self.access();
        let item = match request.change.as_ref().ok_or_else(|| InvalidRequest.because("an unknown change"))? {
            AccessChange::Quota(change) => access.quotas.plan(change)?.map(Item::Quota),
        };
        Ok(Plan { change: item.is_some().then(|| Change::Access(AccessRecord { item })), ..Plan::default() })
    }

    pub(super) fn put_access(&mut self, version: u64, record: AccessRecord) -> Result<(), BadFormat> {
        let StoredAccess { current, rows } = &mut self.access;
        let (stays, replaced) = match record.item.clone().ok_or_else(|| BadFormat::new("an unknown item"))? {
            Item::Quota(quota) => (!quota.is_empty(), current.quotas.put(version, quota)),
        };
        if let Some(replaced) = replaced {
            rows.remove(&replaced);
            self.dirty.insert(Key::Access(replaced));
        }
        if stays {
            rows.insert(version, record);
            self.dirty.insert(Key::Access(version));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::BytesMut;

    use super::super::{Action, RefusalKind, Request, Roster};
    use super::*;
    use crate::access::{Entity, Rate};

    /// Decides on a working copy, and applies the draft as a replica does.
    fn alter(metadata: &mut Metadata, change: AccessChange) -> Result<(), RefusalKind> {
        let request = Request::new(Action::AlterAccess(AccessRequest { change: Some(change) }));
        let (mut draft, roster) = (BytesMut::new(), Roster::new(metadata, &[], |_| true));
        let outcome = metadata.clone().decide(&request, &roster, &mut draft);
        metadata.apply(&draft).unwrap();
        outcome.map(drop).map_err(|refusal| refusal.kind())
    }

    fn quota(user: &str, value: Option<f64>) -> AccessChange {
        let entity = Entity { user: Some(user.into()), client_id: None };
        AccessChange::Quota(QuotaChange {
            entity,
            rates: vec![Rate { name: "producer_byte_rate".into(), value }],
        })
    }

    #[test]
    fn nothing_is_stored_until_every_node_can_read_it() {
        let mut metadata = Metadata::new(Arc::default());
        assert_eq!(alter(&mut metadata, quota("ann", Some(1.0))), Err(Upgrading));
        assert_eq!(metadata.version(), 0);
    }

    #[test]
    fn changed_rows_add_up_to_the_state() {
        let mut metadata = Metadata::new(Arc::default());
        metadata
            .put_cluster(metadata.amend_cluster(|cluster| cluster.format = FIRST_FORMAT).unwrap())
            .unwrap();
        let mut stored = BTreeMap::new();
        let changes =
            [quota("ann", Some(1.0)), quota("bob", Some(2.0)), quota("ann", Some(3.0)), quota("bob", None)];
        for change in changes {
            alter(&mut metadata, change).unwrap();
            stored.extend(metadata.changed_rows());
        }
        let rows: Vec<_> = stored.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        assert_eq!(rows, metadata.rows());

        let mut restored = Metadata::new(Arc::default());
        restored.restore(rows).unwrap();
        let rates: Vec<_> = restored.access().quotas.iter().flat_map(Quota::rates).collect();
        assert_eq!(rates, [("producer_byte_rate", 3)]);
    }
}
