//! Takes raw batches to their partitions' leaders, on this node or another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_broker::Broker;
use loglane_broker::produce::{Acks, Appended, ProduceSession, Write};
use loglane_guard::Caller;
use loglane_proto::v1::{
    self, Batch, BatchResult, Error, ErrorReason, ProduceBatchesRequest, ProduceBatchesResponse,
};
use loglane_records::{LaneId, NodeId};
use loglane_state::Topic;
use loglane_state::access::{Operation, Resource};
use loglane_state::config::excerpt;

use crate::Shared;
use crate::error::{Reported, from_broker, no_partition};
use crate::forward::Local;

/// What a leader gets beyond a request's timeout, to say for itself that it has passed.
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);

/// Batches, each with the node that it goes to or the reason that it goes nowhere.
pub(super) struct Plan {
    acks: v1::Acks,
    timeout_ms: u32,
    routes: Vec<Result<(NodeId, Write), Error>>,
}

impl Plan {
    /// The batches must be raw. Those of one partition all go the same way.
    pub async fn new(broker: &Broker, request: &ProduceBatchesRequest) -> Self {
        let (acks, timeout_ms) = (request.acks(), request.timeout_ms);
        let mut leaders = BTreeMap::<LaneId, Option<NodeId>>::new();
        let (mut latest, mut caught_up) = (None::<Arc<Topic>>, false);
        let mut routes = Vec::with_capacity(request.batches.len());
        for &Batch { topic: ref name, partition, ref raw, .. } in &request.batches {
            let has_it = |topic: &Arc<Topic>| *topic.name == **name && topic.partition(partition).is_some();
            latest = latest.filter(has_it).or_else(|| broker.topic(name));
            if !latest.as_ref().is_some_and(has_it) && !std::mem::replace(&mut caught_up, true) {
                broker.caught_up().await;
                latest = broker.topic(name);
            }
            let mut route = || {
                let unknown =
                    || Error::new(ErrorReason::UnknownTopic, format!("no topic is named {}", excerpt(name)));
                let topic = latest.clone().ok_or_else(unknown)?;
                let (_, lane) = topic.partition(partition).ok_or_else(|| no_partition(&topic, partition))?;
                let leader =
                    leaders.entry(lane).or_insert_with(|| Some(broker.leader_of(&topic, partition)?.0));
                let leader = leader
                    .ok_or_else(|| Error::new(ErrorReason::NotLeader, "the partition has no leader"))?;
                Ok((leader, Write { topic, partition, records: raw.clone() }))
            };
            routes.push(route());
        }
        Self { acks, timeout_ms, routes }
    }

    /// The same, but batches for topics that the caller may not write to go nowhere.
    pub async fn screened(broker: &Broker, caller: &Caller, request: &ProduceBatchesRequest) -> Self {
        let mut plan = Self::new(broker, request).await;
        for (route, batch) in plan.routes.iter_mut().zip(&request.batches) {
            if let Err(denial) = caller.check(Operation::Write, Resource::Topic(&batch.topic)).reported() {
                *route = Err(denial);
            }
        }
        plan
    }

    pub fn is_local(&self, broker: &Broker) -> bool {
        self.routes.iter().flatten().all(|(leader, _)| *leader == broker.node_id())
    }

    /// Gives the batches their place in this node's lanes. The future that it returns has their outcomes.
    pub async fn write_here(self, broker: &Broker) -> impl Future<Output = Vec<BatchResult>> + use<> {
        let mut writes = Vec::with_capacity(self.routes.len());
        let refusals: Vec<_> =
            self.routes.into_iter().map(|route| route.map(|(_, write)| writes.push(write))).collect();
        let acks = if self.acks == v1::Acks::Leader { Acks::Leader } else { Acks::All };
        let produced = broker.produce(&mut ProduceSession::strict(), acks, writes).await;
        async move {
            let mut outcomes = produced.outcomes(super::timeout(self.timeout_ms)).await.into_iter();
            let mut next = |()| {
                outcomes.next().expect("every write has an outcome").map_err(|error| from_broker(&error))
            };
            refusals
                .into_iter()
                .map(|refusal| refusal.and_then(&mut next).map_or_else(failed, appended))
                .collect()
        }
    }

    /// Writes each batch at its leader, with one call to each. The results are in the batches' order.
    pub async fn write(self, shared: &Shared) -> Vec<BatchResult> {
        let Self { acks, timeout_ms, routes } = self;
        let mut results = vec![BatchResult::default(); routes.len()];
        let mut by_leader = BTreeMap::<NodeId, (Vec<usize>, Vec<Batch>)>::new();
        for (place, route) in routes.into_iter().enumerate() {
            match route {
                Ok((leader, write)) => by_leader.entry(leader).or_default().extend([(place, batch(write))]),
                Err(error) => results[place] = failed(error),
            }
        }
        let calls = by_leader.into_iter().map(|(leader, (places, batches))| async move {
            let call = shared.ask(leader, ProduceBatchesRequest { batches, acks: acks.into(), timeout_ms });
            let answer = tokio::time::timeout(super::timeout(timeout_ms) + ANSWER_PATIENCE, call).await;
            let results = match answer.unwrap_or_else(|_| Err(from_broker(&loglane_broker::Error::TimedOut)))
            {
                Ok(answer) => answer.results,
                Err(error) => vec![failed(error); places.len()],
            };
            let hint = shared.hint(leader);
            places.into_iter().zip(results).map(move |(place, result)| {
                (place, BatchResult { leader: hint.clone().filter(|_| result.error.is_none()), ..result })
            })
        });
        for (place, result) in join_all(calls).await.into_iter().flatten() {
            results[place] = result;
        }
        results
    }
}

impl Local for ProduceBatchesRequest {
    type Answer = ProduceBatchesResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        let outcomes = Plan::new(&shared.broker, &self).await.write_here(&shared.broker).await;
        Ok(ProduceBatchesResponse { results: outcomes.await })
    }
}

fn batch(Write { topic, partition, records }: Write) -> Batch {
    Batch { topic: topic.name.to_string(), partition, raw: records, ..Batch::default() }
}

fn appended(appended: Appended) -> BatchResult {
    BatchResult {
        base_offset: appended.base.0,
        append_time_ms: appended.append_time,
        ..BatchResult::default()
    }
}

fn failed(error: Error) -> BatchResult {
    BatchResult { error: Some(error), base_offset: -1, ..BatchResult::default() }
}
