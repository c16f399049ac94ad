//! A record on its way out.

use std::borrow::Cow;

use crate::{Encode, Error};

type Field<'a> = Option<Cow<'a, [u8]>>;

/// A record to send. It borrows what it can, and [`send`](crate::Producer::send) copies it into a batch.
///
/// ```
/// use loglane_client::{Json, Message};
///
/// let order = Message::to("orders").key("customer-7").value(Json([1, 2, 3])).header("source", "shop");
/// let tombstone = Message::to("customers").key("customer-7");
/// ```
#[derive(Clone, Debug)]
#[must_use = "a message does nothing until it is sent"]
pub struct Message<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
    pub(super) key: Field<'a>,
    pub(super) value: Field<'a>,
    pub(super) headers: Vec<(Cow<'a, str>, Field<'a>)>,
    /// The first field that could not be encoded, which `send` reports.
    pub(super) error: Option<Error>,
}

impl<'a> Message<'a> {
    /// A record for `topic` with a null key and a null value.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self {
            topic,
            partition: None,
            timestamp: None,
            key: None,
            value: None,
            headers: Vec::new(),
            error: None,
        }
    }

    /// Records with one key go to one partition, the same that Kafka's Java client picks.
    #[inline]
    pub fn key(mut self, key: impl Encode<'a>) -> Self {
        self.key = self.encode("key", key);
        self
    }

    /// Sets the value.
    #[inline]
    pub fn value(mut self, value: impl Encode<'a>) -> Self {
        self.value = self.encode("value", value);
        self
    }

    /// Adds a header. Headers keep their order, and a name may repeat.
    pub fn header(mut self, name: impl Into<Cow<'a, str>>, value: impl Encode<'a>) -> Self {
        let value = self.encode("header", value);
        self.headers.push((name.into(), value));
        self
    }

    /// Sends the record to this partition, whatever its key.
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// In milliseconds since 1970. The default is the time of `send`.
    pub fn timestamp(mut self, milliseconds: i64) -> Self {
        self.timestamp = Some(milliseconds);
        self
    }

    #[inline]
    fn encode(&mut self, what: &str, field: impl Encode<'a>) -> Field<'a> {
        field.encode().unwrap_or_else(|why| {
            self.error.get_or_insert_with(|| Error::codec(format!("the {what} cannot be encoded: {why}")));
            None
        })
    }

    /// No less than what the record adds to a batch.
    #[inline]
    pub(super) fn size(&self) -> usize {
        const RECORD_OVERHEAD: usize = 36;
        const HEADER_OVERHEAD: usize = 10;
        RECORD_OVERHEAD + HEADER_OVERHEAD * self.headers.len() + self.payload_bytes()
    }

    #[inline]
    pub(super) fn payload_bytes(&self) -> usize {
        let len = |field: &Field<'_>| field.as_deref().map_or(0, <[u8]>::len);
        let headers = self.headers.iter().map(|(name, value)| name.len() + len(value));
        len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }
}
