//! How a request reaches the control lane's leader from any node, and how its effect is awaited everywhere.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use loglane_lanes::Fatal;
use loglane_records::{LaneId, NodeId};
use loglane_state::Metadata;
use loglane_state::metadata::{Action, Advance, Outcome, Refusal, Request};
use prost::{Message, Oneof};
use tokio::time::Instant;

use crate::calls::Desk;
use crate::{Broker, Error};

/// Goes up when an older node would misread a call.
const FORMAT: u32 = 1;
/// What one call may ask for, so that deciding it does not hold up the leader's heartbeats.
const REQUESTS_PER_CALL: usize = 128;
const PARTITIONS_PER_CALL: usize = 100_000;
const STEPS_PER_CALL: usize = 4096;
/// A leader can refuse and yet stay leader, for instance while it renews its lease.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// A change is committed before it settles, so a node that is slow to learn of it only delays the answer.
const SETTLE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Message)]
struct Call {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(oneof = "Ask", tags = "2, 3, 4")]
    ask: Option<Ask>,
}

#[derive(Oneof)]
enum Ask {
    /// Of the leader.
    #[prost(message, tag = "2")]
    Decide(Decide),
    /// Of any node.
    #[prost(message, tag = "3")]
    Settle(Settle),
    /// Of this lane's leader.
    #[prost(uint32, tag = "4")]
    HandOver(u32),
}

#[derive(Message)]
struct Decide {
    #[prost(message, repeated, tag = "1")]
    requests: Vec<Request>,
}

/// Asks for a reply once the node has this version, and these lanes are usable as far as it can tell.
#[derive(Message)]
struct Settle {
    #[prost(uint64, tag = "1")]
    version: u64,
    #[prost(uint32, repeated, tag = "2")]
    lanes: Vec<u32>,
}

/// The reply to `Decide`. Without an answer to each request it means: ask the leader again.
#[derive(Message)]
pub(super) struct Decided {
    #[prost(message, repeated, tag = "1")]
    answers: Vec<Answer>,
    /// A metadata version that explains every answer, the refusals too.
    #[prost(uint64, tag = "2")]
    version: u64,
}

#[derive(Message)]
struct Answer {
    #[prost(message, optional, tag = "1")]
    outcome: Option<Outcome>,
    #[prost(message, optional, tag = "2")]
    refusal: Option<Refusal>,
}

impl From<Result<Outcome, Refusal>> for Answer {
    fn from(answer: Result<Outcome, Refusal>) -> Self {
        match answer {
            Ok(outcome) => Self { outcome: Some(outcome), refusal: None },
            Err(refusal) => Self { outcome: None, refusal: Some(refusal) },
        }
    }
}

impl Call {
    fn encoded(ask: Ask) -> Bytes {
        Self { format: FORMAT, ask: Some(ask) }.encode_to_vec().into()
    }
}

/// The asking side.
impl Broker {
    /// Carries requests out in order, and waits until their topics are usable through every live node.
    /// One that timed out may still take effect.
    pub(crate) async fn submit(
        &self,
        requests: Vec<Request>,
        deadline: Instant,
    ) -> Vec<Result<Outcome, Error>> {
        if requests.is_empty() {
            return Vec::new();
        }
        self.caught_up().await;
        let mut results = Vec::with_capacity(requests.len());
        let mut settle = Settle::default();
        while results.len() < requests.len() {
            let chunk = next_call(&requests[results.len()..], self.settings.num_partitions);
            let Some(decided) = self.within(deadline, self.ask_leader(chunk)).await else { break };
            settle.version = decided.version;
            for (request, Answer { outcome, refusal }) in chunk.iter().zip(decided.answers) {
                let outcome = outcome.ok_or_else(|| Error::Refused(refusal.unwrap_or_default()));
                if let (Ok(outcome), false) = (&outcome, request.validate_only) {
                    settle.lanes.extend(&outcome.lanes);
                }
                results.push(outcome);
            }
            // A leader answers its own refusals without ever waiting.
            tokio::task::yield_now().await;
        }
        results.resize_with(requests.len(), || Err(Error::TimedOut));
        self.within(deadline.min(Instant::now() + SETTLE_PATIENCE), self.settle_everywhere(settle)).await;
        results
    }

    /// Carries out one of this node's own actions, however long the cluster is without a leader. A node
    /// that is refused one cannot go on.
    pub(super) async fn insist(&self, action: Action) -> Outcome {
        let Answer { outcome, refusal } = self.ask_leader(&[Request::new(action)]).await.answers.remove(0);
        let Some(outcome) = outcome else {
            self.control.failure.send_replace(Some(Fatal::Failed(refusal.unwrap_or_default().message)));
            return std::future::pending().await;
        };
        outcome
    }

