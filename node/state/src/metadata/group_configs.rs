//! The configs that are set on groups. They need no group to exist, and outlive one that is deleted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::RefusalKind::{InvalidConfig, InvalidRequest, OverLimit};
use super::format::{BadFormat, Change, GroupRecord};
use super::plan::Plan;
use super::rows::Key;
use super::{GroupChange, Metadata, Refusal};
use crate::config::{GroupConfig, GroupOverrides};

/// Together they bound the memory that every node spends on group configs.
const MAX_GROUPS: usize = 50_000;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(super) struct GroupConfigs {
    by_name: HashMap<Arc<str>, Configured>,
    /// Each group under the version that last changed it, which is the key of its row.
    by_version: BTreeMap<u64, Arc<str>>,
}

#[derive(Clone, Debug)]
struct Configured {
    version: u64,
    overrides: GroupOverrides,
    config: GroupConfig,
}

impl GroupConfigs {
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.by_version.keys().copied().map(Key::Group)
    }

    pub fn record(&self, version: u64) -> Option<GroupRecord> {
        let name = self.by_version.get(&version)?;
        Some(record(name, &self.by_name[name].overrides))
    }
}

impl Metadata {
    pub fn group_config(&self, group: &str) -> GroupConfig {
        let default = || GroupConfig::new(&GroupOverrides::default(), &self.settings);
        self.groups.by_name.get(group).map_or_else(default, |configured| configured.config)
    }

    /// What is set on the group itself, or why no group of this name can have configs.
    pub fn group_overrides(&self, group: &str) -> Result<GroupOverrides, Refusal> {
        if group.is_empty() {
            return Err(InvalidRequest.because("the group's name is empty"));
        }
        Ok(self.groups.by_name.get(group).map(|configured| configured.overrides.clone()).unwrap_or_default())
    }

    /// The groups that have a config set.
    pub fn configured_groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.groups.by_version.values()
    }

    pub(super) fn plan_group_change(&self, change: &GroupChange) -> Result<Plan, Refusal> {
        let before = self.group_overrides(&change.group)?;
        let is_kept = |name: &str| !change.replace && change.configs.iter().all(|config| config.name != name);
        let set = change.configs.iter().filter_map(|config| Some((&*config.name, config.value.as_deref()?)));
        let kept = before.iter().filter(|(name, _)| is_kept(name)).map(|(name, value)| (name as &str, value));
        let after = GroupOverrides::parse(kept.chain(set))
            .and_then(|after| GroupConfig::new(&after, &self.settings).check(&self.settings).map(|()| after))
            .map_err(|error| InvalidConfig.because(error))?;
        if after == before {
            return Ok(Plan::default());
        }
        let is_new = !self.groups.by_name.contains_key(&*change.group);
        if is_new && (change.group.len() > MAX_NAME_BYTES || self.groups.by_name.len() >= MAX_GROUPS) {
            return Err(OverLimit.because(format!(
                "at most {MAX_GROUPS} groups can have configs, each with a name of at most {MAX_NAME_BYTES} bytes"
            )));
        }
        Ok(Plan { change: Some(Change::Group(record(&change.group, &after))), ..Plan::default() })
    }

    pub(super) fn put_group(&mut self, version: u64, record: GroupRecord) -> Result<(), BadFormat> {
        let configs = record.configs.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let overrides = GroupOverrides::parse(configs).map_err(BadFormat::new)?;
        if let Some(old) = self.groups.by_name.remove(&*record.name) {
            self.groups.by_version.remove(&old.version);
            self.dirty.insert(Key::Group(old.version));
        }
        if !record.configs.is_empty() {
            let (name, config) =
                (Arc::<str>::from(record.name), GroupConfig::new(&overrides, &self.settings));
            self.groups.by_version.insert(version, name.clone());
            self.groups.by_name.insert(name, Configured { version, overrides, config });
            self.dirty.insert(Key::Group(version));
        }
        Ok(())
    }
}

fn record(name: &str, overrides: &GroupOverrides) -> GroupRecord {
    let configs = overrides.iter().map(|(name, value)| (name.into(), value.into())).collect();
    GroupRecord { name: name.into(), configs }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytes::BytesMut;

    use super::super::{Action, Config, RefusalKind, Request, Roster};
    use super::*;

    const SESSION: &str = "consumer.session.timeout.ms";
    const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

    /// Decides on a working copy, and applies the draft as a replica does.
    fn alter(
        metadata: &mut Metadata,
        group: &str,
        configs: &[(&str, Option<&str>)],
    ) -> Result<(), RefusalKind> {
        let configs =
            configs.iter().map(|&(name, value)| Config { name: name.into(), value: value.map(Into::into) });
        let change = GroupChange { group: group.into(), replace: false, configs: configs.collect() };
        let (mut draft, roster) = (BytesMut::new(), Roster::new(metadata, &[], |_| true));
        let outcome = metadata.clone().decide(&Request::new(Action::AlterGroup(change)), &roster, &mut draft);
        metadata.apply(&draft).unwrap();
        outcome.map(drop).map_err(|refusal| refusal.kind())
    }

    #[test]
    fn changed_rows_add_up_to_the_configs() {
        let mut metadata = Metadata::new(Arc::default());
        let mut stored = BTreeMap::new();
        for (group, name, value) in [
            ("a", SESSION, Some("50000")),
            ("b", SESSION, Some("51000")),
            ("a", HEARTBEAT, Some("6000")),
            ("b", SESSION, None),
        ] {
            alter(&mut metadata, group, &[(name, value)]).unwrap();
            stored.extend(metadata.changed_rows());
        }
        let rows: Vec<_> = stored.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        assert_eq!(rows, metadata.rows());

        let mut restored = Metadata::new(Arc::default());
        restored.restore(rows).unwrap();
        let (session_timeout, heartbeat_interval) = (Duration::from_secs(50), Duration::from_secs(6));
        assert_eq!(restored.group_config("a"), GroupConfig { session_timeout, heartbeat_interval });
        assert_eq!(restored.group_config("b").session_timeout, Duration::from_secs(45));
        assert!(restored.configured_groups().map(|name| &**name).eq(["a"]));
    }

    #[test]
    fn a_refused_change_leaves_nothing() {
        let mut metadata = Metadata::new(Arc::default());
        let good = (SESSION, Some("50000"));
        assert_eq!(alter(&mut metadata, "a", &[good, (HEARTBEAT, Some("1"))]), Err(InvalidConfig));
        assert_eq!(
            alter(&mut metadata, "a", &[good, ("share.isolation.level", Some("x"))]),
            Err(InvalidConfig)
        );
        assert_eq!(alter(&mut metadata, "", &[good]), Err(InvalidRequest));
        assert_eq!(alter(&mut metadata, &"a".repeat(MAX_NAME_BYTES + 1), &[good]), Err(OverLimit));
        assert_eq!(metadata.version(), 0);
    }
}
