//! One look at a subscription's due partitions, and the read that follows it.

use std::sync::Arc;

use loglane_lanes::Lane;
use loglane_records::{Aborted, LaneId, LeaderEpoch, Offset};
use loglane_state::Topic;
use loglane_state::partition::Partition;
use loglane_store::{Read, Store};
use rustc_hash::FxHashSet;

use super::aborted::among;
use super::replicas::{Replicas, Role};
use super::slots::Slot;
use super::watchers::Inbox;
use super::{Bounds, Cursor, Fetched, Isolation, ReadFrom, Served, Subscription, TopicKey, unwatch};
use crate::data::DataMachine;
use crate::offsets::EpochEnd;
use crate::{Broker, Error};

/// Other tasks get a turn after this many partitions, which take about a millisecond.
const TURN_PARTITIONS: usize = 4096;

/// What a fetch would answer now. Nothing counts as told until it is settled.
pub(super) struct Pass {
    findings: Vec<Finding>,
    /// One for each finding that `is_behind`, in order.
    reads: Vec<Read>,
    /// For those of `reads` that may meet aborted records, in order.
    doubts: Vec<Doubt>,
}

/// A read whose aborted transactions are looked up once it is known how far it came.
struct Doubt {
    /// Its place among the reads.
    read: usize,
    lane: Lane<DataMachine>,
    /// The first abort from the cursor on, before the read.
    first: Aborted,
}

impl Doubt {
    /// Fails if the partition has forgotten an abort meanwhile, whose records the read may have.
    fn aborted(&self, read: &Read, next: Offset) -> Result<Vec<Aborted>, Error> {
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::NoAbortedList.is_on() {
            return Ok(Vec::new());
        }
        let machine = self.lane.lock();
        let aborts = machine.partitions.get(read.partition).map(Partition::aborts);
        let aborts = aborts.filter(|aborts| aborts.first_from(read.from) == Some(self.first));
        Ok(aborts.ok_or(Error::NotLeader)?.overlapping(read.from, next))
    }
}

struct Finding {
    slot: usize,
    outcome: Result<Served, Fault>,
    /// Whether there are records at the cursor.
    is_behind: bool,
}

/// Why a partition cannot be served, sorted by what the fetch does about it.
enum Fault {
    /// The reader has to act, so the fetch answers at once.
    Urgent(Error),
    /// No such topic or partition. As in Kafka, the fetch still waits for its other partitions.
    Unknown(Error),
    /// The fetch waits, so that its answer can name the new leader.
    Election,
    /// The cursor is not in the log as this leader has it, which a majority has yet to confirm.
    Unconfirmed(LaneId),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Urgent(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Urgent(error) | Fault::Unknown(error) => error,
            Fault::Election | Fault::Unconfirmed(_) => Self::NotLeader,
        }
    }
}

impl Pass {
    /// Finds out where each due partition stands, and watches it from there on.
    pub async fn look(subscription: &mut Subscription, from: ReadFrom) -> Self {
        let Subscription { broker, slots, due, inbox, zero_copy, isolation, .. } = subscription;
        let mut survey = Survey {
            broker,
            inbox,
            from,
            zero_copy: *zero_copy,
            isolation: *isolation,
            replicas: Replicas::new(broker),
            last_topic: None,
        };
        let mut has_confirmed = false;
        loop {
            let findings = Vec::with_capacity(due.iter().len());
            let mut pass = Self { findings, reads: Vec::new(), doubts: Vec::new() };
            for (place, number) in due.iter().enumerate() {
                if (place + 1) % TURN_PARTITIONS == 0 {
                    tokio::task::yield_now().await;
                }
                let Some(slot) = slots.get_mut(number) else { continue };
                let reads_before = pass.reads.len();
                let outcome = survey.look(number, slot, &mut pass);
                pass.findings.push(Finding {
                    slot: number,
                    outcome,
                    is_behind: pass.reads.len() > reads_before,
                });
            }
            let doubted = pass.unconfirmed_lanes();
            if doubted.is_empty() || has_confirmed {
                return pass;
            }
            survey.replicas.confirm(doubted).await;
            has_confirmed = true;
        }
    }

