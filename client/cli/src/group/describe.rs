//! `loglane group describe`

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use loglane_client::admin::{GroupDescription, Lag, TopicPartitions};

use crate::console::{note, reader_gone};
use crate::error::Result;
use crate::session::Session;
use crate::table::{Table, optional, ranges};
use crate::text::plural;
use crate::time::{brief, duration, stamp};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const FASTEST_WATCH: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
pub struct Describe {
    pub group: String,
    /// Show it again and again, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    /// How often
    #[arg(long, value_name = "TIME", default_value = "2s", requires = "watch", value_parser = interval)]
    interval: Duration,
    /// Name a member that has held up a partition or a rebalance for this long [default: 1m and 10s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    stalled_after: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|&interval| interval >= FASTEST_WATCH)
        .ok_or_else(|| format!("the shortest is {FASTEST_WATCH:?}"))
}

impl Describe {
    pub async fn run(&self, session: &Session) -> Result {
        let before = if self.watch && io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        let after = if self.watch { "\n" } else { "" };
        loop {
            match session.admin.diagnose_group(&self.group, self.stalled_after).await {
                Err(error) if self.watch && error.is_retriable() => note(format_args!("warning: {error}")),
                described => {
                    let described = described?;
                    session.show(&described, || format!("{before}{}{after}", render(&described)))?;
                }
            }
            if !self.watch || tokio::time::timeout(self.interval, reader_gone()).await.is_ok() {
                return Ok(());
            }
        }
    }
}

fn render(described: &GroupDescription) -> String {
    let GroupDescription { members, partitions, .. } = described;
    let mut sections = vec![summary(described).to_string()];
    if !members.is_empty() {
        let mut table = Table::new(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PROTOCOL", "OWNS", "GIVING-UP"]);
        for member in members {
            let (instance, owns, giving_up) =
                (optional(member.instance_id.as_ref()), sets(&member.assigned), sets(&member.revoking));
            table.row([
                &member.member_id,
                &instance,
                &member.client_id,
                &member.host,
                &member.protocol,
                &owns,
                &giving_up,
            ]);
        }
        sections.push(table.to_string());
    }
    if !partitions.is_empty() {
        let mut table = Table::new(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "LAG-SECONDS", "OWNER"]);
        for one in partitions {
            table.row([
                &one.topic,
                &one.partition,
                &optional(one.committed_offset),
                &optional(one.end_offset),
                &optional(one.lag.map(|lag| lag.records)),
                &optional(one.lag.as_ref().map(seconds)),
                &optional(one.owner.as_ref()),
            ]);
        }
        sections.push(table.to_string());
    }
    sections.join("\n")
}

fn summary(described: &GroupDescription) -> Table<2> {
    let (group, mut table) = (described.group.clone().unwrap_or_default(), Table::without_headings());
    table
        .row([&"GROUP", &group.group])
        .row([&"STATE", &group.state])
        .row([&"COORDINATOR", &group.coordinator]);
    table.row([&"ASSIGNOR", &described.assignor]).row([&"MEMBERS", &described.members.len()]);
    let behind = |lag: &Lag| format!("{}, {} seconds", plural(lag.records, "record"), seconds(lag));
    table.row([&"LAG", &optional(described.lag.as_ref().map(behind))]);
    if let Some(left) = described.lag.and_then(|lag| lag.overtaken_in_ms) {
        table.row([
            &"RETENTION",
            &format_args!("deletes unread records in {}", brief(Duration::from_millis(left))),
        ]);
    }
    if let Some(rebalance) = &described.rebalance {
        table.row([
            &"REBALANCING",
            &format_args!("since {}: {}", stamp(rebalance.started_ms), rebalance.cause),
        ]);
        for member in &rebalance.waiting_for {
            table.row([&"WAITING-FOR", member]);
        }
    }
    for finding in &described.findings {
        table.row([&"PROBLEM", &finding.message]);
    }
    if let Some(member) = described.findings.iter().find_map(|finding| finding.member_id.as_ref()) {
        table.row([&"BLOCKED-BY", &format_args!("{member} (`loglane group evict` moves its partitions)")]);
    }
    table
}

fn seconds(lag: &Lag) -> String {
    format!("{:.1}", lag.age_ms as f64 / 1000.0)
}

fn sets(sets: &[TopicPartitions]) -> String {
    sets.iter()
        .map(|set| format!("{}:{}", set.topic, ranges(set.partitions.iter().copied())))
        .collect::<Vec<_>>()
        .join(";")
}
