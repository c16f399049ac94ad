//! What a run is to do: the command line, and the plan that it gives for one seed.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::cluster::System;
use crate::nemesis::Fault;
use crate::workload::Workload;

#[derive(Args, Clone)]
pub struct Common {
    /// The Loglane binary.
    #[arg(long, default_value = "target/release/loglane")]
    pub binary: PathBuf,
    /// Where each run leaves a directory with its report, history and logs.
    #[arg(long, default_value = "target/jepsen")]
    pub out: PathBuf,
    /// Decides the faults and their victims.
    #[arg(long, default_value_t = 1)]
    pub seed: u32,
}

#[derive(Args, Clone)]
pub struct Options {
    #[command(flatten)]
    pub common: Common,
    #[arg(long, value_enum, default_value = "loglane")]
    pub system: System,
    /// Kafka's jars, for --system kafka.
    #[arg(long)]
    pub class_path: Option<String>,
    /// No new fault starts after this many seconds.
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..=900))]
    pub seconds: u64,
    /// Service must return within this many seconds once a majority can talk. A node gets four times that to heal.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub recovery: u64,
    /// How many nodes found the cluster [default: 3, and 5 for every fourth seed]
    #[arg(long, value_parser = clap::value_parser!(i32).range(3..=5))]
    pub nodes: Option<i32>,
    /// The faults to choose from [default: all that apply to the system]
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    pub faults: Vec<Fault>,
    /// Faults to leave out.
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true, hide_possible_values = true)]
    pub without: Vec<Fault>,
    /// One fault at a time, each on a healed cluster.
    #[arg(long)]
    pub alone: bool,
    /// [default: all that apply to the system]
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    pub workloads: Vec<Workload>,
    /// A broker setting for every node.
    #[arg(long = "set", value_name = "NAME=VALUE")]
    pub settings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub system: System,
    /// The binary, or Kafka's class path.
    pub program: PathBuf,
    pub settings: Vec<String>,
    pub flaw: Option<String>,
    pub seed: u64,
    pub nodes: i32,
    pub replicas: usize,
    pub duration: Duration,
    pub recovery: Duration,
    pub faults: Vec<Fault>,
    pub alone: bool,
    pub workloads: Vec<Workload>,
    pub out: PathBuf,
}

impl Options {
    pub fn plan(&self, seed: u64) -> Result<Plan> {
        let system = self.system;
        let program = match system {
            System::Loglane => self.common.binary.canonicalize().with_context(|| {
                format!("no binary at {:?}: build it, or name another with --binary", self.common.binary)
            })?,
            System::Kafka => self.class_path.as_ref().context("--system kafka needs --class-path")?.into(),
        };
        let mut faults = chosen(&self.faults, |fault| system == System::Loglane || fault.applies_to_kafka())?;
        faults.retain(|fault| !self.without.contains(fault));
        ensure!(!faults.is_empty(), "--without leaves no fault");
        let nodes = self.nodes.unwrap_or(if seed.is_multiple_of(4) { 5 } else { 3 });
        Ok(Plan {
            system,
            program,
            settings: self.settings.clone(),
            flaw: None,
            seed,
            nodes,
            replicas: if nodes == 5 && seed.is_multiple_of(8) { 5 } else { 3 },
            duration: Duration::from_secs(self.seconds),
            recovery: Duration::from_secs(self.recovery),
            faults,
            alone: self.alone,
            workloads: chosen(&self.workloads, |workload| {
                system == System::Loglane || *workload != Workload::Grpc
            })?,
            out: std::path::absolute(&self.common.out)?.join(format!("{}-{seed}", name(&system))),
        })
    }
}

impl Plan {
    /// How long a node may take to start, stop or heal.
    pub fn patience(&self) -> Duration {
        self.recovery * 4
    }

    pub fn has_transactions(&self) -> bool {
        self.workloads.contains(&Workload::Transactions)
    }

    /// How many nodes can fail while every partition keeps a majority.
    pub fn tolerance(&self) -> usize {
        self.replicas / 2
    }

    /// The plan of a command line without options.
    #[cfg(test)]
    pub fn example(seed: u64) -> Self {
        use clap::FromArgMatches;
        let line =
            Options::augment_args(clap::Command::new("jepsen")).get_matches_from(["jepsen", "--binary=."]);
        Options::from_arg_matches(&line).unwrap().plan(seed).unwrap()
    }
}

/// Those named, or else all that apply.
fn chosen<T: ValueEnum>(named: &[T], applies: impl Fn(&T) -> bool) -> Result<Vec<T>> {
    for choice in named {
        ensure!(applies(choice), "{} is for Loglane only", name(choice));
    }
    let all = if named.is_empty() { T::value_variants() } else { named };
    Ok(all.iter().filter(|choice| applies(choice)).cloned().collect())
}

/// A choice as the command line spells it.
pub fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no variant is skipped").get_name().to_owned()
}
