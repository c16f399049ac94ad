//! Which of a partition's aborted transactions a reader is told of.

use loglane_io::Chunk;
use loglane_records::{Aborted, batches};

/// Those that have a batch among the records. A replica that has pulled its copy can list one of which compaction
/// has left nothing, and without the marker a Kafka client would drop all the producer's later records too.
pub(super) fn among(mut aborted: Vec<Aborted>, records: &[Chunk]) -> Vec<Aborted> {
    let mut found = Vec::new();
    for chunk in records {
        let Chunk::Memory(bytes) = chunk else { return aborted };
        for batch in batches(bytes) {
            let Ok(batch) = batch else { return aborted };
            if batch.is_transactional() && batch.record_count() > 0 {
                found.push((batch.producer_id(), batch.base_offset()));
            }
        }
    }
    found.sort_unstable();
    aborted.retain(|it| {
        let at = found.partition_point(|&batch| batch < (it.producer, it.first));
        found.get(at).is_some_and(|&batch| batch <= (it.producer, it.marker))
    });
    aborted
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use loglane_records::{LeaderEpoch, Marker, Offset, Outcome, ProducerEpoch, ProducerId};

    use super::*;

    #[test]
    fn an_abort_that_compaction_has_removed_is_not_listed() {
        let (producer, mut bytes) = (ProducerId(7), BytesMut::new());
        let marker = Marker {
            producer,
            epoch: ProducerEpoch(0),
            outcome: Outcome::Abort,
            coordinator_epoch: LeaderEpoch(0),
        };
        marker.to_batch(0).write_to(&mut bytes, Offset(12), LeaderEpoch(0));
        let [removed, kept] = [(0, 5), (10, 12)].map(|(first, end)| Aborted {
            producer,
            first: Offset(first),
            marker: Offset(end),
        });
        assert_eq!(among(vec![removed, kept], &[Chunk::Memory(bytes.freeze())]), [kept]);
    }
}
