//! The unary `Poll`: a consumer that is opened, read once and closed. What it must remember is with its
//! coordinator and in the answer, so the next call can go to any node.

use std::time::Duration;

use loglane_broker::consume::{Consumer, Event, Exit, Request, Source};
use loglane_proto::v1::{Error, PollRequest, PollResponse};
use loglane_state::access::Flow;
use prost::Message;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::Status;

use super::access::Permit;
use super::{client_host, close, requests, responses};
use crate::Shared;
use crate::error::stopping;
use crate::quota::Account;

/// How long a poll waits for partitions that have no leader, before it reads the others.
const PLACING_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn serve(
    shared: &Shared,
    account: Account,
    request: PollRequest,
) -> Result<PollResponse, Status> {
    let start = request.start.ok_or_else(|| Error::invalid("start", "it is missing"))?;
    if start.raw && request.only_key.is_some() {
        return Err(Error::invalid("only_key", "it does not go with raw batches").into());
    }
    let mut start = requests::start(start, client_host(&account))?;
    let permit = Permit::new(account.caller.clone(), &start)?;
    if matches!(&start.source, Source::Member(interest) if !interest.custom_assignor.is_empty()) {
        return Err(Error::invalid("start.subscription.custom_assignor", "it needs a stream").into());
    }
    let (seek, exit) = (request.seek.map(requests::seek).transpose()?, request.leave.map(requests::exit));
    // The answer lists every partition, and that list must fit too.
    start.options.max_message_bytes -= start.options.max_message_bytes / 8;
    let max_wait = start.options.max_wait;
    let account = account.named(&start.client_id);
    let meter = account.meter(Flow::Fetch);
    // A poll that is over its quota for all of its wait brings no records, and still keeps its member alive.
    let may_read = async { exit.is_none() && timeout(max_wait, meter.settled()).await.is_ok() };
    let may_read = shared.stop.run_until_cancelled(may_read).await.ok_or_else(stopping)?;
    let open = Consumer::open(shared.broker.clone(), start);
    let (mut consumer, started) =
        shared.stop.run_until_cancelled(open).await.ok_or_else(stopping)?.map_err(responses::error)?;

    let mut answer = PollResponse {
        resume_token: started.member_id.clone(),
        member_id: started.member_id,
        resumed: started.is_resumed,
        ..PollResponse::default()
    };
    let read = async {
        permit.check_marks(&started.owned)?;
        if let Some(seek) = seek {
            consumer.request(seek).await.map_err(responses::error)?;
        }
        read(&mut consumer, &permit, &mut answer, may_read.then_some(max_wait)).await
    };
    let read = shared.stop.run_until_cancelled(read).await.unwrap_or_else(|| Err(stopping()));
    meter.record(answer.partitions.iter().map(Message::encoded_len).sum());
    if request.only_key.is_some() {
        for some in &mut answer.partitions {
            some.records.retain(|record| record.key == request.only_key);
        }
    }
    let positions = consumer.positions();
    let read = read.and_then(|()| Ok(permit.check_marks(&positions)?));
    answer.next = responses::positions(positions);
    // A new member whose client never gets the token must not hold partitions.
    let exit = exit.or((read.is_err() && !answer.resumed).then_some(Exit::Stop));
    let closed = close(shared, &mut consumer, exit.unwrap_or(Exit::Detach)).await;
    read.and(closed).map(|()| answer)
}

/// Waits until the consumer knows its positions, and then as long as `max_wait` for one message of records.
async fn read(
    consumer: &mut Consumer,
    permit: &Permit,
    answer: &mut PollResponse,
    max_wait: Option<Duration>,
) -> Result<(), Status> {
    let (mut deadline, mut is_placed, mut is_late) = (Instant::now() + PLACING_PATIENCE, false, false);
    while consumer.outcome().is_none() {
        while let Some(event) = consumer.next_notice() {
            permit.check_event(&event)?;
            match event {
                // Nothing is outstanding between two polls: what was not acknowledged is read again.
                Event::Revoke { claims, .. } => {
                    consumer
                        .request(Request::Release { claims, marks: Vec::new() })
                        .await
                        .map_err(responses::error)?;
                }
                Event::Halted(fault) => answer.halted.extend(responses::faults(vec![fault])),
                Event::Sought { refused, .. } => answer.halted.extend(responses::faults(refused)),
                _ => {}
            }
        }
        if !is_placed && (consumer.is_placed() || Instant::now() >= deadline) {
            let Some(max_wait) = max_wait else { break };
            (deadline, is_placed) = (Instant::now() + max_wait, true);
        }
        if is_placed && let Some(Event::Records(deliveries)) = consumer.next_records() {
            permit.check_marks(deliveries.iter().map(|it| &it.next))?;
            answer.partitions = responses::deliveries(deliveries);
            break;
        }
        if is_late && !consumer.hurry() {
            break;
        }
        tokio::select! {
            biased;
            () = consumer.work(true) => {}
            () = sleep_until(deadline), if !is_late => is_late = is_placed,
        }
    }
    Ok(())
}
