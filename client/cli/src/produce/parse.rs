//! The fields of a record, from its text.

use std::borrow::Cow;
use std::fmt;

use memchr::memmem::Finder;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::format::{Encoding, Field, Format, Piece};
use crate::text::printable;

type Nullable<'a> = Option<Cow<'a, [u8]>>;

#[derive(Debug, Default, PartialEq)]
pub struct Fields<'a> {
    pub key: Nullable<'a>,
    pub value: Nullable<'a>,
    pub headers: Vec<(Cow<'a, str>, Nullable<'a>)>,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
}

pub enum Parser {
    Json,
    Format {
        prefix: Vec<u8>,
        delimited: Vec<(Field, Finder<'static>)>,
        last: Field,
        suffix: Vec<u8>,
        terminator: Option<Vec<u8>>,
    },
}

impl Parser {
    pub fn new(Format(pieces): &Format) -> Result<Self, String> {
        let (prefix, mut rest) = match pieces.as_slice() {
            [Piece::Literal(prefix), rest @ ..] => (prefix.clone(), rest),
            all => (Vec::new(), all),
        };
        if rest.iter().any(|piece| {
            matches!(
                piece,
                Piece::Field(Field::Topic | Field::Offset | Field::KeyLength | Field::ValueLength)
            )
        }) {
            return Err("a format for input has only the fields %k %v %h %p %T %d".into());
        }
        let mut delimited = Vec::new();
        let (last, mut suffix) = loop {
            match rest {
                [Piece::Field(last)] => break (*last, Vec::new()),
                [Piece::Field(last), Piece::Literal(end)] => break (*last, end.clone()),
                [Piece::Field(field), Piece::Literal(delimiter), later @ ..] => {
                    delimited.push((*field, Finder::new(delimiter).into_owned()));
                    rest = later;
                }
                _ => return Err("a format for input needs a delimiter between its fields".into()),
            }
        };
        // A line ends at its LF, whatever else the format puts before that.
        let start = if suffix.ends_with(b"\n")
            && !suffix[..suffix.len() - 1].contains(&b'\n')
            && !suffix.ends_with(b"\r\n")
        {
            suffix.len() - 1
        } else {
            0
        };
        let terminator = Some(suffix.split_off(start)).filter(|terminator| !terminator.is_empty());
        let mut inner =
            delimited.iter().map(|(_, delimiter)| delimiter.needle()).chain(Some(prefix.as_slice()));
        if terminator
            .as_ref()
            .is_some_and(|end| inner.any(|literal| memchr::memmem::find(literal, end).is_some()))
        {
            return Err("what ends a record cannot also come between its fields".into());
        }
        Ok(Self::Format { prefix, delimited, last, suffix, terminator })
    }

    pub fn terminator(&self) -> Option<&[u8]> {
        match self {
            Self::Json => Some(b"\n"),
            Self::Format { terminator, .. } => terminator.as_deref(),
        }
    }

    #[inline]
    pub fn parse<'a>(&self, text: &'a [u8]) -> Result<Fields<'a>, String> {
        let Self::Format { prefix, delimited, last, suffix, .. } = self else {
            return json(text);
        };
        let lacks = |literal: &[u8]| format!("expected \"{}\" in \"{}\"", printable(literal), excerpt(text));
        let mut rest = text;
        if !prefix.is_empty() || !suffix.is_empty() {
            rest = rest.strip_prefix(prefix.as_slice()).ok_or_else(|| lacks(prefix))?;
            rest = rest.strip_suffix(suffix.as_slice()).ok_or_else(|| lacks(suffix))?;
        }
        let mut fields = Fields::default();
        for (field, delimiter) in delimited {
            let at = delimiter.find(rest).ok_or_else(|| lacks(delimiter.needle()))?;
            fields.set(*field, &rest[..at])?;
            rest = &rest[at + delimiter.needle().len()..];
        }
        fields.set(*last, rest)?;
        Ok(fields)
    }
}

impl<'a> Fields<'a> {
    #[inline]
    fn set(&mut self, field: Field, bytes: &'a [u8]) -> Result<(), String> {
        let not = |what: &str| format!("\"{}\" is {what}", excerpt(bytes));
        let text = || str::from_utf8(bytes).map(str::trim).map_err(|_| not("not UTF-8"));
        match field {
            // `consume` prints a null key as nothing, and an empty one would put all such records in one partition.
            Field::Key(encoding) => {
                self.key = Some(encoding.decode(bytes).map_err(not)?).filter(|key| !key.is_empty())
            }
            Field::Value(encoding) => self.value = Some(encoding.decode(bytes).map_err(not)?),
            Field::Headers => {
                let headers = text()?.split(',').filter(|header| !header.trim().is_empty());
                self.headers.extend(headers.map(|header| match header.split_once('=') {
                    Some((name, value)) => (name.trim().into(), Some(value.as_bytes().into())),
                    None => (header.trim().into(), None),
                }));
            }
            Field::Partition => {
                self.partition = Some(text()?.parse().map_err(|_| not("not a partition's number"))?)
            }
            Field::Timestamp => {
                self.timestamp = Some(text()?.parse().map_err(|_| not("not a time in Unix milliseconds"))?)
            }
            Field::Date => {
                let date: jiff::Timestamp =
                    text()?.parse().map_err(|_| not("not a time such as 2027-01-31T09:30:00Z"))?;
                self.timestamp = Some(date.as_millisecond());
            }
            Field::Topic | Field::Offset | Field::KeyLength | Field::ValueLength => {
                unreachable!("the format was checked")
            }
        }
        Ok(())
    }
}

