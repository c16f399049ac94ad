//! Scenarios as text. Each file in `scenarios/` is a script, and its snapshot is the transcript.
//!
//! A line is a verb, words and `key=value` options. A client remembers the member id and generation
//! that it was last told, and sends them unless an option says otherwise. Records commit after each
//! line, except between `stall` and `resume`. The topic `t` exists, with two partitions.
//! `consumers` has the verbs of KIP-848, and `streams` those of stream members.

mod consumers;
mod streams;

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::path::Path;
use std::time::Duration;

use loglane_groups::classic::{Identity, Join, Leaver, Protocol, Sync};
use loglane_groups::{Commit, Committer, Error, Position, Reply, Waiter};
use loglane_records::Offset;

use crate::world::{self, GROUP, World};

#[test]
fn scenarios_read_as_recorded() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rules/scenarios");
    let mut scripts: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    scripts.retain(|path| path.extension().is_some_and(|it| it == "txt"));
    assert!(!scripts.is_empty());
    for path in scripts {
        let transcript = Play::run(&std::fs::read_to_string(&path).unwrap());
        insta::with_settings!({snapshot_path => "scenarios", prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), transcript);
        });
    }
}

struct Play {
    world: World,
    clients: BTreeMap<String, Client>,
    streams: BTreeMap<String, streams::Stream>,
    /// The client behind each waiter.
    waiters: Vec<String>,
    stalled: bool,
    transcript: String,
}

#[derive(Clone, Default)]
struct Client {
    member_id: String,
    instance_id: Option<String>,
    generation: Option<i32>,
}

struct Line<'a> {
    words: Vec<&'a str>,
    options: BTreeMap<&'a str, &'a str>,
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Self {
        let words = line.split_whitespace();
        let options = words.clone().filter_map(|word| word.split_once('=')).collect();
        Self { words: words.filter(|word| !word.contains('=')).collect(), options }
    }

    fn option(&self, key: &str, default: &'a str) -> &'a str {
        self.options.get(key).copied().unwrap_or(default)
    }
}

fn duration(text: &str) -> Duration {
    match text.strip_suffix("ms") {
        Some(millis) => Duration::from_millis(millis.parse().unwrap()),
        None => Duration::from_secs(text.strip_suffix('s').unwrap().parse().unwrap()),
    }
}

/// Reads `topic/partition`.
fn partition(text: &str) -> (&str, i32) {
    let (topic, index) = text.split_once('/').unwrap();
    (topic, index.parse().unwrap())
}

/// Reads `topic/partition:offset`.
fn position(text: &str) -> Position<'_> {
    let (place, offset) = text.split_once(':').unwrap();
    let (topic, partition) = partition(place);
    Position { topic, partition, offset: Offset(offset.parse().unwrap()) }
}

/// Reads `0,2`.
fn indexes(text: &str) -> Vec<i32> {
    text.split_terminator(',').map(|index| index.parse().unwrap()).collect()
}

fn verdicts(outcomes: Result<Vec<Result<(), Error>>, Error>) -> String {
    let verdict =
        |outcome: Result<(), Error>| outcome.map_or_else(|error| format!("{error:?}"), |()| "ok".into());
    outcomes.map_or_else(
        |error| verdict(Err(error)),
        |all| all.into_iter().map(verdict).collect::<Vec<_>>().join(", "),
    )
}

fn plain(value: impl Debug) -> String {
    format!("{value:?}").replace('"', "")
}

fn share(assignment: &[u8]) -> String {
    match assignment {
        [0, ..] => format!("t{:?}", world::assigned(assignment)),
        _ => assignment.escape_ascii().to_string(),
    }
}

impl Play {
    fn run(script: &str) -> String {
        let (clients, streams, waiters, transcript) = Default::default();
        let mut play = Self { world: World::new(), clients, streams, waiters, stalled: false, transcript };
        play.world.topics.set("t", 2);
        for line in script.lines() {
            writeln!(play.transcript, "{line}").unwrap();
            if !line.is_empty() && !line.starts_with('#') {
                play.act(&Line::parse(line));
                play.report();
            }
        }
        // Nonces count up, so that a member's id reads as `a-3`.
        play.transcript.replace("-00000000-0000-0000-0000-0000000000", "-").replace("-0", "-")
    }

    fn say(&mut self, text: impl AsRef<str>) {
        writeln!(self.transcript, "    {}", text.as_ref()).unwrap();
    }

