//! From the members' topic names and patterns to the topics that exist.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use loglane_records::{TopicId, TopicSerial};
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ast::{self, Ast, Flag};

use super::record::{Details, Topic, Topics};
use crate::context::Catalog;
use crate::error::Error;
use crate::roster::count_down;

const MAX_PATTERN_BYTES: usize = 16 << 10;
/// For a compiled pattern, and again for its cache. It also bounds the time that compiling takes.
const MAX_COMPILED_BYTES: usize = 512 << 10;
const MAX_PATTERNS: usize = 64;
/// The different topic names that a group's members may give.
const MAX_NAMES: usize = 20_000;
/// How many topics one heartbeat tries against small patterns. The next goes on from there.
const TRIES_PER_REFRESH: usize = 1024;
/// A try takes time in proportion to the compiled pattern, so one larger than this counts as several.
const SMALL_COMPILED_BYTES: usize = 16 << 10;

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
    /// How many tries one match counts as.
    cost: usize,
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

    /// Whether the topic exists and is among those that a member with these details subscribes to.
    pub fn includes(&self, details: &Details, id: &TopicId) -> bool {
        self.topics.get(id).is_some_and(|Topic { name, .. }| {
            details.topics.binary_search(name).is_ok()
                || self.pattern_of(details).is_some_and(|it| it.matches.contains(name))
        })
    }

    fn pattern_of(&self, details: &Details) -> Option<&Pattern> {
        self.patterns.get(details.regex.as_ref()?)
    }

    /// Whether a member may subscribe like this.
    pub fn check(&self, details: &Details) -> Result<(), Error> {
        let new_names = details.topics.iter().filter(|&name| !self.names.contains_key(name));
        if self.names.len() + new_names.count() > MAX_NAMES {
            return Err(Error::GroupFull);
        }
        let Some(pattern) = details.regex.as_ref().filter(|&it| !self.patterns.contains_key(it)) else {
            return Ok(());
        };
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
        } else if let Ok((regex, cost)) = compile(text) {
            // This node's catalog may not have heard of them yet.
            let known = self.topics.values().map(|topic| &topic.name);
            let matches = known.filter(|name| regex.is_match(name.as_bytes())).cloned().collect();
            self.patterns
                .insert(text.clone(), Pattern { regex, cost, users: 1, matches, untried: TopicSerial(0) });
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
        let mut tries = TRIES_PER_REFRESH;
        self.patterns.values_mut().for_each(|pattern| pattern.try_new_topics(catalog, &mut tries));
        self.version.take_if(|_| tries == 0);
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
            let pattern = self.pattern_of(details);
            let names = details.topics.iter().chain(pattern.into_iter().flat_map(|it| &it.matches));
            names.filter_map(|name| ids.get(name).copied()).collect()
        }
    }
}

impl Pattern {
    fn try_new_topics(&mut self, catalog: &dyn Catalog, tries: &mut usize) {
        while *tries > 0 {
            if let Some(name) = catalog.name(self.untried) {
                *tries = tries.saturating_sub(self.cost);
                self.matches.extend(self.regex.is_match(name.as_bytes()).then(|| name.clone()));
            } else if !catalog.is_deleted(self.untried) {
                return;
            }
            self.untried.0 += 1;
        }
    }
}

/// A pattern must match the whole name. Also returns its [`Pattern::cost`].
fn compile(pattern: &str) -> Result<(Regex, usize), Error> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Error::InvalidRegex);
    }
    // It is first parsed alone, because `a)(b` is no pattern but would become one in brackets.
    let tree = ast::parse::Parser::new().parse(pattern).map_err(|_| Error::InvalidRegex)?;
    ast::visit(&tree, AsciiOnly)?;
    let whole = format!("^(?:{pattern})$");
    let build = |bytes| {
        let regex = RegexBuilder::new(&whole).unicode(false).size_limit(bytes).dfa_size_limit(bytes).build();
        regex.map(|regex| (regex, bytes / SMALL_COMPILED_BYTES))
    };
    build(SMALL_COMPILED_BYTES).or_else(|_| build(MAX_COMPILED_BYTES)).map_err(|_| Error::InvalidRegex)
}

/// Refuses a pattern that turns Unicode on. Names are ASCII, and folding the case of Unicode classes can take
/// seconds before any size limit applies.
struct AsciiOnly;

impl ast::Visitor for AsciiOnly {
    type Output = ();
    type Err = Error;

    fn finish(self) -> Result<(), Error> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Error> {
        let flags = match node {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        match flags.and_then(|it| it.flag_state(Flag::Unicode)) {
            Some(true) => Err(Error::InvalidRegex),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_ascii() {
        for pattern in [".*", "a.-1", "[^x]+", r"\w+-\d", "(?i)AB-1", "[[:alpha:]]+-1", "(ab|colo?u)-1"] {
            let (regex, cost) = compile(pattern).unwrap();
            assert!(regex.is_match(b"ab-1") && cost == 1, "{pattern}");
        }
        let any = r"\p{Any}".repeat(2300);
        for pattern in [format!("(?i){any}"), format!("(?iu){any}"), format!("(?iu:{any})"), "a)(b".into()] {
            assert_eq!(compile(&pattern).err(), Some(Error::InvalidRegex));
        }
        assert!(compile("(.?){2000}").unwrap().1 > 1);
    }
}
