//! A consumer's side of its stream: what opens one, what each response means, and what a break changes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use loglane_proto::v1::consume_request::Request;
use loglane_proto::v1::consume_response::Response;
use loglane_proto::v1::{self, LocateRequest, start::Source};
use tokio::time::Instant;

use super::commands::lost;
use super::{Chunk, Owned, Pending, State};
use crate::consumer::record::Origin;
use crate::partition::sets;
use crate::{Claim, Error, ErrorKind, ErrorReason, Event, Result, TopicPartition};

impl State {
    /// Whether to open a stream. A member that was lost waits until its application is back: one that hangs
    /// must not be given partitions again.
    pub fn may_connect(&self) -> bool {
        !self.has_unseen_loss() && self.ended.is_none()
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// Asks for the best node to stream from, and gives the partition whose leader that is, if not the
    /// coordinator.
    pub fn whereabouts(&self) -> (LocateRequest, usize) {
        match &self.start.source {
            Some(Source::Assignment(assignment)) => {
                let first = assignment.topics.first();
                let partition = first
                    .and_then(|entry| entry.partitions.first())
                    .map_or(0, |&partition| partition as usize);
                (
                    LocateRequest {
                        topics: first.map(|entry| entry.topic.clone()).into_iter().collect(),
                        ..<_>::default()
                    },
                    partition,
                )
            }
            _ => (LocateRequest { groups: vec![self.start.group.clone()], ..<_>::default() }, 0),
        }
    }

    /// The first request of a new stream, which will deliver again all that is not processed.
    pub fn open(&mut self) -> v1::Start {
        self.wants_new_stream = false;
        self.chunks.clear();
        self.decoded.clear();
        self.outbox = self.pending.values().map(|pending| pending.request.clone()).collect();
        self.leaving.iter_mut().for_each(|leaving| leaving.is_sent = false);
        let finals = self.released.values().filter(|claim| claim.offset >= 0).cloned();
        let claims = self.lost_commits().chain(self.progress()).chain(finals);
        let latest = BTreeMap::from_iter(claims.map(|claim| (claim.partition.clone(), claim)));
        let acknowledged = latest.values().map(Claim::to_position).collect();
        v1::Start { acknowledged, paused: sets(&self.paused), ..self.start.clone() }
    }

    /// What a member's unanswered commits say of partitions that it took for lost. If it still has one, the stream
    /// must start there, or the repeated commit would move it on after it has begun to deliver.
    fn lost_commits(&self) -> impl Iterator<Item = Claim> {
        let positions = self.pending.values().flat_map(|pending| match &pending.request {
            Request::Commit(commit) if self.is_member() => &commit.positions[..],
            _ => &[],
        });
        positions.cloned().map(Claim::from).filter(|claim| !self.owned.contains_key(&claim.partition))
    }

    /// What to send now, and whether to replace the stream after that.
    pub fn requests(&mut self) -> (Vec<Request>, bool) {
        let mut positions = Vec::new();
        for partition in self.unacknowledged.drain(..) {
            if let Some(owned) = self.owned.get_mut(&partition) {
                owned.is_unacknowledged = false;
                let claim = owned.claim(&partition, owned.acknowledged());
                positions.extend((claim.offset >= 0).then(|| claim.to_position()));
            }
        }
        let mut requests =
            Vec::from_iter((!positions.is_empty()).then_some(Request::Ack(v1::Ack { positions })));
        requests.append(&mut self.outbox);
        if let Some(leaving) =
            self.leaving.as_mut().filter(|leaving| !leaving.is_sent && self.pending.is_empty())
        {
            leaving.is_sent = true;
            requests.push(Request::Leave(v1::Leave::default()));
        }
        (requests, self.wants_new_stream && self.leaving.is_none())
    }

    /// Whether there is more to send than acknowledgements.
    pub fn has_urgent_requests(&self) -> bool {
        !self.outbox.is_empty() || self.wants_new_stream || self.leaving.is_some()
    }

    pub fn receive(&mut self, response: Response, now: Instant) {
        self.heard = now;
        match response {
            Response::Started(started) => self.started(started),
            Response::Records(records) => {
                records.partitions.into_iter().for_each(|records| self.records(records))
            }
            // What an old stream says of an assignment that has been replaced no longer holds.
            Response::Assigned(_) if self.wants_new_stream && !self.is_member() => {}
            Response::Assigned(assigned) => self.assigned(assigned.positions),
            Response::Revoke(revoke) => self.revoke(revoke.partitions),
            Response::Lost(_) if self.is_member() => self.lose(|_| true),
            // Nobody else takes its partitions, so the next stream goes on from its positions.
            Response::Lost(_) => {}
            Response::Committed(v1::Committed { id, refused }) => self.answer(id, Vec::new(), refused),
            Response::Sought(v1::Sought { id, positions, refused }) => {
                let claims: Vec<_> = positions.into_iter().map(Claim::from).collect();
                for claim in &claims {
                    // A revocation that crossed the seek comes before its answer, and still holds.
                    let is_revoked = self.owned.get(&claim.partition).is_some_and(|owned| owned.is_revoked);
                    self.reposition(claim);
                    self.owned
                        .get_mut(&claim.partition)
                        .into_iter()
                        .for_each(|it| it.is_revoked = is_revoked);
                }
                self.prune();
                self.answer(id, claims, refused);
            }
            Response::Halted(v1::Halted { fault }) => {
                let fault = fault.unwrap_or_default();
                self.queue(
                    fault.position.clone().unwrap_or_default().into(),
                    -1,
                    Vec::new(),
                    Err(fault.into()),
                );
            }
            Response::PlanRequest(_) | Response::Keepalive(_) => {}
        }
    }

    fn started(&mut self, started: v1::Started) {
        self.outage = None;
        (self.start.resume_token, self.member_id) = (started.resume_token, started.member_id);
        if self.is_member() {
            self.session_timeout = Some(Duration::from_millis(started.session_timeout_ms.into()))
                .filter(|timeout| !timeout.is_zero());
            let kept = started.owned.into_iter().filter(|_| started.resumed);
            let kept: BTreeSet<_> =
                kept.map(|claim| TopicPartition::new(claim.topic, claim.partition)).collect();
            self.released.retain(|partition, _| kept.contains(partition));
            self.lose(|partition| !kept.contains(partition));
        }
        self.effects.replies.extend(self.starting.take().map(|reply| (reply, Ok(Vec::new()))));
    }

    fn records(&mut self, records: v1::PartitionRecords) {
        let next = Claim::from(records.next.unwrap_or_default());
        let offset = Ok(next.offset);
        self.queue(next, records.high_watermark, records.batches, offset);
    }

    fn queue(
        &mut self,
        Claim { partition, epoch, .. }: Claim,
        high_watermark: i64,
        pieces: Vec<bytes::Bytes>,
        next: Result<i64>,
    ) {
        let Some(owned) = self.owned.get(&partition).filter(|owned| owned.epoch == epoch) else { return };
        let origin = Origin { partition, epoch, reading: owned.reading, high_watermark };
        // Once any records are dropped, later ones of that stream would follow a gap.
        self.wants_new_stream |= self.paused.contains(&origin.partition);
        if owned.wants(&origin) && !self.wants_new_stream {
            self.chunks.push_back(Chunk { origin, pieces: pieces.into(), next });
            self.wake_application();
        }
    }

    fn assigned(&mut self, positions: Vec<v1::Position>) {
        let (mut gained, is_member) = (Vec::new(), self.is_member());
        let seen_revoked: BTreeSet<_> = self.to_release.iter().map(|seen| seen.partition.clone()).collect();
        for claim in positions.into_iter().map(Claim::from) {
            self.released.remove(&claim.partition);
            match self.owned.get_mut(&claim.partition) {
                // A resumed stream names what the consumer has already.
                Some(owned) if owned.position >= 0 && (owned.epoch == claim.epoch || !is_member) => {
                    owned.epoch = claim.epoch;
                    if std::mem::take(&mut owned.is_revoked) && seen_revoked.contains(&claim.partition) {
                        gained.push(owned.claim(&claim.partition, owned.position));
                    }
                }
                // The answer to a seek went down with the old stream.
                Some(_) => self.reposition(&claim),
                None => {
                    self.serial += 1;
                    self.owned.insert(claim.partition.clone(), Owned::new(&claim, self.serial));
                    gained.push(claim);
                }
            }
        }
        self.prune();
        if !gained.is_empty() {
            self.announce(Ok(Event::Assigned(gained)));
        }
    }

    fn reposition(&mut self, claim: &Claim) {
        if let Some(owned) = self.owned.get_mut(&claim.partition) {
            self.serial += 1;
            *owned = Owned::new(claim, self.serial);
            self.has_moved = true;
            self.wake_application();
        }
    }

    fn revoke(&mut self, claims: Vec<v1::Claim>) {
        let (mut revoked, mut gone) = (Vec::new(), Vec::new());
        for v1::Claim { topic, partition, epoch } in claims {
            let claim = Claim { partition: TopicPartition::new(topic, partition), epoch, offset: -1 };
            if self.owned.get(&claim.partition).is_some_and(|owned| owned.epoch != epoch) {
                self.reposition(&claim);
            }
            match self.owned.get_mut(&claim.partition) {
                Some(owned) if owned.is_revoked => {}
                Some(owned) => {
                    owned.is_revoked = true;
                    revoked.push(claim);
                }
                None => gone.push(
                    self.released
                        .remove(&claim.partition)
                        .filter(|last| last.epoch == epoch)
                        .unwrap_or(claim),
                ),
            }
        }
        self.prune();
        self.send_release(gone);
        if !revoked.is_empty() {
            self.announce(Ok(Event::Revoked(revoked)));
        }
    }

    fn lose(&mut self, is_lost: impl Fn(&TopicPartition) -> bool) {
        let lost = self.owned.extract_if(.., |partition, _| is_lost(partition));
        let lost: Vec<_> =
            lost.map(|(partition, owned)| owned.claim(&partition, owned.acknowledged())).collect();
        if !lost.is_empty() {
            self.prune();
            self.announce(Ok(Event::Lost(lost)));
        }
    }

    fn answer(&mut self, id: u64, sought: Vec<Claim>, refused: Vec<v1::PartitionFault>) {
        let Some(Pending { request, reply, is_repeat, .. }) = self.pending.remove(&id) else { return };
        let (asked, claims) = match request {
            Request::Commit(commit) => {
                (commit.positions.len(), commit.positions.into_iter().map(Claim::from).collect())
            }
            _ => (sought.len() + refused.len(), sought),
        };
        // The partitions that were not refused have taken effect.
        let is_unknown = is_repeat || refused.len() < asked;
        let outcome = refused.into_iter().next().map(Error::from).map_or(Ok(claims), |error| {
            let is_unknown = is_unknown || error.is_outcome_unknown();
            Err(error.unknown_outcome(is_unknown))
        });
        self.effects.replies.push((reply, outcome));
    }

    /// The stream is over: replaced on purpose if there is no error.
    pub fn closed(&mut self, error: Option<Error>, now: Instant) {
        self.pending.values_mut().for_each(|pending| pending.is_repeat = true);
        let Some(error) = error else { return };
        if error.is(ErrorReason::MemberLost) && self.is_member() {
            self.lose(|_| true);
        }
        // Only this consumer has its token, so it can only have been replaced by an attempt that it gave up.
        if error.is_retriable() || error.is(ErrorReason::StreamReplaced) {
            let tell_at = self.outage.take().map_or(now + self.timeout, |(_, at)| at);
            self.outage = Some((error.retriable(true).unknown_outcome(false), tell_at));
        } else {
            self.end(Err(error));
        }
    }

    /// The cluster has ended the stream without an error. Returns whether that was asked for.
    pub fn left(&mut self) -> bool {
        let was_asked = self.leaving.as_ref().is_some_and(|leaving| leaving.is_sent);
        if was_asked {
            self.end(self.final_commit());
        }
        was_asked
    }

    fn final_commit(&self) -> Result<()> {
        if self.has_unseen_loss() && !self.start.manual_commit { Err(lost()) } else { Ok(()) }
    }

    /// A member that has not heard from the cluster for a session must assume that it has been replaced.
    pub(super) fn check_session(&mut self, now: Instant) {
        if !self.owned.is_empty() && self.session_timeout.is_some_and(|timeout| now > self.heard + timeout) {
            self.lose(|_| true);
            self.wants_new_stream = true;
            self.effects.wakes_driver = true;
        }
    }

    /// Gives up on whatever has waited too long.
    pub fn tick(&mut self, now: Instant) {
        self.check_session(now);
        let silence = || Error::new(ErrorKind::Connection, "the cluster has not answered");
        let overdue = self.outage.as_ref().map_or_else(silence, |(error, _)| error.clone());
        for (_, pending) in self.pending.extract_if(.., |_, pending| pending.deadline <= now) {
            self.effects.replies.push((pending.reply, Err(overdue.clone().unknown_outcome(true))));
        }
        if self.leaving.as_ref().is_some_and(|leaving| leaving.deadline <= now) {
            self.end(Err(overdue.unknown_outcome(true)));
        } else if self.leaving.is_some() && self.outage.is_some() && !self.may_connect() {
            self.end(self.final_commit());
        } else if self.starting.is_some() && now >= self.heard + self.timeout {
            self.end(Err(overdue));
        } else if let Some((_, tell_at)) = self.outage.as_mut().filter(|(_, at)| *at <= now) {
            *tell_at = now + self.timeout;
            if !self.has_unseen_loss() && !self.changes.iter().any(Result::is_err) {
                self.announce(Err(overdue));
            }
        }
    }

    pub fn end(&mut self, outcome: Result<()>) {
        if self.ended.is_some() {
            return;
        }
        let error = outcome.clone().err().unwrap_or_else(|| Error::closed("consumer"));
        for pending in std::mem::take(&mut self.pending).into_values() {
            self.effects.replies.push((pending.reply, Err(error.clone().unknown_outcome(true))));
        }
        let waiting =
            self.starting.take().into_iter().chain(self.leaving.take().and_then(|leaving| leaving.reply));
        self.effects.replies.extend(waiting.map(|reply| (reply, outcome.clone().map(|()| Vec::new()))));
        self.lose(|_| true);
        self.ended = Some(error.retriable(false));
        self.wake_application();
    }
}
