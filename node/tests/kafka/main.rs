//! The Kafka listener as clients see it, tested against real `loglane serve` processes.
//!
//! With `KAFKA_TEST_BOOTSTRAP=HOST:PORT`, the tests that use [`support::Cluster::shared`] talk to that
//! cluster instead, which lets Apache Kafka check what they expect. Tests of what Kafka does differently,
//! or that stop nodes, are in modules named `own`; leave them out with `--skip own::`.

mod api_versions;
mod bad_input;
mod configs;
mod connections;
mod control;
mod delete_records;
mod elections;
mod fetch;
mod flush;
mod fuzz;
mod groups;
mod idempotence;
mod isolation;
mod log_dirs;
mod metadata;
mod overload;
mod produce;
mod quotas;
mod racks;
mod reassignments;
#[allow(dead_code, reason = "other test targets share it")]
mod support;
mod topic_partitions;
mod topics;
mod transactions;
