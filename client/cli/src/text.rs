//! Other people's bytes, made safe to show on a terminal.

use std::io::Write;

/// Whether a terminal may act on the character rather than show it: control codes, line separators, and
/// the marks that reorder the text around them.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Appends `bytes` with active characters and invalid UTF-8 spelled out, as in `\x1b`.
pub fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\n' | '\r' | '\t' => put(out, format_args!("{}", c.escape_default())),
                _ if c.is_ascii_control() => put(out, format_args!("\\x{:02x}", u32::from(c))),
                _ if is_active(c) => put(out, format_args!("{}", c.escape_unicode())),
                _ => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        chunk.invalid().iter().for_each(|byte| put(out, format_args!("\\x{byte:02x}")));
    }
}

/// [`escape`] for a name or a message.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut out = Vec::new();
    escape(text.as_ref(), &mut out);
    String::from_utf8(out).expect("what was not UTF-8 is escaped")
}

/// Appends JSON with the same meaning. JSON itself escapes only the controls below U+0020.
pub fn escape_json(json: &[u8], out: &mut Vec<u8>) {
    for c in String::from_utf8_lossy(json).chars() {
        if c >= ' ' && is_active(c) {
            put(out, format_args!("\\u{:04x}", u32::from(c)));
        } else {
            out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}

pub fn put(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    out.write_fmt(text).expect("a vector takes every write");
}

/// `1 record`, `2 records`.
pub fn plural<N: std::fmt::Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

/// A size in the largest binary unit that it fills.
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024).min(4);
    match power.checked_sub(1).map(|unit| ["KiB", "MiB", "GiB", "TiB"][unit as usize]) {
        Some(unit) => format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power as i32)),
        None => format!("{bytes} B"),
    }
}

/// The candidate that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase());
    let scored = candidates.into_iter().map(|name| (likeness(name), name));
    scored.filter(|(score, _)| *score >= 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_and_broken_utf8_are_spelled_out() {
        assert_eq!(printable(b"\x1b[2J\x07\r\n\t\x7f\x9b\xff"), r"\x1b[2J\x07\r\n\t\x7f\x9b\xff");
        assert_eq!(printable("\u{9b}2J \u{202e}txt"), r"\u{9b}2J \u{202e}txt");
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        let text = r#"{"name": "Zoë \"中文\" 👩‍👩‍👧"}"#;
        assert_eq!(printable(text), text);
    }

    #[test]
    fn escaped_json_means_the_same() {
        let text = "\x1b\x7f\u{9b}\u{202e}é";
        let mut out = Vec::new();
        escape_json(&serde_json::to_vec(text).unwrap(), &mut out);
        assert_eq!(out, r#""\u001b\u007f\u009b\u202eé""#.as_bytes());
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
    }

    #[test]
    fn sizes_take_the_unit_that_they_fill() {
        assert_eq!([0, 1023, 1536, 5 << 30].map(size), ["0 B", "1023 B", "1.5 KiB", "5.0 GiB"]);
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(nearest("Ordres", ["payments", "orders"]), Some("orders"));
        assert_eq!(nearest("clicks", ["payments", "orders"]), None);
    }
}
