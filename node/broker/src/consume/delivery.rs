//! The flow of records: when to read, when to hold back, and how much the window lets out.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::buffer::{Obstacle, Turn};
use super::reader::Reading;
use super::track::{Key, Load, Phase};
use super::{Consumer, Event, Fault, FaultKind, MESSAGE_BYTES, Mark, Share};

/// Whatever window a client asks for. Each outstanding message costs a note for each of its partitions.
const MAX_WINDOW_RECORDS: usize = 1 << 20;

/// A client that neither reads nor acknowledges for this long has no records kept for it.
const READ_AHEAD_LIFE: Duration = Duration::from_secs(5);

/// Holds records back until there are enough of them, or they have waited long enough.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gate {
    Shut,
    OpensAt(Instant),
    Open,
}

impl Gate {
    pub fn opens_at(self) -> Option<Instant> {
        if let Self::OpensAt(at) = self { Some(at) } else { None }
    }
}

impl Consumer {
    /// Reads and decodes about one message ahead of the client. If the client has no room, returns when that
    /// will be dropped.
    pub(super) fn keep_flowing(&mut self, can_send: bool) -> Option<Instant> {
        let (stored, now) = (self.buffer.stored_bytes(), Instant::now());
        self.blocked_since = (!can_send || !self.has_credit()).then(|| self.blocked_since.unwrap_or(now));
        let sheds_at = self.blocked_since.map(|since| since + READ_AHEAD_LIFE);
        if self.is_ending || sheds_at.is_some_and(|at| at <= now) {
            self.buffer.keys().iter().for_each(|key| self.reread(key));
            self.gate = Gate::Shut;
            return None;
        }
        self.gate = match self.gate {
            _ if stored == 0 => Gate::Shut,
            _ if stored >= self.options.min_bytes => Gate::Open,
            Gate::Shut => Gate::OpensAt(now + self.options.max_wait),
            Gate::OpensAt(at) if at <= now => Gate::Open,
            gate => gate,
        };
        if self.gate == Gate::Open {
            self.buffer.decode(
                self.options.is_raw,
                self.options.max_message_bytes,
                &self.broker.consume.decoders,
            );
        }
        if stored < MESSAGE_BYTES {
            self.reader.fetch();
        }
        sheds_at
    }

    /// Stops holding records back, and says whether any are on their way.
    pub fn hurry(&mut self) -> bool {
        self.options.min_bytes = 1;
        self.buffer.stored_bytes() > 0 || self.buffer.can_deliver()
    }

    pub(super) fn take_in(&mut self, readings: Vec<(Key, Reading)>) {
        let mut astray = Vec::new();
        for (key, reading) in readings {
            match reading {
                Reading::Batches { from, high_watermark, batches } => {
                    self.buffer.add(key, from, high_watermark, batches)
                }
                Reading::OutOfRange => astray.push(key),
                Reading::Garbled => self.stop_at(&key, &Obstacle::Garbled),
                // A member hears of it from its coordinator.
                Reading::Deleted if self.is_member() => {}
                Reading::Deleted => {
                    self.halt(&key, None, Fault::new(FaultKind::UnknownTopic, "the topic has been deleted"))
                }
            }
        }
        self.reset(astray);
    }

    /// Drops what has been read ahead of a partition, and reads on from its position if it may.
    pub(super) fn reread(&mut self, key: &Key) {
        self.buffer.discard(key);
        let track =
            self.tracks.get(key).filter(|it| it.phase == Phase::Reading && !self.paused.contains(key));
        match track.and_then(|track| Some((track.topic, track.position?))) {
            Some((topic, position)) => self.reader.start(key, topic, position),
            None => self.reader.stop(key),
        }
    }

    pub(super) fn set_phase(&mut self, key: &Key, phase: Phase) {
        self.tracks.get_mut(key).into_iter().for_each(|track| track.phase = phase);
        self.reread(key);
    }

    pub(super) fn drop_track(&mut self, key: &Key) {
        if let Some(mut track) = self.tracks.remove(key) {
            self.outstanding -= track.write_off();
            self.reread(key);
        }
    }

