//! Retention, compaction and healing in real processes, as clients and the data directories show them.

mod compaction;
mod healing;
mod retention;
mod rig;
#[allow(dead_code, unused_imports)]
#[path = "../kafka/support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "../kafka/transactions/transactor.rs"]
mod transactor;
