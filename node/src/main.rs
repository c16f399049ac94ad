//! The `loglane` binary: configuration, wiring and shutdown.

mod address;
mod cli;
mod config_file;
mod dev;
mod error;
mod http;
mod listeners;
mod logging;
mod metrics;
mod otlp;
mod peer_tls;
mod pod;
mod process;
mod recover;
mod security;
mod serve;
mod stopping;

use std::process::ExitCode;

use clap::CommandFactory;
use cli::Command;
use error::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    process::abort_on_panic();
    let ran = match cli::parse() {
        Ok(Command::Serve(options)) => serve::run(*options),
        Ok(Command::Dev(options)) => dev::run(options),
        Ok(Command::UnsafeRecover(options)) => recover::run(options),
        Ok(Command::Client(command)) => return loglane_cli::run(command, Command::command()),
        Err(error) => Err(error),
    };
    match ran {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::report(&error);
            // As clap does for a mistake that it finds.
            ExitCode::from(if matches!(error, Error::Usage(_) | Error::Setting(_)) { 2 } else { 1 })
        }
    }
}