    fn act(&mut self, line: &Line<'_>) {
        let group = line.option("group", GROUP);
        let world = &mut self.world;
        match line.words[..] {
            ["set", "max_members", count] => world.config.max_members = count.parse().unwrap(),
            ["set", "max_metadata", len] => world.config.max_metadata_len = len.parse().unwrap(),
            ["set", "initial_delay", delay] => world.config.initial_rebalance_delay = duration(delay),
            ["set", "max_consumers", count] => world.config.max_consumer_members = count.parse().unwrap(),
            ["set", "retention", time] => world.config.offsets_retention = duration(time),
            ["set", "upgrade", on] => world.config.may_upgrade = on == "on",
            ["set", "downgrade", on] => world.config.may_downgrade = on == "on",
            ["view"] => self.view(group),
            ["history"] => self.history(group),
            ["seek", ref positions @ ..] => {
                let positions: Vec<_> = positions.iter().map(|it| position(it)).collect();
                let outcome = world.step(|coordinator| coordinator.seek(group, &positions));
                self.say(plain(outcome));
            }
            ["evict", member] => {
                let outcome = world.step(|coordinator| coordinator.evict(group, member));
                self.say(plain(outcome));
            }
            ["beat", name, ref rest @ ..] => self.beat(name, rest, line),
            ["attach", name] => self.attach(name, line),
            ["update", name, ref rest @ ..] => self.update(name, rest, line),
            ["watch", name] => self.watch(name, line),
            ["topic", name, "deleted"] => world.topics.delete(name),
            ["topic", name, "unheard-of"] => _ = world.topics.forget(name),
            ["topic", name, partitions] => world.topics.set(name, partitions.parse().unwrap()),
            ["stall"] => self.stalled = true,
            ["resume"] => self.stalled = false,
            ["failover"] => world.fail_over(),
            ["tick"] => world.step(|coordinator| coordinator.tick()),
            ["wait", time] => {
                let end = world.elapsed + duration(time);
                while self.world.tick_before(end) {
                    self.report();
                }
            }
            // Time passes, but the tick that is due comes late.
            ["overrun", time] => world.elapsed += duration(time),
            ["stored"] => self.say(format!("{} keys", self.world.stored_keys())),
            ["fetch"] => self.fetch(group),
            ["describe"] => self.describe(group),
            ["list"] => {
                let groups = world.step(|coordinator| coordinator.list()).into_iter();
                let mut groups: Vec<_> =
                    groups.map(|it| plain((it.group, it.state, it.protocol_type))).collect();
                groups.sort();
                self.say(plain(groups));
            }
            ["delete"] => {
                let outcome = world.step(|coordinator| coordinator.delete(group));
                self.say(plain(outcome));
            }
            ["delete-offsets", ref partitions @ ..] => {
                let partitions: Vec<_> = partitions.iter().map(|it| partition(it)).collect();
                let outcomes = world.step(|coordinator| coordinator.delete_offsets(group, &partitions));
                self.say(verdicts(outcomes));
            }
            ["leave", ref names @ ..] => {
                let clients: Vec<_> = names.iter().map(|name| self.client(name, line)).collect();
                let leavers = clients
                    .iter()
                    .map(|it| Leaver { member_id: &it.member_id, instance_id: it.instance_id.as_deref() });
                let outcomes =
                    self.world.step(|coordinator| coordinator.leave(group, &leavers.collect::<Vec<_>>()));
                self.say(verdicts(outcomes));
            }
            [verb, name, ref rest @ ..] => self.request(verb, name, rest, line),
            _ => panic!("cannot read {:?}", line.words),
        }
    }

    fn client(&mut self, name: &str, line: &Line<'_>) -> Client {
        let known = self.clients.entry(name.into()).or_default();
        if let Some(&instance) = line.options.get("instance") {
            known.instance_id = Some(instance.into());
        }
        let mut client = known.clone();
        client.member_id = line.option("id", &known.member_id).into();
        client.generation = line.options.get("generation").map(|it| it.parse().unwrap()).or(known.generation);
        client
    }

    fn waiter(&mut self, name: &str) -> Waiter {
        self.waiters.push(name.into());
        Waiter(self.waiters.len() as u64)
    }

