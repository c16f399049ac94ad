//! Runs whole clusters on simulated time, disks and network, and judges each run with the chaos checkers.
//!
//! Each schedule has a process of its own: tokio numbers its runtimes process-wide and seeds them from that,
//! and a release build aborts on a panic.

#![recursion_limit = "256"]

mod ambient;
mod campaign;
mod clients;
mod cluster;
mod faults;
mod run;
mod world;

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use clap::{Parser, Subcommand};
use loglane_checkers::History;
use loglane_io::SimDisk;
use tokio::task::LocalSet;

use crate::world::World;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SCRATCH: &str = "/dev/shm";
/// A debug build polls a client and the node that it calls on one stack, in very large frames.
const STACK_BYTES: usize = 16 << 20;
/// What the wall clock shows as a run starts.
const FIRST_DAY: Duration = Duration::from_secs(1_800_000_000);
const WALL_CLOCK_STEP: Duration = Duration::from_millis(20);

#[derive(Parser)]
#[command(about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run many schedules, and list the seeds of those that fail
    Run {
        /// The first seed and the one after the last, as in 0..1000
        #[arg(value_parser = parse_seeds)]
        seeds: Range<u64>,
        /// How many to run at once [default: one for each core]
        #[arg(long)]
        jobs: Option<std::num::NonZeroUsize>,
    },
    /// Run one schedule, and explain what went wrong in it
    Replay {
        seed: u64,
        /// What to log, as in `loglane=info` for the nodes and the faults, or `ops=info` for the clients
        #[arg(long, default_value = "off")]
        log: String,
        /// Where the nodes' indexes go for the run. Memory-backed is fastest
        #[arg(long, default_value = SCRATCH)]
        scratch: PathBuf,
    },
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let seeds = text
        .split_once("..")
        .and_then(|(first, end)| Some(first.trim().parse().ok()?..end.trim().parse().ok()?));
    seeds
        .filter(|seeds| !seeds.is_empty())
        .ok_or("give a range of seeds that is not empty, such as 0..1000".into())
}

fn main() -> ExitCode {
    let passed = match Cli::parse().command {
        Command::Run { seeds, jobs } => campaign::run(seeds, jobs),
        Command::Replay { seed, log, scratch } => {
            // A new thread has drawn nothing at random yet.
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            let run = thread.spawn(move || report(&simulate(seed, &log, scratch)));
            run.expect("a thread starts").join().unwrap_or(false)
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn simulate(seed: u64, log: &str, scratch: PathBuf) -> History {
    let scratch = tempfile::Builder::new()
        .prefix("loglane-sim-")
        .tempdir_in(scratch)
        .expect("the scratch directory can be written");
    ambient::seed(seed);
    ambient::set_wall_clock(FIRST_DAY);
    SimDisk::offload_in_place();
    tracing_subscriber::fmt().with_env_filter(log).with_ansi(false).init();
    // A debug build would carry on without the task that panicked.
    let complain = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        complain(panic);
        std::process::abort();
    }));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    LocalSet::new().block_on(&runtime.expect("a runtime starts"), async {
        let world = Rc::new(World::new(scratch.path().into()));
        tokio::select! {
            history = run::run(world.clone()) => history,
            never = turn_wall_clock(&world) => never,
        }
    })
}

async fn turn_wall_clock(world: &World) -> ! {
    loop {
        tokio::time::sleep(WALL_CLOCK_STEP).await;
        ambient::set_wall_clock(Duration::from_secs_f64(
            (FIRST_DAY + world.now()).as_secs_f64() + world.clock_error_s.get(),
        ));
    }
}

/// Prints a line that sums the run up, and then any anomalies. Says whether there were none.
fn report(history: &History) -> bool {
    let mut fingerprint = DefaultHasher::new();
    fingerprint.write(format!("{history:?}").as_bytes());
    let served = history.ops.iter().filter(|op| op.is_ok()).count();
    let seconds = history.ops.last().map_or(0.0, |op| op.end.as_secs_f64());
    println!(
        "{served} ops served, {} faults, {seconds:.1} s simulated, history {:016x}",
        history.faults.len(),
        fingerprint.finish()
    );

    let mut anomalies = loglane_checkers::check(history, run::RECOVERY);
    anomalies.dedup_by_key(|anomaly| anomaly.kind);
    for anomaly in &anomalies {
        println!("{}", anomaly.explain(history));
    }
    for fault in history.faults.iter().filter(|_| !anomalies.is_empty()) {
        println!("fault {:.3?}: {} {}", fault.during, fault.name, fault.detail);
    }
    anomalies.is_empty()
}
