//! The records of `__transaction_state`, in Kafka's format. What Loglane adds travels in tagged fields.

use bytes::{BufMut, Bytes, BytesMut};
use loglane_coordination::codec::{
    LOGLANE_TAG, Malformed, Reader, new_value, open_value, put_compact, put_millis, put_string,
    put_tagged_field, put_varint,
};
use loglane_coordination::{Producer, Record};
use loglane_records::TopicSerial;

use crate::transaction::{Partitions, State, Transaction};

const KEY_VERSION: i16 = 0;
/// The first with tagged fields.
const VALUE_VERSION: i16 = 1;
const PREVIOUS_PRODUCER_TAG: usize = 0;
const TRANSACTION_VERSION_TAG: usize = 2;
/// The version of the protocol in which each transaction has its own epoch.
const OWN_EPOCH_VERSION: i16 = 2;

pub(crate) fn encode(id: &str, transaction: Option<&Transaction>) -> Record {
    let mut key = BytesMut::with_capacity(4 + id.len());
    key.put_i16(KEY_VERSION);
    put_string(&mut key, id);
    Record { key: key.freeze(), value: transaction.map(encode_value) }
}

pub(crate) fn decode_key(bytes: &[u8]) -> Result<&str, Malformed> {
    open_value(bytes, KEY_VERSION)?.string()
}

/// Kafka's `TransactionLogValue`.
fn encode_value(transaction: &Transaction) -> Bytes {
    let Transaction { producer, replaced, state, partitions, has_own_epoch, .. } = transaction;
    let mut out = new_value(VALUE_VERSION);
    out.reserve(64 + partitions.record_bytes());
    out.put_i64(producer.id.0);
    out.put_i16(producer.epoch.0);
    put_millis(&mut out, transaction.timeout);
    out.put_u8(State::ALL.iter().position(|it| it == state).expect("every state is listed") as u8);
    put_varint(&mut out, partitions.0.len() + 1);
    for (serial, (name, indexes)) in &partitions.0 {
        put_compact(&mut out, name.as_bytes());
        put_varint(&mut out, indexes.len() + 1);
        indexes.iter().for_each(|&index| out.put_u32(index));
        put_varint(&mut out, 1);
        put_tagged_field(&mut out, LOGLANE_TAG, &serial.0.to_be_bytes());
    }
    out.put_i64(transaction.updated_at_ms);
    out.put_i64(transaction.started_at_ms);

    // Tags must rise.
    put_varint(&mut out, 2 * usize::from(replaced.is_some()) + usize::from(*has_own_epoch));
    if let Some(replaced) = replaced {
        put_tagged_field(&mut out, PREVIOUS_PRODUCER_TAG, &replaced.id.0.to_be_bytes());
    }
    if *has_own_epoch {
        put_tagged_field(&mut out, TRANSACTION_VERSION_TAG, &OWN_EPOCH_VERSION.to_be_bytes());
    }
    if let Some(replaced) = replaced {
        put_tagged_field(&mut out, LOGLANE_TAG, &replaced.epoch.0.to_be_bytes());
    }
    out.freeze()
}

pub(crate) fn decode_value(bytes: &[u8]) -> Result<Transaction, Malformed> {
    let mut value = open_value(bytes, VALUE_VERSION)?;
    let (producer, timeout) = (Producer::new(value.i64()?, value.i16()?), value.millis()?);
    let state = *State::ALL.get(usize::from(value.u8()?)).ok_or(Malformed)?;
    let partitions = Partitions(value.compact_array(|topic| {
        let (name, indexes) = (topic.compact_string()?, topic.compact_array(Reader::u32)?);
        let serial = topic.tagged_field(LOGLANE_TAG)?.ok_or(Malformed)?.u32()?;
        Ok((TopicSerial(serial), (name.into(), indexes)))
    })?);
    let (updated_at_ms, started_at_ms) = (value.i64()?, value.i64()?);
    let [id, version, epoch] =
        value.tagged_fields([PREVIOUS_PRODUCER_TAG, TRANSACTION_VERSION_TAG, LOGLANE_TAG])?;
    let replaced = id.zip(epoch).map(|(mut id, mut epoch)| Ok(Producer::new(id.i64()?, epoch.i16()?)));
    let (replaced, has_own_epoch) = (replaced.transpose()?, version.is_some());
    Ok(Transaction {
        producer,
        replaced,
        state,
        timeout,
        partitions,
        started_at_ms,
        updated_at_ms,
        has_own_epoch,
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use loglane_records::{Outcome, PartitionId};

    use super::*;
    use crate::Partition;

    #[test]
    fn record_has_kafkas_layout_and_every_truncation_is_malformed() {
        let mut transaction = Transaction {
            producer: Producer::new(7, 3),
            replaced: Some(Producer::new(7, 2)),
            state: State::Prepared(Outcome::Commit),
            timeout: Duration::from_millis(258),
            partitions: Partitions::default(),
            started_at_ms: 8,
            updated_at_ms: 9,
            has_own_epoch: true,
        };
        let id = PartitionId { topic: TopicSerial(5), index: 4 };
        transaction.partitions.insert(Partition { id, topic: "to" });
        let Record { key, value } = encode("x", Some(&transaction));
        assert_eq!(key, b"\0\0\0\x01x"[..]);
        assert_eq!(decode_key(&key), Ok("x"));

        let expected: [&[u8]; 4] = [
            b"\0\x01\0\0\0\0\0\0\0\x07\0\x03\0\0\x01\x02\x02",
            b"\x02\x03to\x02\0\0\0\x04\x01\xcc\x98\x01\x04\0\0\0\x05",
            b"\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x08",
            b"\x03\0\x08\0\0\0\0\0\0\0\x07\x02\x02\0\x02\xcc\x98\x01\x02\0\x02",
        ];
        let value = value.unwrap();
        assert_eq!(value, expected.concat());
        assert_eq!(decode_value(&value), Ok(transaction));
        for len in 0..value.len() {
            assert_eq!(decode_value(&value[..len]), Err(Malformed));
        }
    }
}
