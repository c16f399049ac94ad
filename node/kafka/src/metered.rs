//! Bounds what a frame may turn into when it is decoded.
//!
//! `kafka-protocol` checks an array's count only against the bytes left in the frame, and five bytes on
//! the wire can become five hundred in memory. Its decoders take any buffer, so they get one that
//! charges for every field and looks empty when its credit is spent.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

/// The memory that a number or a length stands for, with its share of the struct around it.
const FIELD_COST: usize = 24;
/// The same for a string, a byte array or a tagged field, the last of which allocates a tree node.
const SLICE_COST: usize = 192;

/// A frame with a limit on the estimated memory of what is decoded from it.
pub(crate) struct Metered {
    bytes: Bytes,
    limit: usize,
    cost: usize,
}

impl Metered {
    pub fn new(bytes: Bytes, limit: usize) -> Self {
        Self { bytes, limit, cost: 0 }
    }

    /// The estimated memory of everything decoded so far.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// Whether the limit hides some of the frame, so that a decoder may have failed because of it.
    pub fn is_limiting(&self) -> bool {
        self.remaining() < self.bytes.len()
    }

    /// The most that decoding a frame can cost: a slice and its length for every byte.
    pub fn worst_cost(frame_bytes: usize) -> usize {
        frame_bytes.saturating_mul(FIELD_COST + SLICE_COST)
    }
}

impl Buf for Metered {
    /// Decoders check counts against this before they allocate, so it is capped by the number of fields
    /// that the credit still pays for.
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.limit.saturating_sub(self.cost) / FIELD_COST)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.cost += FIELD_COST;
        self.bytes.advance(count);
    }
}

impl ByteBuf for Metered {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.cost += SLICE_COST;
        self.bytes.split_to(size)
    }

    /// A slice shares the frame's memory, so only the frame limits its length.
    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size > self.bytes.len() { Err(NotEnoughBytesError) } else { Ok(self.get_bytes(size)) }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{MetadataRequest, ProduceRequest};
    use kafka_protocol::protocol::{Decodable, Encodable};

    use super::*;

    fn encoded(request: &impl Encodable, version: i16) -> Bytes {
        let mut bytes = BytesMut::new();
        request.encode(&mut bytes, version).unwrap();
        bytes.freeze()
    }

    #[test]
    fn records_cost_nothing_by_their_length() {
        let partition = PartitionProduceData::default().with_records(Some(vec![7; 1 << 20].into()));
        let topic = TopicProduceData::default().with_partition_data(vec![partition]);
        let request = ProduceRequest::default().with_topic_data(vec![topic]);
        let mut frame = Metered::new(encoded(&request, 9), 2048);
        assert_eq!(ProduceRequest::decode(&mut frame, 9).unwrap(), request);
    }

    #[test]
    fn every_limit_either_decodes_or_fails_within_it() {
        let topic = MetadataRequestTopic::default().with_unknown_tagged_field(9, Bytes::new());
        let request = MetadataRequest::default().with_topics(Some(vec![topic; 20]));
        let bytes = encoded(&request, 12);
        let decodes = |limit: usize| {
            let mut frame = Metered::new(bytes.clone(), limit);
            let decoded = MetadataRequest::decode(&mut frame, 12);
            assert!(frame.cost() <= limit + SLICE_COST);
            decoded.is_ok_and(|decoded| decoded == request)
        };
        let least = (0..20_000).find(|&limit| decodes(limit)).unwrap();
        assert!(least > 20 * 400, "a tagged field takes a tree node of about 400 bytes");
    }
}
