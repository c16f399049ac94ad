//! Other programs, and waiting for the world.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

/// Runs a program whose arguments are separated by spaces. No shell is involved.
pub async fn run(line: &str) -> Result<()> {
    let mut words = line.split(' ');
    finish(Command::new(words.next().unwrap_or_default()).args(words)).await
}

/// Runs a command to its end. If it fails, the error holds what it printed.
pub async fn finish(command: &mut Command) -> Result<()> {
    let output = command.output().await.with_context(|| format!("cannot run {:?}", command.as_std()))?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{:?} failed: {}", command.as_std(), printed.trim());
    Ok(())
}

/// Repeats an attempt until it succeeds. Past the deadline, the error is the last attempt's.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= deadline => return Err(anyhow!("after {patience:?}: {error:#}")),
            Err(_) => sleep(Duration::from_millis(250)).await,
        }
    }
}
