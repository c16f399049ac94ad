//! Topic configs and broker settings that change while the cluster runs.

use std::collections::HashMap;
use std::sync::Arc;

use loglane_records::NodeId;

use super::RefusalKind::{InvalidConfig, InvalidRequest};
use super::format::{BadFormat, Change, ClusterRecord, SettingsRecord, TopicRecord};
use super::plan::{INTERNAL_CONFIGS, Plan};
use super::{Metadata, Node, Refusal, Roster, SettingsChange, TopicChange, TopicRef};
use crate::config::{ConfigError, Overrides, Settings, SharedSettings, TopicConfig};

impl Metadata {
    /// This node's settings, with the defaults for topic configs that are in effect in the cluster.
    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// The same, with what was set for `node` alone.
    pub fn settings_of(&self, node: NodeId) -> Settings {
        self.cluster.settings(&self.settings, Some(node)).expect("checked when it was applied")
    }

    /// Whether the node was started with other defaults for topic configs than those in effect.
    pub fn has_other_defaults(&self, node: &Node) -> bool {
        node.topic_defaults != self.cluster.topic_defaults
    }

    /// Gives every topic the defaults of `cluster`.
    pub(super) fn take_defaults(&mut self, cluster: &ClusterRecord) -> Result<(), BadFormat> {
        let settings = cluster.settings(&self.settings, None).map_err(BadFormat::new)?;
        if settings.has_topic_defaults_of(&self.settings) {
            return Ok(());
        }
        let mut configs = HashMap::new();
        for topic in self.topics.values_mut() {
            let overrides = configs.entry(topic.overrides.clone());
            let config = overrides.or_insert_with_key(|overrides| TopicConfig::new(overrides, &settings));
            if topic.config != *config {
                Arc::make_mut(topic).config = config.clone();
            }
        }
        self.settings = Arc::new(settings);
        Ok(())
    }

    pub(super) fn plan_topic_change(&self, change: &TopicChange) -> Result<Plan, Refusal> {
        let topic = self.existing(&TopicRef::by_name(&change.topic))?;
        let fixed = if topic.internal { &INTERNAL_CONFIGS[..] } else { &[] };
        let before = match change.replace {
            true => Overrides::parse(fixed.iter().copied()).map_err(invalid)?,
            false => topic.overrides.clone(),
        };
        let after = before.edited(&change.edits, &self.settings).map_err(invalid)?;
        after.check(&self.settings).map_err(invalid)?;
        let configs = after.to_stored();
        if let Some((name, value)) =
            fixed.iter().find(|(name, value)| configs.get(*name).is_none_or(|it| it != value))
        {
            return Err(InvalidConfig.because(format!("{name} of topic {} must stay {value}", topic.name)));
        }
        let record = TopicRecord { configs, ..TopicRecord::from(&**topic) };
        Ok(Plan { change: (after != topic.overrides).then_some(Change::Topic(record)), ..Plan::default() })
    }

    pub(super) fn plan_settings_change(
        &self,
        change: &SettingsChange,
        roster: &Roster,
    ) -> Result<Plan, Refusal> {
        let mut cluster = self.cluster.clone();
        let record = match change.node {
            Some(node) => {
                roster.known(NodeId(node))?;
                cluster.for_node.entry(node).or_default()
            }
            None => &mut cluster.for_all,
        };
        if change.replace {
            record.values.clear();
        }
        let before = SharedSettings::parse(&record.values).map_err(invalid)?;
        // Kafka has one code for every bad edit of a broker setting.
        let after = before.edited(&change.edits, change.node.is_none(), &self.settings);
        let after = after.map_err(|error| InvalidRequest.because(error))?;
        if let Some(name) = after.since_format_2().filter(|_| self.format() < 2) {
            return Err(InvalidRequest.because(format!("{name} can be set once every node is upgraded")));
        }
        *record = SettingsRecord { values: after.to_stored() };
        cluster.for_node.retain(|_, record| !record.values.is_empty());
        let settings = cluster.settings(&self.settings, None).map_err(invalid)?;
        Overrides::default().check(&settings).map_err(invalid)?;
        Ok(Plan { cluster: self.amend_cluster(|old| *old = cluster), ..Plan::default() })
    }
}

impl ClusterRecord {
    fn settings(&self, own: &Settings, node: Option<NodeId>) -> Result<Settings, ConfigError> {
        let for_node = node.and_then(|node| self.for_node.get(&node.0));
        Ok(own.in_cluster(
            SharedSettings::parse(&self.topic_defaults)?,
            for_node.map(|record| SharedSettings::parse(&record.values)).transpose()?.unwrap_or_default(),
            SharedSettings::parse(&self.for_all.values)?,
        ))
    }
}

fn invalid(error: ConfigError) -> Refusal {
    match error {
        ConfigError::Twice(_) => InvalidRequest.because(error),
        _ => InvalidConfig.because(error),
    }
}
