//! The calls that a consumer makes to its coordinator and to leaders, and the side that answers them.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use loglane_groups::consumer::stream::{Attach, Attached, Caller, Holdings, Update};
use loglane_groups::{Coordinator, Error, Reply};
use loglane_records::NodeId;
use prost::{Message, Oneof};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::piece::{Piece, Wanted};
use super::{Fault, FaultKind, Loss, Mark, PartitionFault};
use crate::Broker;
use crate::calls::Desk;
use crate::coordinator::OffsetQuery;

/// A call's first byte.
const VERSION: u8 = 1;
/// How long a watch is held open, so that one whose stream is gone ends.
const WATCH_PATIENCE: Duration = Duration::from_secs(8);
const CALL_PATIENCE: Duration = Duration::from_secs(10);
/// For a client that names none and has no coordinator to ask.
pub(super) const USUAL_SESSION_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_COORDINATOR_PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

#[derive(Message)]
pub(super) struct Call {
    #[prost(string, tag = "1")]
    pub group: String,
    /// The member that asks. An update without one commits from outside the group.
    #[prost(message, optional, tag = "2")]
    pub caller: Option<Caller>,
    #[prost(oneof = "Question", tags = "3, 4, 5, 6, 7")]
    pub question: Option<Question>,
}

#[derive(Oneof)]
pub(super) enum Question {
    #[prost(message, tag = "3")]
    Attach(Attach),
    #[prost(message, tag = "4")]
    Update(Update),
    /// Answered when the member has news, or is lost.
    #[prost(message, tag = "5")]
    Watch(()),
    /// All of the group's offsets, once no open transaction can change those that are awaited.
    #[prost(message, tag = "6")]
    Offsets(Awaited),
    /// For a leader of partitions, not for a coordinator.
    #[prost(message, tag = "7")]
    Fetch(Wanted),
}

/// Partitions whose offsets a reader is to start from.
#[derive(Message)]
pub(super) struct Awaited {
    #[prost(message, repeated, tag = "1")]
    pub partitions: Vec<Mark>,
}

/// Has the fields that go with its question.
#[derive(Message)]
pub(super) struct Answer {
    #[prost(message, optional, tag = "1")]
    fault: Option<Fault>,
    #[prost(message, optional, tag = "2")]
    pub attached: Option<Attached>,
    #[prost(message, optional, tag = "3")]
    pub holdings: Option<Holdings>,
    /// By their place among the update's commits.
    #[prost(btree_map = "uint32, message", tag = "4")]
    pub refused: std::collections::BTreeMap<u32, Fault>,
    #[prost(enumeration = "Loss", optional, tag = "5")]
    pub loss: Option<i32>,
    #[prost(message, repeated, tag = "6")]
    pub offsets: Vec<Mark>,
    #[prost(message, repeated, tag = "7")]
    pub pieces: Vec<Piece>,
    /// The node that answers. It also keeps an answer from being empty, which means that there is none.
    #[prost(int32, required, tag = "8")]
    pub node: i32,
}

impl Answer {
    fn of(outcome: Result<Self, impl Into<Fault>>) -> Self {
        outcome.unwrap_or_else(|fault| Self { fault: Some(fault.into()), ..Self::default() })
    }
}

/// How long a consumer tries to reach its coordinator before it sends its client elsewhere. Delivery must stop
/// before the session can end, and the client needs time to resume.
pub(super) fn coordinator_patience(session_timeout: Duration) -> Duration {
    MAX_COORDINATOR_PATIENCE.min(session_timeout / 2)
}

impl Broker {
    /// Commits for a member beside its stream, or from outside the group. Returns what is refused.
    pub async fn commit_marks(
        &self,
        group: &str,
        member: Option<&str>,
        marks: Vec<Mark>,
    ) -> Result<Vec<PartitionFault>, Fault> {
        let call = Call {
            group: group.into(),
            caller: member.map(|id| Caller { member_id: id.into(), ..Caller::default() }),
            question: Some(Question::Update(Update { commits: marks.clone(), ..Update::default() })),
        };
        let mut refused =
            self.ask_coordinator(call, coordinator_patience(USUAL_SESSION_TIMEOUT)).await?.refused;
        Ok((0..).zip(marks).filter_map(|(place, mark)| Some(refused.remove(&place)?.at(mark))).collect())
    }

