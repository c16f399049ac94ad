//! An answer on its way to the socket.

use bytes::{BufMut, BytesMut};
use kafka_protocol::protocol::Encodable;
use loglane_io::Chunk;

use crate::error::Fault;
use crate::observe::Fallible;

/// The frame's size, the correlation id and the header's tagged fields.
const PREFIX_BYTES: usize = 9;
/// Below this, copying bytes costs less than another element in a vectored send.
const COPY_BELOW_BYTES: usize = 512;

/// What a request ends in.
pub(crate) enum Reply {
    Send(Body),
    /// `acks=0` has no answer.
    Nothing,
    /// Ends the connection after the answers before this one.
    Close(Fault),
}

/// What an answer must repeat from its request.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub correlation_id: i32,
    pub version: i16,
    /// Whether the response header has tagged fields. Except in ApiVersions, that is also whether the
    /// body uses compact lengths and tagged fields.
    pub flexible: bool,
}

/// What a handler may return.
pub(crate) trait IntoReply {
    fn into_reply(self, envelope: Envelope) -> Reply;
}

impl IntoReply for Reply {
    fn into_reply(self, _: Envelope) -> Reply {
        self
    }
}

impl IntoReply for Body {
    fn into_reply(self, _: Envelope) -> Reply {
        if i32::try_from(self.len()).is_ok() {
            Reply::Send(self)
        } else {
            Reply::Close(Fault::Unencodable("it is longer than a frame can be".to_owned()))
        }
    }
}

impl<R: Encodable + Fallible> IntoReply for R {
    fn into_reply(self, envelope: Envelope) -> Reply {
        let encoded = self.compute_size(envelope.version).and_then(|size| {
            let mut body = Body::new(envelope, size);
            body.note_error(self.first_error().unwrap_or(0));
            self.encode(body.buf(), envelope.version).map(|()| body)
        });
        match encoded {
            Ok(body) => body.into_reply(envelope),
            Err(error) => Reply::Close(Fault::Unencodable(error.to_string())),
        }
    }
}

/// A response frame: encoded fields, with records between them that are not copied.
pub(crate) struct Body {
    flexible: bool,
    /// The fields before the first chunk. They stay writable because the frame's size goes there.
    head: Option<BytesMut>,
    chunks: Vec<Chunk>,
    /// The fields after the last chunk.
    tail: BytesMut,
    /// The length of `head` and `chunks`, and how much of that lies in files.
    closed_bytes: usize,
    file_bytes: usize,
    /// The first that is not 0.
    error_code: i16,
}

impl Body {
    /// Starts a frame with its response header and room for `capacity` bytes of fields.
    pub fn new(envelope: Envelope, capacity: usize) -> Self {
        let mut tail = BytesMut::with_capacity(PREFIX_BYTES + capacity);
        tail.put_i32(0);
        tail.put_i32(envelope.correlation_id);
        let flexible = envelope.flexible;
        let mut body = Self {
            flexible,
            head: None,
            chunks: Vec::new(),
            tail,
            closed_bytes: 0,
            file_bytes: 0,
            error_code: 0,
        };
        body.no_tags();
        body
    }

    /// Where the next fields go.
    pub fn buf(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    pub fn push(&mut self, chunk: Chunk) {
        match &chunk {
            Chunk::Memory(bytes) if bytes.len() < COPY_BELOW_BYTES => return self.tail.put_slice(bytes),
            Chunk::Memory(bytes) | Chunk::Pages(bytes) => self.closed_bytes += bytes.len(),
            Chunk::File(range) => {
                self.closed_bytes += range.len;
                self.file_bytes += range.len;
            }
        }
        self.close_tail();
        self.chunks.push(chunk);
    }

    /// Remembers, for metrics and traces, an error code that the answer holds.
    pub fn note_error(&mut self, code: i16) {
        if self.error_code == 0 {
            self.error_code = code;
        }
    }

    pub fn put_error(&mut self, code: i16) {
        self.note_error(code);
        self.tail.put_i16(code);
    }

    pub fn error_code(&self) -> i16 {
        self.error_code
    }

    /// The length of an array.
    pub fn count(&mut self, count: usize) {
        if self.flexible { self.varint(count as u32 + 1) } else { self.tail.put_i32(count as i32) }
    }

    /// The length of a byte array or of a partition's records.
    pub fn bytes_len(&mut self, len: usize) {
        self.count(len);
    }

    /// A string, which must be shorter than 32 KiB.
    pub fn string(&mut self, text: Option<&str>) {
        if self.flexible {
            self.varint(text.map_or(0, |text| text.len() as u32 + 1));
        } else {
            self.tail.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        self.tail.put_slice(text.unwrap_or_default().as_bytes());
    }

    /// Ends a struct that has no tagged fields.
    pub fn no_tags(&mut self) {
        if self.flexible {
            self.tail.put_u8(0);
        }
    }

    pub fn varint(&mut self, value: u32) {
        put_varint(&mut self.tail, value);
    }

    /// The memory that the frame holds until it is sent.
    pub fn memory_bytes(&self) -> usize {
        self.len() - self.file_bytes
    }

    /// Appends the finished frame to `out`.
    pub fn finish(mut self, out: &mut Vec<Chunk>) {
        let size = (self.len() - 4) as u32;
        let mut head = self.head.take().unwrap_or_else(|| std::mem::take(&mut self.tail));
        head[..4].copy_from_slice(&size.to_be_bytes());
        out.push(Chunk::Memory(head.freeze()));
        out.append(&mut self.chunks);
        if !self.tail.is_empty() {
            out.push(Chunk::Memory(self.tail.freeze()));
        }
    }

    fn len(&self) -> usize {
        self.closed_bytes + self.tail.len()
    }

    fn close_tail(&mut self) {
        self.closed_bytes += self.tail.len();
        if self.head.is_none() {
            self.head = Some(self.tail.split());
        } else if !self.tail.is_empty() {
            self.chunks.push(Chunk::Memory(self.tail.split().freeze()));
        }
    }
}

pub(crate) fn put_varint(out: &mut BytesMut, mut value: u32) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn large_chunks_keep_their_place_and_their_memory() {
        let records = Bytes::from(vec![9; 1000]);
        let mut body = Body::new(Envelope { correlation_id: 5, version: 0, flexible: true }, 0);
        body.bytes_len(2000);
        body.push(Chunk::Memory(records.clone()));
        body.push(Chunk::Memory(records.clone()));
        body.push(Chunk::Memory(Bytes::from_static(b"small")));
        body.string(None);

        let mut chunks = Vec::new();
        body.finish(&mut chunks);
        let pieces: Vec<&[u8]> = chunks
            .iter()
            .map(|chunk| match chunk {
                Chunk::Memory(bytes) => &bytes[..],
                _ => unreachable!(),
            })
            .collect();
        assert_eq!(
            pieces,
            [&[0, 0, 0x07, 0xdd, 0, 0, 0, 5, 0, 0xd1, 0x0f][..], &records, &records, b"small\0"]
        );
        assert_eq!(pieces[1].as_ptr(), records.as_ptr());
    }
}
