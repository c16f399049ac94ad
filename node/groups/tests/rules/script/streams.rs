//! The verbs for members that a node runs for a stream.

use loglane_groups::consumer::stream::{
    Attach, Caller, Exit, Holding, Holdings, Interest, Mark, Plan, PlanMember, Share, Update,
};

use super::{Line, Play, duration, indexes, plain, position};
use crate::world::{self, GROUP};

/// What a stream was last told.
#[derive(Clone, Default)]
pub(super) struct Stream {
    caller: Caller,
    holdings: Holdings,
}

impl Stream {
    /// Reads `t/0:5,t/1:7`, with the epochs that the stream knows, or `t/0:5@2.0` with that one.
    fn marks(&self, text: &str) -> Vec<Mark> {
        let marks = text.split_terminator(',').map(|word| {
            let (word, epoch) =
                word.split_once('@').map_or((word, None), |(word, it)| (word, it.split_once('.')));
            let it = position(word);
            let mut held = self.holdings.assigned.iter().chain(&self.holdings.revoking);
            let known = held.find(|held| (&*held.topic, held.partition) == (it.topic, it.partition));
            let epoch =
                epoch.map(|(since, turn)| since.parse::<i64>().unwrap() << 32 | turn.parse::<i64>().unwrap());
            let epoch = epoch.or(known.map(|it| it.epoch)).unwrap_or(0);
            Mark { topic: it.topic.into(), partition: it.partition, epoch, offset: it.offset.0 }
        });
        marks.collect()
    }
}

fn interest(line: &Line<'_>) -> Interest {
    Interest {
        topics: line.option("topics", "t").split_terminator(',').map(String::from).collect(),
        pattern: line.option("regex", "").into(),
        assignor: line.option("assignor", "").into(),
        custom_assignor: line.option("custom", "").into(),
        user_data: line.option("data", "").to_owned().into(),
    }
}

impl Play {
    /// Opens the stream `name`, which is also the id of a new member. `resume=a` takes up the member a.
    pub(super) fn attach(&mut self, name: &str, line: &Line<'_>) {
        let resume = line.option("resume", "");
        let millis = |key, default| duration(line.option(key, default)).as_millis() as u32;
        let attach = Attach {
            resume: resume.into(),
            instance_id: line.options.get("instance").map(|&it| it.into()),
            interest: interest(line),
            session_timeout_ms: Some(millis("session", "0s")).filter(|&it| it > 0),
            processing_timeout_ms: millis("processing", "20s"),
            revoke_timeout_ms: millis("timeout", "30s"),
            acknowledged: self.streams.get(resume).map_or(Vec::new(), |it| it.marks(line.option("ack", ""))),
            ..world::attach(name, self.streams.len() as u64)
        };
        match self.world.step(|coordinator| coordinator.attach(GROUP, &attach)) {
            Ok(it) => {
                self.say(format!("is {}", it.caller.member_id));
                self.streams.insert(name.into(), Stream { caller: it.caller, ..Stream::default() });
                self.hear(name, it.holdings);
            }
            Err(error) => self.say(plain(error)),
        }
    }

    /// `plan=a:0,1;b:2` shares out topic `t`, for the epoch that was asked for.
    pub(super) fn update(&mut self, name: &str, words: &[&str], line: &Line<'_>) {
        let (stream, has) = (self.streams[name].clone(), |word| words.contains(&word));
        let planned = |text: &str| {
            let (id, partitions) = text.split_once(':').unwrap();
            let current = vec![Share { topic: "t".into(), partitions: indexes(partitions) }];
            PlanMember { id: id.into(), current, ..PlanMember::default() }
        };
        let exits = [("detach", Exit::Detach), ("stop", Exit::Stop), ("leave", Exit::Leave)];
        let update = Update {
            interest: line.options.contains_key("topics").then(|| interest(line)),
            plan: line.options.get("plan").map(|plan| Plan {
                epoch: stream.holdings.plan_request.as_ref().map_or(0, |it| it.epoch),
                members: plan.split(';').map(planned).collect(),
            }),
            acknowledged: stream.marks(line.option("ack", "")),
            commits: stream.marks(line.option("commit", "")),
            seeks: stream.marks(line.option("seek", "")),
            released: line.options.get("released").map(|it| it.parse().unwrap()),
            is_busy: (has("busy") || has("idle")).then(|| has("busy")),
            exit: exits.into_iter().find(|&(word, _)| has(word)).map(|(_, exit)| exit.into()),
            wants_holdings: has("again"),
        };
        let caller = Caller { stream: stream.caller.stream.filter(|_| !has("beside")), ..stream.caller };
        match self.world.step(|coordinator| coordinator.update(GROUP, &caller, &update)) {
            Ok(it) => {
                if !it.refused.is_empty() {
                    self.say(format!("refuses the commits {:?}", it.refused));
                }
                it.holdings.into_iter().for_each(|holdings| self.hear(name, holdings));
            }
            Err(refusal) => self.say(refusal.to_string()),
        }
    }

    pub(super) fn watch(&mut self, name: &str, line: &Line<'_>) {
        self.client(name, line);
        let (waiter, caller) = (self.waiter(name), &self.streams[name].caller);
        self.world.step(|coordinator| coordinator.watch(GROUP, caller, waiter));
    }

    fn hear(&mut self, name: &str, holdings: Holdings) {
        self.say(format!("owns {}", list(&holdings.assigned)));
        if let Some(number) = holdings.revocation {
            let (revoking, ms) = (list(&holdings.revoking), holdings.revoke_timeout_ms);
            self.say(format!("is to give up {revoking} within {ms} ms, as revocation {number}"));
        }
        if let Some(request) = &holdings.plan_request {
            let members = request.members.iter().map(|it| {
                let current: Vec<_> = it.current.iter().flat_map(|it| &it.partitions).collect();
                format!("{} reads {:?}, has {current:?}, says {:?}", it.id, it.topics, it.user_data)
            });
            let (epoch, topics, members) =
                (request.epoch, plain(&request.topics), plain(Vec::from_iter(members)));
            self.say(format!("is to plan epoch {epoch} of {topics} for {}", members.replace('\\', "")));
        }
        self.streams.get_mut(name).unwrap().holdings = holdings;
    }
}

fn list(holdings: &[Holding]) -> String {
    let each = holdings.iter().map(|it| {
        let position = it.position.map(|offset| format!(":{offset}")).unwrap_or_default();
        format!("{}/{}{position}@{}.{}", it.topic, it.partition, it.epoch >> 32, it.epoch as u32)
    });
    plain(each.collect::<Vec<_>>())
}
