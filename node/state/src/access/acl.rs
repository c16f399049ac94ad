//! Access control lists, with the meaning that Kafka's standard authorizer gives them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Bound;

use prost::Message;

use super::{CLUSTER_NAME, MAX_NAME_BYTES, Operation, Pattern, Permission, Resource, ResourceType};
use crate::config::excerpt;
use crate::metadata::Refusal;
use crate::metadata::RefusalKind::{InvalidRequest, OverLimit};

const MAX_ACLS: usize = 50_000;
/// As a literal name, a user or a host.
const WILDCARD: &str = "*";
const USER_PREFIX: &str = "User:";

/// Allows or denies one operation on some resources to a user at a host.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub struct Acl {
    #[prost(enumeration = "ResourceType", tag = "1")]
    pub resource_type: i32,
    #[prost(enumeration = "Pattern", tag = "2")]
    pub pattern: i32,
    #[prost(string, tag = "3")]
    pub name: String,
    /// `User:NAME`.
    #[prost(string, tag = "4")]
    pub principal: String,
    #[prost(string, tag = "5")]
    pub host: String,
    #[prost(enumeration = "Operation", tag = "6")]
    pub operation: i32,
    #[prost(enumeration = "Permission", tag = "7")]
    pub permission: i32,
}

/// Selects ACLs. `None` and `Any` match everything.
#[derive(Clone, Copy, Debug)]
pub struct AclFilter<'a> {
    pub resource_type: ResourceType,
    pub pattern: Pattern,
    pub name: Option<&'a str>,
    pub principal: Option<&'a str>,
    pub host: Option<&'a str>,
    pub operation: Operation,
    pub permission: Permission,
}

#[derive(Clone, Copy, Debug)]
pub struct Who<'a> {
    pub user: &'a str,
    pub host: IpAddr,
}

/// The ACLs of one resource type and pattern by name, each with the metadata version that made it.
type ByName = BTreeMap<String, BTreeMap<Acl, u64>>;

#[derive(Clone, Debug, Default)]
pub struct Acls {
    by_kind: BTreeMap<(i32, i32), ByName>,
    count: usize,
    changed: u64,
}

impl Acl {
    /// Why it could never apply, if so.
    pub fn check(&self) -> Result<(), String> {
        // An unknown number reads as `Any`.
        let problem = if self.resource_type() == ResourceType::Any {
            "an ACL needs a type of resource".into()
        } else if !matches!(self.pattern(), Pattern::Literal | Pattern::Prefixed) {
            "an ACL's pattern is literal or prefixed".into()
        } else if self.operation() == Operation::Any || self.permission() == Permission::Any {
            "an ACL needs an operation, and allows or denies it".into()
        } else if self.name.is_empty() || self.name.len().max(self.principal.len()) > MAX_NAME_BYTES {
            format!("a name has 1 to {MAX_NAME_BYTES} bytes")
        } else if self.resource_type() == ResourceType::Cluster && self.name != CLUSTER_NAME {
            format!("the cluster's name is {CLUSTER_NAME}")
        } else if self.principal.strip_prefix(USER_PREFIX).is_none_or(str::is_empty) {
            format!("a principal is User:NAME or User:*, not {}", excerpt(&self.principal))
        } else if self.host != WILDCARD && self.host.parse::<IpAddr>().is_err() {
            format!("a host is an IP address or *, not {}", excerpt(&self.host))
        } else {
            return Ok(());
        };
        Err(problem)
    }

    /// Whether it says anything about `who` doing this to its resources.
    fn concerns(&self, who: Who<'_>, wanted: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation(), wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        let user = self.principal.strip_prefix(USER_PREFIX);
        let is_at_host =
            || self.host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical() == who.host.to_canonical());
        ([All, wanted].contains(&self.operation()) || (is_implied && self.permission() == Permission::Allow))
            && (user == Some(WILDCARD) || user == Some(who.user))
            && (self.host == WILDCARD || is_at_host())
    }
}

