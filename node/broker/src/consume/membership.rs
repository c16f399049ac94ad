//! A member's side of its group: joining, following what it holds, and giving partitions up.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use loglane_groups::consumer::stream::{Attach, Holding, Holdings, Update, is_same_tenure};
use loglane_records::NodeId;
use tokio::time::Instant;
use uuid::Uuid;

use super::consumer::BEAT;
use super::desk::{Call, Question, USUAL_SESSION_TIMEOUT, coordinator_patience};
use super::link::Link;
use super::track::{Key, Phase, Track, topic_id};
use super::{Consumer, Event, Fault, FaultKind, Interest, Loss, Mark, Start};

#[derive(Default)]
pub(super) struct Membership {
    /// The revocation that the client has been told of, with the partitions that it has yet to release.
    revocation: Option<(u32, usize)>,
    /// The group epoch of the plan that the client has been asked for.
    pub plan_asked: Option<i32>,
    /// Until then, having nothing outstanding says nothing: the records of an earlier stream may be on
    /// their way again, and its processing timeout must run on.
    settles_at: Option<Instant>,
    /// When to report all acknowledgements again, in case a new coordinator has taken over.
    full_report_at: Option<Instant>,
    /// Whether it has a partition whose start depends on a transaction that is still open.
    awaits_stable_offset: bool,
}

impl Consumer {
    /// Returns the member's id and its coordinator.
    pub(super) async fn join(
        &mut self,
        start: &Start,
        interest: &Interest,
    ) -> Result<(String, NodeId), Fault> {
        let group =
            start.group.clone().ok_or_else(|| Fault::invalid("group", "a subscription needs a group"))?;
        let prefix = if start.client_id.is_empty() { "grpc" } else { &start.client_id };
        let attach = Attach {
            member_id: format!("{prefix}-{}", Uuid::new_v4()),
            resume: start.resume.clone(),
            stream: self.nonce,
            instance_id: start.instance_id.clone(),
            client_id: start.client_id.clone(),
            client_host: start.client_host.clone(),
            interest: interest.clone(),
            session_timeout_ms: self.options.session_timeout_ms,
            processing_timeout_ms: self.options.processing_timeout_ms,
            revoke_timeout_ms: self.options.revoke_timeout_ms,
            acknowledged: start.acknowledged.clone(),
        };
        let call = Call { group: group.clone(), caller: None, question: Some(Question::Attach(attach)) };
        let patience = coordinator_patience(self.session_timeout.max(USUAL_SESSION_TIMEOUT));
        let answer = self.broker.ask_coordinator(call, patience).await?;
        let attached = answer.attached.unwrap_or_default();
        let id = attached.caller.member_id.clone();
        self.session_timeout = Duration::from_millis(attached.session_timeout_ms.into());
        let patience = coordinator_patience(self.session_timeout);
        self.link = Some(Link::new(self.broker.clone(), group, Some(attached.caller), patience));
        self.beat_at = Instant::now() + BEAT.min(self.session_timeout / 4);
        self.membership.settles_at = Some(Instant::now() + BEAT / 2);
        for holding in &attached.holdings.revoking {
            self.tracks.entry(key_of(holding)).or_insert(track_of(holding)).is_told = true;
        }
        self.hold(attached.holdings);
        Ok((id, NodeId(answer.node)))
    }

    /// Brings the partitions in line with what the coordinator says.
    pub(super) fn hold(&mut self, holdings: Holdings) {
        if self.is_ending {
            return;
        }
        for holding in holdings.assigned.iter().chain(&holdings.revoking) {
            self.follow_seek(holding);
        }
        let (mut kept, mut gained) = (BTreeSet::new(), Vec::new());
        self.membership.awaits_stable_offset = false;
        for holding in &holdings.assigned {
            let key = key_of(holding);
            if self.tracks.get(&key).is_none_or(|track| track.epoch != holding.epoch) {
                self.drop_track(&key);
                if holding.is_unstable {
                    self.membership.awaits_stable_offset = true;
                    self.report_soon();
                    continue;
                }
                self.tracks.insert(key.clone(), track_of(holding));
                gained.push(key.clone());
            }
            kept.insert(key);
        }
        self.gained.extend(gained.iter().map(|key| key.topic.clone()));
        self.begin(gained);
        match holdings.revocation {
            Some(number) if self.membership.revocation.is_none_or(|(known, _)| known != number) => {
                self.revoke(number, &kept, holdings.revoke_timeout_ms);
            }
            _ => {}
        }
        let epoch = holdings.plan_request.as_ref().map(|request| request.epoch);
        if let Some(request) = holdings.plan_request.filter(|_| self.membership.plan_asked != epoch) {
            self.emit(Event::PlanRequest(request));
        }
        self.membership.plan_asked = epoch;
    }

