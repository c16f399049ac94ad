//! `loglane cluster`

use std::collections::HashSet;

use clap::Subcommand;
use loglane_client::admin::{ClusterStatus, Partition, Resource};
use tokio::time::sleep;

use crate::configs::Changes;
use crate::console::{PROGRESS_EVERY, Progress};
use crate::decommission::Decommission;
use crate::error::{Error, Result};
use crate::options::number;
use crate::session::Session;
use crate::table::{Table, commas, optional};
use crate::text::{plural, size};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the nodes and the health of the partitions
    Status,
    /// Move everything off a node, which then leaves the cluster and exits
    Decommission(Decommission),
    /// Succeed only if every partition keeps a majority without this node
    SafeToStop {
        #[arg(value_name = "NODE-ID", value_parser = number::<i32>(0))]
        node: i32,
    },
    /// List the partitions that are moving between nodes
    Moves {
        /// Show progress until there are none
        #[arg(long)]
        wait: bool,
    },
    /// Hand each partition back to its preferred leader
    ElectLeaders,
    /// Show or change the cluster's settings, such as the rate of moves
    Config {
        /// Those of this node alone
        #[arg(long, value_name = "NODE-ID", value_parser = number::<i32>(0))]
        node: Option<i32>,
        #[command(flatten)]
        changes: Changes,
    },
}

impl Command {
    pub async fn run(&self, session: &Session) -> Result {
        match self {
            Self::Status => {
                let status = session.admin.cluster_status().await?;
                session.show(&status, || describe(&status))
            }
            Self::Decommission(decommission) => decommission.run(session).await,
            Self::SafeToStop { node } => safe_to_stop(session, *node).await,
            Self::Moves { wait } => moves(session, *wait).await,
            Self::ElectLeaders => {
                let election = session.admin.elect_leaders().await?;
                session.say(
                    &election,
                    format_args!("{} changed leader.", plural(election.elected, "partition")),
                )?;
                match election.unavailable {
                    0 => Ok(()),
                    count => Err(Error::Failed(format!(
                        "the preferred leader of {} is down or behind",
                        plural(count, "partition")
                    ))),
                }
            }
            Self::Config { node, changes } => {
                changes.apply(session, node.map_or(Resource::Cluster, Resource::Node)).await
            }
        }
    }
}

fn describe(status: &ClusterStatus) -> String {
    let mut summary = Table::without_headings();
    summary.row([&"CLUSTER", &status.cluster_id]).row([&"CONTROLLER", &optional(status.controller)]);
    summary.row([&"TOPICS", &status.topics]).row([&"PARTITIONS", &status.partitions]);
    summary.row([&"UNDER-REPLICATED", &status.under_replicated_partitions]);
    summary.row([&"OFFLINE", &status.offline_partitions]).row([&"MOVING", &status.moves]);
    summary.row([&"REBALANCING", &if status.rebalancing { "yes" } else { "no" }]);

    let mut nodes = Table::new([
        "NODE", "STATE", "GRPC", "KAFKA", "RACK", "LEADS", "REPLICAS", "BEHIND", "STORED", "FREE", "VERSION",
    ]);
    let mut damage = Table::new(["DAMAGED-ON", "TOPIC", "PARTITION", "OFFSETS"]);
    let mut is_damaged = false;
    for status in &status.nodes {
        let (node, report) = (status.node.clone().unwrap_or_default(), status.report.as_ref());
        let state = [if status.alive { "up" } else { "down" }]
            .into_iter()
            .chain(status.draining.then_some("draining"));
        nodes.row([
            &node.id,
            &commas(state),
            &node.grpc_address,
            &node.kafka_address,
            &node.rack,
            &status.leaders,
            &status.replicas,
            &status.out_of_sync,
            &optional(report.map(|report| size(report.record_bytes))),
            &optional(report.map(|report| size(report.disk_free_bytes))),
            &optional(report.map(|report| &report.version)),
        ]);
        for found in report.iter().flat_map(|report| &report.damage) {
            damage.row([
                &node.id,
                &found.topic,
                &found.partition,
                &format!("{}-{}", found.start_offset, found.end_offset - 1),
            ]);
            is_damaged = true;
        }
    }
    format!("{summary}\n{nodes}{}", optional(is_damaged.then(|| format!("\n{damage}"))))
}

async fn safe_to_stop(session: &Session, node: i32) -> Result {
    let safety = session.admin.safe_to_stop(node).await?;
    // The exit code is the answer, also to a reader that has gone.
    let said = session
        .say(&safety, format_args!("Node {node} is {}safe to stop.", if safety.safe { "" } else { "not " }));
    if safety.safe {
        return said;
    }
    Err(safety.reasons.iter().fold(Error::Failed(format!("the cluster needs node {node}")), Error::advise))
}

async fn moves(session: &Session, wait: bool) -> Result {
    if wait {
        await_balance(session).await?;
    }
    let moves = session.admin.moves(None).await?;
    session.show(&moves, || {
        let mut table = Table::new(["TOPIC", "PARTITION", "FROM", "TO", "STAGE"]);
        for one in &moves {
            table.row([
                &one.topic,
                &one.partition,
                &commas(&one.from_replicas),
                &commas(&one.to_replicas),
                &one.stage,
            ]);
        }
        table
    })
}

/// Shows progress until the cluster has nothing more to move. It starts its own moves in rounds, so there
/// are moments with none under way.
async fn await_balance(session: &Session) -> Result {
    let mut progress = Progress::new("Rebalancing");
    loop {
        let status = session.admin.cluster_status().await?;
        progress.partitions_left(status.moves.into(), 0);
        if status.moves == 0 && !status.rebalancing {
            return Ok(());
        }
        progress.note_down(&status);
        sleep(PROGRESS_EVERY).await;
    }
}

/// Shows progress until none of a topic's partitions is `unfinished`, given whether it is moving.
pub async fn await_moves(
    session: &Session,
    topic: &str,
    unfinished: impl Fn(&Partition, bool) -> bool,
) -> Result {
    let mut progress = Progress::new(format_args!("Moving {topic}"));
    loop {
        let partitions = session.admin.describe_topic(topic).await?.partitions;
        let moving: HashSet<_> =
            session.admin.moves(Some(topic)).await?.iter().map(|one| one.partition).collect();
        let left = partitions.iter().filter(|one| unfinished(one, moving.contains(&one.partition))).count();
        progress.partitions_left(left as u64, 0);
        if left == 0 {
            return Ok(());
        }
        progress.note_down(&session.admin.cluster_status().await?);
        sleep(PROGRESS_EVERY).await;
    }
}
