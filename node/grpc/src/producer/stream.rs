//! ProduceBatches: requests are started in order and answered in order.
//!
//! Requests for this node's own partitions are pipelined. The peer link keeps no order between calls, so one
//! that must be forwarded has the stream to itself, and takes along all that have arrived behind it.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, FuturesOrdered, StreamExt};
use loglane_guard::Caller;
use loglane_proto::v1::{Acks, BatchResult, Error, ProduceBatchesRequest, ProduceBatchesResponse};
use loglane_records::Batch;
use loglane_telemetry::{Serving, TRACEPARENT};
use loglane_turns::Charge;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};
use tracing::{Instrument, Span};

use super::records::make_raw;
use super::route::Plan;
use crate::Shared;
use crate::error::stopping;
use crate::intake::Arrival;

/// Beyond this many unanswered requests a stream is not read.
const MAX_PIPELINED: usize = 64;
/// A forwarded round takes no more requests once it has this much.
const ROUND_BYTES: usize = 2 << 20;
/// What a batch takes besides its records: its route, its result and a possible error.
const BATCH_COST_BYTES: usize = 512;
const MAX_BATCHES: usize = 10_000;

type Answer = Result<ProduceBatchesResponse, Status>;
type Place = mpsc::OwnedPermit<Answer>;

pub(super) struct Requests {
    pub stream: Streaming<ProduceBatchesRequest>,
    pub arrival: Arrival,
    /// The call's, for requests whose records have none.
    pub traceparent: Option<Vec<u8>>,
}

/// A request whose batches are raw, with its memory.
struct Admitted {
    request: ProduceBatchesRequest,
    charge: Charge<'static>,
    serving: Serving,
}

/// The stream's work runs apart from its answers, so that a client that reads none holds no memory for writes.
pub(super) fn answers(shared: Arc<Shared>, caller: Caller, requests: Requests) -> BoxStream<'static, Answer> {
    let (sender, mut answers) = mpsc::channel(MAX_PIPELINED);
    let work = shared.clone().commons.turns.spawn(run(shared, caller, requests, sender));
    let answers = stream::poll_fn(move |cx| {
        let _cancelled_with_the_stream = &work;
        answers.poll_recv(cx)
    });
    answers.boxed()
}

/// A request is read only once its answer has a place.
fn admissions(
    shared: Arc<Shared>,
    requests: Requests,
    answers: mpsc::Sender<Answer>,
) -> BoxStream<'static, (Place, Result<Admitted, Status>)> {
    let admissions = stream::unfold(
        (shared, requests, answers),
        |(shared, mut requests, answers)| async move {
            let place = answers.clone().reserve_owned().await.ok()?;
            let next = tokio::select! {
                biased;
                () = shared.stop.cancelled() => Err(stopping()),
                request = requests.stream.next() => admit(&shared, request?, requests.traceparent.as_deref()).await,
            };
            requests.arrival.release();
            Some(((place, next), (shared, requests, answers)))
        },
    );
    admissions.boxed()
}

fn send((place, answer): (Place, Answer)) {
    place.send(answer);
}

async fn drain(pipelined: &mut FuturesOrdered<BoxFuture<'static, (Place, Answer)>>) {
    while let Some(done) = pipelined.next().await {
        send(done);
    }
}

async fn run(shared: Arc<Shared>, caller: Caller, requests: Requests, answers: mpsc::Sender<Answer>) {
    let mut admitted = std::pin::pin!(admissions(shared.clone(), requests, answers).peekable());
    let mut pipelined = FuturesOrdered::new();
    loop {
        let next = tokio::select! {
            biased;
            Some(done) = pipelined.next() => {
                send(done);
                continue;
            }
            next = admitted.next() => next,
        };
        let (place, Admitted { mut request, mut charge, serving }) = match next {
            Some((place, Ok(admitted))) => (place, admitted),
            last => {
                drain(&mut pipelined).await;
                if let Some((place, Err(status))) = last {
                    place.send(Err(status));
                }
                return;
            }
        };

        let plan = Plan::screened(&shared.broker, &caller, &request).await;
        if plan.is_local(&shared.broker) {
            let outcomes = plan.write_here(&shared.broker).instrument(serving.span()).await;
            pipelined.push_back(Box::pin(async move {
                let _charge = charge;
                let results = outcomes.instrument(serving.span()).await;
                (place, answer(serving, results))
            }));
            continue;
        }

        drain(&mut pipelined).await;
        let mut places = vec![(place, request.batches.len(), serving)];
        let terms = (request.acks, request.timeout_ms);
        while charge.bytes() < ROUND_BYTES
            && let Some(Some((_, Ok(next)))) = admitted.as_mut().peek().now_or_never()
            && (next.request.acks, next.request.timeout_ms) == terms
            && let Some((place, Ok(next))) = admitted.next().await
        {
            places.push((place, next.request.batches.len(), next.serving));
            request.batches.extend(next.request.batches);
            charge.absorb(next.charge);
        }
        let round = async { Plan::screened(&shared.broker, &caller, &request).await.write(&shared).await };
        // A round is one call to each leader, which goes into the trace of its first sampled request.
        let span = places.iter().map(|(.., serving)| serving.span()).find(|span| !span.is_disabled());
        let round = round.instrument(span.unwrap_or_else(Span::none));
        // The next request may be waiting for memory, and would hold up those behind it if it missed its turn.
        let mut results = tokio::select! {
            biased;
            results = round => results.into_iter(),
            never = async {
                admitted.as_mut().peek().await;
                std::future::pending().await
            } => never,
        };
        for (place, batches, serving) in places {
            place.send(answer(serving, results.by_ref().take(batches).collect()));
        }
    }
}

fn answer(serving: Serving, results: Vec<BatchResult>) -> Answer {
    serving.end(results.iter().find_map(|result| Some(result.error.as_ref()?.reason().name())));
    Ok(ProduceBatchesResponse { results })
}

async fn admit(
    shared: &Shared,
    request: Result<ProduceBatchesRequest, Status>,
    traceparent: Option<&[u8]>,
) -> Result<Admitted, Status> {
    let mut request = request?;
    let prepared = prepare(&mut request);
    let serving = shared.endpoints.produce_batches.begin(|| {
        let first = request.batches.first().and_then(|batch| Batch::parse(&batch.raw).ok());
        first.and_then(|batch| batch.first_header(TRACEPARENT)).or_else(|| traceparent.map(Vec::from))
    });
    if let Err(error) = prepared {
        serving.end(Some(error.reason().name()));
        return Err(error.into());
    }
    let bytes = request.batches.iter().map(|batch| batch.raw.len() + BATCH_COST_BYTES).sum();
    Ok(Admitted { charge: shared.commons.budget.produce.take(bytes).await, request, serving })
}

fn prepare(request: &mut ProduceBatchesRequest) -> Result<(), Error> {
    Acks::try_from(request.acks).map_err(|error| Error::invalid("acks", error))?;
    if request.batches.len() > MAX_BATCHES {
        return Err(Error::invalid("batches", format!("a request has at most {MAX_BATCHES}")));
    }
    request.batches.iter_mut().enumerate().try_for_each(|(place, batch)| make_raw(batch, place))
}
