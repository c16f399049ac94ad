//! Finding where to read a partition: when it is gained or chosen, at a seek, and when it is out of range.
//!
//! A move asks the leaders, has a member's coordinator store the outcome, and then tells the client. A later
//! move of a partition overrides an earlier one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use loglane_records::TopicId;
use loglane_state::Topic;
use tokio::time::{Instant, sleep};

use super::desk::{Awaited, Question};
use super::link::Errand;
use super::track::{Key, Phase, Track};
use super::{Chosen, Consumer, Event, Fault, FaultKind, Mark, PartitionFault, Reset, Share, Target};
use crate::fetch::Isolation;
use crate::{Broker, insight};

const MAX_REFUSALS: usize = 1024;

/// A topic that was created through another node a moment ago is known here within this time.
const METADATA_PATIENCE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Move {
    number: u64,
    purpose: Purpose,
    to: Target,
    /// `None` if the partition's leader did not say.
    offsets: Vec<(Key, Option<i64>)>,
    refused: Vec<PartitionFault>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// The partition has no position yet.
    Begin,
    /// Its position is outside the log.
    Reset,
    /// The client's seek with this id.
    Seek(u64),
}

pub(super) enum Placed {
    Found(Move),
    /// The group's offsets, for the partitions that wait under this number.
    Committed(u64, Result<Vec<Mark>, Fault>),
}

impl Consumer {
    /// Starts on partitions that the consumer has gained, at their position or else by the reset policy.
    pub(super) fn begin(&mut self, keys: Vec<Key>) {
        let (placed, unplaced): (Vec<_>, Vec<_>) =
            keys.into_iter().partition(|key| self.tracks[key].position.is_some());
        placed.iter().for_each(|key| self.set_phase(key, Phase::Reading));
        self.announce(&placed);
        let Some(target) = self.reset_target() else {
            self.announce(&unplaced);
            let fault =
                Fault::new(FaultKind::NoOffset, "the partition has no offset, and the reset policy is none");
            return unplaced.iter().for_each(|key| self.halt(key, None, fault.clone()));
        };
        self.start_move(unplaced, target, Purpose::Begin, Vec::new());
    }

    pub(super) fn reset(&mut self, keys: Vec<Key>) {
        let Some(target) = self.reset_target() else {
            let fault = Fault::new(
                FaultKind::OutOfRange,
                "the offset is outside the log, and the reset policy is none",
            );
            return keys.iter().for_each(|key| self.halt(key, None, fault.clone()));
        };
        self.start_move(keys, target, Purpose::Reset, Vec::new());
    }

    fn reset_target(&self) -> Option<Target> {
        match self.options.reset {
            Reset::Earliest => Some(Target::Earliest),
            Reset::Latest => Some(Target::FromEnd(0)),
            Reset::None => None,
        }
    }

    fn announce(&mut self, keys: &[Key]) {
        let mut marks = Vec::new();
        for key in keys {
            if let Some(track) = self.tracks.get_mut(key).filter(|track| !track.is_announced) {
                (track.is_announced, track.is_told) = (true, true);
                marks.push(track.mark(key));
            }
        }
        if !marks.is_empty() {
            self.emit(Event::Assigned(marks));
        }
    }

    pub(super) fn seek(&mut self, id: u64, shares: &[Share], to: Target) {
        let is_owned = |key: &Key| self.tracks.get(key).is_some_and(|track| track.phase != Phase::Revoking);
        let named = match shares {
            [] => self.tracks.keys().filter(|key| is_owned(key)).cloned().collect(),
            _ => self.named(shares),
        };
        let (keys, foreign): (Vec<_>, Vec<_>) = named.into_iter().partition(is_owned);
        // A request can name far more than an answer has room for.
        let refused =
            foreign.iter().take(MAX_REFUSALS).map(|key| Fault::not_owner().at(key.mark(0, -1))).collect();
        self.is_seeking = true;
        self.start_move(keys, to, Purpose::Seek(id), refused);
    }

    fn start_move(&mut self, keys: Vec<Key>, to: Target, purpose: Purpose, refused: Vec<PartitionFault>) {
        if keys.is_empty() && !matches!(purpose, Purpose::Seek(_)) {
            return;
        }
        let number = self.wait_for_move(&keys);
        let places: Vec<_> = keys.iter().map(|key| (self.tracks[key].topic, key.index)).collect();
        let (broker, isolation) = (self.broker.clone(), self.options.isolation);
        self.placings.push(Box::pin(async move {
            let offsets = keys.into_iter().zip(broker.find_offsets(&places, to, isolation).await).collect();
            Placed::Found(Move { number, purpose, to, offsets, refused })
        }));
    }

    fn wait_for_move(&mut self, keys: &[Key]) -> u64 {
        self.counter += 1;
        keys.iter().for_each(|key| self.set_phase(key, Phase::Moving(self.counter)));
        self.counter
    }