    fn follow_seek(&mut self, holding: &Holding) {
        if let Some(track) = self.tracks.get_mut(&key_of(holding))
            && track.epoch != holding.epoch
            && is_same_tenure(track.epoch, holding.epoch)
        {
            self.outstanding -= track.write_off();
            (track.epoch, track.position) = (holding.epoch, holding.position);
            (track.acknowledged, track.committed) = (None, holding.committed);
            self.reread(&key_of(holding));
        }
    }

    fn revoke(&mut self, number: u32, kept: &BTreeSet<Key>, timeout_ms: u32) {
        let mut claims = Vec::new();
        for key in Vec::from_iter(self.tracks.keys().filter(|key| !kept.contains(key)).cloned()) {
            match &self.tracks[&key] {
                track if track.is_told => {
                    claims.push(track.mark(&key));
                    self.set_phase(&key, Phase::Revoking);
                }
                _ => self.drop_track(&key),
            }
        }
        self.membership.revocation = Some((number, claims.len()));
        if claims.is_empty() {
            self.confirm_release(number);
        } else {
            self.emit(Event::Revoke { claims, timeout_ms });
        }
    }

    /// A claim that is not being revoked is one that the client has released before.
    pub(super) fn release(&mut self, claims: &[Mark], marks: Vec<Mark>) {
        if !self.is_member() {
            return;
        }
        self.acknowledge(&marks);
        self.add_commits(marks);
        for claim in claims {
            let key = Key::of(claim);
            let is_due =
                |track: &Track| track.phase == Phase::Revoking && is_same_tenure(track.epoch, claim.epoch);
            if self.tracks.get(&key).is_some_and(is_due)
                && let Some((number, left)) = self.membership.revocation
            {
                self.hand_back(&key);
                self.membership.revocation = Some((number, left - 1));
                if left == 1 {
                    self.confirm_release(number);
                }
            }
        }
    }

    fn confirm_release(&mut self, number: u32) {
        self.link.iter_mut().for_each(|link| link.for_ending().update.released = Some(number));
    }

    /// Adds the member's progress to an update that is about to be sent.
    pub(super) fn report(&mut self, update: &mut Update) {
        let (now, fresh) = (Instant::now(), mem::take(&mut self.unreported));
        update.acknowledged =
            if update.exit.is_some() || self.membership.full_report_at.is_none_or(|at| at <= now) {
                self.membership.full_report_at = Some(now + BEAT / 2);
                self.tracks.iter().filter_map(|(key, track)| track.uncommitted(key)).collect()
            } else {
                fresh.iter().filter_map(|key| self.tracks.get(key)?.uncommitted(key)).collect()
            };
        update.wants_holdings |= self.membership.awaits_stable_offset;
        let is_busy = self.outstanding.records > 0;
        self.membership.settles_at.take_if(|at| is_busy || *at <= now || update.exit.is_some());
        update.is_busy = self.membership.settles_at.is_none().then_some(is_busy);
    }

    pub(super) fn lose(&mut self, loss: Loss) {
        let told = self.tracks.iter().filter(|(_, track)| track.is_told);
        self.emit(Event::Lost { claims: told.map(|(key, track)| track.mark(key)).collect(), loss });
        let why = match loss {
            Loss::Replaced => {
                let message = "another process has started with this instance id";
                return self.end(Err(Fault::new(FaultKind::InstanceFenced, message)));
            }
            Loss::Unknown => "it is no longer in its group",
            Loss::SessionTimeout => "it was silent for its session timeout",
            Loss::ProcessingTimeout => "it acknowledged nothing within max_poll_interval_ms",
            Loss::RevokeTimeout => "it did not answer within revoke_timeout_ms",
            Loss::Evicted => "an operator has evicted it",
            Loss::Seek => "an operator has moved the group's offsets",
        };
        self.end(Err(Fault::new(
            FaultKind::MemberLost,
            format!("the consumer has lost its partitions: {why}"),
        )));
    }
}

fn key_of(holding: &Holding) -> Key {
    Key { topic: holding.topic.as_str().into(), index: holding.partition }
}

fn track_of(holding: &Holding) -> Track {
    let mut track = Track::new(topic_id(&holding.topic_id), holding.epoch);
    (track.position, track.acknowledged, track.committed) =
        (holding.position, holding.position, holding.committed);
    track
}
