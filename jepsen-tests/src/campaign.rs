//! Many runs: seeds side by side, and the builds that are broken on purpose.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use loglane_checkers::Kind;

use crate::cluster::System;
use crate::nemesis::Fault;
use crate::plan::{Common, Options};
use crate::report::Summary;
use crate::sandbox;
use crate::workload::Workload;

/// Returns whether all runs were clean.
pub async fn run(options: &Options, runs: usize, jobs: usize) -> Result<bool> {
    let seeds = (u64::from(options.common.seed)..).take(runs);
    let plans = seeds.map(|seed| options.plan(seed)).collect::<Result<Vec<_>>>()?;
    sandbox::check_machine(&plans[0]).await?;

    let began = Instant::now();
    let (mut total, mut failed, mut broken) = (Summary::default(), Vec::new(), Vec::new());
    let launches = stream::iter(&plans).map(|plan| async move { (plan, sandbox::launch(plan).await) });
    let mut launches = launches.buffer_unordered(jobs);
    while let Some((plan, ended)) = launches.next().await {
        match ended {
            Ok(summary) => {
                println!("seed {}, {} nodes: {summary}", plan.seed, plan.nodes);
                summary.examples.iter().for_each(|example| println!("  {example}"));
                println!("  {}", plan.out.join("report.html").display());
                failed.extend((!summary.anomalies.is_empty()).then_some(plan.seed));
                total.add(summary);
            }
            Err(error) => {
                println!("seed {} could not run: {error:#}", plan.seed);
                broken.push(plan.seed);
            }
        }
    }
    if runs > 1 {
        println!("\n{} runs in {} s: {total}", runs - broken.len(), began.elapsed().as_secs());
        let faults: Vec<_> = total.faults.iter().map(|(name, count)| format!("{name} {count}")).collect();
        println!("faults: {}", faults.join(", "));
        if !failed.is_empty() {
            println!("seeds with anomalies: {failed:?}");
        }
    }
    ensure!(broken.is_empty(), "seeds {broken:?} could not run");
    Ok(failed.is_empty())
}

/// A value of `LOGLANE_FLAW`, what brings it out, and the findings that count as catching it.
struct Flaw {
    name: &'static str,
    fault: Fault,
    workloads: &'static [Workload],
    symptoms: &'static [Kind],
}

const LOSS: &[Kind] = &[Kind::LostWrite, Kind::ConflictingOffset];

const FLAWS: [Flaw; 9] = [
    Flaw {
        name: "answer-before-sync",
        fault: Fault::PowerLossAll,
        workloads: &[Workload::Queue],
        symptoms: LOSS,
    },
    Flaw {
        name: "commit-without-majority",
        fault: Fault::IsolateLeader,
        workloads: &[Workload::Queue],
        symptoms: LOSS,
    },
    Flaw {
        name: "no-deduplication",
        fault: Fault::LoseAnswers,
        workloads: &[Workload::Queue],
        symptoms: &[Kind::Duplicate],
    },
    Flaw {
        name: "no-fencing",
        fault: Fault::PauseConsumer,
        workloads: &[Workload::Fencing],
        symptoms: &[Kind::FencedCommit],
    },
    in_transactions("no-aborted-list", &[Kind::AbortedRead]),
    in_transactions("no-stable-offset", &[Kind::AbortedRead]),
    in_transactions("abort-last-partition", &[Kind::TornTransaction]),
    in_transactions("no-transaction-timeout", &[Kind::HangingTransaction]),
    in_transactions("offsets-outside-transaction", &[Kind::MissedCopy]),
];

/// These show without any harm to the nodes.
const fn in_transactions(name: &'static str, symptoms: &'static [Kind]) -> Flaw {
    Flaw { name, fault: Fault::PauseConsumer, workloads: &[Workload::Transactions, Workload::Grpc], symptoms }
}

/// One fault nearly always shows a flaw. On a starved machine it may strike when nothing is in flight.
const ATTEMPTS: u64 = 6;

/// Returns whether every flaw was caught.
pub async fn flaws(common: &Common) -> Result<bool> {
    let mut all_caught = true;
    for flaw in &FLAWS {
        let caught = hunt(common, flaw).await?;
        match &caught {
            Some(example) => println!("{}: caught as {example}", flaw.name),
            None => println!("{}: NOT CAUGHT in {ATTEMPTS} runs. Only a debug binary has flaws.", flaw.name),
        }
        all_caught &= caught.is_some();
    }
    Ok(all_caught)
}

async fn hunt(common: &Common, flaw: &Flaw) -> Result<Option<String>> {
    let options = Options {
        common: common.clone(),
        system: System::Loglane,
        class_path: None,
        seconds: 1,
        // A broken cluster may never recover, and that is not what is being asked.
        recovery: 3,
        nodes: Some(3),
        faults: vec![flaw.fault],
        without: Vec::new(),
        alone: true,
        workloads: flaw.workloads.to_vec(),
        settings: Vec::new(),
    };
    for attempt in 0..ATTEMPTS {
        let mut plan = options.plan(u64::from(common.seed) + attempt)?;
        plan.duration += Duration::from_secs(5 * attempt);
        plan.recovery *= 1 << attempt;
        plan.flaw = Some(flaw.name.to_owned());
        plan.out.set_file_name(flaw.name);
        sandbox::check_machine(&plan).await?;
        let summary = sandbox::launch(&plan).await?;
        let mut findings = summary.anomalies.into_keys().zip(summary.examples);
        if let Some((_, example)) = findings.find(|(kind, _)| flaw.symptoms.contains(kind)) {
            return Ok(Some(example));
        }
    }
    Ok(None)
}
