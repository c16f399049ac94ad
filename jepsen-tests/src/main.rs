//! Runs real nodes under faults and checks what their clients saw. `docs/guarantees.md` is its manual.
//!
//! Each run is a process of its own, inside namespaces of its own (`sandbox`). There `run` starts a `cluster`, the
//! `workload`s and the `nemesis`, takes a last `survey` of every replica, and leaves a `report`.

mod campaign;
mod cluster;
mod nemesis;
mod payload;
mod plan;
mod recorder;
mod report;
mod run;
mod sandbox;
mod shell;
mod survey;
mod wire;
mod workload;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use plan::Options;

/// Runs a cluster in network namespaces under faults, and checks what its clients saw. Needs root.
///
/// Exits 0 if all is well, 1 on an anomaly, and 2 if it could not run.
#[derive(Parser)]
#[command(name = "jepsen")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs one seed.
    Run(Options),
    /// Runs many seeds, from --seed on, and totals them.
    Campaign {
        #[command(flatten)]
        options: Options,
        /// How many seeds.
        #[arg(long, default_value = "8")]
        runs: NonZeroUsize,
        /// How many at once.
        #[arg(long, default_value = "2")]
        jobs: NonZeroUsize,
    },
    /// Runs a debug binary with each of its deliberate flaws, and fails unless the right checker catches each.
    Flaws(plan::Common),
    /// One run, already inside its namespaces.
    #[command(hide = true)]
    Inside { order: String },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // Unwinding would wait for clients' threads that nobody tells to stop.
    let complain = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        complain(panic);
        std::process::exit(2);
    }));
    let passed = match Cli::parse().command {
        Command::Run(options) => campaign::run(&options, 1, 1).await,
        Command::Campaign { options, runs, jobs } => campaign::run(&options, runs.get(), jobs.get()).await,
        Command::Flaws(common) => campaign::flaws(&common).await,
        Command::Inside { order } => sandbox::enter(&order).await,
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
