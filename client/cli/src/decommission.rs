//! `loglane cluster decommission`

use clap::Args;
use serde_json::json;
use tokio::time::sleep;

use crate::console::{PROGRESS_EVERY, Progress, confirm};
use crate::error::Result;
use crate::options::number;
use crate::session::Session;
use crate::table::commas;

/// A node that is started with `--ordinal` has that as the remainder of its id by this number.
pub const ORDINALS: i32 = 1000;

#[derive(Debug, Args)]
pub struct Decommission {
    #[arg(value_name = "NODE-ID", value_parser = number::<i32>(0), required_unless_present = "from_ordinal")]
    node: Option<i32>,
    /// Every node whose --ordinal is this or higher, as before a StatefulSet shrinks to that many
    #[arg(long, value_name = "N", value_parser = number::<i32>(1), conflicts_with_all = ["node", "cancel"])]
    from_ordinal: Option<i32>,
    /// Return once it has begun; it also goes on after Ctrl-C
    #[arg(long)]
    no_wait: bool,
    /// Keep the node after all
    #[arg(long, conflicts_with = "no_wait")]
    cancel: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Decommission {
    pub async fn run(&self, session: &Session) -> Result {
        if let Some(node) = self.node.filter(|_| self.cancel) {
            session.admin.cancel_decommission(node).await?;
            return session.say(
                &json!({ "node": node, "cancelled": true }),
                format_args!("Node {node} stays in the cluster."),
            );
        }
        let nodes = self.nodes(session).await?;
        if nodes.is_empty() {
            return session.say(&json!({ "done": true }), format_args!("No node has such an ordinal."));
        }
        confirm(self.yes, format_args!("Drain node {} and remove it from the cluster?", commas(&nodes)))?;
        // All begin before any is waited for, so that no partition moves onto the next to go.
        let mut drains = Vec::new();
        for &node in &nodes {
            match session.admin.decommission(node).await {
                Ok(drain) => drains.push((node, drain)),
                Err(refusal) => {
                    for (begun, _) in drains {
                        // One that held nothing may have left already.
                        session.admin.cancel_decommission(begun).await.ok();
                    }
                    return Err(refusal.into());
                }
            }
        }
        for (node, mut drain) in drains {
            let mut progress = Progress::new(format_args!("Draining node {node}"));
            loop {
                progress.partitions_left(drain.partitions_left.into(), drain.partitions_at_start.into());
                if drain.done || self.no_wait {
                    break;
                }
                if let Ok(status) = session.admin.cluster_status().await {
                    progress.note_down(&status);
                }
                sleep(PROGRESS_EVERY).await;
                drain = session.admin.decommission_progress(node).await?;
            }
            drop(progress);
            let state = if drain.done {
                "has left the cluster"
            } else {
                "is being drained; `loglane cluster status` shows how far"
            };
            session.say(&drain, format_args!("Node {node} {state}."))?;
        }
        Ok(())
    }

    /// The highest ordinal first: if only some can go, they are those that a StatefulSet would drop.
    async fn nodes(&self, session: &Session) -> Result<Vec<i32>> {
        let Some(first) = self.from_ordinal else { return Ok(self.node.into_iter().collect()) };
        let status = session.admin.cluster_status().await?;
        let ids = status.nodes.iter().filter_map(|status| Some(status.node.as_ref()?.id));
        let mut ids: Vec<_> = ids.filter(|id| id % ORDINALS >= first).collect();
        ids.sort_unstable_by_key(|id| -(id % ORDINALS));
        Ok(ids)
    }
}