    fn request(&mut self, verb: &str, name: &str, rest: &[&str], line: &Line<'_>) {
        let (group, client) = (line.option("group", GROUP), self.client(name, line));
        let (member_id, instance_id) = (&*client.member_id, client.instance_id.as_deref());
        let who = Identity { member_id, instance_id, generation: client.generation.unwrap_or(-1) };
        match verb {
            "join" => {
                let waiter = self.waiter(name);
                let owned = indexes(line.option("owned", ""));
                let metadata = world::subscription(line.option("topics", "t").split(','), &owned);
                let protocols = line.option("protocols", "range").split_terminator(',');
                let join = Join {
                    instance_id,
                    session_timeout: duration(line.option("session", "10s")),
                    protocol_type: line.option("type", "consumer"),
                    protocols: protocols
                        .map(|it| Protocol { name: it.into(), metadata: metadata.clone() })
                        .collect(),
                    can_retry_with_id: rest.contains(&"asking-for-id"),
                    can_skip_assignment: !rest.contains(&"unable-to-skip"),
                    ..world::join(name, member_id, waiter.0)
                };
                self.world.step(|coordinator| coordinator.join(group, join, waiter));
            }
            // `sync a a:0 b:1` assigns the bytes "0" to a and "1" to b. `a:t/0,1` assigns as consumers do.
            "sync" => {
                let waiter = self.waiter(name);
                let shares = rest.iter().map(|share| share.split_once(':').unwrap()).map(|(to, share)| {
                    let bytes = share.strip_prefix("t/").map(|it| world::assignment(&indexes(it)));
                    (&*self.clients[to].member_id, bytes.unwrap_or(share.into()))
                });
                let shares: Vec<_> = shares.collect();
                let assignments = shares.iter().map(|(to, share)| (*to, &share[..])).collect();
                let sync = Sync {
                    who,
                    protocol_type: None,
                    protocol: line.options.get("protocol").copied(),
                    assignments,
                };
                self.world.step(|coordinator| coordinator.sync(group, sync, waiter));
            }
            "heartbeat" => {
                let outcome = self.world.step(|coordinator| coordinator.heartbeat(group, who));
                self.say(verdicts(Ok(vec![outcome])));
            }
            // `commit a t/0:5` commits offset 5.
            "commit" => {
                let commits = rest.iter().map(|word| position(word)).map(|it| Commit {
                    metadata: line.option("metadata", ""),
                    ..world::commit(it.topic, it.partition, it.offset.0)
                });
                let by = Committer {
                    who,
                    knows_epochs: line.option("client", "new") == "new",
                    retention: line.options.get("retention").map(|it| duration(it)),
                };
                let outcomes = self
                    .world
                    .step(|coordinator| coordinator.commit(group, by, &commits.collect::<Vec<_>>()));
                self.say(verdicts(Ok(outcomes)));
            }
            "may-fetch" => {
                let outcome = self.world.step(|it| it.admit_fetch(group, member_id, who.generation));
                self.say(verdicts(Ok(vec![outcome])));
            }
            _ => panic!("no such verb: {verb}"),
        }
    }

    fn fetch(&mut self, group: &str) {
        let mut offsets = Vec::new();
        for topic in self.world.step(|coordinator| coordinator.all_offsets(group)) {
            for (index, committed) in topic.partitions {
                let committed = committed.unwrap();
                offsets.push(
                    format!("{}/{index}:{} {}", topic.topic, committed.offset, committed.metadata)
                        .trim()
                        .to_owned(),
                );
            }
        }
        self.say(plain(offsets));
    }

    fn describe(&mut self, group: &str) {
        match self.world.step(|coordinator| coordinator.describe(group)) {
            Ok(group) => {
                let members = group.members.iter().map(|it| format!("{}:{}", it.id, share(&it.assignment)));
                let members = plain(members.collect::<Vec<_>>());
                self.say(format!("{:?} in generation {} with {members}", group.state, group.generation));
            }
            Err(error) => self.say(plain(error)),
        }
    }

    fn report(&mut self) {
        if !self.stalled {
            self.world.commit_all();
        }
        match std::mem::take(&mut self.world.committed_records) {
            0 => {}
            count => self.say(format!("records committed: {count}")),
        }
        for (waiter, reply) in std::mem::take(&mut self.world.replies) {
            let name = self.waiters[waiter.0 as usize - 1].clone();
            let client = self.clients.get_mut(&name).unwrap();
            let text = match reply {
                Reply::Joined(joined) => {
                    (client.member_id, client.generation) =
                        (joined.member_id.to_string(), Some(joined.generation));
                    let members: Vec<_> = joined.members.iter().map(|member| &member.id).collect();
                    let task = match (members.is_empty(), joined.skip_assignment) {
                        (true, _) => String::new(),
                        (false, true) => format!(", watches {}", plain(members)),
                        (false, false) => format!(", assigns to {}", plain(members)),
                    };
                    format!(
                        "is {} in generation {} ({}, led by {}){task}",
                        joined.member_id, joined.generation, joined.protocol, joined.leader
                    )
                }
                Reply::MemberIdRequired(id) => {
                    client.member_id = id.to_string();
                    format!("must join again as {id}")
                }
                Reply::Synced(synced) => format!("is assigned '{}'", share(&synced.assignment)),
                Reply::Refused(error) => format!("is refused: {error:?}"),
                Reply::News => "has news".into(),
                Reply::Dismissed(loss) => format!("is dismissed: {loss:?}"),
            };
            self.say(format!("{name} {text}"));
        }
        for it in std::mem::take(&mut self.world.rebalances) {
            let (cause, last) = (plain(it.cause), it.waited_for.unwrap_or("nobody".into()));
            self.say(format!(
                "rebalanced to {} members in {:?}: {cause}, waited for {last}",
                it.members, it.took
            ));
        }
    }
}
