//! One `Consume` stream, from its first request to its status.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use loglane_broker::consume::{Consumer, Exit};
use loglane_proto::v1::consume_response::Response;
use loglane_proto::v1::{ConsumeRequest, ConsumeResponse, Error, Keepalive, consume_request};
use loglane_state::access::Flow;
use tokio::sync::mpsc::{self, Sender};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::{Status, Streaming};

use super::access::Permit;
use super::{client_host, close, requests, responses};
use crate::Shared;
use crate::error::stopping;
use crate::quota::Account;

const START_PATIENCE: Duration = Duration::from_secs(30);
/// Well within the idle timeouts that proxies have by default.
const MAX_KEEPALIVE_INTERVAL: Duration = Duration::from_secs(3);

/// How long a join goes on without its client, so that the member can be taken out again.
const JOIN_GRACE: Duration = Duration::from_millis(250);

type Outbound = Sender<Result<ConsumeResponse, Status>>;

pub(super) async fn serve(
    shared: Arc<Shared>,
    account: Account,
    inbound: Streaming<ConsumeRequest>,
    outbound: Outbound,
) {
    let (last, outcome) = match converse(&shared, account, inbound, &outbound).await {
        Ok(ending) => ending,
        Err(status) => (Vec::new(), Err(status)),
    };
    // The consumer is gone by now, so a client that never reads these holds little.
    let farewell = async {
        for message in last.into_iter().map(|it| Ok(wrap(it))).chain(outcome.err().map(Err)) {
            outbound.send(message).await.ok()?;
        }
        Some(())
    };
    tokio::select! {
        biased;
        _ = farewell => {}
        () = async { shared.stop.cancelled().await; sleep(super::STOP_PATIENCE).await } => {}
    }
}

/// Returns the responses that are still to be sent, and the stream's status.
async fn converse(
    shared: &Shared,
    account: Account,
    mut inbound: Streaming<ConsumeRequest>,
    outbound: &Outbound,
) -> Result<(Vec<Response>, Result<(), Status>), Status> {
    let open = async {
        let first = timeout(START_PATIENCE, inbound.message()).await.unwrap_or(Ok(None))?;
        let Some(consume_request::Request::Start(start)) = first.and_then(|it| it.request) else {
            return Err(Status::from(Error::invalid("start", "a stream must begin with it")));
        };
        let start = requests::start(start, client_host(&account))?;
        let permit = Permit::new(account.caller.clone(), &start)?;
        let account = account.named(&start.client_id);
        Ok((account, permit, Consumer::open(shared.broker.clone(), start).await.map_err(responses::error)?))
    };
    let (account, mut permit, (mut consumer, started)) = tokio::select! {
        biased;
        opened = open => opened?,
        () = shared.stop.cancelled() => return Err(stopping()),
        // Its client may be at another node by now, and a late attach would take the member from it.
        () = async { outbound.closed().await; sleep(JOIN_GRACE).await } => return Ok((Vec::new(), Ok(()))),
    };
    let keepalive = MAX_KEEPALIVE_INTERVAL.min(started.session_timeout / 4);
    // A new member whose client never got the token cannot be resumed, and must not hold partitions.
    let unheard = if started.is_resumed { Exit::Detach } else { Exit::Stop };
    if let Err(denial) = permit.check_marks(&started.owned) {
        close(shared, &mut consumer, unheard).await.ok();
        return Err(denial.into());
    }
    let started = responses::started(started, shared.broker.node_id(), keepalive);
    let (relayed, exit) = match outbound.send(Ok(wrap(started))).await {
        Ok(()) => (
            relay(shared, &account, &mut permit, &mut consumer, inbound, outbound, keepalive).await,
            Exit::Detach,
        ),
        Err(_) => (Ok(()), unheard),
    };
    let closed = close(shared, &mut consumer, exit).await;
    let last = std::iter::from_fn(|| consumer.next_event()).filter(|event| permit.check_event(event).is_ok());
    let last = last.map(responses::event).collect();
    Ok((last, relayed.and(closed)))
}

/// Carries messages both ways, until the consumer or the stream ends.
async fn relay(
    shared: &Shared,
    account: &Account,
    permit: &mut Permit,
    consumer: &mut Consumer,
    mut inbound: Streaming<ConsumeRequest>,
    outbound: &Outbound,
    keepalive: Duration,
) -> Result<(), Status> {
    let (mut room, mut quiet_until) = (None::<mpsc::Permit<'_, _>>, Instant::now() + keepalive);
    let (mut stop, mut alarm) = (pin!(shared.stop.cancelled()), pin!(sleep_until(quiet_until)));
    let meter = account.meter(Flow::Fetch);
    while consumer.outcome().is_none() {
        permit.renew(|| consumer.positions())?;
        permit.check_gained(consumer)?;
        // Only records wait for the quota: a revocation has a deadline.
        let is_throttled = !meter.owed().is_zero();
        if room.is_some()
            && let Some(event) = if is_throttled { consumer.next_notice() } else { consumer.next_event() }
            && let Some(place) = room.take()
        {
            permit.check_event(&event)?;
            let response = responses::event(event);
            if matches!(response, Response::Records(_)) {
                meter.record(response.encoded_len());
            }
            place.send(Ok(wrap(response)));
            quiet_until = Instant::now() + keepalive;
        }
        let accepts_requests = consumer.accepts_requests();
        tokio::select! {
            biased;
            () = &mut stop => return Err(stopping()),
            () = consumer.work(room.is_some() && !is_throttled) => {}
            () = meter.settled(), if is_throttled => {}
            // Before the end of the outbound half is noticed, so that a client's last words count.
            message = inbound.message(), if accepts_requests => {
                let Some(message) = message? else { return Ok(()) };
                let request = requests::request(message)?;
                permit.check_request(&request)?;
                consumer.request(request).await.map_err(responses::error)?;
            }
            place = outbound.reserve(), if room.is_none() => match place {
                Ok(place) => room = Some(place),
                Err(_) => return Ok(()),
            },
            () = outbound.closed() => return Ok(()),
            () = &mut alarm => {
                if quiet_until <= Instant::now() {
                    room.take().into_iter().for_each(|it| it.send(Ok(wrap(Response::Keepalive(Keepalive {})))));
                    quiet_until = Instant::now() + keepalive;
                }
                alarm.as_mut().reset(quiet_until);
            }
        }
    }
    Ok(())
}

fn wrap(response: Response) -> ConsumeResponse {
    ConsumeResponse { response: Some(response) }
}
