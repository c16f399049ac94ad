//! FindCoordinator.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use loglane_broker::Error;
use loglane_state::access::{Operation, Resource};

use super::text;
use crate::context::Context;
use crate::error::{Code, kind};
use crate::screening::{merge, split};

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(crate) async fn find_coordinator(
    cx: Context<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let is_batch = cx.version >= 4;
    let keys = if is_batch { request.coordinator_keys } else { vec![request.key] };
    let nobody = |code: Code, why: &str| {
        let nobody = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
        nobody.with_error_code(code.code()).with_error_message(Some(text(why)))
    };
    let resource = |key| {
        if request.key_type == GROUP_KEY { Resource::Group(key) } else { Resource::TransactionalId(key) }
    };
    let (names, verdicts) = split(
        keys.iter()
            .map(|key| cx.caller.check(Operation::Describe, resource(key.as_str())).map(|()| key.as_str())),
    );
    let nodes = match request.key_type {
        GROUP_KEY | TRANSACTION_KEY if names.is_empty() => Some(Vec::new()),
        GROUP_KEY => Some(cx.broker.find_group_coordinators(&names).await),
        TRANSACTION_KEY => Some(cx.broker.find_transaction_coordinators(&names).await),
        _ => None,
    };
    let mut found: Vec<Coordinator> = match nodes {
        Some(nodes) => Vec::from_iter(merge(verdicts, nodes).map(|node| {
            match node.map(|node| cx.reachable(node)) {
                Ok(node) => Coordinator::default()
                    .with_node_id(BrokerId(node.id().0))
                    .with_host(text(&node.host))
                    .with_port(node.port)
                    .with_error_message(None),
                Err(error @ Error::Denied { .. }) => nobody(kind(&error), &error.to_string()),
                Err(error) => nobody(Code::CoordinatorNotAvailable, &error.to_string()),
            }
        })),
        // Not COORDINATOR_NOT_AVAILABLE, on which a client would wait for ever.
        None => {
            vec![nobody(Code::InvalidRequest, "only groups and transactions have coordinators"); keys.len()]
        }
    };

    let response = FindCoordinatorResponse::default();
    match found.pop_if(|_| !is_batch) {
        Some(only) => response
            .with_error_code(only.error_code)
            .with_error_message(only.error_message)
            .with_node_id(only.node_id)
            .with_host(only.host)
            .with_port(only.port),
        None => response
            .with_coordinators(found.into_iter().zip(keys).map(|(it, key)| it.with_key(key)).collect()),
    }
}
