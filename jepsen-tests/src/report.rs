//! What a run leaves behind: its history, a summary for the campaign, and a page for people.

mod page;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use loglane_checkers::{Action, Anomaly, Edn, History, Kind, outages};
use serde::{Deserialize, Serialize};

use crate::plan::Plan;

const SUMMARY: &str = "summary.json";

/// The figures of one run, or of many added up.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub anomalies: BTreeMap<Kind, usize>,
    /// The smallest anomaly of each kind, in the order of `anomalies`. A total has none.
    pub examples: Vec<String>,
    pub faults: BTreeMap<String, usize>,
    /// From the first fault's start to the last one's end.
    scheduled: Duration,
    /// The part of that in which some fault was in force.
    under_fault: Duration,
    sends: usize,
    polled: usize,
    commits: usize,
    /// Commits of members that were turned down.
    fenced: usize,
    transactions: Transactions,
    /// Calls from which librdkafka did not return.
    abandoned_calls: usize,
    /// The longest wait for service while a majority could talk.
    longest_outage: Duration,
}

/// How many transactions came to each end, as far as their producers know.
#[derive(Default, Serialize, Deserialize)]
struct Transactions {
    committed: usize,
    aborted: usize,
    unknown: usize,
    /// The records that committed ones copied.
    copied: usize,
}

pub fn write(plan: &Plan, history: &History, anomalies: &[Anomaly], abandoned_calls: usize) -> Result<()> {
    let summary = Summary { abandoned_calls, ..Summary::of(history, anomalies) };
    fs::write(plan.out.join("history.json"), serde_json::to_vec(history)?)?;
    fs::write(plan.out.join("history.edn"), Edn(history).to_string())?;
    fs::write(
        plan.out.join("report.html"),
        page::Page { plan, history, anomalies, summary: &summary }.to_string(),
    )?;
    Ok(fs::write(plan.out.join(SUMMARY), serde_json::to_vec(&summary)?)?)
}

impl Summary {
    pub fn load(directory: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(directory.join(SUMMARY))?)?)
    }

    fn of(history: &History, anomalies: &[Anomaly]) -> Self {
        let mut summary = Self::default();
        for kind in anomalies.chunk_by(|a, b| a.kind == b.kind) {
            summary.anomalies.insert(kind[0].kind, kind.len());
            // A node's last words are quoted, and must not steer the terminal.
            summary
                .examples
                .push(kind[0].explain(history).replace(|c: char| c.is_control() && c != '\n', " "));
        }
        let mut begun = BTreeSet::new();
        for op in &history.ops {
            if let Action::Send { transaction: Some(id), .. } = op.action {
                begun.insert(id);
            }
            match &op.action {
                Action::Send { .. } if op.is_ok() => summary.sends += 1,
                Action::Poll { records, .. } => summary.polled += records.len(),
                Action::Commit { .. } if op.is_ok() => summary.commits += 1,
                Action::Commit { epoch: Some(_), .. } if op.failed() => summary.fenced += 1,
                Action::CommitTransaction { input, .. } if op.is_ok() => {
                    summary.transactions.committed += 1;
                    summary.transactions.copied += input.as_ref().map_or(0, |input| input.records.len());
                }
                Action::CommitTransaction { .. } if !op.failed() => summary.transactions.unknown += 1,
                _ => {}
            }
        }
        summary.transactions.aborted =
            begun.len() - summary.transactions.committed - summary.transactions.unknown;
        let mut faults: Vec<_> = history.faults.iter().collect();
        faults.sort_by_key(|fault| fault.during.start);
        let mut covered = Duration::ZERO;
        for fault in &faults {
            *summary.faults.entry(fault.name.clone()).or_default() += 1;
            summary.under_fault += fault.during.end.saturating_sub(covered.max(fault.during.start));
            covered = covered.max(fault.during.end);
        }
        summary.scheduled = faults.first().map_or(Duration::ZERO, |first| covered - first.during.start);
        let outages = outages(history, Duration::from_millis(100));
        summary.longest_outage = outages.iter().map(|outage| outage.length()).max().unwrap_or_default();
        summary
    }

    pub fn add(&mut self, other: Self) {
        other
            .anomalies
            .into_iter()
            .for_each(|(kind, count)| *self.anomalies.entry(kind).or_default() += count);
        other.faults.into_iter().for_each(|(name, count)| *self.faults.entry(name).or_default() += count);
        self.scheduled += other.scheduled;
        self.under_fault += other.under_fault;
        self.sends += other.sends;
        self.polled += other.polled;
        self.commits += other.commits;
        self.fenced += other.fenced;
        self.abandoned_calls += other.abandoned_calls;
        self.transactions.committed += other.transactions.committed;
        self.transactions.aborted += other.transactions.aborted;
        self.transactions.unknown += other.transactions.unknown;
        self.transactions.copied += other.transactions.copied;
        self.longest_outage = self.longest_outage.max(other.longest_outage);
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found: Vec<_> = self.anomalies.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        match found.is_empty() {
            true => write!(f, "no anomaly")?,
            false => write!(f, "ANOMALIES: {}", found.join(", "))?,
        }
        let Transactions { committed, aborted, unknown, copied } = self.transactions;
        write!(
            f,
            "; {} faults in force for {} s of {} s; {} sends and {} commits acknowledged, {} commits fenced, \
             {} records polled; {committed} transactions committed, {aborted} aborted and {unknown} in doubt, \
             {copied} records copied; {} hung client calls; longest outage {:.1} s",
            self.faults.values().sum::<usize>(),
            self.under_fault.as_secs(),
            self.scheduled.as_secs(),
            self.sends,
            self.commits,
            self.fenced,
            self.polled,
            self.abandoned_calls,
            self.longest_outage.as_secs_f64()
        )
    }
}
