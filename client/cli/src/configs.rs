//! Showing and changing the configs of a topic, a group or the cluster.

use clap::Args;
use loglane_client::admin::{Config, Resource};

use crate::error::Result;
use crate::options::pair;
use crate::session::Session;
use crate::table::{Table, optional};

#[derive(Debug, Args)]
pub struct Changes {
    /// Set a config by Kafka's name, such as retention.ms=86400000; may be repeated
    #[arg(long, short, visible_alias = "set", value_name = "NAME=VALUE", value_parser = setting)]
    config: Vec<(String, String)>,

    /// Put a config back to its default; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    reset: Vec<String>,
}

pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    pair(text).map(|(name, value)| (name.to_lowercase(), value.trim().into()))
}

impl Changes {
    /// Makes the changes and shows what they touched; with no changes, shows every config.
    pub async fn apply(&self, session: &Session, resource: Resource<'_>) -> Result {
        let reset: Vec<_> = self.reset.iter().map(|name| name.trim().to_lowercase()).collect();
        let set = self.config.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
        let changes: Vec<_> = set.chain(reset.iter().map(|name| (name.as_str(), None))).collect();
        if !changes.is_empty() {
            session.admin.alter_configs(resource, &changes).await?;
        }
        let mut configs = session.admin.configs(resource).await?;
        configs.retain(|config| changes.is_empty() || changes.iter().any(|(name, _)| *name == config.name));
        session.show(&configs, || table(&configs))
    }
}

pub fn table(configs: &[Config]) -> Table<3> {
    let mut table = Table::new(["CONFIG", "VALUE", "SOURCE"]);
    for config in configs {
        table.row([&config.name, &optional(config.value.as_ref()), &config.source]);
    }
    table
}
