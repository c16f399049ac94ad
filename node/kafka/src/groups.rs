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
use loglane_state::access::{Operation, Resource};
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
    format!("/{}", cx.caller.address.ip())
}

/// The name under which a request's offsets for a topic are changed. It is empty, as no topic's is, if the client
/// may not read the topic, and then the code for all of its partitions comes with it.
fn readable<'a>(cx: &Context<'_>, topic: &'a str) -> (&'a str, Option<i16>) {
    // An unknown id has left the name empty already.
    let verdict =
        if topic.is_empty() { Ok(()) } else { cx.caller.check(Operation::Read, Resource::Topic(topic)) };
    verdict.map_or_else(|error| ("", Some(code(&error))), |()| (topic, None))
}

/// The code for what the rules said about one member or partition.
fn outcome_code(outcome: Result<(), loglane_groups::Error>) -> i16 {
    outcome.map_or_else(|error| code(&error.into()), |()| 0)
}
