//! Passes a request to the listener on the node that can answer it, over the peer link.
//!
//! A call is a byte for its kind and then the API's own message, so it is versioned as the API is.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use loglane_broker::Service;
use loglane_proto::v1::{self, Error, ErrorReason};
use loglane_records::NodeId;
use loglane_telemetry::current_span;
use prost::Message;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use crate::Shared;

/// An answer's first byte says which of these follows.
const ANSWERED: u8 = 1;
const FAILED: u8 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A request that one particular node must answer.
pub(crate) trait Local: Message + Default + Clone {
    type Answer: Message + Default;

    /// Answers on this node, and never forwards.
    fn answer(self, shared: &Shared) -> impl Future<Output = Result<Self::Answer, Error>> + Send;
}

pub(crate) trait Numbered: Local {
    const KIND: u8;
}

macro_rules! kinds {
    ($($kind:literal => $request:ty,)*) => {
        $(impl Numbered for $request {
            const KIND: u8 = $kind;
        })*

        /// `None` for a kind that is newer than this node.
        async fn dispatch(shared: &Shared, mut call: Bytes) -> Option<Vec<u8>> {
            match call.try_get_u8().ok()? {
                $($kind => Some(encode(<$request>::decode(call).ok()?.answer(shared).await)),)*
                _ => None,
            }
        }
    };
}

kinds! {
    1 => v1::ProduceBatchesRequest,
    2 => v1::ListGroupsRequest,
    3 => v1::DescribeGroupRequest,
    4 => v1::GetGroupHistoryRequest,
    5 => v1::SeekGroupRequest,
    6 => v1::EvictMemberRequest,
    7 => v1::DeleteGroupRequest,
    8 => v1::DescribeConfigsRequest,
    9 => v1::DescribeClusterRequest,
    10 => v1::DeleteRecordsRequest,
    20 => crate::admin::usage::Question,
}

impl Shared {
    /// Has `node`, which may be this one, answer a request.
    pub async fn ask<R: Numbered>(&self, node: NodeId, request: R) -> Result<R::Answer, Error> {
        if node == self.broker.node_id() {
            return request.answer(self).await;
        }
        let lost = || Error::new(ErrorReason::TimedOut, format!("node {node} did not answer"));
        let mut answer = self.broker.forward(node, &tagged(R::KIND, &request)).await.ok_or_else(lost)?;
        match answer.try_get_u8() {
            Ok(ANSWERED) => R::Answer::decode(answer).map_err(|_| lost()),
            Ok(_) => Err(Error::decode(answer).unwrap_or_else(|_| lost())),
            Err(_) => Err(Error::new(ErrorReason::Unavailable, format!("node {node} cannot take this call"))),
        }
    }
}

impl Service for Shared {
    fn call(self: Arc<Self>, call: Bytes) -> BoxFuture<'static, Bytes> {
        let commons = self.commons.clone();
        let answer = async move { dispatch(&self, call).await.unwrap_or_default().into() };
        Box::pin(commons.turns.spawn(answer.instrument(current_span())))
    }
}

fn encode(answer: Result<impl Message, Error>) -> Vec<u8> {
    answer.map_or_else(|error| tagged(FAILED, &error), |answer| tagged(ANSWERED, &answer))
}

fn tagged(tag: u8, message: &impl Message) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1 + message.encoded_len());
    bytes.push(tag);
    message.encode(&mut bytes).expect("a vector grows");
    bytes
}

/// The pauses between the tries of a request that meets an election.
pub(crate) struct Retries {
    deadline: Instant,
    pause: Duration,
}

impl Retries {
    pub fn within(patience: Duration) -> Self {
        Self { deadline: Instant::now() + patience, pause: FIRST_PAUSE }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Waits for the next try. False if there is to be none.
    pub async fn again(&mut self, shared: &Shared) -> bool {
        let pause = self.pause;
        self.pause = (2 * pause).min(LONGEST_PAUSE);
        pause < self.time_left() && shared.stop.run_until_cancelled(sleep(pause)).await.is_some()
    }
}