impl AclFilter<'_> {
    pub fn matches(&self, acl: &Acl) -> bool {
        let has_name = |name: &str| match (self.pattern, acl.pattern()) {
            (Pattern::Match, Pattern::Prefixed) => name.starts_with(&acl.name),
            (Pattern::Match, _) => acl.name == name || acl.name == WILDCARD,
            _ => acl.name == name,
        };
        [ResourceType::Any, acl.resource_type()].contains(&self.resource_type)
            && [Pattern::Any, Pattern::Match, acl.pattern()].contains(&self.pattern)
            && [Operation::Any, acl.operation()].contains(&self.operation)
            && [Permission::Any, acl.permission()].contains(&self.permission)
            && self.name.is_none_or(has_name)
            && self.principal.is_none_or(|principal| principal == acl.principal)
            && self.host.is_none_or(|host| host == acl.host)
    }
}

impl Acls {
    /// In order, so that those of one resource are together.
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.by_kind.values().flat_map(BTreeMap::values).flat_map(BTreeMap::keys)
    }

    /// The metadata version of the last change.
    pub fn changed(&self) -> u64 {
        self.changed
    }

    /// Whether some ACL allows it and none denies it. `None` if the resource has no ACLs at all.
    pub fn verdict(&self, who: Who<'_>, operation: Operation, resource: Resource<'_>) -> Option<bool> {
        let by_name = |pattern: Pattern| self.by_kind.get(&(resource.kind().into(), pattern.into()));
        let literal = by_name(Pattern::Literal).into_iter();
        let literal =
            literal.flat_map(|acls| [resource.name(), WILDCARD].map(|name| acls.get(name))).flatten();
        let prefixed =
            by_name(Pattern::Prefixed).into_iter().flat_map(|acls| prefixes(acls, resource.name()));
        let mut verdict = None;
        for acl in literal.chain(prefixed).flat_map(BTreeMap::keys) {
            let concerns = acl.concerns(who, operation);
            if concerns && acl.permission() == Permission::Deny {
                return Some(false);
            }
            verdict = verdict.max(Some(concerns));
        }
        verdict
    }

    /// Whether there could be a topic to which ACLs let `who` write.
    pub fn allows_some_write(&self, who: Who<'_>) -> bool {
        let is_grant =
            |acl: &&Acl| acl.resource_type() == ResourceType::Topic && acl.concerns(who, Operation::Write);
        let holds = |acl: &Acl| self.verdict(who, Operation::Write, Resource::Topic(&acl.name)) == Some(true);
        self.iter().filter(is_grant).any(holds)
    }

    pub(crate) fn contains(&self, acl: &Acl) -> bool {
        let named = self.by_kind.get(&(acl.resource_type, acl.pattern)).and_then(|acls| acls.get(&acl.name));
        named.is_some_and(|acls| acls.contains_key(acl))
    }

    /// Whether the ACL is new.
    pub(crate) fn plan(&self, acl: &Acl) -> Result<bool, Refusal> {
        acl.check().map_err(|why| InvalidRequest.because(why))?;
        let is_new = !self.contains(acl);
        if is_new && self.count >= MAX_ACLS {
            return Err(OverLimit.because(format!("a cluster has at most {MAX_ACLS} ACLs")));
        }
        Ok(is_new)
    }

    pub(crate) fn insert(&mut self, version: u64, acl: Acl) -> Option<u64> {
        let by_name = self.by_kind.entry((acl.resource_type, acl.pattern)).or_default();
        let old = by_name.entry(acl.name.clone()).or_default().insert(acl, version);
        (self.count, self.changed) = (self.count + usize::from(old.is_none()), version);
        old
    }

    /// Gives the version that made it.
    pub(crate) fn remove(&mut self, version: u64, acl: &Acl) -> Option<u64> {
        let by_name = self.by_kind.get_mut(&(acl.resource_type, acl.pattern))?;
        let named = by_name.get_mut(&acl.name)?;
        let old = named.remove(acl)?;
        if named.is_empty() {
            by_name.remove(&acl.name);
        }
        (self.count, self.changed) = (self.count - 1, version);
        Some(old)
    }

    /// A snapshot keeps no trace of removals, so it counts as a change.
    pub(crate) fn mark_changed(&mut self, version: u64) {
        self.changed = version;
    }
}

