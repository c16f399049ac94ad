//! The `loglane` binary: configuration, wiring and shutdown.

mod address;
mod cli;
mod config_file;
mod dev;
mod error;
mod http;
mod listeners;
mod metrics;
mod process;
mod recover;
mod serve;

use std::process::ExitCode;

use cli::Command;
use error::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let ran = cli::parse().and_then(|command| match command {
        Command::Serve(options) => serve::run(*options),
        Command::Dev(options) => dev::run(options),
        Command::UnsafeRecover(options) => recover::run(options),
    });
    match ran {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            process::complain(format_args!("error: {error}"));
            // As clap does for a mistake that it finds.
            ExitCode::from(if matches!(error, Error::Usage(_) | Error::Setting(_)) { 2 } else { 1 })
        }
    }
}
