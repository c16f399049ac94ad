//! The wall clock. Deadlines and leases use tokio's clock, never this.

use std::time::SystemTime;

/// Milliseconds since the Unix epoch, as in a record's timestamp.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