fn excerpt(text: &[u8]) -> String {
    const LONGEST: usize = 60;
    printable(&text[..text.len().min(LONGEST)]) + if text.len() > LONGEST { "..." } else { "" }
}

/// A line of `consume --output json`. A misspelt field must not pass for a null value.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    #[serde(borrow)]
    headers: Option<Headers<'a>>,
    partition: Option<i32>,
    timestamp: Option<i64>,
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
}

/// A list of headers, or an object of names and values.
struct Headers<'a>(Vec<Header<'a>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header<'a> {
    key: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

fn json(text: &[u8]) -> Result<Fields<'_>, String> {
    const HINT: &str = "with --json each line is an object such as {\"key\": \"k\", \"value\": \"v\"}; leave it out to send lines as they are";
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(format!("\"{}\" is not an object; {HINT}", excerpt(text)));
    }
    let line: Line<'_> = serde_json::from_slice(text).map_err(|error| {
        let message = error.to_string();
        let (why, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
        format!("column {}: {why}; {HINT}", error.column())
    })?;
    let header = |header| {
        let Header { key, value, value_base64 } = header;
        Ok((key.into(), bytes("value", value, value_base64)?))
    };
    Ok(Fields {
        key: bytes("key", line.key, line.key_base64)?,
        value: bytes("value", line.value, line.value_base64)?,
        headers: line
            .headers
            .into_iter()
            .flat_map(|headers| headers.0)
            .map(header)
            .collect::<Result<_, String>>()?,
        partition: line.partition,
        timestamp: line.timestamp,
    })
}

/// A string stands for its text, and any other JSON for itself, exactly as it was written.
fn bytes<'a>(name: &str, json: Option<&'a RawValue>, base64: Option<String>) -> Result<Nullable<'a>, String> {
    match (json.map(RawValue::get), base64) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(format!("there is both {name} and {name}_base64")),
        (None, Some(text)) => match Encoding::Base64.decode(text.as_bytes()) {
            Ok(decoded) => Ok(Some(decoded.into_owned().into())),
            Err(why) => Err(format!("{name}_base64 is {why}")),
        },
        (Some(json), None) if json.starts_with('"') => match serde_json::from_str::<String>(json) {
            Ok(text) => Ok(Some(text.into_bytes().into())),
            Err(_) => Err(format!("{name} has an escape that is not a whole character")),
        },
        (Some(json), None) => Ok(Some(json.as_bytes().into())),
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Headers<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Headers(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Headers<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of objects with key and value, or one object of names and values")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(header) = list.next_element()? {
            self.0.push(header);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = object.next_entry()? {
            self.0.push(Header { key, value, value_base64: None });
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parser(format: &str) -> Result<Parser, String> {
        Parser::new(&format.parse().unwrap())
    }

    fn text(text: &str) -> Nullable<'_> {
        Some(text.as_bytes().into())
    }

    #[test]
    fn a_field_ends_at_the_first_of_its_delimiter() {
        let parser = parser(r"[%p|%d|%h|%k{hex}|%v]\n").unwrap();
        let fields = parser.parse(b"[ 3|1970-01-01T00:00:01Z|a=1=2, b|6b|x|y]").unwrap();
        let headers = vec![("a".into(), text("1=2")), ("b".into(), None)];
        assert_eq!(
            fields,
            Fields { key: text("k"), value: text("x|y"), headers, partition: Some(3), timestamp: Some(1000) }
        );
        assert_eq!(parser.terminator(), Some(&b"\n"[..]));
    }

    #[test]
    fn a_line_without_its_delimiter_is_quoted_safely() {
        assert_eq!(
            parser(r"%k\t%v\n").unwrap().parse(b"a\x1b b").unwrap_err(),
            r#"expected "\t" in "a\x1b b""#
        );
    }

    #[test]
    fn formats_that_cannot_be_read_back_are_refused() {
        for format in [r"%k%v\n", r"%o %v\n", r"%k\n%v\n"] {
            assert!(parser(format).is_err(), "{format}");
        }
    }

    #[test]
    fn json_values_are_kept_exactly() {
        let line = br#"{"key": "a\n", "value": {"z": 1.10, "a": 12345678901234567890123}, "headers": {"h": "1", "h": null}}"#;
        let (value, headers) = (
            text(r#"{"z": 1.10, "a": 12345678901234567890123}"#),
            vec![("h".into(), text("1")), ("h".into(), None)],
        );
        assert_eq!(json(line).unwrap(), Fields { key: text("a\n"), value, headers, ..Fields::default() });
    }

    #[test]
    fn json_that_is_not_a_record_is_refused() {
        for line in
            [r#"{"vaule": 1}"#, "[1]", r#"{"value": 1, "value_base64": ""}"#, r#"{"value": "\ud800"}"#, "{"]
        {
            assert!(json(line.as_bytes()).is_err(), "{line}");
        }
    }
}
