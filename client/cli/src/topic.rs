//! `loglane topic`

use clap::{ArgGroup, Args, Subcommand};
use loglane_client::ErrorReason;
use loglane_client::admin::{NewTopic, Resource, TopicDescription};
use serde_json::json;

use crate::cluster::await_moves;
use crate::configs::{self, Changes, setting};
use crate::console::confirm;
use crate::error::{Error, Result};
use crate::options::{number, topic};
use crate::session::Session;
use crate::table::{Table, commas, optional};
use crate::text::plural;
use crate::time::Place;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create topics
    Create(Create),
    /// List the topics
    #[command(visible_alias = "ls")]
    List {
        /// Include those that only the cluster writes to
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, offsets and configs
    Describe {
        #[arg(value_parser = topic)]
        topic: String,
        /// Show every config, not only those set for the topic
        #[arg(long, short)]
        all_configs: bool,
    },
    /// Change a topic's configs, number of partitions or replication factor
    Alter(Alter),
    /// Move a partition to other nodes
    Reassign(Reassign),
    /// Delete a topic's records before an offset or a time
    Trim(Trim),
    /// Delete topics and their records
    #[command(visible_alias = "rm")]
    Delete(Delete),
}

#[derive(Debug, Args)]
pub struct Create {
    #[arg(required = true, value_name = "TOPIC", value_parser = topic)]
    topics: Vec<String>,
    /// [default: the cluster's num.partitions]
    #[arg(long, short, value_name = "N", value_parser = number::<i32>(1))]
    partitions: Option<i32>,
    /// [default: the cluster's default.replication.factor]
    #[arg(long, short, visible_alias = "replicas", value_name = "N", value_parser = number::<i32>(1))]
    replication_factor: Option<i32>,
    /// A config by Kafka's name, such as cleanup.policy=compact; may be repeated
    #[arg(long, short, visible_alias = "set", value_name = "NAME=VALUE", value_parser = setting)]
    config: Vec<(String, String)>,
    /// Succeed if the topic exists, and leave it as it is
    #[arg(long)]
    if_not_exists: bool,
}

// One kind of change at a time, so that a refusal leaves everything as it was.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true).args(["partitions", "replication_factor", "config", "reset"]))]
pub struct Alter {
    #[arg(value_parser = topic)]
    topic: String,
    /// Raise the number of partitions to this; keys then map to other partitions
    #[arg(long, short, value_name = "N", value_parser = number::<i32>(1), conflicts_with_all = ["replication_factor", "config", "reset"])]
    partitions: Option<i32>,
    /// Add or remove replicas, while the topic is in use
    #[arg(long, short, visible_alias = "replicas", value_name = "N", value_parser = number::<i32>(1), conflicts_with_all = ["config", "reset"])]
    replication_factor: Option<i32>,
    /// Return once the replicas have begun to move
    #[arg(long, requires = "replication_factor")]
    no_wait: bool,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Debug, Args)]
pub struct Reassign {
    #[arg(value_parser = topic)]
    topic: String,
    /// The partition to move
    #[arg(long, short, value_name = "N", value_parser = number::<i32>(0))]
    partition: i32,
    /// Its new nodes, the preferred leader first
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = number::<i32>(0), required_unless_present = "cancel")]
    replicas: Vec<i32>,
    /// Stop the partition's move, if it is still copying
    #[arg(long, conflicts_with = "replicas")]
    cancel: bool,
    /// Return once the move has begun
    #[arg(long)]
    no_wait: bool,
}

