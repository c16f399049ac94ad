//! Fetch.

mod access;
mod racks;
mod response;

use std::time::Duration;

use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, TopicName};
use loglane_broker::fetch::{Cursor, FetchLimits, Fetched, Isolation, ReadFrom, Subscription, TopicKey};
use loglane_io::Chunk;
use loglane_records::{LeaderEpoch, Offset, TopicId};
use loglane_state::access::Flow;
use uuid::Uuid;

pub(crate) use self::access::Terms;
use self::racks::Referrals;
use self::response::Response;
use crate::body::Body;
use crate::context::Context;
use crate::error::Code;
use crate::fetch_session::{FINAL_EPOCH, INITIAL_EPOCH, NO_SESSION, Session};
use crate::list_offsets::DEBUGGING_REPLICA;
use crate::wire::timeout;

const FIRST_WITH_FOLLOWERS: i16 = 11;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// Other tasks get a turn after this many of a request's partitions, which take about a millisecond.
const TURN_PARTITIONS: usize = 4096;

pub(crate) async fn handle(cx: Context<'_>, mut request: FetchRequest) -> Body {
    let terms = Terms::new(&cx);
    let refused = terms.screen(&cx, &mut request);
    let is_read_committed = isolation(request.isolation_level) == Isolation::Committed;
    let referrals = Referrals::new(&cx, &request);
    let outcome = match request.session_epoch {
        INITIAL_EPOCH | FINAL_EPOCH => Ok(full(&cx, request, &referrals, terms, refused).await),
        _ => incremental(&cx, request, &referrals, refused.is_empty().then_some(terms)).await,
    };
    let (error, (session_id, partitions)) = match outcome {
        Ok(answer) => (None, answer),
        Err(error) => (Some(error), (NO_SESSION, Vec::new())),
    };
    let served = partitions.iter().filter_map(|fetched| fetched.outcome.as_ref().ok());
    let bytes = served.flat_map(|served| &served.records).map(Chunk::len).sum();
    let throttle_time_ms = cx.throttle(cx.meter(Flow::Fetch).record(bytes));
    Response { throttle_time_ms, error, session_id, partitions, referrals, is_read_committed }.encode(&cx)
}

/// A request that lists all its partitions. It ends the session that it names, and may start another.
async fn full(
    cx: &Context<'_>,
    request: FetchRequest,
    referrals: &Referrals,
    terms: Terms,
    refused: Vec<Fetched>,
) -> (i32, Vec<Fetched>) {
    let sessions = &cx.shared.fetch_sessions;
    sessions.remove(request.session_id);
    let mut subscription = if terms.has_tls {
        Subscription::in_memory(cx.broker.clone())
    } else {
        Subscription::new(cx.broker.clone())
    };
    set_cursors(cx, &request, referrals, &mut subscription).await;
    let wants_session =
        request.session_epoch == INITIAL_EPOCH && !subscription.is_empty() && refused.is_empty();
    // Clients take an empty answer to mean that they have no session.
    let Some(mut partitions) = fetch(cx, request, referrals, &mut subscription).await else {
        return (NO_SESSION, Vec::new());
    };
    partitions.extend(refused);
    let id = wants_session
        .then(|| sessions.start(Session::new(subscription, uses_topic_ids(cx)), terms))
        .flatten();
    (id.unwrap_or(NO_SESSION), partitions)
}

/// A request that lists what has changed since the last one of its session. One that has lost its `terms` ends the
/// session, and its client then lists all partitions again.
async fn incremental(
    cx: &Context<'_>,
    request: FetchRequest,
    referrals: &Referrals,
    terms: Option<Terms>,
) -> Result<(i32, Vec<Fetched>), Code> {
    let shared = cx.shared.fetch_sessions.get(request.session_id).ok_or(Code::FetchSessionIdNotFound)?;
    if terms.as_ref() != Some(&shared.terms) {
        cx.shared.fetch_sessions.remove(request.session_id);
        return Err(Code::FetchSessionIdNotFound);
    }
    tokio::select! {
        biased;
        answer = async { advance(cx, request, referrals, &mut *shared.session.lock().await).await } => answer,
        () = shared.ended.cancelled() => Err(Code::FetchSessionIdNotFound),
    }
}

