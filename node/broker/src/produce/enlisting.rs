//! A transaction's first batch in a partition needs its coordinator's word, or no marker might ever follow it.

use loglane_records::{LaneId, PartitionId, ProducerEpoch, ProducerId};
use loglane_transactions::Error as Refusal;

use super::Checked;
use crate::{Broker, Error};

/// The transaction that a request's transactional batches belong to.
#[derive(Clone, Copy, Debug)]
pub struct Transaction<'a> {
    pub id: &'a str,
    /// A first batch adds its partition to the transaction (KIP-890). Otherwise the client must have done so.
    pub adds_partitions: bool,
}

impl Broker {
    /// Asks the coordinator, in one call, about the batches that open the transaction in their partition. As in
    /// Kafka, they must all be of one producer.
    pub(super) async fn enlist_batches(
        &self,
        transaction: Transaction<'_>,
        by_lane: &mut [(LaneId, Vec<(usize, Checked)>)],
    ) {
        let mut opening = Vec::new();
        for (lane, batches) in by_lane {
            let Some(lane) = self.lane(*lane) else { continue };
            lane.ready().await;
            let Ok(leader) = lane.lead() else { continue };
            opening.extend(batches.iter_mut().map(|(_, checked)| checked).filter(|checked| {
                let (producer, epoch) = author(checked);
                checked.batch.batch().is_transactional()
                    && leader.serves(checked.id)
                    && !leader.is_in_transaction(checked.id, producer, epoch)
            }));
        }
        let Some((producer, epoch)) = opening.first().map(|checked| author(checked)) else { return };
        for stranger in opening.extract_if(.., |checked| author(checked) != (producer, epoch)) {
            stranger.enlisted = Err(Refusal::UnknownProducer.into());
        }
        let partitions: Vec<PartitionId> = opening.iter().map(|checked| checked.id).collect();
        let verdicts =
            self.enlist(transaction.id, producer, epoch, &partitions, transaction.adds_partitions).await;
        for (checked, verdict) in opening.into_iter().zip(verdicts) {
            checked.enlisted = verdict.map(Some).map_err(|error| match error {
                Error::Transaction(refusal) if refusal != Refusal::Concurrent => refusal.into(),
                _ => Error::Unverified,
            });
        }
    }
}

fn author(checked: &Checked) -> (ProducerId, ProducerEpoch) {
    let batch = checked.batch.batch();
    (batch.producer_id(), batch.producer_epoch())
}
