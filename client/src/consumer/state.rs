//! All that a consumer knows, as plain code. This file hands records out and tracks what is processed;
//! `commands` takes the application's requests, and `stream` the cluster's side.

mod commands;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use loglane_proto::v1::{self, consume_request::Request, start::Source};
use tokio::time::Instant;

use super::record::{Origin, Sheet};
use super::{Claim, Event, Record};
use crate::{Error, ErrorReason, Result, TopicPartition};

pub(super) type Reply = Box<dyn FnOnce(Result<Vec<Claim>>) + Send>;

pub(super) struct State {
    /// What the next stream opens with, less positions and pauses.
    start: v1::Start,
    acks_itself: bool,
    timeout: Duration,
    pub member_id: String,

    owned: BTreeMap<TopicPartition, Owned>,
    /// Final positions, kept in case a release went down with its stream.
    released: BTreeMap<TopicPartition, Claim>,
    paused: BTreeSet<TopicPartition>,
    /// Counts readings and requests.
    serial: u64,

    /// Changes and errors that the application has yet to see. They go before any record.
    changes: VecDeque<Result<Event>>,
    /// Bounded by the stream's window.
    chunks: VecDeque<Chunk>,
    /// Of the first chunk.
    decoded: VecDeque<Record>,
    /// Whether a position has moved without a record to show for it.
    has_moved: bool,
    /// The partitions of the last poll's records.
    handed: Vec<TopicPartition>,
    /// What the last poll said was revoked.
    to_release: Vec<Claim>,
    waker: Option<Waker>,

    /// Partitions whose progress the cluster has not been told.
    unacknowledged: Vec<TopicPartition>,
    outbox: Vec<Request>,
    /// Commits and seeks, by id. They are sent again on each new stream.
    pending: BTreeMap<u64, Pending>,
    /// Whether the stream must be replaced, so that the cluster forgets what it has sent.
    wants_new_stream: bool,
    heard: Instant,
    session_timeout: Option<Duration>,
    /// Why there is no stream, and when to tell the application.
    outage: Option<(Error, Instant)>,
    /// Answered when the first stream has started.
    starting: Option<Reply>,
    leaving: Option<Leaving>,
    ended: Option<Error>,
    pub effects: Effects,
}

/// What is to be done once the lock is released.
#[derive(Default)]
pub(super) struct Effects {
    pub wakes_driver: bool,
    pub waker: Option<Waker>,
    pub replies: Vec<(Reply, Result<Vec<Claim>>)>,
}

struct Owned {
    epoch: i64,
    reading: u64,
    /// The next offset to hand out. It passes gaps that `handed` does not.
    position: i64,
    /// One past the last record that was handed out, and one past the last that was processed.
    handed: i64,
    processed: i64,
    is_unacknowledged: bool,
    is_revoked: bool,
    is_damaged: bool,
}

/// Batches of one partition.
struct Chunk {
    origin: Origin,
    pieces: VecDeque<Bytes>,
    /// The position after them, or why the partition cannot go on.
    next: Result<i64>,
}

struct Pending {
    request: Request,
    reply: Reply,
    deadline: Instant,
    /// Whether an earlier stream may have carried it out.
    is_repeat: bool,
}

struct Leaving {
    reply: Option<Reply>,
    deadline: Instant,
    is_sent: bool,
}

impl State {
    pub fn new(start: v1::Start, acks_itself: bool, timeout: Duration, started: Reply) -> Self {
        Self {
            start,
            acks_itself,
            timeout,
            member_id: String::new(),
            owned: BTreeMap::new(),
            released: BTreeMap::new(),
            paused: BTreeSet::new(),
            serial: 0,
            changes: VecDeque::new(),
            chunks: VecDeque::new(),
            decoded: VecDeque::new(),
            has_moved: false,
            handed: Vec::new(),
            to_release: Vec::new(),
            waker: None,
            unacknowledged: Vec::new(),
            outbox: Vec::new(),
            pending: BTreeMap::new(),
            wants_new_stream: false,
            heard: Instant::now(),
            session_timeout: None,
            outage: None,
            starting: Some(started),
            leaving: None,
            ended: None,
            effects: Effects::default(),
        }
    }

