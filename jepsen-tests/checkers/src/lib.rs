//! Histories of operations, and the checkers that judge them. No I/O, no clients, no clock.
//!
//! Whoever drives a cluster fills a [`History`] and passes it to [`check`]. Every checker takes O(n log n) time, and
//! reports only what no correct cluster could have done, whichever way the unknown outcomes went.

mod anomaly;
mod availability;
mod commits;
mod copies;
mod edn;
mod history;
mod logs;
mod owners;
mod polls;
mod replicas;
mod topics;
mod transactions;
mod writes;

use std::time::Duration;

pub use anomaly::{Anomaly, Kind};
pub use availability::{Outage, outages};
pub use edn::Edn;
pub use history::{
    Action, Breakdown, Fault, History, Input, Key, Offset, Op, Outcome, Partition, Process, Record, Row,
    TransactionId, Value,
};

/// Runs every checker. Service must return within `recovery` once a majority can talk.
///
/// The anomalies come sorted by kind, and within a kind the smallest and earliest evidence first.
pub fn check(history: &History, recovery: Duration) -> Vec<Anomaly> {
    let mut found = Vec::new();
    let logs = logs::Logs::assemble(history, &mut found);
    writes::check(history, &logs, &mut found);
    polls::check(history, &logs, &mut found);
    replicas::check(history, &logs, &mut found);
    transactions::check(history, &logs, &mut found);
    copies::check(history, &logs, &mut found);
    commits::check(history, &mut found);
    owners::check(history, &mut found);
    topics::check(history, &mut found);
    availability::check(history, recovery, &mut found);
    found.extend(history.breakdowns.iter().map(|breakdown| {
        Anomaly::new(Kind::Breakdown, format!("at {:.3?}: {}", breakdown.at, breakdown.what), [])
    }));
    found.sort_by_key(|anomaly| {
        (anomaly.kind, anomaly.evidence.len(), anomaly.evidence.iter().map(|&op| history.ops[op].end).max())
    });
    found
}
