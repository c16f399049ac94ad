//! `loglane group`

mod describe;

use std::time::Duration;

use clap::{Args, Subcommand};
use loglane_client::admin::{GroupSeek, Resource, TopicPartitions};
use serde_json::json;

use self::describe::Describe;
use crate::configs::Changes;
use crate::console::{aside, confirm, is_interactive, note};
use crate::error::{Error, Result};
use crate::options::topic;
use crate::session::Session;
use crate::table::{Table, optional};
use crate::text::plural;
use crate::time::{Place, brief, stamp};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the groups
    #[command(visible_alias = "ls")]
    List,
    /// Show a group's members, its lag, and what holds it up
    Describe(Describe),
    /// Show a group's recent rebalances and their causes
    History { group: String },
    /// Move a group to another offset or time, even while it runs
    Seek(Seek),
    /// Remove a member, so that its partitions move; if it is alive it joins again
    Evict {
        group: String,
        /// A member id or an instance id
        member: String,
    },
    /// Show or change a group's configs
    Config {
        group: String,
        #[command(flatten)]
        changes: Changes,
    },
    /// Delete groups that have no members, and their offsets
    #[command(visible_alias = "rm")]
    Delete {
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Debug, Args)]
pub struct Seek {
    group: String,
    /// earliest, latest, an offset, or a time such as 15m (ago) or 2027-01-31T09:30:00Z
    #[arg(long, value_name = "earliest|latest|OFFSET|TIME", allow_hyphen_values = true)]
    to: Place,
    /// Only this topic, or only these of its partitions; may be repeated [default: all of the group's]
    #[arg(long = "topic", short, value_name = "TOPIC[:N,...]", value_parser = partitions)]
    topics: Vec<TopicPartitions>,
    /// Show what would move, and change nothing
    #[arg(long, visible_alias = "preview")]
    dry_run: bool,
    /// Do not show the preview and ask first
    #[arg(long, short)]
    yes: bool,
}

impl Command {
    pub async fn run(&self, session: &Session) -> Result {
        match self {
            Self::List => list(session).await,
            Self::Describe(describe) => {
                session.about_group(&describe.group, describe.run(session).await).await
            }
            Self::History { group } => session.about_group(group, history(session, group).await).await,
            Self::Seek(seek) => session.about_group(&seek.group, seek.run(session).await).await,
            Self::Evict { group, member } => {
                session.about_group(group, session.admin.evict_member(group, member).await).await?;
                session.say(&json!({ "group": group, "evicted": member }), format_args!("Evicted {member}."))
            }
            Self::Config { group, changes } => changes.apply(session, Resource::Group(group)).await,
            Self::Delete { groups, yes } => {
                confirm(*yes, format_args!("Delete {} and all offsets for good?", groups.join(", ")))?;
                for group in groups {
                    session.about_group(group, session.admin.delete_group(group).await).await?;
                    session
                        .say(&json!({ "group": group, "deleted": true }), format_args!("Deleted {group}."))?;
                }
                Ok(())
            }
        }
    }
}

async fn list(session: &Session) -> Result {
    let groups = session.admin.groups().await?;
    session.show(&groups, || {
        let mut table = Table::new(["GROUP", "STATE", "TYPE", "COORDINATOR"]);
        for group in &groups {
            table.row([&group.group, &group.state, &group.r#type, &group.coordinator]);
        }
        table
    })
}

async fn history(session: &Session, group: &str) -> Result {
    let rebalances = session.admin.group_history(group).await?;
    session.show(&rebalances, || {
        let mut table = Table::new(["STARTED", "TOOK", "EPOCH", "MEMBERS", "MOVED", "WAITED-FOR", "CAUSE"]);
        for past in &rebalances {
            let (started, took) = (stamp(past.started_ms), brief(Duration::from_millis(past.took_ms)));
            table.row([
                &started,
                &took,
                &past.epoch,
                &past.members,
                &past.moved,
                &optional(past.waited_for.as_ref()),
                &past.cause,
            ]);
        }
        table
    })
}

impl Seek {
    async fn run(&self, session: &Session) -> Result {
        let Self { group, topics, to: Place(to), .. } = self;
        let preview = session.admin.preview_seek(group, topics, *to).await?;
        if preview.shifts.is_empty() {
            let error = Error::Failed(format!("group {group:?} has no topics to seek in"));
            return Err(error
                .advise("`loglane group list` shows the groups, and --topic names a topic for a new one."));
        }
        if self.dry_run {
            session.show(&preview, || shifts(&preview))?;
            note("This is a preview: nothing was changed.");
            return Ok(());
        }
        if !self.yes && is_interactive() {
            aside(shifts(&preview));
            confirm(false, format_args!("Move {} of {group}?", plural(preview.shifts.len(), "partition")))?;
        }
        let done = session.admin.seek_group(group, topics, *to).await?;
        session.show(&done, || shifts(&done))
    }
}

fn shifts(seek: &GroupSeek) -> Table<6> {
    let mut table = Table::new(["TOPIC", "PARTITION", "FROM", "TO", "EFFECT", "OWNER"]);
    for shift in &seek.shifts {
        let effect = shift.from_offset.map(|from| match shift.to_offset - from {
            0 => "none".into(),
            back @ ..0 => format!("repeats {}", -back),
            ahead => format!("skips {ahead}"),
        });
        let (from, owner) = (optional(shift.from_offset), optional(shift.owner.as_ref()));
        table.row([&shift.topic, &shift.partition, &from, &shift.to_offset, &optional(effect), &owner]);
    }
    table
}

fn partitions(text: &str) -> Result<TopicPartitions, &'static str> {
    let Some((name, numbers)) = text.split_once(':') else {
        return Ok(TopicPartitions { topic: topic(text)?, partitions: Vec::new() });
    };
    let partitions =
        numbers.split(',').map(|number| number.trim().parse().ok().filter(|&number| number >= 0));
    let partitions = partitions.collect::<Option<_>>().ok_or("expected TOPIC or TOPIC:0,1,2")?;
    Ok(TopicPartitions { topic: topic(name)?, partitions })
}