    /// Repeats the call until a coordinator answers it, or for as long as `patience`.
    pub(super) async fn ask_coordinator(&self, mut call: Call, patience: Duration) -> Result<Answer, Fault> {
        let tries = async {
            loop {
                if let Some(Ok(node)) = self.find_group_coordinators(&[&call.group]).await.pop()
                    && let Some(mut answer) = self.ask_node(node.id(), &call).await
                {
                    return answer.fault.take().map_or(Ok(answer), Err);
                }
                if let Some(Question::Update(update)) = &mut call.question {
                    update.wants_holdings = true;
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        let unreachable =
            |_| Fault::new(FaultKind::Unavailable, "this node cannot reach the group's coordinator");
        timeout_at(Instant::now() + patience, tries).await.map_err(unreachable)?
    }

    /// `None` if the outcome is unknown.
    pub(super) async fn ask_node(&self, node: NodeId, call: &Call) -> Option<Answer> {
        let mut bytes = Vec::with_capacity(1 + call.encoded_len());
        bytes.push(VERSION);
        call.encode(&mut bytes).ok()?;
        let answer = timeout(CALL_PATIENCE, self.call(node, Desk::Consume, &bytes)).await.ok()??;
        Answer::decode(Some(answer).filter(|it| !it.is_empty())?).ok()
    }

    pub(crate) async fn answer_consume(self: &Arc<Self>, mut call: Bytes) -> Option<Bytes> {
        call.try_get_u8().ok().filter(|&version| version == VERSION)?;
        let Call { group, caller, question } = Call::decode(call).ok()?;
        let answer = match (question?, caller) {
            (Question::Attach(attach), _) => {
                let attached = self.decide(&group, |coordinator| coordinator.attach(&group, &attach)).await?;
                Answer::of(attached.map(|it| Answer { attached: Some(it), ..Answer::default() }))
            }
            (Question::Update(update), Some(caller)) => {
                let updated =
                    self.decide(&group, |coordinator| coordinator.update(&group, &caller, &update)).await?;
                Answer::of(updated.map(|it| Answer {
                    holdings: it.holdings,
                    refused: it.refused.into_iter().map(|place| (place, Fault::not_owner())).collect(),
                    ..Answer::default()
                }))
            }
            (Question::Update(update), None) => self.commit_outside(&group, &update).await?,
            (Question::Watch(()), caller) => self.watch_member(&group, &caller?).await?,
            (Question::Offsets(awaited), _) => self.read_offsets(&group, &awaited).await?,
            (Question::Fetch(wanted), _) => {
                Answer { pieces: self.fetch_for_peer(wanted).await, ..Answer::default() }
            }
        };
        Some(Answer { node: self.node_id().0, ..answer }.encode_to_vec().into())
    }

    /// What a rule decides, once that is committed.
    async fn decide<T>(&self, group: &str, rule: impl FnOnce(&mut Coordinator<'_>) -> T) -> Option<T> {
        self.run_rule(group, rule).await.ok()?.committed().await.ok()
    }

    async fn commit_outside(&self, group: &str, update: &Update) -> Option<Answer> {
        let rule = |coordinator: &mut Coordinator<'_>| {
            coordinator.commit_outside(group, &update.seeks, &update.commits)
        };
        let refusal = |error| match error {
            Error::UnknownPartition | Error::TooManyOffsets => Fault::from(error),
            _ => Fault::new(FaultKind::GroupNotEmpty, "while the group has members, only they can commit"),
        };
        let outcomes = (0..).zip(self.decide(group, rule).await?);
        let refused = outcomes.filter_map(|(place, outcome)| Some((place, refusal(outcome.err()?))));
        Some(Answer { refused: refused.collect(), ..Answer::default() })
    }

    async fn watch_member(&self, group: &str, caller: &Caller) -> Option<Answer> {
        let reply = self.park_rule(group, |coordinator, waiter| coordinator.watch(group, caller, waiter));
        let loss = match timeout(WATCH_PATIENCE, reply).await {
            Ok(Ok(Reply::Dismissed(loss))) => Some(loss.into()),
            Ok(Err(_)) => return None,
            Ok(Ok(_)) | Err(_) => None,
        };
        Some(Answer { loss, ..Answer::default() })
    }

    async fn read_offsets(&self, group: &str, awaited: &Awaited) -> Option<Answer> {
        let awaited = awaited.partitions.iter().map(|it| (&*it.topic, vec![it.partition])).collect();
        let queries = [Some(awaited), None].map(|topics| OffsetQuery { group, topics, member: None });
        let mut answers = self.fetch_offsets(&queries).await.into_iter();
        answers.next()?.ok()?.iter().all(|it| it.unstable.is_empty()).then_some(())?;
        let topics = answers.next()?.ok()?;
        let offsets = topics.iter().flat_map(|it| {
            it.partitions.iter().filter_map(|&(partition, ref committed)| {
                Some(Mark {
                    topic: it.topic.to_string(),
                    partition,
                    epoch: 0,
                    offset: committed.as_ref()?.offset.0,
                })
            })
        });
        Some(Answer { offsets: offsets.collect(), ..Answer::default() })
    }
}
