//! The `loglane` binary as an operator meets it.

mod configuration;
mod console;
mod data_dir;
mod dev;
mod logs;
mod pods;
mod process;
mod serve;
