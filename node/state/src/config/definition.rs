//! One row of a table of settings: how its value is read, checked and described.

use std::collections::BTreeMap;
use std::fmt;

/// Kafka's limit, and the longest string that its older requests can carry.
const MAX_LIST_BYTES: usize = i16::MAX as usize;

/// Values that someone set, by name, each checked and in its one spelling.
pub(super) type Values = BTreeMap<&'static str, String>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub doc: &'static str,
    /// The broker setting that gives a topic or group config its default.
    pub synonym: Option<&'static str>,
    /// The only values that Loglane can honour, and why it cannot honour others.
    pub only: Option<(&'static [&'static str], &'static str)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Boolean,
    Short(i16, i16),
    Int(i32, i32),
    Long(i64, i64),
    Ratio,
    Text,
    OneOf(&'static [&'static str]),
    ListOf(&'static [&'static str]),
    /// One or more of the words, in an order that matters.
    RankingOf(&'static [&'static str]),
    /// `*`, or a list of `PARTITION:NODE`.
    Replicas,
}

/// A value's type, as DescribeConfigs reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean,
    String,
    Int,
    Short,
    Long,
    Double,
    List,
}

/// Where a value comes from, by Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    /// Set for one node while the cluster ran.
    LiveBroker = 2,
    /// Set for all nodes while the cluster ran.
    LiveDefault = 3,
    /// Given when a node was started.
    Broker = 4,
    Default = 5,
    Group = 8,
}

