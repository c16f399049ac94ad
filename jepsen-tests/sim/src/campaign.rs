//! Many schedules, each in a process of its own.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::Stdio;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::process::Command;
use tokio::time::timeout;

/// A schedule takes a few seconds at most, so one that is still running spins without letting time pass.
const HANG: Duration = Duration::from_secs(300);

#[derive(Default)]
struct Totals {
    ops: f64,
    faults: f64,
    seconds: f64,
    failed: usize,
}

/// Says whether all of them passed.
#[tokio::main(flavor = "current_thread")]
pub async fn run(seeds: Range<u64>, jobs: Option<NonZeroUsize>) -> bool {
    let jobs = jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let (began, count, mut totals) = (Instant::now(), seeds.end - seeds.start, Totals::default());
    let mut verdicts =
        stream::iter(seeds).map(|seed| async move { (seed, replay(seed).await) }).buffer_unordered(jobs);
    while let Some((seed, verdict)) = verdicts.next().await {
        match verdict {
            Ok(summary) => {
                let mut figures = summary.split(' ').filter_map(|word| word.parse::<f64>().ok());
                for total in [&mut totals.ops, &mut totals.faults, &mut totals.seconds] {
                    *total += figures.next().expect("a summary starts with three figures");
                }
            }
            Err(explanation) => {
                totals.failed += 1;
                println!("seed {seed} FAILED: {explanation}");
            }
        }
    }
    let Totals { ops, faults, seconds, failed } = totals;
    println!(
        "{count} schedules in {:.0?}, {failed} failed. The others served {ops} ops through {faults} faults in {:.1} simulated hours.",
        began.elapsed(),
        seconds / 3600.0
    );
    failed == 0
}

async fn replay(seed: u64) -> Result<String, String> {
    // A run that aborts cannot clean up after itself.
    let scratch = tempfile::Builder::new()
        .prefix("loglane-sim-")
        .tempdir_in(crate::SCRATCH)
        .map_err(|error| error.to_string())?;
    let mut command = Command::new("/proc/self/exe");
    command
        .args(["replay", &seed.to_string(), "--scratch"])
        .arg(scratch.path())
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output =
        timeout(HANG, command.output()).await.map_err(|_| "it hangs")?.map_err(|error| error.to_string())?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(said) } else { Err(said) }
}
