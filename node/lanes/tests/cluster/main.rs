//! Whole clusters in one process. Time is tokio's paused clock, so no test depends on the machine's speed.

mod catch_up;
mod chaos;
mod cluster;
mod damage;
mod full_disks;
mod growth;
mod journal;
mod leadership;
mod lost_disks;
mod lost_majority;
mod moves;
mod width;

/// More than any test writes.
const KEEP_ALL: u64 = 1 << 30;
