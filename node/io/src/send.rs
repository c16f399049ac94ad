//! Sending bytes to a socket from memory and from files, without copying them through user space.

use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;

/// A piece of a response.
#[derive(Clone, Debug)]
pub enum Chunk {
    Memory(Bytes),
    File(FileRange),
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(range) => range.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Bytes of a file that is never written again: a socket may hold its pages long after the send.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<File>,
    pub at: u64,
    pub len: usize,
}