    /// Leaves out the partitions that have gone, or have been moved again.
    fn prune(&self, moving: &mut Move) {
        let (phase, is_seek) = (Phase::Moving(moving.number), matches!(moving.purpose, Purpose::Seek(_)));
        let gone =
            moving.offsets.extract_if(.., |(key, _)| self.tracks.get(key).is_none_or(|it| it.phase != phase));
        moving
            .refused
            .extend(gone.filter(|_| is_seek).map(|(key, _)| Fault::not_owner().at(key.mark(0, -1))));
    }

    pub(super) fn placed(&mut self, placed: Placed) {
        let mut moving = match placed {
            Placed::Found(moving) => moving,
            Placed::Committed(number, Ok(offsets)) => return self.begin_at_committed(number, &offsets),
            Placed::Committed(_, Err(fault)) => return self.end(Err(fault)),
        };
        self.prune(&mut moving);
        let missed =
            Vec::from_iter(moving.offsets.extract_if(.., |(_, offset)| offset.is_none()).map(|(key, _)| key));
        if let Purpose::Seek(_) = moving.purpose {
            let fault = Fault::new(FaultKind::NoLeader, "the partition has no leader at the moment");
            moving.refused.extend(missed.iter().map(|key| fault.clone().at(self.tracks[key].mark(key))));
            self.begin(missed);
        } else {
            self.start_move(missed, moving.to, moving.purpose, Vec::new());
        }
        // The start of a log is found again at any time, and the end is not.
        let must_store = (moving.purpose, moving.to) != (Purpose::Begin, Target::Earliest);
        match &mut self.link {
            Some(link) if link.is_member() && must_store && !moving.offsets.is_empty() => {
                link.push(Errand { moving: Some(moving), ..Errand::default() });
            }
            _ => self.finish_local_move(moving),
        }
    }

    /// What to ask of the coordinator, under the epochs of this moment.
    pub(super) fn seeks_of(&self, moving: &mut Move) -> Vec<Mark> {
        self.prune(moving);
        moving
            .offsets
            .iter()
            .filter_map(|(key, offset)| Some(key.mark(self.tracks[key].epoch, (*offset)?)))
            .collect()
    }

    /// The coordinator has answered `seeks`, and its holdings have been followed.
    pub(super) fn finish_stored_move(&mut self, mut moving: Move, seeks: &[Mark]) {
        let (mut moved, mut unmoved) = (Vec::new(), Vec::new());
        for (key, seek) in seeks.iter().map(|seek| (Key::of(seek), seek)) {
            match self.tracks.get(&key) {
                Some(track) if track.epoch != seek.epoch => moved.push(key),
                track => {
                    moving.refused.push(Fault::not_owner().at(seek.clone()));
                    unmoved.extend(track.filter(|it| it.phase == Phase::Moving(moving.number)).map(|_| key));
                }
            }
        }
        self.begin(unmoved);
        self.finish_move(moving, &moved);
    }

    fn finish_local_move(&mut self, moving: Move) {
        let is_latest = moving.to == Target::FromEnd(0) && moving.purpose == Purpose::Begin;
        // Only this stream knows that a seek may lower the committed offset, and it may be replaced soon.
        let commits_seek = matches!(moving.purpose, Purpose::Seek(_)) && self.options.auto_commit.is_some();
        for (key, offset) in &moving.offsets {
            let track = self.tracks.get_mut(key).expect("the move has been pruned");
            self.outstanding -= track.write_off();
            track.position = *offset;
            track.acknowledged = offset.filter(|_| commits_seek || (is_latest && !track.may_rewind));
            if moving.purpose != Purpose::Begin {
                self.counter += 1;
                (track.epoch, track.committed, track.may_rewind) = (self.counter.cast_signed(), None, true);
            }
        }
        if is_latest || commits_seek {
            self.commit_automatically();
        }
        let moved = Vec::from_iter(moving.offsets.iter().map(|(key, _)| key.clone()));
        self.finish_move(moving, &moved);
    }

    fn finish_move(&mut self, Move { number, purpose, refused, .. }: Move, moved: &[Key]) {
        let waited = Vec::from_iter(
            moved.iter().filter(|key| self.tracks[key].phase == Phase::Moving(number)).cloned(),
        );
        self.begin(waited);
        let marks: Vec<_> = moved.iter().map(|key| self.tracks[key].mark(key)).collect();
        match purpose {
            Purpose::Seek(id) => {
                self.is_seeking = false;
                self.emit(Event::Sought { id, marks, refused });
            }
            Purpose::Reset if !marks.is_empty() => {
                self.emit(Event::Sought { id: 0, marks, refused: Vec::new() })
            }
            Purpose::Reset | Purpose::Begin => {}
        }
        self.report_soon();
    }

