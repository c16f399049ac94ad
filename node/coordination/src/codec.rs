//! Kafka's primitive encodings, as far as coordinators' records and subscriptions use them.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use loglane_records::TopicId;
use uuid::Uuid;

/// The longest string that Kafka's formats can hold.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// The tagged field that holds what Loglane adds to a record. Kafka's tags count up from 0.
pub const LOGLANE_TAG: usize = 0x4c4c;

/// Bytes that are not what their format prescribes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed coordinator record")]
pub struct Malformed;

/// The bytes that have yet to be read.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16, Malformed> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn millis(&mut self) -> Result<Duration, Malformed> {
        self.u32().map(|ms| Duration::from_millis(ms.into()))
    }

    pub fn topic_id(&mut self) -> Result<TopicId, Malformed> {
        self.array().map(|bytes| TopicId(Uuid::from_bytes(bytes)))
    }

    fn varint(&mut self) -> Result<usize, Malformed> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.array()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        self.nullable_string()?.ok_or(Malformed)
    }

    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, Malformed> {
        usize::try_from(self.i16()?).ok().map(|len| text(self.take(len)?)).transpose()
    }

    /// Null reads as empty.
    pub fn nullable_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len = usize::try_from(self.i32()?).unwrap_or(0);
        self.take(len)
    }

    /// Null reads as empty.
    pub fn array_of<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        (0..self.i32()?).map(|_| item(self)).collect()
    }

    pub fn compact_array<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        (0..self.compact_len()?).map(|_| item(self)).collect()
    }

    pub fn compact_len(&mut self) -> Result<usize, Malformed> {
        self.varint()?.checked_sub(1).ok_or(Malformed)
    }

    pub fn compact_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.compact_len()?;
        self.take(len)
    }

    pub fn compact_string(&mut self) -> Result<&'a str, Malformed> {
        text(self.compact_bytes()?)
    }

    pub fn compact_nullable_string(&mut self) -> Result<Option<&'a str>, Malformed> {
        self.varint()?.checked_sub(1).map(|len| text(self.take(len)?)).transpose()
    }

    /// Reads past a struct's tagged fields, and returns the one with the tag `wanted`.
    pub fn tagged_field(&mut self, wanted: usize) -> Result<Option<Reader<'a>>, Malformed> {
        self.tagged_fields([wanted]).map(|[found]| found)
    }

    /// The same for several tags.
    pub fn tagged_fields<const N: usize>(
        &mut self,
        wanted: [usize; N],
    ) -> Result<[Option<Self>; N], Malformed> {
        let mut found = [const { None }; N];
        for _ in 0..self.varint()? {
            let (tag, len) = (self.varint()?, self.varint()?);
            let field = self.take(len)?;
            if let Some(place) = wanted.iter().position(|it| *it == tag) {
                found[place] = Some(Reader(field));
            }
        }
        Ok(found)
    }
}

/// Every value starts with its version.
pub fn new_value(version: i16) -> BytesMut {
    BytesMut::from(&version.to_be_bytes()[..])
}

pub fn open_value(bytes: &[u8], version: i16) -> Result<Reader<'_>, Malformed> {
    let mut value = Reader(bytes);
    if value.i16()? == version { Ok(value) } else { Err(Malformed) }
}

fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    str::from_utf8(bytes).map_err(|_| Malformed)
}

pub fn put_varint(out: &mut BytesMut, mut value: usize) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

pub fn put_millis(out: &mut BytesMut, duration: Duration) {
    out.put_i32(i32::try_from(duration.as_millis()).unwrap_or(i32::MAX));
}

pub fn put_string(out: &mut BytesMut, string: &str) {
    out.put_i16(i16::try_from(string.len()).expect("names are checked on arrival"));
    out.put_slice(string.as_bytes());
}

pub fn put_compact(out: &mut BytesMut, bytes: &[u8]) {
    put_varint(out, bytes.len() + 1);
    out.put_slice(bytes);
}

pub fn put_compact_nullable(out: &mut BytesMut, string: Option<&str>) {
    match string {
        Some(string) => put_compact(out, string.as_bytes()),
        None => put_varint(out, 0),
    }
}

pub fn put_tagged_field(out: &mut BytesMut, tag: usize, field: &[u8]) {
    put_varint(out, tag);
    put_varint(out, field.len());
    out.put_slice(field);
}
