//! What a record holds, so that a reader can name it and notice any changed byte.
//!
//! The value goes in a header, because a tombstone has no body. The body follows from the value.

use loglane_checkers::Value;

pub const HEADER: &str = "value";

/// What a record that is not intact is read as. Nobody sends it, so it shows as a phantom.
const GARBLED: Value = Value::MAX;

pub fn header(value: Value) -> Vec<u8> {
    value.to_string().into_bytes()
}

pub fn body(value: Value) -> Vec<u8> {
    let length = if value.is_multiple_of(64) { 6000 } else { 20 + value % 200 };
    value.to_le_bytes().map(|byte| byte ^ 0xa5).repeat(length as usize / 8)
}

pub fn read(header: Option<&[u8]>, found: Option<&[u8]>) -> Value {
    let value = header.and_then(|header| str::from_utf8(header).ok()?.parse().ok());
    value.filter(|&value| found.is_none_or(|found| found == body(value))).unwrap_or(GARBLED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_record_reads_as_garbled() {
        assert_eq!(read(Some(&header(7)), Some(&body(7))), 7);
        assert_eq!(read(Some(&header(7)), None), 7);
        assert_eq!(read(Some(&header(7)), Some(&body(8))), GARBLED);
        assert_eq!(read(None, Some(&body(7))), GARBLED);
    }
}
