//! Produce: check each batch, order it into its lane, and answer once it is as safe as was asked.

mod enlisting;
mod session;
mod unsynced;
mod validator;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use loglane_lanes::{Lane, Leader, Ticket};
use loglane_records::{LaneId, Offset, PartitionId, ValidBatch};
use loglane_state::Topic;
use loglane_state::config::TimestampType;
use loglane_state::partition::{Moment, SequenceError};
use loglane_telemetry::COUNTERS;
use smallvec::SmallVec;
use tokio::time::Instant;

pub use self::enlisting::Transaction;
pub use self::session::ProduceSession;
pub(crate) use self::unsynced::Unsynced;
pub(crate) use self::validator::Validator;
use crate::data::DataMachine;
use crate::{Broker, Error};

/// What the producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None,
    /// A synced majority, unless the topic has chosen asynchronous flush.
    Leader,
    /// A synced majority.
    All,
}

/// One batch for one partition.
#[derive(Clone, Debug)]
pub struct Write {
    pub topic: Arc<Topic>,
    pub partition: i32,
    pub records: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base: Offset,
    pub log_start: Offset,
    /// Set if the topic stamps records with the broker's time.
    pub append_time: Option<i64>,
}

/// Writes that have their place in the log, or their refusal. Dropping this does not take them back.
pub struct Produced(Vec<Result<Placed, Error>>);

struct Placed {
    appended: Appended,
    /// What the answer waits for, if anything.
    ticket: Option<Ticket>,
    /// Set if a majority is not enough: the lane, and how many of its replicas must hold the batch.
    quorum: Option<(Lane<DataMachine>, usize)>,
}

/// A write that has passed every check that needs no lane.
struct Checked {
    id: PartitionId,
    lane: LaneId,
    batch: ValidBatch,
    /// What the coordinator has said of a transactional batch, if it was asked.
    enlisted: Result<Option<Moment>, Error>,
    /// Its producer takes a new epoch for each transaction, so its sequences here begin at 0 (KIP-890).
    starts_at_zero: bool,
}

impl Broker {
    /// Returns once the writes are ordered into their lanes, so that a connection can start on its next
    /// request while this one commits.
    pub async fn produce(&self, session: &mut ProduceSession, acks: Acks, writes: Vec<Write>) -> Produced {
        self.produce_in(None, session, acks, writes).await
    }

    /// As [`Self::produce`]. Batches may be transactional if the request names its transaction.
    pub async fn produce_in(
        &self,
        transaction: Option<Transaction<'_>>,
        session: &mut ProduceSession,
        acks: Acks,
        writes: Vec<Write>,
    ) -> Produced {
        let batches = self.validator.validate(&writes).await;
        let mut results = Vec::with_capacity(writes.len());
        let mut by_lane = SmallVec::<[(LaneId, Vec<(usize, Checked)>); 2]>::new();
        for (place, (write, batch)) in writes.iter().zip(batches).enumerate() {
            match check(write, batch, transaction) {
                Ok(checked) => {
                    let group =
                        by_lane.iter().position(|(lane, _)| *lane == checked.lane).unwrap_or_else(|| {
                            by_lane.push((checked.lane, Vec::new()));
                            by_lane.len() - 1
                        });
                    by_lane[group].1.push((place, checked));
                    results.push(Err(Error::NotLeader));
                }
                Err(error) => {
                    session.refused(write, &error);
                    results.push(Err(error));
                }
            }
        }

        if let Some(transaction) = transaction {
            // Boxed, so that other requests do not carry its state.
            Box::pin(self.enlist_batches(transaction, &mut by_lane)).await;
        }

        let mut records = 0;
        for (lane, checked) in by_lane {
            let lane = self.lane(lane);
            if let Some(lane) = &lane {
                lane.ready().await;
            }
            let Some((lane, Ok(mut leader))) = lane.as_ref().map(|lane| (lane, lane.lead())) else {
                note_not_led(session, lane.as_ref(), &writes, &checked);
                continue;
            };
            let room = if lane.has_room() { Ok(()) } else { Err(Error::DiskFull) };
            for (place, checked) in checked {
                let write = &writes[place];
                results[place] = room
                    .clone()
                    .and_then(|()| quorum(write, acks, lane))
                    .and_then(|quorum| {
                        Ok(Placed { quorum, ..draft(&mut leader, session, acks, write, &checked)? })
                    })
                    .inspect(|_| records += checked.batch.batch().record_count() as u64)
                    .inspect_err(|error| session.refused(write, error))
                    .map_err(|error| {
                        let producer = checked.batch.batch().producer_id();
                        session.excuse_gap(error, leader.inherits(checked.id, producer))
                    });
            }
            session.drafted(lane.id(), leader.ticket());
        }
        COUNTERS.produced_records.add(records);
        Produced(results)
    }
}

