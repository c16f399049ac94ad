//! Format strings, which lay a record out as text for `consume` and for `produce`.

use std::str::{Chars, FromStr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::text::put;

pub const HELP: &str = "\
Format strings:
  %v  value (also %s)       %t  topic        %T  timestamp in Unix milliseconds
  %k  key                   %p  partition    %d  timestamp in RFC 3339
  %h  headers as a=1,b=2    %o  offset       %K, %V  bytes in the key, the value; -1 for null
  %v{hex} and %v{base64} encode a value or a key. Escapes: \\n \\r \\t \\0 \\xNN \\\\ \\{ %%";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Never empty, and never next to another.
    Literal(Vec<u8>),
    Field(Field),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Key(Encoding),
    Value(Encoding),
    Headers,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Date,
    KeyLength,
    ValueLength,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Raw,
    Hex,
    Base64,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), text.chars());
        while let Some(c) = rest.next() {
            let literal = match (c, rest.clone().next()) {
                ('%', Some('%')) => {
                    rest.next();
                    vec![b'%']
                }
                ('%', _) => {
                    pieces.push(Piece::Field(field(&mut rest)?));
                    continue;
                }
                ('\\', _) => vec![escaped(&mut rest)?],
                _ => c.to_string().into_bytes(),
            };
            match pieces.last_mut() {
                Some(Piece::Literal(earlier)) => earlier.extend(literal),
                _ => pieces.push(Piece::Literal(literal)),
            }
        }
        if pieces.iter().any(|piece| matches!(piece, Piece::Field(_))) {
            Ok(Self(pieces))
        } else {
            Err(r"it has no field; try '%k %v\n', or see --help for the fields and for JSON".into())
        }
    }
}

fn field(rest: &mut Chars<'_>) -> Result<Field, String> {
    Ok(match rest.next() {
        Some('k') => Field::Key(encoding(rest)?),
        Some('v' | 's') => Field::Value(encoding(rest)?),
        Some('h') => Field::Headers,
        Some('t') => Field::Topic,
        Some('p') => Field::Partition,
        Some('o') => Field::Offset,
        Some('T') => Field::Timestamp,
        Some('d') => Field::Date,
        Some('K') => Field::KeyLength,
        Some('V' | 'S') => Field::ValueLength,
        Some(other) => {
            return Err(format!("%{} is not one of %k %v %h %t %p %o %T %d %K %V", other.escape_debug()));
        }
        None => return Err("it ends in %; write %% for a percent sign".into()),
    })
}

fn encoding(rest: &mut Chars<'_>) -> Result<Encoding, String> {
    let Some(inside) = rest.as_str().strip_prefix('{') else { return Ok(Encoding::Raw) };
    let (name, after) = inside.split_once('}').unwrap_or_default();
    *rest = after.chars();
    match name.trim().to_lowercase().as_str() {
        "hex" => Ok(Encoding::Hex),
        "base64" => Ok(Encoding::Base64),
        _ => Err(r"a field's encoding is {hex} or {base64}; write \{ for a brace".into()),
    }
}

fn escaped(rest: &mut Chars<'_>) -> Result<u8, String> {
    let byte = match rest.next() {
        Some('n') => Some(b'\n'),
        Some('r') => Some(b'\r'),
        Some('t') => Some(b'\t'),
        Some('0') => Some(0),
        Some(c @ ('\\' | '{')) => Some(c as u8),
        Some('x') => rest.next().zip(rest.next()).and_then(|(high, low)| hex_byte(high, low)),
        _ => None,
    };
    byte.ok_or_else(|| r"the escapes are \n \r \t \0 \xNN \\ and \{".into())
}

fn hex_byte(high: char, low: char) -> Option<u8> {
    Some((high.to_digit(16)? << 4 | low.to_digit(16)?) as u8)
}

/// A delimiter given as an option, with the escapes of a format string.
pub fn delimiter(text: &str) -> Result<Piece, String> {
    let (mut bytes, mut rest) = (Vec::new(), text.chars());
    while let Some(c) = rest.next() {
        bytes.extend(if c == '\\' { vec![escaped(&mut rest)?] } else { c.to_string().into_bytes() });
    }
    if bytes.is_empty() { Err("a delimiter cannot be empty".into()) } else { Ok(Piece::Literal(bytes)) }
}

impl Format {
    /// A line for each record, which starts with the key if there is a delimiter to follow it.
    pub fn lines(key_delimiter: Option<Piece>) -> Self {
        let key = key_delimiter.map(|delimiter| [Piece::Field(Field::Key(Encoding::Raw)), delimiter]);
        let value = [Piece::Field(Field::Value(Encoding::Raw)), Piece::Literal(b"\n".into())];
        Self(key.into_iter().flatten().chain(value).collect())
    }
}

impl Encoding {
    pub fn encode(self, bytes: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Raw => out.extend_from_slice(bytes),
            Self::Hex => bytes.iter().for_each(|byte| put(out, format_args!("{byte:02x}"))),
            Self::Base64 => out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes()),
        }
    }

    pub fn decode(self, text: &[u8]) -> Result<std::borrow::Cow<'_, [u8]>, &'static str> {
        let decoded = match self {
            Self::Raw => return Ok(text.into()),
            Self::Hex => match text.trim_ascii().as_chunks() {
                (pairs, []) => pairs.iter().map(|&[high, low]| hex_byte(high.into(), low.into())).collect(),
                _ => None,
            }
            .ok_or("not pairs of hexadecimal digits"),
            Self::Base64 => BASE64_STANDARD.decode(text.trim_ascii()).map_err(|_| "not base64"),
        };
        decoded.map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_and_escapes_are_told_apart() {
        let pieces = vec![
            Piece::Field(Field::Key(Encoding::Hex)),
            Piece::Literal(b"\t%\x1f".into()),
            Piece::Field(Field::Value(Encoding::Raw)),
            Piece::Literal("{é\n".into()),
        ];
        assert_eq!(r"%k{HEX}\t%%\x1F%s\{é\n".parse(), Ok(Format(pieces)));
    }

    #[test]
    fn malformed_formats_are_refused() {
        for text in ["", "json", "%", "%z", r"%v\", r"%v\q", r"%v\x1", "%v{rot13}", "%v{hex"] {
            assert!(text.parse::<Format>().is_err(), "{text}");
        }
    }

    #[test]
    fn encodings_round_trip() {
        let bytes: Vec<u8> = (0..=255).collect();
        for encoding in [Encoding::Raw, Encoding::Hex, Encoding::Base64] {
            let mut text = Vec::new();
            encoding.encode(&bytes, &mut text);
            assert_eq!(encoding.decode(&text).unwrap(), bytes);
        }
        assert!(Encoding::Hex.decode(b"abc").is_err() && Encoding::Base64.decode(b"!").is_err());
    }
}