/// A setting with its value in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
    pub value_type: ValueType,
    pub doc: &'static str,
    /// Every level that has a value, the winner first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("unknown setting {name}{}", nearest.map(|n| format!("; did you mean {n}?")).unwrap_or_default())]
    Unknown { name: String, nearest: Option<&'static str> },
    #[error("{name} must be {expected}, not {value}")]
    Invalid { name: &'static str, value: String, expected: String },
    #[error("{name} cannot be {value}: {why}")]
    Unsupported { name: &'static str, value: String, why: &'static str },
    #[error("{0} must not be above {1}")]
    Inverted(&'static str, &'static str),
    #[error("{0} must be below {1}")]
    NotBelow(&'static str, &'static str),
    #[error("{0} is not a list, so nothing can be appended to it or subtracted from it")]
    NotAList(&'static str),
    #[error("{0} is named twice")]
    Twice(&'static str),
    #[error("{0} is fixed while a node runs; give it with --set")]
    Fixed(&'static str),
    #[error("{0} can be set only for the whole cluster, so that all replicas of a topic agree")]
    ClusterWide(&'static str),
}

impl Definition {
    pub const fn new(name: &'static str, kind: Kind, default: &'static str, doc: &'static str) -> Self {
        Self { default: Some(default), ..Self::optional(name, kind, doc) }
    }

    pub const fn optional(name: &'static str, kind: Kind, doc: &'static str) -> Self {
        Self { name, kind, default: None, doc, synonym: None, only: None }
    }

    pub const fn synonym(self, name: &'static str) -> Self {
        Self { synonym: Some(name), ..self }
    }

    pub const fn only(self, values: &'static [&'static str], why: &'static str) -> Self {
        Self { only: Some((values, why)), ..self }
    }

    /// The value in its one spelling.
    pub fn check(&self, typed: &str) -> Result<String, ConfigError> {
        let name = self.name;
        let value = self.kind.read(typed.trim()).ok_or_else(|| ConfigError::Invalid {
            name,
            value: excerpt(typed),
            expected: self.kind.to_string(),
        })?;
        match self.only {
            Some((values, why)) if !values.contains(&value.as_str()) => {
                Err(ConfigError::Unsupported { name, value: excerpt(&value), why })
            }
            _ => Ok(value),
        }
    }

    /// Describes the setting, given the levels that set it, the winner first.
    pub fn describe(&self, set: impl IntoIterator<Item = Synonym>) -> Described {
        let name = self.synonym.unwrap_or(self.name);
        let default =
            self.default.map(|value| Synonym { name, value: value.into(), source: Source::Default });
        let synonyms: Vec<_> = set.into_iter().chain(default).collect();
        Described {
            name: self.name,
            value: synonyms.first().map(|winner| winner.value.clone()),
            source: synonyms.first().map_or(Source::Default, |winner| winner.source),
            value_type: self.kind.value_type(),
            doc: self.doc,
            synonyms,
        }
    }
}

impl Synonym {
    pub(super) fn find(values: &Values, name: &'static str, source: Source) -> Option<Self> {
        values.get(name).map(|value| Self { name, value: value.clone(), source })
    }
}

/// Checks names and values against a table. Of two values for one name the later wins.
pub(super) fn check_all<'a>(
    table: impl Iterator<Item = Definition> + Clone,
    pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<Values, ConfigError> {
    let check = |(name, value)| {
        let row = look_up(table.clone(), name)?;
        Ok((row.name, row.check(value)?))
    };
    pairs.into_iter().map(check).collect()
}

pub(super) fn look_up(
    table: impl Iterator<Item = Definition> + Clone,
    name: &str,
) -> Result<Definition, ConfigError> {
    let name = name.trim();
    table.clone().find(|row| row.name == name).ok_or_else(|| ConfigError::Unknown {
        name: excerpt(name),
        nearest: nearest(name, table.map(|row| row.name)),
    })
}

impl Kind {
    fn read(self, text: &str) -> Option<String> {
        let number =
            |min, max| text.parse().ok().filter(|n| (min..=max).contains(n)).map(|n: i64| n.to_string());
        let word = |words: &[&'static str], text: &str| {
            words.iter().copied().find(|word| word.eq_ignore_ascii_case(text))
        };
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        match self {
            Self::Boolean => word(&["true", "false"], text).map(String::from),
            Self::Short(min, max) => number(min.into(), max.into()),
            Self::Int(min, max) => number(min.into(), max.into()),
            Self::Long(min, max) => number(min, max),
            Self::Ratio => {
                text.parse().ok().filter(|n| (0.0..=1.0).contains(n)).map(|n: f64| format!("{n:?}"))
            }
            Self::Text => (text.len() <= 255 && !text.contains(char::is_control)).then(|| text.into()),
            Self::OneOf(words) => word(words, text).map(String::from),
            Self::ListOf(words) => {
                // In the order given, or tools that compare a value with their own would see it drift.
                let mut chosen = Vec::new();
                for item in items {
                    let item = word(words, item)?;
                    if !chosen.contains(&item) {
                        chosen.push(item);
                    }
                }
                Some(chosen.join(","))
            }
            Self::RankingOf(words) => {
                let chosen = items.map(|item| word(words, item)).collect::<Option<Vec<_>>>()?;
                let distinct = words.iter().filter(|word| chosen.contains(word)).count();
                (distinct > 0 && distinct == chosen.len()).then(|| chosen.join(","))
            }
            Self::Replicas => {
                let is_pair = |item: &str| {
                    let is_number = |half: &str| half.bytes().all(|c| c.is_ascii_digit()) && !half.is_empty();
                    item.split_once(':').is_some_and(|(index, node)| is_number(index) && is_number(node))
                };
                let is_valid = text.len() <= MAX_LIST_BYTES && (text == "*" || items.clone().all(is_pair));
                is_valid.then(|| items.collect::<Vec<_>>().join(","))
            }
        }
    }

    pub fn value_type(self) -> ValueType {
        match self {
            Self::Boolean => ValueType::Boolean,
            Self::Short(..) => ValueType::Short,
            Self::Int(..) => ValueType::Int,
            Self::Long(..) => ValueType::Long,
            Self::Ratio => ValueType::Double,
            Self::Text | Self::OneOf(_) => ValueType::String,
            Self::ListOf(_) | Self::RankingOf(_) | Self::Replicas => ValueType::List,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Boolean => f.write_str("true or false"),
            Self::Short(min, max) => Self::Long(min.into(), max.into()).fmt(f),
            Self::Int(min, max) => Self::Long(min.into(), max.into()).fmt(f),
            Self::Long(min, max) => write!(f, "a whole number from {min} to {max}"),
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::Text => f.write_str("one line of at most 255 bytes"),
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Self::ListOf(words) => write!(f, "a list of {}", words.join(", ")),
            Self::RankingOf(words) => write!(f, "one or more of {}, each once", words.join(", ")),
            Self::Replicas => write!(f, "* or a list of PARTITION:NODE of at most {MAX_LIST_BYTES} bytes"),
        }
    }
}

/// The known name that `typed` most likely stands for, if any is close.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| -> String {
        name.chars().take(100).filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
    };
    let typed = plain(typed);
    let likeness = |name: &str| {
        let name = plain(name);
        // Edit distance finds slips of the finger; shared letter pairs find words in another order.
        strsim::normalized_damerau_levenshtein(&typed, &name).max(strsim::sorensen_dice(&typed, &name))
    };
    let scored = known.into_iter().map(|name| (likeness(name), name));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// A user's text as a message may show it: quoted, escaped and short.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(255) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