#[derive(Debug, Args)]
pub struct Trim {
    #[arg(value_parser = topic)]
    topic: String,
    /// An offset, a time such as 7d (ago) or 2027-01-31, or latest for everything
    #[arg(long, value_name = "OFFSET|TIME", allow_hyphen_values = true)]
    before: Place,
    /// Only in these partitions
    #[arg(long = "partition", short, alias = "partitions", value_name = "N,...", value_delimiter = ',', value_parser = number::<i32>(0))]
    partitions: Vec<i32>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

#[derive(Debug, Args)]
pub struct Delete {
    #[arg(required = true, value_name = "TOPIC", value_parser = topic)]
    topics: Vec<String>,
    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Command {
    pub async fn run(&self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List { internal } => list(session, *internal).await,
            Self::Describe { topic, all_configs } => {
                session.about_topic(topic, describe(session, topic, *all_configs).await).await
            }
            Self::Alter(alter) => session.about_topic(&alter.topic, alter.run(session).await).await,
            Self::Reassign(reassign) => {
                session.about_topic(&reassign.topic, reassign.run(session).await).await
            }
            Self::Trim(trim) => session.about_topic(&trim.topic, trim.run(session).await).await,
            Self::Delete(delete) => delete.run(session).await,
        }
    }
}

impl Create {
    async fn run(&self, session: &Session) -> Result {
        for name in &self.topics {
            let new =
                NewTopic::new(name).partitions(self.partitions).replication_factor(self.replication_factor);
            let new = self.config.iter().fold(new, |new, (name, value)| new.config(name, value));
            let (topic, verb) = match session.admin.create_topic(new).await {
                Err(error) if self.if_not_exists && error.is(ErrorReason::TopicExists) => {
                    (session.admin.describe_topic(name).await?.topic.unwrap_or_default(), "Kept")
                }
                created => (created?, "Created"),
            };
            let (partitions, replicas) =
                (plural(topic.partitions, "partition"), plural(topic.replication_factor, "replica"));
            session.say(&topic, format_args!("{verb} {name}, with {partitions} and {replicas} of each."))?;
        }
        Ok(())
    }
}

async fn list(session: &Session, internal: bool) -> Result {
    let mut topics = session.admin.topics().await?;
    topics.retain(|topic| internal || !topic.internal);
    session.show(&topics, || {
        let mut table = Table::new(["TOPIC", "PARTITIONS", "REPLICAS"]);
        for topic in &topics {
            table.row([&topic.name, &topic.partitions, &topic.replication_factor]);
        }
        table
    })
}

async fn describe(session: &Session, name: &str, all_configs: bool) -> Result {
    let TopicDescription { topic, partitions, .. } = session.admin.describe_topic(name).await?;
    let (topic, mut configs) =
        (topic.unwrap_or_default(), session.admin.configs(Resource::Topic(name)).await?);
    configs.retain(|config| all_configs || config.source == "topic");
    session.show(&json!({ "topic": topic, "partitions": partitions, "configs": configs }), || {
        let mut summary = Table::without_headings();
        summary.row([&"TOPIC", &topic.name]).row([&"ID", &topic.id]);
        summary.row([&"PARTITIONS", &topic.partitions]).row([&"REPLICAS", &topic.replication_factor]);
        let mut table = Table::new(["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"]);
        for partition in &partitions {
            table.row([
                &partition.partition,
                &optional(partition.leader),
                &commas(&partition.replicas),
                &commas(&partition.in_sync),
                &optional(partition.start_offset),
                &optional(partition.end_offset),
            ]);
        }
        let configs = (!configs.is_empty()).then(|| format!("\n{}", configs::table(&configs)));
        format!("{summary}\n{table}{}", optional(configs))
    })
}

impl Alter {
    async fn run(&self, session: &Session) -> Result {
        let topic = &self.topic;
        if let Some(total) = self.partitions {
            session.admin.add_partitions(topic, total).await?;
            let sentence = format!("{topic} has {}.", plural(total, "partition"));
            session.say(&json!({ "topic": topic, "partitions": total }), sentence)
        } else if let Some(factor) = self.replication_factor {
            session.admin.set_replication_factor(topic, factor).await?;
            if !self.no_wait {
                await_moves(session, topic, |one, is_moving| {
                    is_moving || one.replicas.len() != factor as usize
                })
                .await?;
            }
            let verb = if self.no_wait { "is moving to" } else { "has" };
            let sentence = format!("{topic} {verb} {} of each partition.", plural(factor, "replica"));
            session.say(
                &json!({ "topic": topic, "replication_factor": factor, "done": !self.no_wait }),
                sentence,
            )
        } else {
            self.changes.apply(session, Resource::Topic(topic)).await
        }
    }
}

impl Reassign {
    async fn run(&self, session: &Session) -> Result {
        let Self { topic, partition, replicas, .. } = self;
        if self.cancel {
            session.admin.cancel_move(topic, *partition).await?;
            let sentence = format!("Partition {partition} of {topic} stays where it was.");
            return session
                .say(&json!({ "topic": topic, "partition": partition, "cancelled": true }), sentence);
        }
        session.admin.move_partition(topic, *partition, replicas).await?;
        let mut replicas = replicas.clone();
        if !self.no_wait {
            await_moves(session, topic, |one, is_moving| is_moving && one.partition == *partition).await?;
            // Somebody else may have cancelled the move.
            let mut described = session.admin.describe_topic(topic).await?.partitions.into_iter();
            replicas = described.find(|found| found.partition == *partition).unwrap_or_default().replicas;
        }
        let verb = if self.no_wait { "is moving to" } else { "is on" };
        let sentence = format!("Partition {partition} of {topic} {verb} nodes {}.", commas(&replicas));
        session.say(
            &json!({ "topic": topic, "partition": partition, "replicas": replicas, "done": !self.no_wait }),
            sentence,
        )
    }
}

impl Trim {
    async fn run(&self, session: &Session) -> Result {
        let Self { topic, before: Place(before), partitions, .. } = self;
        let starts = session.admin.offsets(topic, partitions, loglane_client::Position::Earliest).await?;
        let cuts = session.admin.offsets(topic, partitions, *before).await?;
        let doomed: i64 = cuts.values().zip(starts.values()).map(|(cut, start)| (cut - start).max(0)).sum();
        confirm(self.yes, format_args!("Delete {} of {topic} for good?", plural(doomed, "record")))?;

        let (mut table, mut trimmed, mut failure) =
            (Table::new(["PARTITION", "OLD-START", "START"]), Vec::new(), None);
        for (partition, start) in session.admin.delete_records(topic, partitions, *before).await? {
            match start {
                Ok(start) => {
                    table.row([&partition, &optional(starts.get(&partition)), &start]);
                    trimmed.push(json!({ "partition": partition, "start_offset": start }));
                }
                Err(error) => {
                    failure = failure.or(Some(
                        Error::from(error).advise(format!("Partition {partition} was not trimmed.")),
                    ))
                }
            }
        }
        if !trimmed.is_empty() {
            session.show(&trimmed, || table)?;
        }
        failure.map_or(Ok(()), Err)
    }
}

impl Delete {
    async fn run(&self, session: &Session) -> Result {
        confirm(self.yes, format_args!("Delete {} and all records for good?", self.topics.join(", ")))?;
        for topic in &self.topics {
            let (deleted, sentence) = match session.admin.delete_topic(topic).await {
                Err(error) if self.if_exists && error.is(ErrorReason::UnknownTopic) => {
                    (false, "There is no topic")
                }
                outcome => session.about_topic(topic, outcome).await.map(|()| (true, "Deleted"))?,
            };
            session
                .say(&json!({ "topic": topic, "deleted": deleted }), format_args!("{sentence} {topic}."))?;
        }
        Ok(())
    }
}
