//! The standard streams and signals. Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use loglane_client::admin::ClusterStatus;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::table::commas;
use crate::text::printable;
use crate::time::brief;

/// What a shell reports for a process that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;
const BAR_WIDTH: u64 = 24;
/// How often long work is asked about.
pub const PROGRESS_EVERY: Duration = Duration::from_millis(250);

pub fn write(bytes: &[u8]) -> Result {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(Error::output)
}

/// A line on standard error, which may quote anyone's text.
pub fn note(message: impl Display) {
    aside(format_args!("{}\n", printable(message.to_string())));
}

/// Text on standard error that is safe already. There is nowhere to report a failure to write it.
pub fn aside(text: impl Display) {
    io::stderr().write_all(text.to_string().as_bytes()).ok();
}

/// Whether a person is there to be asked.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a person before something that cannot be undone. A script is not asked.
pub fn confirm(is_confirmed: bool, question: impl Display) -> Result {
    if is_confirmed || !is_interactive() {
        return Ok(());
    }
    aside(format_args!("{} [y/N] ", printable(question.to_string())));
    let answer = io::stdin().lines().next().and_then(io::Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Failed("not confirmed, so nothing was changed".into())),
    }
}

/// Resolves when standard output is a pipe that has lost its reader, without waiting for the next write.
pub async fn reader_gone() {
    // Watched as a receiver, it is not woken whenever the pipe has room. A file cannot be watched at all,
    // and has no reader to lose.
    match io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd_unchecked) {
        Ok(out) if out.ready(Interest::ERROR).await.is_ok() => {}
        _ => std::future::pending().await,
    }
}

/// Cancelled by the first SIGINT or SIGTERM, so that a command can finish cleanly. A second ends it at once.
pub fn interruption() -> Result<CancellationToken> {
    let listen =
        |kind| signal(kind).map_err(|error| Error::Failed(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let first = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if first.is_cancelled() {
                std::process::exit(INTERRUPTED);
            }
            first.cancel();
        }
    });
    Ok(token)
}

/// A bar on a terminal, and elsewhere a line at each change.
pub struct Progress {
    what: String,
    began: Instant,
    total: u64,
    shown: Option<u64>,
    /// The nodes that were down when last noted.
    down: String,
}

impl Progress {
    pub fn new(what: impl Display) -> Self {
        Self {
            what: printable(what.to_string()),
            began: Instant::now(),
            total: 0,
            shown: None,
            down: String::new(),
        }
    }

    /// The total is the most that was ever left, or `total` if that is more.
    pub fn partitions_left(&mut self, left: u64, total: u64) {
        self.total = self.total.max(total).max(left);
        let done = self.total - left;
        let count = format!("{done} of {} partitions moved", self.total);
        if io::stderr().is_terminal() {
            let filled = "#".repeat((done * BAR_WIDTH).checked_div(self.total).unwrap_or(BAR_WIDTH) as usize);
            let (width, elapsed) = (BAR_WIDTH as usize, brief(self.began.elapsed()));
            aside(format_args!("\r{} [{filled:<width$}] {count}, {elapsed}\x1b[K", self.what));
        } else if self.shown != Some(done) {
            note(format_args!("{}: {count}", self.what));
        }
        self.shown = Some(done);
    }

    /// Says so when a node is down, since moves may be waiting for it.
    pub fn note_down(&mut self, status: &ClusterStatus) {
        let down = status.nodes.iter().filter(|node| !node.alive).filter_map(|node| node.node.as_ref());
        let down = commas(down.map(|node| node.id));
        if !down.is_empty() && down != self.down {
            aside(if io::stderr().is_terminal() { "\r\x1b[K" } else { "" });
            note(format_args!("Node {down} is down, and moves may be waiting for it."));
        }
        self.down = down;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() && io::stderr().is_terminal() {
            aside("\n");
        }
    }
}
