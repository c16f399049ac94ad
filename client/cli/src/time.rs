//! Times, lengths of time and places in a log, as people write them.

use std::str::FromStr;
use std::time::Duration;

use jiff::fmt::temporal::Pieces;
use jiff::{Span, SpanRelativeTo, Timestamp, Zoned, civil};
use loglane_client::Position;

/// No log is this long, but every Unix time in milliseconds since 2001 is.
const IMPLAUSIBLE_OFFSET: i64 = 1_000_000_000_000;

/// The value of `--from`, `--to` and their like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub Position);

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        position(text, &Zoned::now()).map(Self)
    }
}

fn position(text: &str, now: &Zoned) -> Result<Position, String> {
    let text = text.trim();
    match (text.to_lowercase().as_str(), text.parse::<i64>()) {
        ("earliest" | "beginning" | "start" | "oldest", _) => Ok(Position::Earliest),
        ("latest" | "end" | "newest", _) => Ok(Position::Latest),
        (_, Ok(..0)) => Err("an offset is not negative; `consume --last N` reads the last N records".into()),
        (_, Ok(IMPLAUSIBLE_OFFSET..)) if !text.starts_with('+') => {
            Err(format!("write @{text} for a Unix time in milliseconds, or +{text} for an offset"))
        }
        (_, Ok(offset)) => Ok(Position::Offset(offset)),
        _ => moment(text, now).map(|at| Position::Time(at.as_millisecond().max(0))).ok_or_else(|| {
            "expected earliest, latest, an offset, or a time such as 15m (ago), 09:30, 2027-01-31, \
             2027-01-31T09:30:00Z or @1801387800000"
                .into()
        }),
    }
}

/// A time without a zone is local, and a length of time counts back from now.
fn moment(text: &str, now: &Zoned) -> Option<Timestamp> {
    let lower = text.to_lowercase();
    let local = |at: civil::DateTime| Some(at.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    if let Some(number) = text.strip_prefix('@') {
        // `date +%s` gives seconds, and records have milliseconds.
        return match number.trim().parse().ok()? {
            seconds @ ..100_000_000_000 => Timestamp::from_second(seconds).ok(),
            milliseconds => Timestamp::from_millisecond(milliseconds).ok(),
        };
    }
    if let Ok(length) = duration(lower.trim_start_matches('-').trim_end_matches("ago")) {
        return now.timestamp().checked_sub(length).ok();
    }
    match lower.as_str() {
        "now" => Some(now.timestamp()),
        "today" => local(now.date().into()),
        "yesterday" => local(now.date().yesterday().ok()?.into()),
        _ => match Pieces::parse(text) {
            Ok(pieces) if pieces.offset().is_some() => text.parse().ok(),
            Ok(pieces) if pieces.time_zone_annotation().is_some() => {
                text.parse().ok().map(|at: Zoned| at.into())
            }
            Ok(_) => local(text.parse().ok()?),
            // A time of day with an offset would be read as local.
            Err(_) if text.contains(':') && !text.contains(['+', '-']) => {
                local(now.date().to_datetime(format!("{text:0>5}").parse().ok()?))
            }
            Err(_) => None,
        },
    }
}

/// A length of time, such as `500ms`, `1h30m` or `2 days`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let length = || {
        let span: Span = text.trim().to_lowercase().parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    match text.trim() {
        "0" => Ok(Duration::ZERO),
        _ => {
            length().ok_or_else(|| "expected a length of time with its unit, such as 500ms, 30s or 2h".into())
        }
    }
}

/// A record's timestamp in RFC 3339, in UTC.
pub fn stamp(milliseconds: i64) -> String {
    match Timestamp::from_millisecond(milliseconds) {
        Ok(at) if milliseconds >= 0 => format!("{at:.3}"),
        _ => milliseconds.to_string(),
    }
}

/// A length of time in its two largest units, as in `1h5m`.
pub fn brief(length: Duration) -> String {
    match length.as_secs() {
        0 => format!("{}ms", length.as_millis()),
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m{}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h{}m", s / 3600, s % 3600 / 60),
        s => format!("{}d{}h", s / 86_400, s % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    fn parse(text: &str) -> Result<Position, String> {
        let now: Timestamp = "2027-01-31T12:00:00Z".parse().unwrap();
        position(text, &now.to_zoned(TimeZone::fixed(offset(2))))
    }

    #[test]
    fn names_and_offsets_may_have_any_case_and_spaces() {
        assert_eq!(parse(" Earliest\r"), Ok(Position::Earliest));
        assert_eq!(parse("END"), Ok(Position::Latest));
        assert_eq!(parse(" 2027 "), Ok(Position::Offset(2027)));
        assert_eq!(parse("+1801387800000"), Ok(Position::Offset(1_801_387_800_000)));
    }

    #[test]
    fn times_are_local_unless_they_say_otherwise() {
        for (text, utc) in [
            ("15m", "2027-01-31T11:45:00.000Z"),
            ("-1H30M", "2027-01-31T10:30:00.000Z"),
            ("2 days ago", "2027-01-29T12:00:00.000Z"),
            ("9:30", "2027-01-31T07:30:00.000Z"),
            ("Yesterday", "2027-01-29T22:00:00.000Z"),
            ("2027-01-30", "2027-01-29T22:00:00.000Z"),
            ("2027-01-30 09:30", "2027-01-30T07:30:00.000Z"),
            ("2027-01-30t09:30:00.25z", "2027-01-30T09:30:00.250Z"),
            ("2027-01-30T09:30:00-05:00", "2027-01-30T14:30:00.000Z"),
            ("@1801387800", "2027-01-31T09:30:00.000Z"),
            ("@1801387800123", "2027-01-31T09:30:00.123Z"),
        ] {
            let Ok(Position::Time(at)) = parse(text) else { panic!("{text} is not a time") };
            assert_eq!(stamp(at), utc, "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in ["", "-5", "1801387800000", "01/02/2027", "1.5", "09:30+01:00", "2027-02-30", "1 month"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_length_of_time_needs_its_unit() {
        assert_eq!(duration(" 1.5S "), Ok(Duration::from_millis(1500)));
        assert!(duration("30").is_err() && duration("-1s").is_err());
    }
}
