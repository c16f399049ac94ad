//! What a node counts, times and traces while it works. The figures are the process's, and nothing reads them
//! to decide anything. This crate does not know how they leave the node.

mod counters;
mod endpoint;
mod histogram;
mod trace;

pub use counters::{COUNTERS, Counter, Counters, TIMINGS, Timings};
pub use endpoint::{Endpoint, Serving};
pub use histogram::{Distribution, Histogram};
pub use trace::{Parent, SPAN_TARGET, TRACEPARENT, current_span, is_tracing, start_tracing};
