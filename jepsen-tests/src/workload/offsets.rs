//! Committed offsets as registers. Every commit is of a new number, so that a read names its write.

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use kafka_protocol::protocol::Request;
use loglane_checkers::{Action, Offset, Outcome, Process};

use super::{Client, QUEUE, REGISTER_GROUP, REQUEST_TIMEOUT, SESSION};
use crate::cluster::NodeId;
use crate::run::Run;
use crate::wire::{self, Wire, check, group_id, only, text, topic_name};

pub async fn commit_and_read(mut client: Client) -> Result<()> {
    let run = client.run.clone();
    let mut coordinator = Coordinator::new(&run, REGISTER_GROUP);
    coordinator.wire = Wire::with_timeout(REQUEST_TIMEOUT);
    while client.pace(250).await {
        let index = client.random.i32(0..2);
        if client.random.bool() {
            coordinator.commit(index, None).await;
        } else {
            coordinator.read(index).await;
        }
    }
    Ok(())
}

/// One client's line to a group's coordinator. It stays with a node until that fails it.
pub struct Coordinator<'a> {
    pub run: &'a Run,
    pub group: &'static str,
    pub process: Process,
    wire: Wire,
    node: Option<NodeId>,
}

impl<'a> Coordinator<'a> {
    pub fn new(run: &'a Run, group: &'static str) -> Self {
        let process = run.recorder.new_process(&format!("a client of group {group}"));
        // A classic join is answered only when the slowest member has joined or timed out.
        Self { run, group, process, wire: Wire::with_timeout(SESSION * 2), node: None }
    }

    /// Makes a request, and turns the error code that `code` finds in its answer into an error.
    pub async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        code: impl Fn(&R::Response) -> Option<i16>,
    ) -> Result<R::Response> {
        let node = match self.node.take() {
            Some(node) => node,
            None => self.wire.coordinator(self.run.cluster.anyone(), self.group).await?,
        };
        let answer = self.wire.call(node, version, request).await?;
        let checked = check(code(&answer).context("the answer is empty")?);
        if checked.as_ref().err().and_then(wire::code).is_none_or(is_refusal) {
            self.node = Some(node);
        }
        checked.map(|()| answer)
    }

    /// Commits on a partition of the queue, as a member with this id and epoch or from outside the group.
    pub async fn commit(&mut self, index: i32, member: Option<(&str, i32)>) {
        let recorder = &self.run.recorder;
        let (key, offset) = (recorder.key(QUEUE.name, index), recorder.new_value() as Offset);
        let partition =
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name(QUEUE.name))
            .with_partitions(vec![partition]);
        let (id, generation) = member.unwrap_or(("", -1));
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(self.group))
            .with_member_id(text(id))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);

        let epoch = member.map(|(_, epoch)| epoch.into());
        let pending =
            recorder.begin(self.process, Action::Commit { group: self.group.to_owned(), key, offset, epoch });
        let answer = self
            .call(9, &request, |answer| Some(answer.topics.first()?.partitions.first()?.error_code))
            .await;
        recorder.end(pending, answer.map(|_| None).map_err(|error| wire::outcome(&error, is_refusal)));
    }

    pub async fn read(&mut self, index: i32) {
        let recorder = &self.run.recorder;
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(QUEUE.name))
            .with_partition_indexes(vec![index]);
        let request =
            OffsetFetchRequest::default().with_group_id(group_id(self.group)).with_topics(Some(vec![topic]));
        let key = recorder.key(QUEUE.name, index);
        let pending = recorder
            .begin(self.process, Action::Committed { group: self.group.to_owned(), key, offset: None });
        let read = self.call(7, &request, |answer| Some(answer.error_code)).await.and_then(|answer| {
            let partition = only(only(answer.topics)?.partitions)?;
            check(partition.error_code)?;
            Ok(Some(partition.committed_offset).filter(|offset| *offset >= 0))
        });
        recorder.end(pending, read.map_err(|error| Outcome::Failed(format!("{error:#}"))));
    }
}

/// The verdicts of a working coordinator. It may give NOT_COORDINATOR and the like after an append too.
fn is_refusal(code: ResponseError) -> bool {
    use ResponseError::*;
    matches!(
        code,
        IllegalGeneration
            | UnknownMemberId
            | RebalanceInProgress
            | StaleMemberEpoch
            | FencedMemberEpoch
            | GroupIdNotFound
    )
}