impl Produced {
    /// One for each write, in their order.
    pub async fn outcomes(mut self, timeout: Duration) -> Vec<Result<Appended, Error>> {
        let all_settled = async {
            let tickets = self.0.iter().flatten().filter_map(|placed| placed.ticket.as_ref());
            for ticket in tickets.rev().filter(|ticket| ticket.outcome().is_none()) {
                ticket.committed().await.ok();
            }
            join_all(
                self.0
                    .iter_mut()
                    .flatten()
                    .filter(|placed| placed.quorum.is_some())
                    .map(Placed::reach_quorum),
            )
            .await;
        };
        tokio::time::timeout(timeout, all_settled).await.ok();

        let outcome = |placed: Result<Placed, Error>| {
            let Placed { appended, ticket, quorum } = placed?;
            if let Some(ticket) = ticket {
                ticket.outcome().ok_or(Error::TimedOut)??;
            }
            quorum.map_or(Ok(appended), |_| Err(Error::TimedOut))
        };
        self.0.into_iter().map(outcome).collect()
    }
}

impl Placed {
    async fn reach_quorum(&mut self) {
        if let Some((lane, required)) = &self.quorum
            && lane.replicated(*required).await.is_ok()
        {
            self.quorum = None;
        }
    }
}

fn check(
    write: &Write,
    batch: Result<ValidBatch, Error>,
    transaction: Option<Transaction<'_>>,
) -> Result<Checked, Error> {
    let (id, lane) = write.topic.partition(write.partition).ok_or(Error::UnknownPartition)?;
    if write.topic.internal {
        return Err(Error::InternalTopic);
    }
    let batch = batch?;
    let starts_at_zero =
        batch.batch().is_transactional() && transaction.ok_or(Error::NoTransactionalId)?.adds_partitions;
    Ok(Checked { id, lane, batch, enlisted: Ok(None), starts_at_zero })
}

/// What `min.insync.replicas` asks beyond the majority that every commit takes. As in Kafka, a minimum above
/// the number of replicas means all of them.
fn quorum(
    write: &Write,
    acks: Acks,
    lane: &Lane<DataMachine>,
) -> Result<Option<(Lane<DataMachine>, usize)>, Error> {
    let required = write.topic.config.min_insync_replicas.min(lane.replica_count());
    if acks != Acks::All || required <= lane.replica_count() / 2 + 1 {
        return Ok(None);
    }
    match lane.in_sync_count() {
        replicas if replicas < required => Err(Error::NotEnoughReplicas { replicas, required }),
        _ => Ok(Some((lane.clone(), required))),
    }
}

fn note_not_led(
    session: &mut ProduceSession,
    lane: Option<&Lane<DataMachine>>,
    writes: &[Write],
    checked: &[(usize, Checked)],
) {
    session.note_setback();
    let machine = lane.map(Lane::lock);
    for (place, Checked { id, batch, .. }) in checked {
        if !machine.as_ref().is_some_and(|machine| machine.has_stored(*id, batch.batch().producer_id())) {
            session.refused(&writes[*place], &Error::NotLeader);
        }
    }
}

fn draft(
    leader: &mut Leader<'_, DataMachine>,
    session: &mut ProduceSession,
    acks: Acks,
    write: &Write,
    Checked { id, batch, enlisted, starts_at_zero, .. }: &Checked,
) -> Result<Placed, Error> {
    let (id, header, config) = (*id, batch.batch(), &write.topic.config);
    let producer = header.producer_id();
    let is_first = producer.0 >= 0 && !leader.has_stored(id, producer) && !leader.has_drafted(id, producer);
    if !leader.serves(id) {
        return Err(Error::NotLeader);
    }
    if header.is_transactional() {
        let enlisted = enlisted.clone()?;
        match leader.check_transactional(id, producer, header.producer_epoch(), enlisted) {
            // Since the look that spared the call, the transaction has ended or the leadership has changed.
            Err(Error::Sequence(SequenceError::NoTransaction)) if enlisted.is_none() => {
                Err(Error::Unverified)
            }
            verdict => verdict,
        }?;
    }
    if is_first {
        session.admit_first(write, header, *starts_at_zero)?;
    }

    let (machine, draft) = leader.split();
    let admission = machine.append(draft, id, batch)?;
    let partition = machine.partitions.get(id).expect("it has just taken a batch");
    let (log_start, committed_end) = (partition.start(), partition.end());
    // A duplicate's ticket is the newest one, which its original cannot outlast.
    let ticket = leader.ticket();
    if is_first {
        session.first_drafted(write, header, ticket.clone());
    }

    // A transaction must not commit without a batch that was acknowledged and then lost.
    let within_flush_policy = !admission.is_duplicate
        && !header.is_transactional()
        && config.flush.is_some_and(|flush| {
            let end = admission.base + i64::from(header.record_count());
            leader.unsynced.add(id, committed_end..end, flush, Instant::now())
        });
    let waits = match acks {
        Acks::None => false,
        Acks::Leader => !within_flush_policy,
        Acks::All => true,
    };
    let append_time =
        (config.timestamp_type == TimestampType::LogAppendTime).then_some(admission.max_timestamp);
    Ok(Placed {
        appended: Appended { base: admission.base, log_start, append_time },
        ticket: waits.then_some(ticket),
        quorum: None,
    })
}
