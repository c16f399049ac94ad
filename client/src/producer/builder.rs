//! A producer's settings.

use std::sync::Arc;
use std::time::Duration;

use loglane_proto::v1::InitProducerRequest;
use loglane_proto::v1::producer_service_client::ProducerServiceClient;
use loglane_records::ProducerId;

use super::buffer::Buffer;
use super::sender::Sender;
use super::{Handle, Producer, Shared};
use crate::client::bounded;
use crate::cluster::Cluster;
use crate::{Error, Result};

/// The settings of a [`Producer`], from [`Client::producer`](crate::Client::producer).
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    cluster: Arc<Cluster>,
    settings: Settings,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub compression: Compression,
    pub acks: Acks,
    pub linger: Duration,
    pub batch_bytes: usize,
    pub buffer_bytes: usize,
    pub delivery_timeout: Duration,
}

/// How batches are compressed. Every consumer reads every codec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// Small and slow.
    Gzip,
    /// Fast.
    Snappy,
    /// The fastest.
    Lz4,
    /// The smallest.
    Zstd,
}

/// What a delivery waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Acks {
    /// A majority of replicas has synced the record.
    #[default]
    All,
    /// The same, unless the topic has chosen asynchronous flush. Then the record can be lost with its leader.
    Leader,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            compression: Compression::None,
            acks: Acks::All,
            linger: Duration::ZERO,
            batch_bytes: 256 << 10,
            buffer_bytes: 32 << 20,
            delivery_timeout: Duration::from_secs(120),
        }
    }
}

impl ProducerBuilder {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, settings: Settings::default() }
    }

    /// The default is none.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.settings.compression = compression;
        self
    }

    /// The default is [`Acks::All`].
    pub fn acks(mut self, acks: Acks) -> Self {
        self.settings.acks = acks;
        self
    }

    /// How long a batch that is not full waits for more records. The default is not at all: a batch grows
    /// anyway while the partition's earlier ones are under way.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = linger;
        self
    }

    /// The size, before compression, at which a batch is full. The default is 256 KiB. A topic's
    /// `max.message.bytes` lowers it, and a larger record goes alone.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.settings.batch_bytes = bytes;
        self
    }

    /// How many bytes of records may await their outcome before `send` waits. The default is 32 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.settings.buffer_bytes = bytes;
        self
    }

    /// How long after `send` a record is still retried. An attempt that is under way then is waited for.
    /// The default is 2 minutes.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = timeout;
        self
    }

    /// Gets a producer id from the cluster, and starts the producer.
    pub async fn build(self) -> Result<Producer> {
        let Self { cluster, settings } = self;
        bounded("delivery_timeout", settings.delivery_timeout)?;
        if settings.linger >= settings.delivery_timeout {
            return Err(Error::invalid("linger must be shorter than delivery_timeout"));
        }
        let granted = cluster.call(|channel| async {
            ProducerServiceClient::new(channel).init_producer(InitProducerRequest::default()).await
        });
        let id = ProducerId(granted.await.map_err(|error| error.unknown_outcome(false))?.producer_id);
        let buffer = Buffer::new(settings).into();
        let shared = Arc::new(Shared { cluster, buffer, work: <_>::default(), room: <_>::default() });
        tokio::spawn(Sender::new(shared.clone(), settings, id).run());
        Ok(Producer(Arc::new(Handle(shared))))
    }
}

impl From<Compression> for loglane_records::Compression {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Gzip => Self::Gzip,
            Compression::Snappy => Self::Snappy,
            Compression::Lz4 => Self::Lz4,
            Compression::Zstd => Self::Zstd,
        }
    }
}
