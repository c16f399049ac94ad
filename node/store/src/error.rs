//! What can go wrong in the store.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use loglane_records::{LaneId, LogIndex, PartitionId};

/// What a disk answers for a sector that it cannot read.
const EIO: i32 = 5;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },

    #[error("{path:?} is damaged at byte {at}")]
    Damaged { path: PathBuf, at: u64 },

    #[error("file {number} is missing from {dir:?}")]
    Missing { dir: PathBuf, number: u32 },

    #[error("entry {index} of lane {lane} cannot be read: {cause}")]
    DamagedEntry { lane: LaneId, index: LogIndex, cause: Box<Error> },

    #[error("the index in {path:?} is damaged: {reason}")]
    DamagedIndex { path: PathBuf, reason: String },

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
    /// Whether bytes that were stored are changed or gone, as opposed to out of reach for now.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Damaged { .. }
            | Self::Missing { .. }
            | Self::DamagedEntry { .. }
            | Self::DamagedIndex { .. } => true,
            Self::Io { action: "open" | "read", cause, .. } => {
                matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
                    || cause.raw_os_error() == Some(EIO)
            }
            _ => false,
        }
    }

    /// Whether the disk had no room.
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Io { cause, .. }
            if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    /// For `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }
}