    fn unconfirmed_lanes(&self) -> FxHashSet<LaneId> {
        let lane = |finding: &Finding| match finding.outcome {
            Err(Fault::Unconfirmed(lane)) => Some(lane),
            _ => None,
        };
        self.findings.iter().filter_map(lane).collect()
    }

    pub fn has_election(&self) -> bool {
        self.findings.iter().any(|finding| matches!(finding.outcome, Err(Fault::Election)))
    }

    /// The most that the cursors allow to be read; `None` if there is nothing to read.
    pub fn wanted_bytes(&self) -> Option<usize> {
        self.reads.iter().map(|read| read.max_bytes).reduce(usize::saturating_add)
    }

    /// Reads the records, and says how many bytes count towards the fetch's minimum.
    pub async fn read(&mut self, store: &Store, max_bytes: usize) -> usize {
        let results = store.read(&self.reads, max_bytes).await;
        let behind = self.findings.iter_mut().filter(|finding| finding.is_behind);
        let (mut found_bytes, mut doubts) = (0usize, self.doubts.iter().peekable());
        for (place, ((finding, read), result)) in behind.zip(&self.reads).zip(results).enumerate() {
            let doubt = doubts.next_if(|doubt| doubt.read == place);
            match (result, &mut finding.outcome) {
                (Ok(records), Ok(served)) => {
                    // A partition with more than fits has given all it can, though whole batches fall short
                    // of its limit.
                    let is_full = records.next < read.below;
                    let bytes = if is_full { records.len.max(read.max_bytes) } else { records.len };
                    found_bytes = found_bytes.saturating_add(bytes);
                    served.records = records.chunks;
                    match doubt.filter(|_| records.len > 0).map(|doubt| doubt.aborted(read, records.next)) {
                        None => {}
                        Some(Ok(aborted)) if read.zero_copy => served.aborted = aborted,
                        Some(Ok(aborted)) => served.aborted = among(aborted, &served.records),
                        Some(Err(error)) => finding.outcome = Err(error.into()),
                    }
                }
                (Err(error), outcome) => *outcome = Err(Error::unreadable(read.partition, &error).into()),
                (Ok(_), Err(_)) => unreachable!("only a partition that can be served is read"),
            }
        }
        found_bytes
    }

    /// Whether there is something that the reader must hear at once, or nothing to wait for among its
    /// `subscribed` partitions.
    pub fn cannot_wait(&self, subscribed: usize) -> bool {
        let mut unknown = 0;
        for finding in &self.findings {
            match finding.outcome {
                Ok(Served { diverged: Some(_), .. }) | Err(Fault::Urgent(_) | Fault::Unconfirmed(_)) => {
                    return true;
                }
                Err(Fault::Unknown(_)) => unknown += 1,
                Ok(_) | Err(Fault::Election) => {}
            }
        }
        unknown == subscribed
    }

    /// Makes this the answer. Partitions that have had their turn go behind those that still wait for one.
    pub fn settle(self, subscription: &mut Subscription) -> Vec<Fetched> {
        let Subscription { slots, due, .. } = subscription;
        due.clear();
        let (mut news, mut had_turn) = (Vec::new(), Vec::new());
        for Finding { slot: number, outcome, is_behind } in self.findings {
            let slot = slots.get_mut(number).expect("no slot is removed during a fetch");
            let bounds = outcome.as_ref().ok().map(|served| served.bounds);
            let has_moved = std::mem::replace(&mut slot.reported, bounds) != bounds;
            let is_quiet =
                outcome.as_ref().is_ok_and(|served| served.records.is_empty() && served.diverged.is_none());
            if !is_quiet {
                had_turn.push(number);
            } else if is_behind {
                due.push(number);
            }
            if has_moved || !is_quiet {
                let outcome = outcome.map_err(Error::from);
                news.push(Fetched { topic: slot.topic.clone(), partition: slot.partition, outcome });
            }
        }
        due.extend(had_turn);
        news
    }
}