async fn advance(
    cx: &Context<'_>,
    request: FetchRequest,
    referrals: &Referrals,
    session: &mut Session,
) -> Result<(i32, Vec<Fetched>), Code> {
    let (sessions, id) = (&cx.shared.fetch_sessions, request.session_id);
    let subscription = session.advance(request.session_epoch, uses_topic_ids(cx))?;
    set_cursors(cx, &request, referrals, subscription).await;
    for forgotten in &request.forgotten_topics_data {
        let topic = topic_key(cx, &forgotten.topic, forgotten.topic_id);
        for &partition in &forgotten.partitions {
            tokio::task::coop::consume_budget().await;
            subscription.remove(&topic, partition);
        }
    }
    if subscription.is_empty() {
        sessions.remove(id);
        return Ok((NO_SESSION, Vec::new()));
    }
    if !sessions.touch(id, subscription.memory_bytes()) {
        return Err(Code::FetchSessionIdNotFound);
    }
    Ok((id, fetch(cx, request, referrals, subscription).await.unwrap_or_default()))
}

async fn set_cursors(
    cx: &Context<'_>,
    request: &FetchRequest,
    referrals: &Referrals,
    subscription: &mut Subscription,
) {
    let mut count = 0;
    for asked in &request.topics {
        let topic = topic_key(cx, &asked.topic, asked.topic_id);
        for partition in &asked.partitions {
            if referrals.get(&topic, partition.partition).is_some() {
                // A partition that is new to its session is in the answer even if it has no news.
                subscription.remove(&topic, partition.partition);
            }
            subscription.set(&topic, partition.partition, cursor(partition));
            count += 1;
            if count % TURN_PARTITIONS == 0 {
                tokio::task::yield_now().await;
            }
        }
    }
}

/// `None` if the client is over its quota.
async fn fetch(
    cx: &Context<'_>,
    request: FetchRequest,
    referrals: &Referrals,
    subscription: &mut Subscription,
) -> Option<Vec<Fetched>> {
    let meter = cx.meter(Flow::Fetch);
    if cx.throttle(meter.owed()) > 0 {
        return None;
    }
    let accepts_followers = cx.version >= FIRST_WITH_FOLLOWERS || request.replica_id.0 == DEBUGGING_REPLICA;
    let limits = FetchLimits {
        min_bytes: size(request.min_bytes),
        max_bytes: size(request.max_bytes).min(meter.burst_bytes().unwrap_or(usize::MAX)),
        max_wait: if referrals.is_empty() { timeout(request.max_wait_ms) } else { Duration::ZERO },
        from: if accepts_followers { ReadFrom::AnyReplica } else { ReadFrom::Leader },
    };
    subscription.isolate(isolation(request.isolation_level));
    drop(request);
    Some(subscription.fetch(limits, cx.stop(), |bytes| cx.room(bytes)).await)
}

pub(crate) fn isolation(level: i8) -> Isolation {
    if level == 0 { Isolation::Uncommitted } else { Isolation::Committed }
}

fn cursor(asked: &FetchPartition) -> Cursor {
    // In Fetch alone, Kafka takes every negative epoch for none.
    let known_epoch = |epoch| (epoch >= 0).then_some(LeaderEpoch(epoch));
    Cursor {
        offset: Offset(asked.fetch_offset),
        max_bytes: size(asked.partition_max_bytes),
        current_epoch: known_epoch(asked.current_leader_epoch),
        last_fetched_epoch: known_epoch(asked.last_fetched_epoch),
    }
}

fn topic_key(cx: &Context<'_>, name: &TopicName, id: Uuid) -> TopicKey {
    if uses_topic_ids(cx) { TopicKey::Id(TopicId(id)) } else { TopicKey::Name(name.as_str().into()) }
}

fn uses_topic_ids(cx: &Context<'_>) -> bool {
    cx.version >= FIRST_WITH_TOPIC_IDS
}

/// A negative size counts as none.
fn size(value: i32) -> usize {
    value.max(0) as usize
}
