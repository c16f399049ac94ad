//! [`Access`] as commands and rows. A command changes one item, whose row is named by the command's version.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

use super::RefusalKind::InvalidRequest;
use super::format::{BadFormat, Change};
use super::plan::Plan;
use super::rows::Key;
use super::{Metadata, Refusal};
use crate::access::{Access, Acl, FIRST_FORMAT, Quota, QuotaChange, User, UserChange};

/// What [`super::Action::AlterAccess`] asks for.
#[derive(Clone, PartialEq, Message)]
pub struct AccessRequest {
    #[prost(oneof = "AccessChange", tags = "1, 2, 3, 4")]
    pub change: Option<AccessChange>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum AccessChange {
    #[prost(message, tag = "1")]
    Quota(QuotaChange),
    #[prost(message, tag = "2")]
    User(UserChange),
    #[prost(message, tag = "3")]
    AddAcl(Acl),
    #[prost(message, tag = "4")]
    RemoveAcl(Acl),
}

#[derive(Clone, Message)]
pub(super) struct AccessRecord {
    #[prost(oneof = "Item", tags = "1, 2, 3, 4")]
    item: Option<Item>,
}

#[derive(Clone, Oneof)]
enum Item {
    /// One without rates removes its entity's.
    #[prost(message, tag = "1")]
    Quota(Quota),
    #[prost(message, tag = "2")]
    User(User),
    #[prost(message, tag = "3")]
    Acl(Acl),
    /// Only in a command.
    #[prost(message, tag = "4")]
    RemovedAcl(Acl),
}

#[derive(Clone, Debug, Default)]
pub(super) struct StoredAccess {
    pub current: Access,
    pub rows: BTreeMap<u64, AccessRecord>,
}

impl Metadata {
    pub fn access(&self) -> &Access {
        &self.access.current
    }

    pub(super) fn plan_access(&self, request: &AccessRequest) -> Result<Plan, Refusal> {
        if self.format() < FIRST_FORMAT {
            return Err(InvalidRequest.because("this can be stored only once every node has been upgraded"));
        }
        let access = self.access();
        let item = match request.change.as_ref().ok_or_else(|| InvalidRequest.because("an unknown change"))? {
            AccessChange::Quota(change) => access.quotas.plan(change)?.map(Item::Quota),
            AccessChange::User(change) => Some(Item::User(access.users.plan(change)?)),
            AccessChange::AddAcl(acl) => access.acls.plan(acl)?.then(|| Item::Acl(acl.clone())),
            AccessChange::RemoveAcl(acl) => access.acls.contains(acl).then(|| Item::RemovedAcl(acl.clone())),
        };
        Ok(Plan {
            change: item.map(|item| Change::Access(AccessRecord { item: Some(item) })),
            ..Plan::default()
        })
    }

    pub(super) fn put_access(&mut self, version: u64, record: AccessRecord) -> Result<(), BadFormat> {
        let StoredAccess { current, rows } = &mut self.access;
        let (stays, replaced) = match record.item.clone().ok_or_else(|| BadFormat::new("an unknown item"))? {
            Item::Quota(quota) => (!quota.is_empty(), current.quotas.put(version, quota)),
            Item::User(user) => (!user.credentials.is_empty(), current.users.put(version, user)),
            Item::Acl(acl) => (true, current.acls.insert(version, acl)),
            Item::RemovedAcl(acl) => (false, current.acls.remove(version, &acl)),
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
    use crate::access::{Credential, Entity, MIN_ITERATIONS, Rate};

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
        assert_eq!(alter(&mut metadata, quota("ann", Some(1.0))), Err(InvalidRequest));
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
        let acl = |name: &str| Acl {
            resource_type: 2,
            pattern: 3,
            name: name.into(),
            principal: "User:ann".into(),
            host: "*".into(),
            operation: 3,
            permission: 3,
        };
        let credential = Credential { iterations: MIN_ITERATIONS, salt: vec![1], ..Credential::default() };
        let user =
            |name: &str, set, remove| AccessChange::User(UserChange { name: name.into(), set, remove });
        let more = [
            AccessChange::AddAcl(acl("a")),
            AccessChange::AddAcl(acl("b")),
            AccessChange::RemoveAcl(acl("a")),
            user("ann", vec![credential.clone()], vec![]),
            user("bob", vec![credential.clone()], vec![]),
            user("ann", vec![], vec![credential.mechanism]),
        ];
        for change in changes.into_iter().chain(more) {
            alter(&mut metadata, change).unwrap();
            stored.extend(metadata.changed_rows());
        }
        let rows: Vec<_> = stored.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        assert_eq!(rows, metadata.rows());

        let mut restored = Metadata::new(Arc::default());
        restored.restore(rows).unwrap();
        let rates: Vec<_> = restored.access().quotas.iter().flat_map(Quota::rates).collect();
        assert_eq!(rates, [("producer_byte_rate", 3)]);
        assert!(restored.access().acls.iter().eq([&acl("b")]));
        assert!(
            restored.access().users.iter().eq([&User { name: "bob".into(), credentials: vec![credential] }])
        );
    }
}
