//! The gRPC listener and its producer and admin services, on bare generated stubs against real `loglane serve`
//! processes. What is written here is read back through the Kafka listener.

mod cluster;
mod groups;
mod listener;
mod produce;
mod stream;
mod stubs;
#[allow(dead_code, unused_imports, reason = "it is the Kafka tests' support")]
#[path = "../kafka/support/mod.rs"]
mod support;
mod topics;