/// What the partitions of one pass share.
struct Survey<'a> {
    broker: &'a Broker,
    inbox: &'a Arc<Inbox>,
    from: ReadFrom,
    zero_copy: bool,
    isolation: Isolation,
    replicas: Replicas<'a>,
    /// Partitions mostly come in runs of one topic.
    last_topic: Option<(TopicKey, Arc<Topic>)>,
}

impl Survey<'_> {
    /// Adds a read to the pass if the partition has records at its cursor.
    fn look(&mut self, number: usize, slot: &mut Slot, pass: &mut Pass) -> Result<Served, Fault> {
        let topic = resolve(self.broker, &mut self.last_topic, &slot.topic).map_err(Fault::Unknown)?;
        let (id, lane) = topic.partition(slot.partition).ok_or(Fault::Unknown(Error::UnknownPartition))?;
        if slot.watched != Some((lane, id)) {
            // The name may have passed to a new topic.
            unwatch(self.broker, self.inbox, number, slot);
            slot.watched = Some((lane, id));
        }
        let replica = self.replicas.get(lane)?;
        replica.leadership.ok_or(Fault::Election)?;
        let cursor = slot.cursor;
        let (role, epoch) = replica.admit((topic, id.index), cursor.current_epoch, self.from)?;

        let mut machine = replica.lane.lock();
        let partition = machine.partitions.get(id).ok_or(Error::NotLeader)?;
        let bounds = Bounds::of(partition);
        let (below, first_abort) = match self.isolation {
            Isolation::Uncommitted => (bounds.high_watermark, None),
            Isolation::Committed => (bounds.last_stable, partition.aborts().first_from(cursor.offset)),
        };
        // The config counts too, as this replica's clean offset may be behind.
        let may_lack_marker =
            first_abort.is_some_and(|it| topic.config.compaction.is_some() || it.marker < partition.clean());
        let diverged = match (check(cursor, partition, epoch), role) {
            (Ok(None), _) => None,
            (verdict, Role::ConfirmedLeader) => verdict?,
            (_, Role::Leader) => return Err(Fault::Unconfirmed(lane)),
            // It may merely be behind.
            (_, Role::Follower) => return Err(Error::NotLeader.into()),
        };
        machine.watchers.watch(id, self.inbox, number);
        drop(machine);

        if diverged.is_none() && cursor.offset < below {
            let doubt = |first| Doubt { read: pass.reads.len(), lane: replica.lane.clone(), first };
            pass.doubts.extend(first_abort.map(doubt));
            pass.reads.push(Read {
                lane: replica.lane.store().clone(),
                partition: id,
                from: cursor.offset,
                below,
                max_bytes: cursor.max_bytes,
                zero_copy: self.zero_copy && !may_lack_marker,
            });
        }
        Ok(Served { bounds, records: Vec::new(), aborted: Vec::new(), diverged })
    }
}

impl Bounds {
    fn of(partition: &Partition) -> Self {
        let (log_start, high_watermark) = (partition.start(), partition.end());
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::NoStableOffset.is_on() {
            return Self { log_start, high_watermark, last_stable: high_watermark };
        }
        Self { log_start, high_watermark, last_stable: partition.stable() }
    }
}

fn resolve<'a>(
    broker: &Broker,
    last: &'a mut Option<(TopicKey, Arc<Topic>)>,
    key: &TopicKey,
) -> Result<&'a Topic, Error> {
    let found = match last.take().filter(|(last, _)| last == key) {
        Some(known) => known,
        None => (key.clone(), key.resolve(broker)?),
    };
    Ok(&last.insert(found).1)
}

/// Checks that the cursor lies in the log. If the reader's copy parts from the log, says where.
fn check(cursor: Cursor, partition: &Partition, epoch: LeaderEpoch) -> Result<Option<EpochEnd>, Error> {
    if cursor.offset < partition.start() {
        return Err(Error::OffsetOutOfRange);
    }
    if let Some(last) = cursor.last_fetched_epoch {
        let shared = EpochEnd::find(partition, last, epoch).ok_or(Error::OffsetOutOfRange)?;
        if shared.epoch < last || shared.end < cursor.offset {
            return Ok(Some(shared));
        }
    }
    if cursor.offset > partition.end() { Err(Error::OffsetOutOfRange) } else { Ok(None) }
}
