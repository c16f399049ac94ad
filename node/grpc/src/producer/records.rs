//! Records as clients send them, made into batches.

use bytes::Bytes;
use loglane_broker::now_ms;
use loglane_proto::v1::{Batch, Error, NewRecord, Sequence};
use loglane_records::{BatchBuilder, HEADER_BYTES, ProducerEpoch, ProducerId};
use prost::Message;

/// About what a record takes in a batch beyond what it takes in a request.
const RECORD_OVERHEAD_BYTES: usize = 8;

/// There must be a record.
pub(super) fn encode<'a>(
    records: impl Iterator<Item = &'a NewRecord> + Clone,
    producer: Option<(ProducerId, ProducerEpoch, i32)>,
    now_ms: i64,
) -> Bytes {
    let bytes: usize = records.clone().map(|record| record.encoded_len() + RECORD_OVERHEAD_BYTES).sum();
    let mut builder = BatchBuilder::with_capacity(HEADER_BYTES + bytes);
    if let Some((id, epoch, sequence)) = producer {
        builder.producer(id, epoch, sequence);
    }
    for NewRecord { key, value, headers, timestamp_ms, .. } in records {
        let headers = headers.iter().map(|header| (header.key.as_bytes(), header.value.as_deref()));
        builder.push_with_headers(timestamp_ms.unwrap_or(now_ms), key.as_deref(), value.as_deref(), headers);
    }
    builder.finish_compressed(loglane_records::Compression::None)
}

/// Leaves the batch at this place in its request with `raw` alone.
pub(super) fn make_raw(batch: &mut Batch, place: usize) -> Result<(), Error> {
    let invalid = |field: &str, problem: &str| Error::invalid(format!("batches[{place}].{field}"), problem);
    match (batch.raw.is_empty(), batch.records.is_empty()) {
        (true, true) => return Err(invalid("records", "a batch needs records, or raw")),
        (false, false) => return Err(invalid("records", "a batch has records or raw, not both")),
        (false, true) if batch.sequence.is_some() => {
            return Err(invalid("sequence", "a raw batch has its own"));
        }
        (false, true) => return Ok(()),
        (true, false) => {}
    }
    if let Some(at) = batch.records.iter().position(|record| record.partition.is_some()) {
        return Err(invalid(&format!("records[{at}].partition"), "the batch names the partition"));
    }
    let producer =
        batch.sequence.take().map(|Sequence { producer_id, epoch, first }| match i16::try_from(epoch) {
            Ok(epoch @ 0..) if producer_id >= 0 && first >= 0 => {
                Ok((ProducerId(producer_id), ProducerEpoch(epoch), first))
            }
            _ => Err(invalid("sequence", "no number may be negative, and the epoch is at most 32767")),
        });
    batch.raw = encode(std::mem::take(&mut batch.records).iter(), producer.transpose()?, now_ms());
    Ok(())
}
