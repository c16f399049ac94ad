//! The cluster's nodes, and who leads what.

use loglane_proto::v1::*;
use loglane_state::metadata::TopicRef;

use crate::error::from_broker;
use crate::{Shared, describe_node};

const MAX_LOCATED: usize = 10_000;

pub(super) async fn locate(shared: &Shared, request: LocateRequest) -> Result<LocateResponse, Error> {
    let broker = &shared.broker;
    for (field, names) in [("topics", &request.topics), ("groups", &request.groups)] {
        if names.len() > MAX_LOCATED {
            return Err(Error::invalid(field, format!("a request names at most {MAX_LOCATED}")));
        }
    }
    if request.topics.iter().collect::<std::collections::HashSet<_>>().len() < request.topics.len() {
        return Err(Error::invalid("topics", "a topic is named twice"));
    }
    let groups: Vec<_> = request.groups.iter().map(String::as_str).collect();
    // Looking for a coordinator creates the topic of offsets.
    let coordinators =
        if groups.is_empty() { Vec::new() } else { broker.find_group_coordinators(&groups).await };
    let wanted: Vec<_> = request.topics.iter().map(|name| TopicRef::by_name(name)).collect();
    let view = broker.describe_topics(Some(&wanted), request.auto_create).await;
    let topics = request.topics.into_iter().zip(&view.topics).map(|(name, topic)| match topic {
        Ok(topic) => TopicLeaders {
            topic: name,
            error: None,
            leaders: topic
                .lanes
                .iter()
                .map(|&lane| view.lane(lane).leader.map_or(-1, |(leader, _)| leader.0))
                .collect(),
            max_message_bytes: topic.config.max_message_bytes.try_into().unwrap_or(i32::MAX),
        },
        Err(error) => {
            TopicLeaders { topic: name, error: Some(from_broker(error)), ..TopicLeaders::default() }
        }
    });
    Ok(LocateResponse {
        cluster_id: broker.cluster_id().into(),
        node_id: broker.node_id().0,
        topics: topics.collect(),
        nodes: view.cluster.nodes.into_iter().map(describe_node).collect(),
        coordinators: coordinators.into_iter().map(|node| node.map_or(-1, |node| node.id().0)).collect(),
    })
}

pub(super) async fn refuse<R, A>(_: &Shared, _: R) -> Result<A, Error> {
    Err(Error::new(ErrorReason::Refused, "this version cannot do that"))
}
