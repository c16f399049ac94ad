//! Records as text. A pipe or a file gets their exact bytes, and a terminal never gets a control code.

use std::io::{self, IsTerminal};

use loglane_client::Record;

use crate::console;
use crate::error::Result;
use crate::format::{Encoding, Field, Format, Piece};
use crate::text::{escape, escape_json, put};
use crate::time::stamp;

pub struct Printer {
    /// Without one, JSON.
    format: Option<Format>,
    is_terminal: bool,
    out: Vec<u8>,
}

impl Printer {
    pub fn new(format: Option<Format>) -> Self {
        Self { format, is_terminal: io::stdout().is_terminal(), out: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, record: &Record) {
        let Self { format, is_terminal, out } = self;
        let Some(Format(pieces)) = format else {
            let start = out.len();
            json(record, out);
            if *is_terminal {
                escape_json(&out.split_off(start), out);
            }
            return;
        };
        let data = |bytes: Option<&[u8]>, encoding: Encoding, out: &mut Vec<u8>| match encoding {
            Encoding::Raw if *is_terminal => escape(bytes.unwrap_or_default(), out),
            _ => encoding.encode(bytes.unwrap_or_default(), out),
        };
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        for piece in pieces {
            match *piece {
                Piece::Literal(ref bytes) => out.extend_from_slice(bytes),
                Piece::Field(Field::Value(encoding)) => data(record.value(), encoding, out),
                Piece::Field(Field::Key(encoding)) => data(record.key(), encoding, out),
                Piece::Field(Field::Topic) => data(Some(record.topic().as_bytes()), Encoding::Raw, out),
                Piece::Field(Field::Partition) => put(out, format_args!("{}", record.partition())),
                Piece::Field(Field::Offset) => put(out, format_args!("{}", record.offset())),
                Piece::Field(Field::Timestamp) => put(out, format_args!("{}", record.timestamp())),
                Piece::Field(Field::Date) => out.extend_from_slice(stamp(record.timestamp()).as_bytes()),
                Piece::Field(Field::KeyLength) => put(out, format_args!("{}", length(record.key()))),
                Piece::Field(Field::ValueLength) => put(out, format_args!("{}", length(record.value()))),
                Piece::Field(Field::Headers) => {
                    for (place, (name, value)) in record.headers().enumerate() {
                        out.extend((place > 0).then_some(b','));
                        data(Some(name), Encoding::Raw, out);
                        out.extend(value.map(|_| b'='));
                        data(value, Encoding::Raw, out);
                    }
                }
            }
        }
    }

    pub fn flush(&mut self) -> Result {
        let written = console::write(&self.out);
        self.out.clear();
        written
    }
}

fn json(record: &Record, out: &mut Vec<u8>) {
    out.push(b'{');
    member("topic", Some(record.topic().as_bytes()), out);
    let (partition, offset, timestamp) = (record.partition(), record.offset(), record.timestamp());
    put(out, format_args!(r#","partition":{partition},"offset":{offset},"timestamp":{timestamp},"#));
    member("key", record.key(), out);
    out.push(b',');
    member("value", record.value(), out);
    out.extend_from_slice(br#","headers":["#);
    for (place, (name, value)) in record.headers().enumerate() {
        out.extend_from_slice(if place > 0 { b",{" } else { b"{" });
        member("key", Some(name), out);
        out.push(b',');
        member("value", value, out);
        out.push(b'}');
    }
    out.extend_from_slice(b"]}\n");
}

/// Bytes that are not UTF-8 go under another name, so that no reader takes their base64 for text.
fn member(name: &str, bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => {
            put(out, format_args!(r#""{name}":"#));
            serde_json::to_writer(out, &text).expect("a vector takes every write");
        }
        Err(bytes) => {
            put(out, format_args!(r#""{name}_base64":""#));
            Encoding::Base64.encode(bytes, out);
            out.push(b'"');
        }
    }
}