    /// Replaces the partitions of a consumer that is no member. `field` names `chosen` in the request.
    pub(super) async fn assign(
        &mut self,
        field: &str,
        chosen: &[Chosen],
        acknowledged: &[Mark],
    ) -> Result<(), Fault> {
        let wanted = self.broker.resolve(field, chosen).await?;
        let goes = |key: &Key, track: &Track| {
            wanted.get(key).is_none_or(|(topic, from)| *topic != track.topic || from.is_some())
        };
        for key in Vec::from_iter(
            self.tracks.iter().filter(|(key, track)| goes(key, track)).map(|(key, _)| key.clone()),
        ) {
            self.hand_back(&key);
        }
        let acknowledged: BTreeMap<_, _> = acknowledged.iter().map(|mark| (Key::of(mark), mark)).collect();
        let (mut ready, mut unknown, mut by_target) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        // The epochs of an earlier stream go on, and must not come up again.
        let used = acknowledged.values().filter_map(|mark| u64::try_from(mark.epoch).ok());
        self.counter = used.fold(self.counter, u64::max) + 1;
        for (key, (topic, from)) in wanted {
            if self.tracks.contains_key(&key) {
                continue;
            }
            let earlier = acknowledged.get(&key);
            let mut track = Track::new(topic, earlier.map_or(self.counter.cast_signed(), |mark| mark.epoch));
            track.position = earlier.map(|mark| mark.offset);
            (track.acknowledged, track.may_rewind) =
                (track.position, track.position.is_none() && from.is_some());
            match from {
                _ if track.position.is_some() => ready.push(key.clone()),
                Some(target) => by_target.entry(target).or_default().push(key.clone()),
                None if self.link.is_some() => unknown.push(key.clone()),
                None => ready.push(key.clone()),
            }
            self.tracks.insert(key, track);
        }
        self.begin(ready);
        by_target
            .into_iter()
            .for_each(|(target, keys)| self.start_move(keys, target, Purpose::Begin, Vec::new()));
        if let Some(link) = self.link.as_ref().filter(|_| !unknown.is_empty()) {
            let partitions = unknown.iter().map(|key| key.mark(0, 0)).collect();
            let offsets = link.ask(Question::Offsets(Awaited { partitions }));
            let number = self.wait_for_move(&unknown);
            self.placings
                .push(Box::pin(async move { Placed::Committed(number, offsets.await.map(|it| it.offsets)) }));
        }
        Ok(())
    }

    fn begin_at_committed(&mut self, number: u64, offsets: &[Mark]) {
        let waits = |track: &Track| track.phase == Phase::Moving(number);
        for mark in offsets {
            if let Some(track) = self.tracks.get_mut(&Key::of(mark)).filter(|track| waits(track)) {
                (track.position, track.committed) = (Some(mark.offset), Some(mark.offset));
            }
        }
        self.begin(
            self.tracks.iter().filter(|(_, track)| waits(track)).map(|(key, _)| key.clone()).collect(),
        );
    }
}

impl Broker {
    /// Each chosen partition, with its topic and where it is to start.
    async fn resolve(
        &self,
        field: &str,
        chosen: &[Chosen],
    ) -> Result<BTreeMap<Key, (TopicId, Option<Target>)>, Fault> {
        let deadline = Instant::now() + METADATA_PATIENCE;
        let (mut wanted, mut whole) = (BTreeMap::new(), HashSet::new());
        for (place, Chosen { partitions: share, from }) in chosen.iter().enumerate().rev() {
            let is_complete =
                |topic: Arc<Topic>| share.partitions.iter().all(|&it| topic.partition(it).is_some());
            self.until_or(deadline, || self.topic(&share.topic).is_some_and(is_complete)).await;
            let unknown =
                |kind, message| Fault::new(kind, message).in_field(format_args!("{field}.topics[{place}]"));
            let topic = self.topic(&share.topic);
            let topic = topic.ok_or_else(|| {
                unknown(FaultKind::UnknownTopic, format!("there is no topic {:?}", share.topic))
            })?;
            let all = if share.partitions.is_empty() && whole.insert(topic.id) {
                topic.lanes.len() as i32
            } else {
                0
            };
            for index in share.partitions.iter().copied().chain(0..all) {
                let missing = || {
                    unknown(
                        FaultKind::UnknownPartition,
                        format!("{:?} has no partition {index}", share.topic),
                    )
                };
                topic.partition(index).ok_or_else(missing)?;
                wanted.entry(Key { topic: topic.name.clone(), index }).or_insert((topic.id, *from));
            }
        }
        Ok(wanted)
    }

    /// Where the target lies in each partition, as far as its leader says.
    async fn find_offsets(
        &self,
        places: &[(TopicId, i32)],
        to: Target,
        isolation: Isolation,
    ) -> Vec<Option<i64>> {
        let (target, back) = match to {
            Target::Offset(offset) => return vec![Some(offset); places.len()],
            Target::Time(time_ms) => (insight::Target::Time(time_ms), 0),
            Target::Earliest => (insight::Target::Earliest, 0),
            Target::FromEnd(count) => (insight::Target::Latest, count),
        };
        let known: Vec<_> = places.iter().map(|&(id, index)| Some((self.topic_by_id(id)?, index))).collect();
        if known.iter().any(Option::is_none) {
            sleep(RETRY_PAUSE).await;
        }
        let mut located = self.locate(known.iter().flatten().cloned().collect(), target).await.into_iter();
        let offsets = known.iter().map(|partition| {
            let found = partition.as_ref().and_then(|_| located.next()?.ok())?;
            Some(found.within(isolation).0.saturating_sub_unsigned(back).max(found.start.0))
        });
        offsets.collect()
    }
}
