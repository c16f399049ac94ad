//! Why the program ends in failure. Each message is for the operator.

use std::io;

use loglane_lanes::{Fatal, StartError};
use loglane_state::config::ConfigError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A mistake in flags, variables or the configuration file.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Setting(#[from] ConfigError),
    #[error("cannot {doing}: {source}")]
    Io { doing: String, source: io::Error },
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Fatal(#[from] Fatal),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// For `map_err`: completes "cannot ...".
    pub fn cannot(doing: impl ToString) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { doing: doing.to_string(), source }
    }
}