    /// Asks a lane's leader to hand over to the preferred one.
    pub(crate) async fn ask_to_hand_over(&self, leader: NodeId, lane: LaneId) {
        self.call(leader, Desk::Control, &Call::encoded(Ask::HandOver(lane.0))).await;
    }

    /// Takes moves to their next stages, however long the cluster is without a leader, and returns once this
    /// node's metadata shows it. A step that has been taken, or whose move is gone, is ignored.
    pub(crate) async fn advance_moves(&self, advances: Vec<Advance>) {
        for advances in advances.chunks(STEPS_PER_CALL) {
            let version = self.insist(Action::Advance(advances.into())).await.version;
            self.until(|| self.metadata().version() >= version).await;
        }
    }

    /// Asks until a leader has answered. The requests' ids make asking again harmless.
    async fn ask_leader(&self, requests: &[Request]) -> Decided {
        let call = Call::encoded(Ask::Decide(Decide { requests: requests.to_vec() }));
        let leadership = || self.host.leadership(LaneId::CONTROL).map(|lane| (lane.leader, lane.term));
        loop {
            let known = leadership();
            let attempt = async {
                let Some((leader, _)) = known else { return std::future::pending().await };
                let reply = self.call(leader, Desk::Control, &call).await;
                let decided = reply.and_then(|reply| Decided::decode(reply).ok());
                let decided = decided.filter(|decided| decided.answers.len() == requests.len());
                if decided.is_none() {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                decided
            };
            tokio::select! {
                biased;
                decided = attempt => if let Some(decided) = decided { return decided },
                () = self.until(|| leadership() != known) => {}
            }
        }
    }

    async fn settle_everywhere(&self, mut settle: Settle) {
        settle.lanes.sort_unstable();
        settle.lanes.dedup();
        let call = Call::encoded(Ask::Settle(settle));
        join_all(self.cluster().nodes.into_iter().map(|node| self.call(node.id(), Desk::Control, &call)))
            .await;
    }
}

/// The answering side.
impl Broker {
    pub(crate) async fn answer_control(&self, call: Bytes) -> Option<Bytes> {
        match Call::decode(call).ok().filter(|call| call.format == FORMAT)?.ask? {
            Ask::Decide(decide) => {
                Some(self.decide_as_leader(&decide.requests).await?.encode_to_vec().into())
            }
            Ask::Settle(Settle { version, lanes }) => {
                let settled = || {
                    let known = self.metadata().version() >= version;
                    known && lanes.iter().all(|lane| self.has_settled(LaneId(*lane), version))
                };
                self.until_or(Instant::now() + SETTLE_PATIENCE, settled).await;
                None
            }
            Ask::HandOver(lane) => {
                self.host.elect_preferred(LaneId(lane)).await;
                None
            }
        }
    }

    /// `None` if this node does not lead, or stopped leading before its answers were committed.
    pub(super) async fn decide_as_leader(&self, requests: &[Request]) -> Option<Decided> {
        self.control.lane.ready().await;
        // Asking who leads takes a lane's lock, so it comes before this one.
        let led = self.led_lanes();
        let roster = |metadata: &Metadata| self.roster(metadata).with_leaders(led.iter().copied());
        let ((answers, version), ticket) = {
            let mut leader = self.control.lane.lead().ok()?;
            let (machine, draft) = leader.split();
            (machine.decide(requests, roster, draft), leader.ticket())
        };
        // A refusal waits too: "already exists" may rest on a draft that never commits.
        ticket.committed().await.ok()?;
        Some(Decided { answers: answers.into_iter().map(Answer::from).collect(), version })
    }
}

/// The first of `requests`, and as many more as fit in one call.
fn next_call(requests: &[Request], default_partitions: i32) -> &[Request] {
    let mut partitions = 0;
    let fits = |request: &&Request| {
        let asked = match &request.action {
            Some(Action::CreateTopic(new)) => new.partitions.unwrap_or(default_partitions),
            Some(Action::CreatePartitions(new)) => new.count,
            _ => 0,
        };
        partitions += usize::try_from(asked).unwrap_or(0);
        partitions <= PARTITIONS_PER_CALL
    };
    &requests[..requests.iter().take(REQUESTS_PER_CALL).take_while(fits).count().max(1)]
}

#[cfg(test)]
mod tests {
    use loglane_state::metadata::NewTopic;

    use super::*;

    #[test]
    fn a_call_is_bounded_by_requests_and_by_partitions_but_never_empty() {
        let taken = |partitions, default| {
            let request = Request::new(Action::CreateTopic(NewTopic { partitions, ..NewTopic::named("t") }));
            next_call(&vec![request; 200], default).len()
        };
        assert_eq!(taken(Some(-5), 1), REQUESTS_PER_CALL);
        assert_eq!(taken(None, 40_000), 2);
        assert_eq!(taken(Some(i32::MAX), 1), 1);
    }
}
