//! The verbs for members that speak KIP-848, and for looking at groups of either kind.

use loglane_groups::consumer::Heartbeat;
use loglane_groups::{Catalog, Move, TopicPartitions};

use super::{Line, Play, indexes, plain};
use crate::world::{self, GROUP};

impl Play {
    /// `beat a join` sends all that a first heartbeat has, and `beat a full` does so with a's epoch.
    /// `owned=0,1` reports partitions of topic `t`, or of the one in `of=`. A member's id is its name.
    pub(super) fn beat(&mut self, name: &str, words: &[&str], line: &Line<'_>) {
        let client = self.client(name, line);
        let option = |key| line.options.get(key).copied();
        let owned = option("owned").map(indexes);
        let topic = self.world.topics.find(line.option("of", "t")).map(|topic| topic.id);
        let (member_epoch, base) = match words {
            ["join"] => (0, world::first_beat(name)),
            ["leave"] => (-1, Heartbeat::default()),
            ["away"] => (-2, Heartbeat::default()),
            ["full"] => (client.generation.unwrap(), world::first_beat(name)),
            _ => (client.generation.unwrap(), Heartbeat::default()),
        };
        let beat = Heartbeat {
            member_id: line.option("id", name),
            member_epoch,
            instance_id: client.instance_id.as_deref(),
            topics: option("topics").map(|it| it.split_terminator(',').collect()).or(base.topics),
            regex: option("regex"),
            assignor: option("assignor"),
            owned: owned.as_deref().map(|owned| vec![(topic.unwrap(), owned)]).or(base.owned),
            rebalance_timeout: option("timeout").map(super::duration).or(base.rebalance_timeout),
            ..base
        };
        let group = line.option("group", GROUP);
        match self.world.step(|coordinator| coordinator.consumer_heartbeat(group, &beat)) {
            Ok(standing) => {
                let client = self.clients.get_mut(name).unwrap();
                (client.member_id, client.generation) = (name.into(), Some(standing.member_epoch));
                let news = standing.assignment.map(|it| format!(", may own {}", partitions(&it)));
                let (epoch, interval) = (standing.member_epoch, standing.interval);
                self.say(format!("epoch {epoch}{}, next in {interval:?}", news.unwrap_or_default()));
            }
            Err(error) => self.say(plain(error)),
        }
    }

    pub(super) fn view(&mut self, group: &str) {
        let view = match self.world.step(|coordinator| coordinator.view(group)) {
            Ok(view) => view,
            Err(error) => return self.say(plain(error)),
        };
        let (kind, assignor, topics) =
            (view.kind.name(), view.assignor.unwrap_or("none".into()), plain(view.topics));
        self.say(format!(
            "{kind} group, {:?} in epoch {} ({assignor}), reads {topics}",
            view.state, view.epoch
        ));
        for it in view.members {
            let [owns, revokes, target] = [it.assigned, it.revoking, it.target].map(|it| partitions(&it));
            let (id, kind, epoch) = (it.id, it.kind.name(), it.epoch);
            self.say(format!(
                "  {id} ({kind}, epoch {epoch}) owns {owns}, gives up {revokes}, target {target}"
            ));
        }
        if let Some(it) = view.rebalance {
            self.say(format!("  {} at {} ms; waiting for {}", it.cause, it.since_ms, plain(it.waiting_for)));
        }
    }

    pub(super) fn history(&mut self, group: &str) {
        for it in self.world.step(|coordinator| coordinator.history(group)).unwrap() {
            let moves = it.moves.into_iter().map(|Move { topic, partition, from, to }| {
                format!("{topic}/{partition} {}>{}", from.unwrap_or_default(), to.unwrap_or_default())
            });
            let (moves, last) = (plain(moves.collect::<Vec<_>>()), it.waited_for.unwrap_or("nobody".into()));
            self.say(format!(
                "{} {}: {} at {} ms, took {:?}, waited for {last}, moved {moves}",
                it.kind.name(),
                it.generation,
                it.cause,
                it.started_ms,
                it.took
            ));
        }
    }
}

fn partitions(topics: &[TopicPartitions]) -> String {
    let each = topics.iter().flat_map(|it| it.partitions.iter().map(|index| format!("{}/{index}", it.name)));
    plain(each.collect::<Vec<_>>())
}
