//! What a listener can ask of the transaction coordinator.

use std::sync::Arc;
use std::time::Duration;

use loglane_lanes::Leader;
use loglane_records::{Outcome, PartitionId};
use loglane_state::metadata::Node;
use loglane_state::partition::Moment;
use loglane_state::{OFFSETS_TOPIC, TRANSACTIONS_SERIAL};
use loglane_transactions::{
    Config, Coordinator, Error as Refusal, Filter, Init, Listing, Partition, Producer, Protocol, Transaction,
};
use tokio::time::Instant;

use super::Pending;
use super::seat::{Seat, place_of};
use super::shards::Shard;
use super::step::now;
use crate::data::DataMachine;
use crate::{Broker, Error};

/// How long a request waits for the markers of its id's last transaction. Told to try again, a client would
/// back off for many times as long as they take, and some give up after a few tries.
pub(super) const MARKER_PATIENCE: Duration = Duration::from_secs(3);

/// A transactional producer, as it names itself in a request.
#[derive(Clone, Copy, Debug)]
pub struct Transactor<'a> {
    pub id: &'a str,
    pub producer: Producer,
}

impl Broker {
    /// The coordinator of each transactional id. The first call in a cluster creates `__transaction_state`.
    pub async fn find_transaction_coordinators(&self, ids: &[&str]) -> Vec<Result<Node, Error>> {
        self.coordinators(self.transactions_topic().await, ids).await
    }

    /// Gives the caller the id's next epoch. Whoever has had the id is fenced, and its transaction aborted.
    pub async fn init_transactions(self: &Arc<Self>, id: &str, init: Init) -> Result<Producer, Error> {
        let spare = self.next_producer_id().await.or(Err(Error::CoordinatorNotAvailable))?;
        Ok(self.transact(id, |coordinator| coordinator.init(id, init, spare)).await?.0)
    }

    /// Adds partitions to the producer's transaction, which begins if it has none.
    pub async fn add_to_transaction(
        self: &Arc<Self>,
        Transactor { id, producer }: Transactor<'_>,
        partitions: &[Partition<'_>],
    ) -> Result<(), Error> {
        self.transact(id, |coordinator| coordinator.add(id, producer, partitions)).await.map(drop)
    }

    /// The same for the partition that holds a group's offsets.
    pub async fn add_group_to_transaction(
        self: &Arc<Self>,
        by: Transactor<'_>,
        group: &str,
    ) -> Result<(), Error> {
        let topic = self.offsets_topic().await.or(Err(Error::CoordinatorNotAvailable))?;
        self.add_to_transaction(by, &[Partition { id: place_of(&topic, group).0, topic: OFFSETS_TOPIC }])
            .await
    }

    /// Whether each partition is part of the producer's open transaction.
    pub async fn verify_in_transaction(
        self: &Arc<Self>,
        Transactor { id, producer }: Transactor<'_>,
        partitions: &[PartitionId],
    ) -> Result<Vec<bool>, Error> {
        Ok(self
            .transact(id, |coordinator| coordinator.verify(id, producer, partitions.iter().copied()))
            .await?
            .0)
    }

    /// Returns once the outcome is committed, with what the client is to go on as. The markers follow.
    pub async fn end_transaction(
        self: &Arc<Self>,
        Transactor { id, producer }: Transactor<'_>,
        outcome: Outcome,
        protocol: Protocol,
    ) -> Result<Producer, Error> {
        let spare = if producer.is_exhausted() { self.next_producer_id().await.ok() } else { None };
        Ok(self.transact(id, |coordinator| coordinator.end(id, producer, outcome, protocol, spare)).await?.0)
    }

    pub async fn describe_transaction(self: &Arc<Self>, id: &str) -> Result<Transaction, Error> {
        Ok(self.transact(id, |coordinator| coordinator.describe(id).cloned()).await?.0)
    }

    /// The transactional ids that this node coordinates.
    pub async fn list_transactions(self: &Arc<Self>, filter: &Filter) -> Result<Vec<Listing>, Error> {
        self.list_led(TRANSACTIONS_SERIAL, |seat, leader| {
            self.step_transactions(seat, leader, |coordinator| coordinator.list(filter)).outcome
        })
        .await
    }

    /// How many unfinished transactions this node coordinates, and the age of the oldest.
    pub fn open_transactions(&self) -> (usize, Duration) {
        let (mut count, mut oldest_ms, now_ms) = (0, 0_i64, crate::now_ms());
        for lane in self.lanes_of(&[TRANSACTIONS_SERIAL]) {
            let Ok(leader) = lane.lead() else { continue };
            for shard in leader.shards.served.values() {
                let Shard::Transactions(shard) = shard else { continue };
                for since_ms in shard.unfinished_since_ms() {
                    (count, oldest_ms) = (count + 1, oldest_ms.max(now_ms - since_ms));
                }
            }
        }
        (count, Duration::from_millis(oldest_ms.cast_unsigned()))
    }

    /// Runs a rule, again if it has to wait for markers. Returns what it decides once that holds, and when it did.
    pub(super) async fn transact<T>(
        self: &Arc<Self>,
        id: &str,
        rule: impl Fn(&mut Coordinator<'_>) -> Result<T, Refusal>,
    ) -> Result<(T, Moment), Error> {
        let deadline = Instant::now() + MARKER_PATIENCE;
        loop {
            let seat = self.seat(TRANSACTIONS_SERIAL, id).await?;
            seat.lane.ready().await;
            let (pending, moment, ending) = {
                let mut leader = seat.lead()?;
                let pending = self.step_transactions(&seat, &mut leader, |it| (rule(it), it.is_settled(id)));
                let waits = matches!(pending.outcome, (Err(Refusal::Concurrent), _));
                let ending =
                    leader.shards.endings.get(id).filter(|_| waits).map(|(_, it)| it.token().clone());
                (pending, leader.moment(seat.partition), ending)
            };
            if let Some(ending) = ending
                && self.within(deadline, ending.cancelled()).await.is_some()
            {
                continue;
            }
            // An answer that rests on applied records alone does not queue behind the lane's other writes.
            let (outcome, _) = if pending.outcome.1 { pending.outcome } else { pending.committed().await? };
            return Ok((outcome?, moment));
        }
    }

    pub(super) fn step_transactions<T>(
        self: &Arc<Self>,
        seat: &Seat,
        leader: &mut Leader<'_, DataMachine>,
        rule: impl FnOnce(&mut Coordinator<'_>) -> T,
    ) -> Pending<T> {
        let (now, shard) = (now(), leader.shards.transactions(seat.partition));
        let config = Config {
            max_timeout: self.settings.transaction_max_timeout,
            id_expiration: self.settings.transactional_id_expiration,
            sweep_interval: self.settings.transactional_id_check_interval,
        };
        let mut coordinator = shard.coordinate(now, config);
        let (outcome, effects) = (rule(&mut coordinator), coordinator.finish());
        let deadline = shard.next_deadline(now);

        seat.append(leader, &effects.records, None, now.unix_ms);
        let ticket = leader.ticket();
        for decision in effects.decisions {
            self.start_ending(seat, &mut leader.shards, decision, ticket.clone());
        }
        for id in effects.timed_out {
            tracing::info!(id = &*id, "aborting a transaction that has timed out");
        }
        self.coordinator.wake_by(deadline, &mut leader.shards);
        Pending { outcome, ticket }
    }
}
