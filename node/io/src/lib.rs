//! Loglane's disk access and zero-copy send.

mod send;

pub use send::{Chunk, FileRange};
