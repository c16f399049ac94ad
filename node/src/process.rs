//! What concerns the process as a whole: its runtime, signals, limits and output.

use std::fmt::Arguments;
use std::io::{Write, stderr, stdout};
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Resource, Rlimit, Signal};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::error::Error;

/// Up to this many cores, waking a second thread costs more than it gives: the kernel's share of the work
/// and the store's helper threads already fill the others.
const SINGLE_THREAD_CORES: usize = 3;
/// A lane with three replicas has work for about this many threads across the nodes, besides its clients'.
const THREADS_PER_LANE: usize = 4;
/// More lanes make smaller entries, and all of them share one log.
const MAX_WIDTH: usize = 8;

/// The release profile asks for this, but a packaged crate does not keep its workspace's profiles. A task that
/// unwound would leave the node running with a broken invariant.
pub fn abort_on_panic() {
    if cfg!(all(panic = "unwind", not(debug_assertions))) {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
    }
}

/// Those that the process may use, by its affinity and its control group's quota.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn runtime(threads: Option<u16>) -> Result<Runtime, Error> {
    let cores = cores();
    let threads = threads.map_or(if cores <= SINGLE_THREAD_CORES { 1 } else { cores }, usize::from);
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).enable_all().build().map_err(Error::cannot("start the runtime"))
}

/// How many lanes for each replica list, and connections for their entries, keep this many threads busy.
pub fn width(threads: usize) -> usize {
    (threads / THREADS_PER_LANE).clamp(1, MAX_WIDTH)
}

/// Cancelled by SIGTERM or SIGINT.
pub fn stop_signal() -> Result<CancellationToken, Error> {
    on_signals(&[SignalKind::terminate(), SignalKind::interrupt()])
}

/// Cancelled by any of these.
pub fn on_signals(kinds: &[SignalKind]) -> Result<CancellationToken, Error> {
    let stop = CancellationToken::new();
    for &kind in kinds {
        let mut signal = signal(kind).map_err(Error::cannot("handle signals"))?;
        let stop = stop.clone();
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

/// Asks for SIGTERM when the parent ends, even by `kill -9`.
pub fn stop_with(parent: i32) -> Result<(), Error> {
    let asked = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
    asked.map_err(|errno| Error::cannot("follow the parent process")(errno.into()))?;
    if Pid::as_raw(rustix::process::getppid()) == parent {
        Ok(())
    } else {
        Err(Error::Failed(format!("process {parent} has ended, or is not the parent")))
    }
}

/// Each client and each segment being read takes a file descriptor, and the usual soft limit is 1,024.
pub fn raise_open_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    if let Err(error) = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Replaces the process with a new run of the same command. Returns only if that fails.
pub fn start_again() -> Error {
    let again = |program| std::process::Command::new(program).args(std::env::args_os().skip(1)).exec();
    Error::cannot("start again")(std::env::current_exe().map_or_else(|error| error, again))
}

/// A line on standard output. Unlike `println!`, it survives a reader that has gone.
pub fn say(line: Arguments<'_>) {
    writeln!(stdout(), "{line}").ok();
}

/// The same on standard error.
pub fn complain(line: Arguments<'_>) {
    writeln!(stderr(), "{line}").ok();
}
