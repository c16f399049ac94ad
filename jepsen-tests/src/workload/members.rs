//! Group members of both protocols that show their epochs, and that commit when they no longer should: after a pause
//! longer than their session, and after leaving.

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};
use loglane_checkers::Action;
use uuid::Uuid;

use super::offsets::Coordinator;
use super::{Client, QUEUE, SESSION};
use crate::wire::{self, check, group_id, text, topic_name};

/// What a member last heard that it holds of the queue.
#[derive(Clone, Default, PartialEq)]
pub struct Holding {
    member: String,
    epoch: i32,
    partitions: Vec<i32>,
}

pub trait Protocol: Default {
    const GROUP: &str;

    /// Joins or sends a heartbeat, and returns what the member holds if the answer says so.
    async fn step(&mut self, coordinator: &mut Coordinator<'_>) -> Result<Option<Holding>>;

    async fn leave(&mut self, coordinator: &mut Coordinator<'_>) -> Result<()>;
}

pub async fn take_part<P: Protocol>(mut client: Client, seat: usize) -> Result<()> {
    let run = client.run.clone();
    while run.is_on() {
        let (mut coordinator, mut protocol) = (Coordinator::new(&run, P::GROUP), P::default());
        let (mut holding, until) = (Holding::default(), client.leaving_time());
        loop {
            let on = client.pace(300).await;
            if client.is_paused(seat) {
                continue;
            }
            commit(&mut client, &mut coordinator, &holding).await;
            if !on || run.recorder.now() > until {
                break;
            }
            if let Ok(Some(new)) = protocol.step(&mut coordinator).await
                && new != holding
            {
                for &index in &new.partitions {
                    let (key, group) = (run.recorder.key(QUEUE.name, index), Some(P::GROUP.to_owned()));
                    let assign = Action::Assign { key, from: None, group, epoch: Some(new.epoch.into()) };
                    run.recorder.observe(coordinator.process, assign);
                }
                holding = new;
            }
        }
        if protocol.leave(&mut coordinator).await.is_ok() && client.pace(1000).await {
            commit(&mut client, &mut coordinator, &holding).await;
        }
    }
    Ok(())
}

async fn commit(client: &mut Client, coordinator: &mut Coordinator<'_>, holding: &Holding) {
    if let Some(&index) = client.random.choice(&holding.partitions) {
        coordinator.commit(index, Some((&holding.member, holding.epoch))).await;
    }
    if client.random.u8(..4) == 0 {
        coordinator.read(client.random.i32(0..QUEUE.partitions)).await;
    }
}

fn is_forgotten<T>(answer: &Result<T>) -> bool {
    use ResponseError::*;
    matches!(
        answer.as_ref().err().and_then(wire::code),
        Some(UnknownMemberId | FencedMemberEpoch | GroupIdNotFound)
    )
}

#[derive(Default)]
pub struct Classic {
    member: String,
    generation: Option<i32>,
}

impl Protocol for Classic {
    const GROUP: &str = "fencing-classic";

    async fn step(&mut self, coordinator: &mut Coordinator<'_>) -> Result<Option<Holding>> {
        let stepped = match self.generation {
            Some(generation) => self.heartbeat(coordinator, generation).await.map(|()| None),
            None => self.join(coordinator).await.map(Some),
        };
        if is_forgotten(&stepped) {
            *self = Self::default();
        }
        stepped
    }

    async fn leave(&mut self, coordinator: &mut Coordinator<'_>) -> Result<()> {
        let request = LeaveGroupRequest::default()
            .with_group_id(group_id(Self::GROUP))
            .with_member_id(text(&self.member));
        coordinator.call(2, &request, |answer| Some(answer.error_code)).await.map(drop)
    }
}

impl Classic {
    async fn heartbeat(&mut self, coordinator: &mut Coordinator<'_>, generation: i32) -> Result<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(Self::GROUP))
            .with_member_id(text(&self.member))
            .with_generation_id(generation);
        let answer = coordinator.call(4, &request, |answer| Some(answer.error_code)).await;
        if let Some(ResponseError::RebalanceInProgress | ResponseError::IllegalGeneration) =
            answer.as_ref().err().and_then(wire::code)
        {
            self.generation = None;
        }
        answer.map(drop)
    }

    /// An assignment is a byte for each partition.
    async fn join(&mut self, coordinator: &mut Coordinator<'_>) -> Result<Holding> {
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(Self::GROUP))
            .with_member_id(text(&self.member))
            .with_session_timeout_ms(SESSION.as_millis() as i32)
            .with_rebalance_timeout_ms(SESSION.as_millis() as i32)
            .with_protocol_type(text("jepsen"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("deal"))]);
        let id_required = ResponseError::MemberIdRequired.code();
        let joined = coordinator
            .call(7, &request, |answer| {
                Some(answer.error_code).filter(|code| *code != id_required).or(Some(0))
            })
            .await?;
        self.member = joined.member_id.to_string();
        check(joined.error_code)?;

        let count = joined.members.len();
        let assignments = joined.members.into_iter().enumerate().map(|(place, member)| {
            let share: Vec<u8> = (0..QUEUE.partitions as u8).skip(place).step_by(count).collect();
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id)
                .with_assignment(share.into())
        });
        let request = SyncGroupRequest::default()
            .with_group_id(group_id(Self::GROUP))
            .with_member_id(text(&self.member))
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect());
        let synced = coordinator.call(4, &request, |answer| Some(answer.error_code)).await?;
        self.generation = Some(joined.generation_id);
        let partitions = synced.assignment.iter().map(|&index| index.into()).collect();
        Ok(Holding { member: self.member.clone(), epoch: joined.generation_id, partitions })
    }
}

/// KIP-848. Every heartbeat is a full one, and so is answered with the assignment.
pub struct Incremental {
    member: String,
    epoch: i32,
    owned: Vec<TopicPartitions>,
}

impl Default for Incremental {
    fn default() -> Self {
        Self { member: Uuid::new_v4().to_string(), epoch: 0, owned: Vec::new() }
    }
}

impl Protocol for Incremental {
    const GROUP: &str = "fencing-consumer";

    async fn step(&mut self, coordinator: &mut Coordinator<'_>) -> Result<Option<Holding>> {
        let request = self
            .heartbeat(self.epoch)
            .with_rebalance_timeout_ms(SESSION.as_millis() as i32)
            .with_subscribed_topic_names(Some(vec![topic_name(QUEUE.name)]))
            .with_topic_partitions(Some(self.owned.clone()));
        let answer = coordinator.call(1, &request, |answer| Some(answer.error_code)).await;
        if is_forgotten(&answer) {
            *self = Self::default();
        }
        let answer = answer?;
        self.epoch = answer.member_epoch;
        let Some(assignment) = answer.assignment else { return Ok(None) };
        let topics = assignment.topic_partitions.into_iter();
        self.owned = topics
            .map(|topic| {
                TopicPartitions::default().with_topic_id(topic.topic_id).with_partitions(topic.partitions)
            })
            .collect();
        let partitions = self.owned.iter().flat_map(|topic| topic.partitions.clone()).collect();
        Ok(Some(Holding { member: self.member.clone(), epoch: self.epoch, partitions }))
    }

    async fn leave(&mut self, coordinator: &mut Coordinator<'_>) -> Result<()> {
        coordinator.call(1, &self.heartbeat(-1), |answer| Some(answer.error_code)).await.map(drop)
    }
}

impl Incremental {
    fn heartbeat(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id(Self::GROUP))
            .with_member_id(text(&self.member))
            .with_member_epoch(epoch)
    }
}
