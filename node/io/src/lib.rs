//! Loglane's disk access and zero-copy send, on io_uring and on plain system calls. It holds all of the
//! node's `unsafe`, and does not know what the bytes mean.

#![allow(unsafe_code)]

mod backend;
mod disk;
mod memory;
mod offload;
mod real;
mod ring;
mod send;
mod sim;

pub use backend::Backend;
pub use disk::{BLOCK, Disk, ReadFile, Space, Stage, WriteFile, Writing};
pub use memory::{Pool, Slab};
pub use offload::offload;
pub use real::RealDisk;
pub use ring::Ring;
pub use send::{Chunk, FileRange, Sender};
pub use sim::SimDisk;
