//! The gRPC consumer service on real clusters, through bare generated stubs.

mod bad_input;
mod client;
mod commits;
mod failover;
mod groups;
mod isolation;
mod polling;
mod reading;
#[path = "../kafka/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
#[path = "../kafka/transactions/transactor.rs"]
#[allow(dead_code)]
mod transactor;
