//! The broker core without a listener, on simulated disks.

mod compaction;
mod groups;
mod insight;
mod node;
mod produce;
