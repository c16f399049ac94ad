//! Which partitions of a fetch its client may read. A session's are checked once, as they join it.

use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::messages::FetchRequest;
use loglane_broker::fetch::{Fetched, TopicKey};
use loglane_state::access::{Operation, Resource};

use super::topic_key;
use crate::context::Context;

/// What a session was made under. It ends when a request comes under anything else.
#[derive(Clone, PartialEq)]
pub(crate) struct Terms {
    /// Only a session without TLS splices.
    pub has_tls: bool,
    /// For a client whom ACLs restrict: their version, and who it is.
    restricted: Option<(u64, Arc<str>, IpAddr)>,
}

impl Terms {
    pub fn new(cx: &Context<'_>) -> Self {
        let caller = cx.caller;
        let restricted = caller.standing().map(|acls| (acls, caller.user.clone(), caller.address.ip()));
        Self { has_tls: cx.listener().protocol.has_tls(), restricted }
    }

    /// Takes the partitions that may not be read out of the request, and gives their answers.
    pub fn screen(&self, cx: &Context<'_>, request: &mut FetchRequest) -> Vec<Fetched> {
        let mut refused = Vec::new();
        if self.restricted.is_none() {
            return refused;
        }
        request.topics.retain(|asked| {
            let topic = topic_key(cx, &asked.topic, asked.topic_id);
            let check = |name: &str| cx.caller.check(Operation::Read, Resource::Topic(name));
            let verdict = match &topic {
                TopicKey::Name(name) => check(name),
                // An id that is unknown now must not be read once it is known.
                TopicKey::Id(_) => topic.resolve(cx.broker).and_then(|topic| check(&topic.name)),
            };
            let Err(error) = verdict else { return true };
            let answer = |partition| Fetched { topic: topic.clone(), partition, outcome: Err(error.clone()) };
            refused.extend(asked.partitions.iter().map(|asked| answer(asked.partition)));
            false
        });
        refused
    }
}
