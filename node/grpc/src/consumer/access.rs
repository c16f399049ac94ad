//! What a consumer's client may read. It needs Read on its group and on every topic that it is given, by name or
//! by pattern, at the start and for as long as it runs.

use loglane_broker::consume::{Chosen, Consumer, Event, Interest, Mark, Request, Source, Start};
use loglane_guard::Caller;
use loglane_proto::v1::Error;
use loglane_state::access::Operation::Read;
use loglane_state::access::Resource::{Group, Topic};

use crate::error::Reported;

pub(super) struct Permit {
    caller: Caller,
    group: Option<String>,
    /// The caller's standing at the last check of the group.
    standing: Option<u64>,
}

impl Permit {
    pub fn for_group(caller: Caller, group: Option<String>) -> Result<Self, Error> {
        let permit = Self { standing: caller.standing(), caller, group };
        permit.check_group().map(|()| permit)
    }

    pub fn new(caller: Caller, start: &Start) -> Result<Self, Error> {
        let permit = Self::for_group(caller, start.group.clone())?;
        permit.check_marks(&start.acknowledged)?;
        match &start.source {
            Source::Member(interest) => permit.check_interest(interest),
            Source::Manual(chosen) => permit.check_chosen(chosen),
        }
        .map(|()| permit)
    }

    /// Checks the group and what the consumer `owns` again, if the ACLs have changed.
    pub fn renew(&mut self, owns: impl FnOnce() -> Vec<Mark>) -> Result<(), Error> {
        let standing = self.caller.standing();
        if std::mem::replace(&mut self.standing, standing) == standing {
            return Ok(());
        }
        self.check_group()?;
        self.check_marks(&owns())
    }

    /// Other requests act only on partitions that the consumer has been given.
    pub fn check_request(&self, request: &Request) -> Result<(), Error> {
        match request {
            Request::Subscribe(interest) => self.check_interest(interest),
            Request::Assign(chosen) => self.check_chosen(chosen),
            Request::Commit { marks, .. } | Request::Release { marks, .. } => self.check_marks(marks),
            _ => Ok(()),
        }
    }

    /// A client that reads no events could otherwise seek in what a pattern has brought it.
    pub fn check_gained(&self, consumer: &mut Consumer) -> Result<(), Error> {
        consumer.take_gained().iter().try_for_each(|topic| self.caller.check_unnamed(Read, topic)).reported()
    }

    pub fn check_event(&self, event: &Event) -> Result<(), Error> {
        match event {
            Event::Records(deliveries) => self.check_marks(deliveries.iter().map(|it| &it.next)),
            Event::Assigned(marks) | Event::Sought { marks, .. } => self.check_marks(marks),
            Event::Halted(halt) => self.check_marks([&halt.mark]),
            Event::PlanRequest(plan) => self.check_topics(plan.topics.keys()),
            _ => Ok(()),
        }
    }

    pub fn check_marks<'a>(&self, marks: impl IntoIterator<Item = &'a Mark>) -> Result<(), Error> {
        self.check_topics(marks.into_iter().map(|mark| &mark.topic))
    }

    fn check_interest(&self, interest: &Interest) -> Result<(), Error> {
        interest.topics.iter().try_for_each(|topic| self.caller.check(Read, Topic(topic))).reported()
    }

    fn check_chosen(&self, chosen: &[Chosen]) -> Result<(), Error> {
        chosen.iter().try_for_each(|it| self.caller.check(Read, Topic(&it.partitions.topic))).reported()
    }

    fn check_group(&self) -> Result<(), Error> {
        self.group.iter().try_for_each(|group| self.caller.check(Read, Group(group))).reported()
    }

    /// Partitions come topic by topic, so each run is checked once.
    fn check_topics<'a>(&self, topics: impl Iterator<Item = &'a String>) -> Result<(), Error> {
        let mut last = None;
        let mut firsts = topics.filter(|topic| last.replace(*topic) != Some(*topic));
        firsts.try_for_each(|topic| self.caller.check_unnamed(Read, topic)).reported()
    }
}
