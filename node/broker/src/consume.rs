//! Consumers that the server runs for clients that bring no Kafka library.
//!
//! ```text
//!                      requests                    updates, and a watch for news
//!   a listener  ------------------->  Consumer  <------------------------------->  the coordinator
//!               <-------------------     ^                     link
//!                       events           | buffer <- decode <- reader <- this node's replicas, or leaders
//! ```
//!
//! A [`Consumer`] lives on the node that has the client's stream. All that must outlive the stream is with
//! the group's coordinator, so the client can go on at any node.

mod buffer;
mod commits;
mod consumer;
mod decode;
mod delivery;
mod desk;
mod fault;
mod link;
mod membership;
mod messages;
mod piece;
mod placing;
mod reader;
mod track;

use std::sync::Arc;

use futures_util::future::BoxFuture;
pub use loglane_groups::consumer::stream::{
    Exit, Interest, Loss, Mark, Plan, PlanMember, PlanRequest, Share,
};
use tokio::sync::Semaphore;

pub use self::consumer::Consumer;
pub use self::fault::{Fault, FaultKind, PartitionFault};
pub use self::messages::{
    Chosen, Delivery, Event, MESSAGE_BYTES, Options, Record, Request, Reset, Source, Start, Started, Target,
};

/// Each may hold a few MiB of records for a client that does not take them.
const MAX_CONSUMERS: usize = 4096;
/// For each unit of width. Each has a blocking thread and a decompressor's memory.
const MAX_DECODERS: usize = 4;

/// What a node's consumers share.
pub(crate) struct Runtime {
    consumers: Arc<Semaphore>,
    decoders: Arc<Semaphore>,
}

impl Runtime {
    pub fn new(width: usize) -> Self {
        Self {
            consumers: Arc::new(Semaphore::new(MAX_CONSUMERS)),
            decoders: Arc::new(Semaphore::new(MAX_DECODERS * width)),
        }
    }
}

/// Work that goes on whenever its owner waits, and that ends if it is dropped.
type Job<T> = Option<BoxFuture<'static, T>>;

/// Waits for the job to end, or for ever if there is none. Cancelling this leaves the job where it was.
async fn outcome<T>(job: &mut Job<T>) -> T {
    let Some(future) = job else { return std::future::pending().await };
    let outcome = future.await;
    *job = None;
    outcome
}