    /// Stops a partition until a seek, and tells the client of `offset` or else of its position.
    pub(super) fn halt(&mut self, key: &Key, offset: Option<i64>, fault: Fault) {
        self.set_phase(key, Phase::Halted);
        if let Some(mark) = self.tracks.get(key).map(|track| track.mark(key)) {
            self.emit(Event::Halted(fault.at(Mark { offset: offset.unwrap_or(mark.offset), ..mark })));
        }
    }

    fn stop_at(&mut self, key: &Key, obstacle: &Obstacle) {
        match *obstacle {
            Obstacle::Garbled => {
                self.halt(key, None, Fault::new(FaultKind::Unreadable, "the batch is damaged"))
            }
            Obstacle::TooLarge { offset, bytes } => {
                let message = format!("it takes {bytes} bytes: raise max_message_bytes, or seek past it");
                self.halt(key, Some(offset), Fault::new(FaultKind::TooLarge, message));
            }
        }
    }

    pub(super) fn set_paused(&mut self, shares: &[Share], is_paused: bool) -> Result<(), Fault> {
        let mut changed = self.named(shares);
        changed.retain(|key| self.tracks.contains_key(key) && self.paused.contains(key) != is_paused);
        shares.iter().try_for_each(|share| self.paused.set(share, is_paused))?;
        changed.iter().for_each(|key| self.reread(key));
        Ok(())
    }

    /// The partitions that the shares name, and of whole topics those that the consumer has.
    pub(super) fn named(&self, shares: &[Share]) -> BTreeSet<Key> {
        let (mut keys, mut whole) = (BTreeSet::new(), HashSet::new());
        for Share { topic, partitions } in shares {
            let all = Key::all_of(topic);
            keys.extend(partitions.iter().map(|&index| Key { index, ..all.start().clone() }));
            if partitions.is_empty() && whole.insert(topic) {
                keys.extend(self.tracks.range(all).map(|(key, _)| key.clone()));
            }
        }
        keys
    }

    fn credit(&self) -> Load {
        let records = self.options.window_records.min(MAX_WINDOW_RECORDS);
        let mut credit = Load { records, bytes: self.options.window_bytes };
        credit -= self.outstanding;
        credit
    }

    fn has_credit(&self) -> bool {
        let credit = self.credit();
        credit.records > 0 && credit.bytes > 0
    }

    /// One message of records, if the window has room. They are outstanding from here on.
    pub fn next_records(&mut self) -> Option<Event> {
        if self.is_ending || !self.buffer.can_deliver() || !self.has_credit() {
            return None;
        }
        let (credit, options, was_idle) = (self.credit(), self.options, self.outstanding.records == 0);
        let bytes = credit.bytes.min(MESSAGE_BYTES).min(options.max_message_bytes);
        let room = Load { records: credit.records.min(options.max_records), bytes };
        let mut deliveries = Vec::new();
        for Turn { key, mut delivery, load, end, obstacle } in
            self.buffer.take(room, options.max_message_bytes)
        {
            let track = self.tracks.get_mut(&key).expect("a partition's records are dropped with it");
            track.sent(load, end, delivery.next.offset);
            self.outstanding += load;
            delivery.next = track.mark(&key);
            deliveries.extend((delivery.next.offset > delivery.from).then_some(delivery));
            obstacle.iter().for_each(|obstacle| self.stop_at(&key, obstacle));
        }
        self.blocked_since = None;
        if was_idle {
            self.report_soon();
        }
        (!deliveries.is_empty()).then_some(Event::Records(deliveries))
    }

    pub(super) fn acknowledge(&mut self, marks: &[Mark]) {
        for mark in marks {
            let key = Key::of(mark);
            let Some(track) = self.tracks.get_mut(&key).filter(|it| it.epoch == mark.epoch) else { continue };
            self.outstanding -= track.acknowledge(mark.offset);
            // An earlier stream has delivered these.
            if track.position.is_some_and(|position| position < mark.offset) {
                track.position = Some(mark.offset);
                self.reread(&key);
            }
            if self.is_member() {
                self.unreported.insert(key);
            }
        }
        self.report_soon();
    }
}
