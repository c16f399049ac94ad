//! Bounds what a request may turn into when it is decoded.
//!
//! Two bytes on the wire can become a hundred in memory, so a limit on a message's size does not limit its
//! cost. prost decodes from any buffer; it gets one that counts what is read and turns to garbage at a limit.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use crate::v1::{Error, ErrorReason};

/// A field takes two: its tag, and its number or length. This many take a few milliseconds.
const MAX_READS: usize = 1 << 19;
/// No varint goes on like this.
const GARBAGE: &[u8] = &[0xff; 10];

/// Encodes answers of type `A`, and decodes requests of type `R`.
#[derive(Default)]
pub(crate) struct ServerCodec<A, R>(PhantomData<(A, R)>);

impl<A: Message + Default + 'static, R: Message + Default + 'static> Codec for ServerCodec<A, R> {
    type Encode = A;
    type Decode = R;
    type Encoder = ProstEncoder<A>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<A, R: Message + Default> Decoder for ServerCodec<A, R> {
    type Item = R;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<R>, Status> {
        Ok(Some(decode(message.copy_to_bytes(message.remaining())).map_err(|error| *error)?))
    }
}

fn decode<R: Message + Default>(bytes: Bytes) -> Result<R, Box<Error>> {
    let mut metered = Metered { bytes, reads_left: MAX_READS };
    let decoded = R::decode(&mut metered);
    if metered.reads_left == 0 {
        return Err(Error::new(ErrorReason::OverLimit, "the request has too many fields; split it").into());
    }
    decoded.map_err(|error| Error::new(ErrorReason::InvalidArgument, error).into())
}

struct Metered {
    bytes: Bytes,
    reads_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        if self.reads_left > 0 { &self.bytes } else { &GARBAGE[..self.bytes.len().min(GARBAGE.len())] }
    }

    fn advance(&mut self, count: usize) {
        self.reads_left = self.reads_left.saturating_sub(1);
        self.bytes.advance(count);
    }

    /// Shares the message's memory.
    fn copy_to_bytes(&mut self, count: usize) -> Bytes {
        self.bytes.split_to(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{NewRecord, ProduceRequest};

    fn request(records: usize, value: Option<Bytes>) -> ProduceRequest {
        let records = vec![NewRecord { value, ..NewRecord::default() }; records];
        ProduceRequest { topic: "t".into(), records, ..ProduceRequest::default() }
    }

    #[test]
    fn a_request_is_limited_by_its_fields_and_not_by_their_length() {
        let large = request(2, Some(vec![7; 4 * MAX_READS].into()));
        assert_eq!(decode(large.encode_to_vec().into()), Ok(large));
        let crowded = request(1, None).encode_to_vec().repeat(MAX_READS);
        assert_eq!(decode::<ProduceRequest>(crowded.into()).unwrap_err().reason(), ErrorReason::OverLimit);
    }
}
