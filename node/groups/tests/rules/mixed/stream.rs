//! A stream member in the schedules: its node and its client as one.

use std::mem;

use loglane_groups::Error;
use loglane_groups::consumer::stream::{Attach, Caller, Exit, Holdings, Mark, Refusal, Update};

use super::{Client, Next, Run};
use crate::world::{self, GROUP};

#[derive(Clone, Default)]
pub(super) struct Stream {
    /// `None` until it has joined.
    caller: Option<Caller>,
    holdings: Holdings,
    /// It is not sure that it has heard all news.
    pub is_in_doubt: bool,
}

pub(super) type Answer = Result<(Option<Caller>, Option<Holdings>), Refusal>;

impl Stream {
    fn mark(&self, partition: i32, offset: i64) -> Mark {
        let mut held = self.holdings.assigned.iter().chain(&self.holdings.revoking);
        let epoch = held.find(|it| it.partition == partition).unwrap().epoch;
        Mark { topic: "t".into(), partition, epoch, offset }
    }
}

impl Run {
    pub(super) fn act_stream(&mut self, client: &mut Client) {
        let stream = client.stream.as_mut().unwrap();
        self.counter += 1;
        let answer = match (mem::take(&mut client.next), &stream.caller) {
            (Next::HearAfter(batches, answer), _) if batches <= self.world.committed_batches => {
                return self.hear_stream(client, answer);
            }
            (waiting @ Next::HearAfter(..), _) => return client.next = waiting,
            (Next::Heartbeat, Some(caller)) => {
                let kept = Vec::from_iter(stream.holdings.assigned.iter().map(|it| it.partition));
                let sought = self.rng.choice(&kept).filter(|_| self.rng.u8(..10) == 0);
                let update = Update {
                    seeks: Vec::from_iter(sought.map(|&partition| stream.mark(partition, 0))),
                    released: stream.holdings.revocation,
                    wants_holdings: stream.is_in_doubt,
                    ..Update::default()
                };
                client.owned = kept;
                self.world.step(|it| it.update(GROUP, caller, &update)).map(|it| (None, it.holdings))
            }
            (_, caller) => {
                let attach = Attach {
                    resume: caller.as_ref().map(|it| it.member_id.clone()).unwrap_or_default(),
                    instance_id: client.instance_id.clone(),
                    ..world::attach(&format!("s{}", self.counter), self.counter)
                };
                let attached = self.world.step(|coordinator| coordinator.attach(GROUP, &attach));
                attached.map(|it| (Some(it.caller), Some(it.holdings))).map_err(Refusal::from)
            }
        };
        client.next = Next::HearAfter(self.world.written_batches(), answer);
    }

    fn hear_stream(&mut self, client: &mut Client, answer: Answer) {
        let stream = client.stream.as_mut().unwrap();
        let (caller, holdings) = match answer {
            Ok(news) => news,
            Err(Refusal::Group(Error::UnknownMember | Error::UnreleasedInstance | Error::FencedInstance)) => {
                *stream = Stream::default();
                return client.give_up();
            }
            Err(other) => panic!("a well-behaved stream was refused with {other:?}"),
        };
        if let Some(caller) = caller {
            client.is_outdated &= client.member_id == caller.member_id;
            (client.member_id, stream.caller) = (caller.member_id.clone(), Some(caller));
        }
        if let Some(holdings) = holdings {
            client.owned.clear();
            for it in holdings.assigned.iter().chain(&holdings.revoking) {
                let first = self.epochs.entry((it.partition, it.epoch)).or_insert(client.member_id.clone());
                assert_eq!(
                    *first, client.member_id,
                    "two members had partition {} in one epoch",
                    it.partition
                );
                client.owned.push(it.partition);
            }
            stream.holdings = holdings;
        }
        (stream.is_in_doubt, client.next) = (false, Next::Heartbeat);
    }

    /// Sends an update beside the stream, and says whether all of it was taken.
    fn send_beside(&mut self, stream: &Stream, update: &Update) -> bool {
        let caller = Caller { stream: None, ..stream.caller.clone().unwrap_or_default() };
        self.world.step(|it| it.update(GROUP, &caller, update)).is_ok_and(|it| it.refused.is_empty())
    }

    pub(super) fn commit_stream(&mut self, stream: &Stream, partition: i32) -> bool {
        self.send_beside(stream, &Update { commits: vec![stream.mark(partition, 1)], ..Update::default() })
    }

    pub(super) fn stop_stream(&mut self, stream: &Stream) {
        self.send_beside(stream, &Update { exit: Some(Exit::Stop.into()), ..Update::default() });
    }
}
