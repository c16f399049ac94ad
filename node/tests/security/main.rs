//! TLS, logins and ACLs on every port, against real `loglane serve` processes.

#[path = "../cli/process.rs"]
#[allow(dead_code, reason = "it is the command line tests' support")]
mod process;
#[path = "../kafka/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "it is the Kafka tests' support")]
mod support;

mod acls;
mod grpc_table;
mod kafka_table;
mod limits;
mod logins;
mod rig;
mod tls;
mod wire;