    /// The application is back for more. Gives a change of ownership, or else adds to `records`.
    pub fn poll(
        &mut self,
        waker: &Waker,
        records: &mut Vec<Record>,
        limit: usize,
    ) -> Poll<Result<Option<Event>>> {
        self.finish_handed();
        self.release();
        // After a freeze this can run before the driver does.
        self.check_session(Instant::now());
        if let Some(change) = self.next_change() {
            return Poll::Ready(change.map(Some));
        }
        self.ended.clone().map_or(Ok(()), Err)?;
        self.hand_out(records, limit)?;
        if std::mem::take(&mut self.has_moved) || !records.is_empty() {
            return Poll::Ready(Ok(None));
        }
        self.waker = Some(waker.clone());
        Poll::Pending
    }

    fn next_change(&mut self) -> Option<Result<Event>> {
        loop {
            let mut change = self.changes.pop_front()?;
            match &mut change {
                Ok(Event::Revoked(claims)) => {
                    // Meanwhile a partition may have been lost, or processed further.
                    let current = |claim: &Claim| {
                        let owned = self
                            .owned
                            .get(&claim.partition)
                            .filter(|owned| owned.is_revoked && owned.epoch == claim.epoch);
                        owned.map(|owned| owned.claim(&claim.partition, owned.acknowledged()))
                    };
                    *claims = claims.iter().filter_map(current).collect();
                    if claims.is_empty() {
                        continue;
                    }
                    self.to_release.extend_from_slice(claims);
                }
                Ok(Event::Lost(_)) => self.effects.wakes_driver = true,
                _ => {}
            }
            return Some(change);
        }
    }

