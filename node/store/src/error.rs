//! What can go wrong in the store.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use loglane_records::PartitionId;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },

    #[error(
        "{path:?} is damaged at byte {at}; if other nodes hold its data, empty this node's data directory \
         and start it again"
    )]
    Damaged { path: PathBuf, at: u64 },

    #[error(
        "log segment {number} is missing from {dir:?}; put it back or, if other nodes hold its data, empty \
         this node's data directory"
    )]
    Missing { dir: PathBuf, number: u32 },

    #[error("{path:?} has format {found}, newer than this build reads; run the Loglane that wrote it")]
    NewerFormat { path: PathBuf, found: u32 },

    #[error("the index in {path:?} failed: {reason}")]
    Index { path: PathBuf, reason: String },

    #[error("the batches pulled for partition {0} are damaged or too large")]
    BadPull(PartitionId),

    #[error("the store is closed")]
    Closed,
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }
}
