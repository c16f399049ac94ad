//! From the members' topic names and patterns to the topics that exist.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use loglane_records::{TopicId, TopicSerial};
use regex::bytes::{Regex, RegexBuilder};

use super::member::count_down;
use super::record::{Details, Topic, Topics};
use crate::context::Catalog;
use crate::error::Error;

const MAX_PATTERN_BYTES: usize = 16 << 10;
/// For a compiled pattern, and again for its cache. It also bounds the time that compiling takes.
const MAX_COMPILED_BYTES: usize = 512 << 10;
const MAX_PATTERNS: usize = 64;

pub(super) struct Subscriptions {
    /// How many members name each topic.
    names: HashMap<Arc<str>, usize>,
    patterns: HashMap<Arc<str>, Pattern>,
    /// A group without members keeps the last, to tell which partitions were added in its absence.
    topics: Topics,
    /// The version of the catalog that `topics` follows. `None` after a change of names or patterns.
    version: Option<u64>,
}

struct Pattern {
    regex: Regex,
    users: usize,
    matches: BTreeSet<Arc<str>>,
    /// Each topic is tried once: this is the first that has not been.
    untried: TopicSerial,
}

impl Subscriptions {
    pub fn new(topics: Topics) -> Self {
        Self { names: HashMap::new(), patterns: HashMap::new(), topics, version: None }
    }

    pub fn topics(&self) -> &Topics {
        &self.topics
    }

    /// All names that members give or that their patterns match, some of them twice.
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.names.keys().chain(self.patterns.values().flat_map(|pattern| &pattern.matches))
    }

    /// Whether a member may subscribe to this pattern.
    pub fn check(&self, pattern: &str) -> Result<(), Error> {
        if self.patterns.contains_key(pattern) {
            return Ok(());
        }
        compile(pattern)?;
        if self.patterns.len() < MAX_PATTERNS { Ok(()) } else { Err(Error::GroupFull) }
    }

    pub fn add(&mut self, details: &Details) {
        for name in &details.topics {
            let count = self.names.entry(name.clone()).or_default();
            *count += 1;
            self.version.take_if(|_| *count == 1);
        }
        let Some(text) = &details.regex else { return };
        if let Some(pattern) = self.patterns.get_mut(text) {
            pattern.users += 1;
        } else if let Ok(regex) = compile(text) {
            // This node's catalog may not have heard of them yet.
            let known = self.topics.values().map(|topic| &topic.name);
            let matches = known.filter(|name| regex.is_match(name.as_bytes())).cloned().collect();
            self.patterns.insert(text.clone(), Pattern { regex, users: 1, matches, untried: TopicSerial(0) });
            self.version = None;
        }
    }

    pub fn remove(&mut self, details: &Details) {
        for name in &details.topics {
            if count_down(&mut self.names, name) {
                self.version = None;
            }
        }
        if let Some(text) = &details.regex
            && let Some(pattern) = self.patterns.get_mut(text)
        {
            pattern.users -= 1;
            if pattern.users == 0 {
                self.patterns.remove(text);
                self.version = None;
            }
        }
    }

    /// Follows the catalog. If that changes the topics, returns them as they were.
    pub fn refresh(&mut self, catalog: &dyn Catalog) -> Option<Topics> {
        if self.version.replace(catalog.version()) == Some(catalog.version()) {
            return None;
        }
        self.patterns.values_mut().for_each(|pattern| pattern.try_new_topics(catalog));
        let alive = self.topics.iter().filter(|(_, topic)| !catalog.is_deleted(topic.serial));
        let known: HashMap<_, _> = alive.map(|(&id, topic)| (&topic.name, (id, topic))).collect();
        let resolve = |name: &Arc<str>| {
            let found = catalog.find(name);
            let found = found.map(|it| {
                (it.id, Topic { name: name.clone(), serial: it.serial, partitions: it.partitions })
            });
            // A catalog that lags behind the last coordinator's must not take partitions away.
            let known = known.get(name).map(|&(id, topic)| (id, topic.clone()));
            found.into_iter().chain(known).max_by_key(|(_, topic)| (topic.serial, topic.partitions))
        };
        let topics: Topics = self.names().filter_map(resolve).collect();
        let existing: BTreeSet<_> = topics.values().map(|topic| &topic.name).collect();
        self.patterns.values_mut().for_each(|it| it.matches.retain(|name| existing.contains(name)));
        (topics != self.topics).then(|| mem::replace(&mut self.topics, topics))
    }

    /// A function from a member's details to the ids of its topics.
    pub fn resolver(&self) -> impl Fn(&Details) -> Vec<TopicId> {
        let ids: HashMap<_, _> = self.topics.iter().map(|(&id, topic)| (&topic.name, id)).collect();
        move |details| {
            let pattern = details.regex.as_ref().and_then(|text| self.patterns.get(text));
            let names = details.topics.iter().chain(pattern.into_iter().flat_map(|it| &it.matches));
            names.filter_map(|name| ids.get(name).copied()).collect()
        }
    }
}

impl Pattern {
    fn try_new_topics(&mut self, catalog: &dyn Catalog) {
        loop {
            match catalog.name(self.untried) {
                Some(name) if self.regex.is_match(name.as_bytes()) => _ = self.matches.insert(name.clone()),
                None if !catalog.is_deleted(self.untried) => return,
                _ => {}
            }
            self.untried.0 += 1;
        }
    }
}

/// A pattern must match the whole name.
fn compile(pattern: &str) -> Result<Regex, Error> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Error::InvalidRegex);
    }
    let build = |text: &str, unicode| {
        let mut builder = RegexBuilder::new(text);
        builder.unicode(unicode).size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_COMPILED_BYTES).build()
    };
    // Names are ASCII, and so is RE2's `\w`, which is far smaller that way. Only `\pL` and its like need more.
    let unicode = pattern.contains("\\p") || pattern.contains("\\P") || !pattern.is_ascii();
    // It is first compiled alone, because `a)(b` is no pattern but would become one in brackets.
    let whole = build(pattern, unicode).and_then(|_| build(&format!("^(?:{pattern})$"), unicode));
    whole.map_err(|_| Error::InvalidRegex)
}
