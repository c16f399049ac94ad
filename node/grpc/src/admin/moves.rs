//! Choosing partitions' replicas and leaders.

use loglane_broker::Error::Refused;
use loglane_proto::v1::*;
use loglane_state::metadata::{Reassignment, RefusalKind, Stage};

use super::PATIENCE;
use super::page::{Page, PartitionKey};
use super::topics::{find, ids};
use crate::Shared;
use crate::error::Reported;

pub(super) async fn set_replication_factor(
    shared: &Shared,
    request: SetReplicationFactorRequest,
) -> Result<SetReplicationFactorResponse, Error> {
    shared.broker.set_replication_factor(&request.topic, request.replication_factor).await.reported()?;
    Ok(SetReplicationFactorResponse {})
}

pub(super) async fn start(
    shared: &Shared,
    request: MovePartitionRequest,
) -> Result<MovePartitionResponse, Error> {
    let MovePartitionRequest { topic, partition, replicas, cancel } = request;
    if cancel && !replicas.is_empty() {
        return Err(Error::invalid("replicas", "a cancelled move goes nowhere"));
    }
    shared
        .broker
        .reassign(vec![Reassignment { topic, partition, replicas, cancel }], PATIENCE)
        .await
        .remove(0)
        .reported()?;
    Ok(MovePartitionResponse {})
}

pub(super) async fn list(shared: &Shared, request: ListMovesRequest) -> Result<ListMovesResponse, Error> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let mut moves = shared.broker.reassignments().await;
    if !request.topic.is_empty() {
        let (topic, _) = find(shared, &request.topic).await?;
        moves.retain(|it| it.topic == topic.name);
    }
    let total = moves.len() as u32;
    let (moves, next_page_token) = page.cut(moves, |it| PartitionKey(it.topic.to_string(), it.partition));
    let moves = moves.into_iter().map(|it| PartitionMove {
        topic: it.topic.to_string(),
        partition: it.partition,
        from_replicas: ids(&it.from),
        to_replicas: ids(&it.to),
        stage: stage_name(it.stage).into(),
    });
    Ok(ListMovesResponse { moves: moves.collect(), next_page_token, total })
}

pub(super) async fn elect_leaders(
    shared: &Shared,
    _: ElectLeadersRequest,
) -> Result<ElectLeadersResponse, Error> {
    let mut counts = ElectLeadersResponse::default();
    for election in shared.broker.elect_leaders(None, PATIENCE).await {
        match election.result {
            Ok(()) => counts.elected += 1,
            Err(Refused(refusal)) if refusal.kind() == RefusalKind::ElectionNotNeeded => {}
            Err(_) => counts.unavailable += 1,
        }
    }
    Ok(counts)
}

fn stage_name(stage: Stage) -> &'static str {
    match stage {
        Stage::Copying => "copying",
        Stage::Sealing => "sealing",
        Stage::Adopted => "adopted",
    }
}
