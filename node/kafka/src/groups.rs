//! The APIs of consumer groups.

mod admin;
mod consumer;
mod find;
mod membership;
mod offset_commit;
mod offset_fetch;
mod transactional_commit;

pub(crate) use admin::{delete_groups, describe_groups, list_groups};
pub(crate) use consumer::{consumer_describe, consumer_heartbeat};
pub(crate) use find::find_coordinator;
use kafka_protocol::protocol::StrBytes;
pub(crate) use membership::{heartbeat, join_group, leave_group, sync_group};
pub(crate) use offset_commit::{offset_commit, offset_delete};
pub(crate) use offset_fetch::offset_fetch;
pub(crate) use transactional_commit::txn_offset_commit;

use crate::context::Context;
use crate::error::code;

fn text(string: &str) -> StrBytes {
    StrBytes::from_string(string.to_owned())
}

/// As Java prints an address, which is what Kafka's tools show.
fn client_host(cx: &Context<'_>) -> String {
    format!("/{}", cx.peer().ip())
}

/// The code for what the rules said about one member or partition.
fn outcome_code(outcome: Result<(), loglane_groups::Error>) -> i16 {
    outcome.map_or_else(|error| code(&error.into()), |()| 0)
}
