//! Clusters, a typed client and record batches for the tests.

mod client;
mod cluster;
mod requests;

use std::time::{Duration, Instant};

pub use client::Client;
pub use cluster::Cluster;
pub use kafka_protocol::ResponseError as Code;
pub use requests::*;

/// How long anything may take before a test fails. Nothing is expected to come near it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Tries `probe` until it gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// An error code as a value that reads well in a failed assertion.
pub fn error(code: i16) -> Option<Code> {
    Code::try_from_code(code)
}

/// A name that no other test or earlier run has used.
pub fn unique(stem: &str) -> String {
    format!("{stem}-{:012x}", fastrand::u64(..1 << 48))
}
