//! Cuts a stream of bytes into the text of one record after another.

use memchr::memmem::Finder;

/// No topic takes a record this large, so the input cannot be what its format says.
const LARGEST_RECORD: usize = 128 << 20;
const READ_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Splitter {
    /// Without one, the whole input is a record.
    terminator: Option<Finder<'static>>,
    /// Whether this is text, whose byte order mark, CRs before LF and blank lines are not data.
    is_text: bool,
    buffer: Vec<u8>,
    /// Where the next record starts.
    start: usize,
    /// No terminator starts between `start` and here.
    searched: usize,
    number: u64,
    has_ended: bool,
}

impl Splitter {
    pub fn new(terminator: Option<&[u8]>, exact: bool) -> Self {
        Self {
            terminator: terminator.map(|bytes| Finder::new(bytes).into_owned()),
            is_text: !exact && terminator.is_some_and(|bytes| bytes == b"\n"),
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            number: 0,
            has_ended: false,
        }
    }

    /// The buffer to append more input to.
    pub fn room(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..self.start);
        self.searched -= std::mem::take(&mut self.start);
        self.buffer.reserve(READ_BYTES);
        &mut self.buffer
    }

    /// What follows the last terminator is a record too.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// Where the last record or error was, for a message.
    pub fn place(&self) -> String {
        let is_line = self.terminator.as_ref().is_some_and(|finder| finder.needle() == b"\n");
        format!("{} {}", if is_line { "line" } else { "record" }, self.number)
    }

    /// The next record that has arrived whole.
    #[inline]
    pub fn next(&mut self) -> Result<Option<&[u8]>, String> {
        loop {
            let Some(mut range) = self.cut()? else { return Ok(None) };
            if self.is_text {
                let line = &self.buffer[range.clone()];
                if self.number == 1 {
                    check_first_line(line, range.end == self.buffer.len())?;
                    range.start += if line.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
                }
                range.end -= usize::from(line.ends_with(b"\r"));
                if self.buffer[range.clone()].trim_ascii_start().is_empty() {
                    continue;
                }
            }
            return Ok(Some(&self.buffer[range]));
        }
    }

    #[inline]
    fn cut(&mut self) -> Result<Option<std::ops::Range<usize>>, String> {
        let (start, len) = (self.start, self.buffer.len());
        let width = self.terminator.as_ref().map_or(0, |finder| finder.needle().len());
        let end = match self.terminator.as_ref().and_then(|finder| finder.find(&self.buffer[self.searched..]))
        {
            Some(at) => self.searched + at,
            None if len - start > LARGEST_RECORD => {
                self.number += 1;
                return Err(format!("it has not ended after {} MiB", LARGEST_RECORD >> 20));
            }
            None if self.has_ended && start < len => len,
            None => {
                self.searched = len.saturating_sub(width).max(start);
                return Ok(None);
            }
        };
        self.start = len.min(end + width);
        self.searched = self.start;
        self.number += 1;
        Ok(Some(start..end))
    }
}

/// Refuses text whose lines would be cut in the wrong places.
fn check_first_line(line: &[u8], is_whole_input: bool) -> Result<(), String> {
    let (what, cure) = if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
        ("is UTF-16", "convert it with `iconv -f utf-16 -t utf-8`")
    } else if is_whole_input && line.trim_ascii().contains(&b'\r') {
        ("ends its lines with CR alone", r"convert it with `tr '\r' '\n'`")
    } else {
        return Ok(());
    };
    Err(format!("the input {what}; {cure}, or send its bytes as they are with --exact"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The records, which must be the same however the input is cut into reads.
    fn split(terminator: Option<&[u8]>, exact: bool, input: &[u8]) -> Result<Vec<String>, String> {
        let in_reads_of = |size| {
            let (mut splitter, mut records) = (Splitter::new(terminator, exact), Vec::new());
            for read in input.chunks(size).map(Some).chain([None]) {
                match read {
                    Some(read) => splitter.room().extend(read),
                    None => splitter.end(),
                }
                while let Some(record) = splitter.next()? {
                    records.push(String::from_utf8(record.into()).unwrap());
                }
            }
            Ok(records)
        };
        (1..input.len()).for_each(|size| assert_eq!(in_reads_of(size), in_reads_of(input.len()), "{size}"));
        in_reads_of(input.len())
    }

    const WINDOWS: &[u8] = b"\xef\xbb\xbfone\r\n \r\n\n two \r\nthree";

    #[test]
    fn a_windows_file_gives_the_same_records() {
        assert_eq!(split(Some(b"\n"), false, WINDOWS).unwrap(), ["one", " two ", "three"]);
    }

    #[test]
    fn exact_input_keeps_every_byte() {
        assert_eq!(
            split(Some(b"\n"), true, WINDOWS).unwrap(),
            ["\u{feff}one\r", " \r", "", " two \r", "three"]
        );
    }

    #[test]
    fn a_terminator_may_be_long_or_absent() {
        assert_eq!(split(Some(b"--"), false, b"a-\nb----c--").unwrap(), ["a-\nb", "", "c"]);
        assert_eq!(split(None, false, b"a\r\nb\n").unwrap(), ["a\r\nb\n"]);
    }

    #[test]
    fn text_that_would_be_cut_wrongly_is_named() {
        assert!(split(Some(b"\n"), false, b"\xff\xfea\0\n\0").unwrap_err().contains("UTF-16"));
        assert!(split(Some(b"\n"), false, b"a\rb\r").unwrap_err().contains("CR alone"));
    }
}
