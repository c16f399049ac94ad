//! A stream's first request: it joins, takes over a static member's place, or resumes a member.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loglane_assignors::Assignor;
use loglane_coordination::codec::MAX_STRING_BYTES;

use super::{Attach, Attached, Caller, Interest, StreamDetails};
use crate::consumer::Group;
use crate::consumer::heartbeat::{Admission, sorted_names};
use crate::consumer::member::Member;
use crate::consumer::messages::AWAY;
use crate::consumer::record::Details;
use crate::context::Config;
use crate::error::Error;
use crate::history::Cause;
use crate::step::Step;

impl Interest {
    /// The member's details with this subscription.
    pub(super) fn applied_to(&self, old: Details, config: &Config) -> Result<Details, Error> {
        let text = |text: &str| (!text.is_empty()).then(|| Arc::from(text));
        let assignor = Assignor::from_name(&self.assignor).filter(|it| config.assignors.contains(it));
        if assignor.is_none() && !self.assignor.is_empty() {
            return Err(Error::UnsupportedAssignor);
        }
        if self.topics.iter().any(|name| name.len() > MAX_STRING_BYTES) {
            return Err(Error::NameTooLong);
        }
        let stream = StreamDetails {
            custom_assignor: text(&self.custom_assignor),
            // A slice would keep the whole request alive.
            user_data: Bytes::copy_from_slice(&self.user_data),
            ..old.stream.unwrap_or_default()
        };
        let topics = sorted_names(&Vec::from_iter(self.topics.iter().map(String::as_str)));
        Ok(Details { topics, regex: text(&self.pattern), assignor, stream: Some(stream), ..old })
    }
}

impl Attach {
    fn details(&self, predecessor: Arc<str>, config: &Config) -> Result<Details, Error> {
        let millis = |ms: u32| Duration::from_millis(ms.into());
        let session_timeout = self.session_timeout_ms.map(millis);
        let allowed = config.min_session_timeout..=config.max_session_timeout;
        if session_timeout.is_some_and(|it| !allowed.contains(&it)) {
            return Err(Error::InvalidSessionTimeout);
        }
        let processing_timeout = millis(self.processing_timeout_ms);
        let stream = StreamDetails { session_timeout, processing_timeout, predecessor, ..Default::default() };
        let details = Details {
            instance_id: self.instance_id.as_deref().map(Arc::from),
            client_id: self.client_id.as_str().into(),
            client_host: self.client_host.as_str().into(),
            rebalance_timeout: millis(self.revoke_timeout_ms),
            stream: Some(stream),
            ..Details::default()
        };
        self.interest.applied_to(details, config)
    }
}

impl Group {
    pub fn check_attach(&self, attach: &Attach, step: &Step<'_>) -> Result<Admission, Error> {
        let live = |id| self.members.get(id).filter(|it| it.is_stream() && it.current.epoch != AWAY);
        let same = live(&attach.member_id).or(live(&attach.resume));
        let place = match same {
            Some(member) if member.details.instance_id.as_deref() != attach.instance_id.as_deref() => {
                return Err(Error::InvalidHeartbeat("the resumed member has another instance id"));
            }
            Some(member) => Some(member),
            None if self.members.get(&attach.member_id).is_some() => return Err(Error::UnknownMember),
            None => self.static_place(attach)?,
        };
        let predecessor = same.and_then(|it| Some(it.details.stream.as_ref()?.predecessor.clone()));
        let predecessor = predecessor.unwrap_or_else(|| attach.resume.as_str().into());
        let admission = Admission {
            id: same.map_or_else(|| attach.member_id.as_str().into(), |member| member.id.clone()),
            place: place.map(|member| member.id.clone()),
            details: Some(attach.details(predecessor, step.cx.config)?),
        };
        self.check_room(&admission, step)?;
        Ok(admission)
    }

    /// The member that a new one with an instance id takes over from.
    fn static_place(&self, attach: &Attach) -> Result<Option<&Member>, Error> {
        let Some(holder) = attach.instance_id.as_deref().and_then(|it| self.members.by_instance(it)) else {
            return Ok(None);
        };
        match &holder.details.stream {
            _ if holder.current.epoch == AWAY || holder.details.classic.is_some() => Ok(Some(holder)),
            // A process that has been replaced must not take its place back by reconnecting. But the
            // holder may be its own last try, whose answer it never got.
            Some(stream) if attach.resume.is_empty() || *stream.predecessor == *attach.resume => {
                Ok(Some(holder))
            }
            Some(_) => Err(Error::FencedInstance),
            None => Err(Error::UnreleasedInstance),
        }
    }

    pub fn attach(&mut self, admission: Admission, attach: &Attach, step: &mut Step<'_>) -> Attached {
        let id = admission.id.clone();
        let is_new_process = admission.place.as_ref() != Some(&id);
        let follows_other_kind =
            admission.place.as_ref().is_some_and(|it| !self.members.present(it).is_stream());
        self.admit(admission, is_new_process, step);
        if follows_other_kind {
            // Kafka's members keep no count of turns, so what it inherits gets a group epoch of its own.
            let since = self.epoch.saturating_add(1);
            self.members.present(&id).current.assigned.values_mut().for_each(|it| *it = since);
            self.epoch = since;
            self.next_epoch(Cause::Rejoined(id.clone()), step);
        }
        self.acknowledge(&id, &attach.acknowledged, step);
        let member = self.members.present(&id);
        (member.current.stream.id, member.feed.is_detached) = (attach.stream, false);
        member.feed.announce(step);
        if is_new_process {
            // What it gains under the present target must have a lower epoch than under the next.
            member.current.epoch = self.assignment_epoch;
            let inherited: Vec<_> = member.current.assigned.keys().copied().collect();
            inherited.into_iter().for_each(|partition| member.current.renew_ownership(partition));
        }
        member.store_current(&self.id, step);
        if is_new_process {
            self.update_target(step);
            self.move_stream(&id, Some(Vec::new()), step);
        }
        self.advance_streams(step);

        let member = self.members.present(&id);
        member.renew_session(&self.id, &mut self.timers, step);
        Attached {
            caller: Caller {
                member_id: id.to_string(),
                instance_id: attach.instance_id.clone(),
                stream: Some(attach.stream),
            },
            session_timeout_ms: super::millis_until(member.session_ends, step),
            holdings: self.holdings(&id, step),
        }
    }
}