    fn hand_out(&mut self, records: &mut Vec<Record>, limit: usize) -> Result<()> {
        while let Some(Chunk { origin, pieces, next }) = self.chunks.front_mut() {
            let partition = &origin.partition;
            let owned = self.owned.get_mut(partition).expect("chunks go with their partition");
            if !self.decoded.is_empty() {
                if records.len() == limit {
                    break;
                }
                records.extend(self.decoded.drain(..self.decoded.len().min(limit - records.len())));
                owned.handed = records.last().expect("at least one was added").offset() + 1;
                owned.position = owned.handed;
                if self.acks_itself {
                    self.handed.push(partition.clone());
                }
            } else if !pieces.is_empty() {
                match Sheet::decode(origin.clone(), pieces, owned.position) {
                    Ok(decoded) => self.decoded.extend(decoded),
                    Err(why) => {
                        pieces.clear();
                        owned.is_damaged = true;
                        *next = Err(Error::cluster(ErrorReason::CorruptBatch, why)
                            .at(partition.clone(), owned.position));
                    }
                }
            } else if let Ok(next) = *next {
                self.has_moved |= next > owned.position;
                owned.position = owned.position.max(next);
                // Also when nothing was new: a resumed stream repeats records, and needs its window back.
                let partition = partition.clone();
                self.chunks.pop_front();
                self.note_progress(&partition);
            } else if records.is_empty() {
                let failure = next.clone().map(drop);
                self.chunks.pop_front();
                self.prune();
                return failure;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Counts the last poll's records as processed, unless the application acknowledges for itself.
    pub fn finish_handed(&mut self) {
        while let Some(partition) = self.handed.pop() {
            if let Some(owned) = self.owned.get_mut(&partition) {
                owned.processed = owned.handed;
                self.note_progress(&partition);
            }
        }
    }

    pub fn ack(&mut self, record: &Record) {
        let Origin { partition, reading, .. } = record.origin();
        if let Some(owned) = self.owned.get_mut(partition).filter(|owned| owned.reading == *reading) {
            owned.processed = owned.processed.max(record.offset() + 1);
            self.note_progress(partition);
        }
    }

    fn note_progress(&mut self, partition: &TopicPartition) {
        if self
            .owned
            .get_mut(partition)
            .is_some_and(|owned| !std::mem::replace(&mut owned.is_unacknowledged, true))
        {
            self.effects.wakes_driver |= self.unacknowledged.is_empty();
            self.unacknowledged.push(partition.clone());
        }
    }

    /// Lets go of the partitions whose revocation the application has seen.
    fn release(&mut self) {
        let mut finals = Vec::new();
        for Claim { partition, epoch, .. } in std::mem::take(&mut self.to_release) {
            if let Some(owned) =
                self.owned.get(&partition).filter(|owned| owned.is_revoked && owned.epoch == epoch)
            {
                finals.push(owned.claim(&partition, owned.acknowledged()));
                self.owned.remove(&partition);
            }
        }
        self.send_release(finals);
    }

    fn send_release(&mut self, finals: Vec<Claim>) {
        if finals.is_empty() {
            return;
        }
        let mut release = v1::Release::default();
        for claim in finals {
            let position = claim.to_position();
            release.partitions.push(v1::Claim {
                topic: position.topic.clone(),
                partition: position.partition,
                epoch: position.epoch,
            });
            release
                .positions
                .extend(Some(position).filter(|position| !self.start.manual_commit && position.offset >= 0));
            self.released.insert(claim.partition.clone(), claim);
        }
        self.send(Request::Release(release));
    }

    /// Drops the records that must no longer be handed out.
    fn prune(&mut self) {
        let is_wanted = |Chunk { origin, .. }: &Chunk| {
            self.owned.get(&origin.partition).is_some_and(|owned| owned.wants(origin))
                && !self.paused.contains(&origin.partition)
        };
        if !self.chunks.front().is_some_and(is_wanted) {
            self.decoded.clear();
        }
        self.chunks.retain(is_wanted);
    }

    pub fn claims(&self) -> Vec<Claim> {
        self.owned.iter().map(|(partition, owned)| owned.claim(partition, owned.position)).collect()
    }

    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.owned.get(partition).map(|owned| owned.position).filter(|&position| position >= 0)
    }

    /// Where each partition is processed up to, if it has a position.
    fn progress(&self) -> impl Iterator<Item = Claim> {
        let claims = self.owned.iter().map(|(partition, owned)| owned.claim(partition, owned.acknowledged()));
        claims.filter(|claim| claim.offset >= 0)
    }

    fn is_member(&self) -> bool {
        matches!(self.start.source, Some(Source::Subscription(_)))
    }

    fn has_unseen_loss(&self) -> bool {
        self.changes.iter().any(|change| matches!(change, Ok(Event::Lost(_))))
    }

    fn send(&mut self, request: Request) {
        self.outbox.push(request);
        self.effects.wakes_driver = true;
    }

    fn announce(&mut self, change: Result<Event>) {
        self.changes.push_back(change);
        self.wake_application();
    }

    fn wake_application(&mut self) {
        if let Some(waker) = self.waker.take() {
            self.effects.waker = Some(waker);
        }
    }
}

impl Owned {
    fn new(claim: &Claim, reading: u64) -> Self {
        let Claim { epoch, offset, .. } = *claim;
        Self {
            epoch,
            reading,
            position: offset,
            handed: offset,
            processed: offset,
            is_unacknowledged: false,
            is_revoked: false,
            is_damaged: false,
        }
    }

    /// Everything before this offset is processed, or is a gap.
    fn acknowledged(&self) -> i64 {
        if self.processed >= self.handed { self.position } else { self.processed }
    }

    fn wants(&self, origin: &Origin) -> bool {
        self.reading == origin.reading && !self.is_revoked && !self.is_damaged
    }

    fn claim(&self, partition: &TopicPartition, offset: i64) -> Claim {
        Claim { partition: partition.clone(), epoch: self.epoch, offset }
    }
}
