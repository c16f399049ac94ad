//! The producer. `send` copies a record into its partition's open batch (`buffer`); a background task
//! (`sender`) numbers, sends and retries the batches by the rules in `queue`.

mod buffer;
mod builder;
mod delivery;
mod link;
mod message;
mod queue;
mod sender;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::buffer::{Buffer, Refusal};
pub use self::builder::{Acks, Compression, ProducerBuilder};
pub use self::delivery::{Delivered, Delivery};
pub use self::message::Message;
use crate::Result;
use crate::cluster::Cluster;

/// Writes records in batches, each exactly once and in order within its partition, also through failover.
///
/// Clones share one buffer, and may be used from many tasks. When the last is dropped, what is buffered is
/// still sent for as long as the runtime lives; [`close`](Self::close) waits for that.
///
/// ```no_run
#[doc = include_str!("../examples/pipeline.rs")]
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Handle>);

/// How many of a producer's records have ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// They are stored.
    pub written: u64,
    /// They are not stored, and never will be.
    pub failed: u64,
    /// They may be stored.
    pub unknown: u64,
}

struct Handle(Arc<Shared>);

struct Shared {
    cluster: Arc<Cluster>,
    buffer: Mutex<Buffer>,
    /// Wakes the sender.
    work: Notify,
    /// Wakes those that wait for room in the buffer.
    room: Notify,
}

impl Producer {
    /// Queues a record, and waits only if the buffer is full or the topic is new to this producer. Await
    /// the [`Delivery`] to learn the record's outcome, or drop it and rely on [`flush`](Self::flush).
    ///
    /// If this fails, or is dropped before it returns, the record is not queued.
    pub async fn send(&self, mut message: Message<'_>) -> Result<Delivery> {
        if let Some(error) = message.error.take() {
            return Err(error);
        }
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
        let timestamp = message.timestamp.unwrap_or_else(now);
        match self.shared().append(&message, timestamp) {
            Ok(delivery) => Ok(delivery),
            // Boxed, so that the usual case has a small future.
            Err(_) => Box::pin(self.shared().append_patiently(&message, timestamp)).await,
        }
    }

    /// Sends what is queued without lingering, and waits for its outcome. Fails with the first error of
    /// any record since the last flush.
    pub async fn flush(&self) -> Result<()> {
        let newest = self.shared().buffer.lock().flush();
        self.shared().work.notify_one();
        for delivery in newest {
            delivery.await.ok();
        }
        self.shared().buffer.lock().first_failure.take().map_or(Ok(()), Err)
    }

    /// Refuses further records, from clones too, and flushes.
    pub async fn close(self) -> Result<()> {
        self.shared().close();
        self.flush().await
    }

    /// What has become of the records so far.
    pub fn totals(&self) -> Totals {
        self.shared().buffer.lock().totals
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl Shared {
    #[inline]
    fn append(&self, message: &Message<'_>, timestamp: i64) -> Result<Delivery, Refusal> {
        let mut buffer = self.buffer.lock();
        let appended = buffer.append(message, timestamp);
        if std::mem::take(&mut buffer.has_news) {
            drop(buffer);
            self.work.notify_one();
        }
        appended
    }

    async fn append_patiently(&self, message: &Message<'_>, timestamp: i64) -> Result<Delivery> {
        let mut has_located = false;
        loop {
            let room = self.room.notified();
            match self.append(message, timestamp) {
                Ok(delivery) => return Ok(delivery),
                Err(Refusal::Full) => room.await,
                Err(Refusal::Unless(_)) if !has_located => {
                    let topic = self.cluster.locate_or_create(message.topic).await?;
                    self.buffer.lock().learn(&topic);
                    has_located = true;
                }
                Err(Refusal::Unless(error) | Refusal::Never(error)) => return Err(error),
            }
        }
    }

    fn close(&self) {
        self.buffer.lock().close();
        self.work.notify_one();
        self.room.notify_waiters();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl std::fmt::Debug for Producer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Producer").field(&self.totals()).finish()
    }
}
