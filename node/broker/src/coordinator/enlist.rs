//! The call by which a partition's leader learns that the partition is part of a transaction, or makes it so.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use loglane_records::{LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId};
use loglane_state::partition::Moment;
use loglane_transactions::{Coordinator, Error as Refusal, Partition, Producer};
use prost::Message;
use tokio::time::{Instant, sleep};

use super::transactions::MARKER_PATIENCE;
use crate::calls::Desk;
use crate::{Broker, Error};

/// A call's first byte.
const VERSION: u8 = 1;
/// Long enough for an election, and then for the coordinator to wait for markers.
const PATIENCE: Duration = MARKER_PATIENCE.saturating_add(Duration::from_secs(2));
const RETRY_PAUSE: Duration = Duration::from_millis(25);

#[derive(Message)]
struct Call {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int64, tag = "2")]
    producer: i64,
    #[prost(int32, tag = "3")]
    epoch: i32,
    /// Whether to add the partitions, or only to look for them.
    #[prost(bool, tag = "4")]
    add: bool,
    #[prost(message, repeated, tag = "5")]
    partitions: Vec<Named>,
}

/// The coordinator may not have heard of the topic yet.
#[derive(Message)]
struct Named {
    #[prost(uint64, tag = "1")]
    partition: u64,
    #[prost(string, tag = "2")]
    topic: String,
}

#[derive(Message)]
struct Answer {
    /// Its place in [`Refusal::ALL`].
    #[prost(uint32, optional, tag = "1")]
    refusal: Option<u32>,
    /// For each partition, whether it is part of the transaction.
    #[prost(bool, repeated, tag = "2")]
    enlisted: Vec<bool>,
    /// The moment. Being required, it keeps an answer from being empty, which means that there is none.
    #[prost(int32, required, tag = "3")]
    epoch: i32,
    #[prost(int64, tag = "4")]
    offset: i64,
}

impl Broker {
    /// For each partition, a moment at which it was part of the producer's open transaction. With `add`, the
    /// partitions become part of it. Any node may ask.
    pub(crate) async fn enlist(
        &self,
        id: &str,
        producer: ProducerId,
        epoch: ProducerEpoch,
        partitions: &[PartitionId],
        add: bool,
    ) -> Vec<Result<Moment, Error>> {
        let named = |partition: &PartitionId| Named {
            partition: partition.to_bits(),
            topic: self
                .metadata()
                .topic_by_serial(partition.topic)
                .map(|it| it.name.to_string())
                .unwrap_or_default(),
        };
        let call = Call {
            id: id.into(),
            producer: producer.0,
            epoch: epoch.0.into(),
            add,
            partitions: partitions.iter().map(named).collect(),
        };
        let answer = self.within(Instant::now() + PATIENCE, self.ask_to_enlist(&call)).await;
        (0..partitions.len())
            .map(|at| answer.as_ref().ok_or(Error::CoordinatorNotAvailable)?.of(at))
            .collect()
    }

    async fn ask_to_enlist(&self, call: &Call) -> Answer {
        let bytes = [&[VERSION][..], &call.encode_to_vec()].concat();
        loop {
            if let Some(Ok(node)) = self.find_transaction_coordinators(&[&call.id]).await.pop()
                && let Some(answer) = self.call(node.id(), Desk::Transactions, &bytes).await
                && !answer.is_empty()
                && let Ok(answer) = Answer::decode(answer)
            {
                return answer;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub(crate) async fn answer_enlist(self: &Arc<Self>, mut call: Bytes) -> Option<Bytes> {
        call.try_get_u8().ok().filter(|&version| version == VERSION)?;
        let Call { id, producer, epoch, add, partitions } = Call::decode(call).ok()?;
        let producer = Producer::new(producer, epoch.try_into().ok()?);
        let partitions = partitions
            .iter()
            .map(|it| Partition { id: PartitionId::from_bits(it.partition), topic: &it.topic });
        let partitions: Vec<_> = partitions.collect();
        let rule = |coordinator: &mut Coordinator<'_>| {
            if add {
                coordinator.add(&id, producer, &partitions)?;
            }
            coordinator.verify(&id, producer, partitions.iter().map(|it| it.id))
        };
        let answer = match self.transact(&id, rule).await {
            Ok((enlisted, Moment { epoch, offset })) => {
                Answer { refusal: None, enlisted, epoch: epoch.0, offset: offset.0 }
            }
            Err(Error::Transaction(refusal)) => {
                let place = Refusal::ALL.iter().position(|it| *it == refusal)?;
                Answer { refusal: Some(place as u32), ..Answer::default() }
            }
            Err(_) => return None,
        };
        Some(answer.encode_to_vec().into())
    }
}

impl Answer {
    fn of(&self, partition: usize) -> Result<Moment, Error> {
        match (self.refusal, self.enlisted.get(partition)) {
            (Some(place), _) => {
                Err((*Refusal::ALL.get(place as usize).ok_or(Error::CoordinatorNotAvailable)?).into())
            }
            (None, Some(true)) => Ok(Moment { epoch: LeaderEpoch(self.epoch), offset: Offset(self.offset) }),
            (None, _) => Err(Refusal::NotAdded.into()),
        }
    }
}
