//! One stream of produce requests, whose answers come in the order of the requests.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use loglane_proto::v1::producer_service_client::ProducerServiceClient;
use loglane_proto::v1::{BatchResult, ProduceBatchesRequest, ProduceBatchesResponse};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use super::buffer::Slot;
use crate::cluster::{Connection, MAX_RESPONSE_BYTES};
use crate::{Error, Result};

const MAX_IN_FLIGHT: usize = 8;

pub(super) struct Link {
    pub connection: Connection,
    requests: mpsc::Sender<ProduceBatchesRequest>,
    responses: BoxStream<'static, Result<ProduceBatchesResponse, Status>>,
    /// The partitions of each unanswered request.
    in_flight: VecDeque<Vec<Slot>>,
    /// When the link was last answered, or stopped being idle.
    pub since: Instant,
}

impl Link {
    pub fn open(connection: Connection, now: Instant) -> Self {
        let (requests, outgoing) = mpsc::channel(MAX_IN_FLIGHT);
        let mut service = ProducerServiceClient::new(connection.channel.clone())
            .max_decoding_message_size(MAX_RESPONSE_BYTES);
        let opened = async move { service.produce_batches(ReceiverStream::new(outgoing)).await };
        let responses = stream::once(opened).map_ok(Response::into_inner).try_flatten().boxed();
        Self { connection, requests, responses, in_flight: VecDeque::new(), since: now }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// When to stop waiting for the next answer.
    pub fn deadline(&self, patience: Duration) -> Option<Instant> {
        (!self.is_idle()).then(|| self.since + patience)
    }

    pub fn send(&mut self, request: ProduceBatchesRequest, slots: Vec<Slot>, now: Instant) {
        if self.is_idle() {
            self.since = now;
        }
        self.in_flight.push_back(slots);
        // If the stream has broken, its responses say so.
        self.requests.try_send(request).ok();
    }

    /// The results of the oldest request. An error is the end of the link.
    pub fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<(Slot, BatchResult)>>> {
        let address = &self.connection.address;
        self.responses.poll_next_unpin(context).map(|response| match response {
            Some(Ok(ProduceBatchesResponse { results })) => {
                let slots = self.in_flight.pop_front_if(|slots| slots.len() == results.len());
                self.since = Instant::now();
                Ok(slots.ok_or_else(|| Error::unanswered(address))?.into_iter().zip(results).collect())
            }
            Some(Err(status)) => Err(Error::from_status(address, &status)),
            None => Err(Error::unanswered(address)),
        })
    }

    /// A partition for each batch that will now get no answer.
    pub fn into_unanswered(self) -> impl Iterator<Item = Slot> {
        self.in_flight.into_iter().flatten()
    }
}