/// The values of the keys that begin `name`. Each step finds one, or shortens what the next can have in common.
fn prefixes<'a, T>(map: &'a BTreeMap<String, T>, name: &'a str) -> impl Iterator<Item = &'a T> {
    let mut limit = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (key, value) = map.range::<str, _>((Bound::Unbounded, limit)).next_back()?;
            if name.starts_with(key.as_str()) {
                limit = Bound::Excluded(key.as_str());
                return Some(value);
            }
            let common = name.bytes().zip(key.bytes()).take_while(|(a, b)| a == b).count();
            limit = Bound::Included(&name[..name.floor_char_boundary(common)]);
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Operation::*;
    use super::*;

    /// From a line such as `allow ann * read prefixed logs-`, about topics.
    fn acl(line: &str) -> Acl {
        let [permission, user, host, operation, pattern, name] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("{line}");
        };
        Acl {
            resource_type: ResourceType::Topic.into(),
            pattern: Pattern::named(pattern).unwrap().into(),
            name: name.into(),
            principal: format!("User:{user}"),
            host: host.into(),
            operation: Operation::named(operation).unwrap().into(),
            permission: Permission::named(permission).unwrap().into(),
        }
    }

    fn acls(lines: &[&str]) -> Acls {
        let mut acls = Acls::default();
        for line in lines {
            assert_eq!(acls.plan(&acl(line)), Ok(true));
            acls.insert(1, acl(line));
        }
        acls
    }

    fn ann() -> Who<'static> {
        Who { user: "ann", host: "::ffff:10.0.0.1".parse().unwrap() }
    }

    #[test]
    fn verdicts_are_kafkas() {
        let cases: [(&[&str], _, _); 12] = [
            (&[], Read, None),
            (&["allow ann * read literal other"], Read, None),
            (&["allow bob * read literal logs-1"], Read, Some(false)),
            (&["allow ann * read literal logs-1"], Write, Some(false)),
            (&["allow ann 10.0.0.2 read literal logs-1"], Read, Some(false)),
            (&["allow ann 10.0.0.1 read literal logs-1"], Read, Some(true)),
            (&["allow * * all literal *"], Delete, Some(true)),
            (&["allow ann * write prefixed logs"], Describe, Some(true)),
            (&["allow ann * alter-configs prefixed l"], DescribeConfigs, Some(true)),
            (&["allow ann * all literal logs-1", "deny * * read prefixed lo"], Read, Some(false)),
            (&["allow ann * all literal logs-1", "deny ann * read literal logs-1"], Describe, Some(true)),
            (&["allow ann * read prefixed *"], Read, None),
        ];
        for (lines, operation, verdict) in cases {
            assert_eq!(
                acls(lines).verdict(ann(), operation, Resource::Topic("logs-1")),
                verdict,
                "{lines:?}"
            );
            assert_eq!(acls(lines).verdict(ann(), operation, Resource::Group("logs-1")), None);
        }
    }

    #[test]
    fn a_grant_that_is_wholly_denied_allows_no_write() {
        let grant = "allow ann * write prefixed logs";
        assert!(acls(&[grant, "deny ann * write literal logs-1"]).allows_some_write(ann()));
        assert!(!acls(&[grant, "deny ann * all prefixed lo"]).allows_some_write(ann()));
        assert!(!acls(&["allow ann * read literal *"]).allows_some_write(ann()));
    }

    #[test]
    fn an_acl_that_could_never_apply_is_refused() {
        let good = acl("deny ann * read literal t");
        for bad in [
            Acl { host: "db.example".into(), ..good.clone() },
            Acl { principal: "ann".into(), ..good.clone() },
            Acl { name: String::new(), ..good.clone() },
            Acl { operation: 99, ..good.clone() },
            Acl { pattern: Pattern::Match.into(), ..good.clone() },
            Acl { resource_type: ResourceType::Cluster.into(), ..good.clone() },
        ] {
            assert!(Acls::default().plan(&bad).is_err(), "{bad:?}");
        }
    }

    proptest! {
        #[test]
        fn prefixes_are_those_that_a_scan_finds(keys in prop::collection::btree_set("[aéè]{1,4}", 0..30), name in "[aéè]{0,5}") {
            let map: BTreeMap<_, _> = keys.iter().map(|key| (key.clone(), key)).collect();
            let scanned = keys.iter().rev().filter(|key| name.starts_with(*key));
            prop_assert!(prefixes(&map, &name).copied().eq(scanned));
        }
    }
}
