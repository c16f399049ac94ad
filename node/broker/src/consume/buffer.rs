//! What a consumer has read and not yet delivered. Partitions take turns at each of its two stages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use loglane_records::Batch;
use tokio::sync::Semaphore;

use super::decode::{Content, Decoder, Item, is_slow};
use super::track::{Key, Load, turns};
use super::{Delivery, Job, MESSAGE_BYTES, outcome};

/// No more than a message takes for each partition besides its topic's name, and for itself.
const PARTITION_OVERHEAD: usize = 96;

#[derive(Default)]
pub(super) struct Buffer {
    stored: Stage<Bytes>,
    decoded: Stage<Item>,
    job: Job<Vec<(Key, Vec<Item>)>>,
    /// The partitions whose part of the job's outcome is still wanted.
    decoding: BTreeSet<Key>,
}

struct Stage<T> {
    lots: BTreeMap<Key, Lot<T>>,
    weight: usize,
    last_turn: Option<Key>,
}

impl<T> Default for Stage<T> {
    fn default() -> Self {
        Self { lots: BTreeMap::new(), weight: 0, last_turn: None }
    }
}

/// One partition's part of a stage, which is never empty.
struct Lot<T> {
    from: i64,
    high_watermark: i64,
    items: VecDeque<T>,
}

impl<T> Stage<T> {
    fn add(&mut self, key: Key, from: i64, high_watermark: i64, items: Vec<T>, weigh: fn(&T) -> usize) {
        self.weight += items.iter().map(weigh).sum::<usize>();
        if let Some(lot) = self.lots.get_mut(&key) {
            lot.high_watermark = high_watermark;
            lot.items.extend(items);
        } else {
            self.lots.insert(key, Lot { from, high_watermark, items: items.into() });
        }
    }

    fn remove(&mut self, key: &Key, weigh: fn(&T) -> usize) {
        self.weight -= self.lots.remove(key).map_or(0, |lot| lot.items.iter().map(weigh).sum());
    }

    fn in_turn(&self) -> impl Iterator<Item = (&Key, &Lot<T>)> {
        turns(self.last_turn.as_ref(), |range| self.lots.range(range))
    }
}

/// One partition's part of a message.
pub(super) struct Turn {
    pub key: Key,
    /// Its mark has only the offset.
    pub delivery: Delivery,
    pub load: Load,
    /// The offset after its last record.
    pub end: i64,
    /// What the partition cannot get past.
    pub obstacle: Option<Obstacle>,
}

pub(super) enum Obstacle {
    TooLarge { offset: i64, bytes: usize },
    Garbled,
}

impl Buffer {
    pub fn start_after(&mut self, key: &Key) {
        (self.stored.last_turn, self.decoded.last_turn) = (Some(key.clone()), Some(key.clone()));
    }

    pub fn stored_bytes(&self) -> usize {
        self.stored.weight
    }

    /// The partitions that it has anything of.
    pub fn keys(&self) -> BTreeSet<Key> {
        self.stored.lots.keys().chain(self.decoded.lots.keys()).cloned().collect()
    }

    pub fn can_deliver(&self) -> bool {
        !self.decoded.lots.is_empty()
    }

    pub fn add(&mut self, key: Key, from: i64, high_watermark: i64, batches: Vec<Bytes>) {
        self.stored.add(key, from, high_watermark, batches, Bytes::len);
    }

    pub fn discard(&mut self, key: &Key) {
        self.stored.remove(key, Bytes::len);
        self.decoded.remove(key, Item::weight);
        self.decoding.remove(key);
    }

    /// Starts on the next message's worth, unless that much is ready or under way.
    pub fn decode(&mut self, is_raw: bool, max_record_bytes: usize, threads: &Arc<Semaphore>) {
        if self.job.is_some() || self.stored.lots.is_empty() || self.decoded.weight >= MESSAGE_BYTES {
            return;
        }
        let (mut lots, mut bytes) = (Vec::new(), 0);
        for (key, lot) in self.stored.in_turn() {
            let fitting = lot.items.iter().take_while(|batch| {
                let fits = bytes < MESSAGE_BYTES;
                bytes += batch.len();
                fits
            });
            lots.push((key.clone(), lot.from, Vec::from_iter(fitting.cloned())));
            if bytes >= MESSAGE_BYTES {
                break;
            }
        }
        self.decoding = lots.iter().map(|(key, ..)| key.clone()).collect();
        let needs_thread = !is_raw && lots.iter().flat_map(|(.., batches)| batches).any(|it| is_slow(it));
        let decode = move || {
            // Decoded records weigh about twice what they take in a message.
            let mut decoder = Decoder::new(is_raw, max_record_bytes, 2 * MESSAGE_BYTES);
            lots.into_iter().map(|(key, from, batches)| (key, decoder.decode(&batches, from))).collect()
        };
        let threads = threads.clone();
        self.job = Some(Box::pin(async move {
            if !needs_thread {
                return decode();
            }
            let permit = threads.acquire_owned().await;
            // The task fails only if the runtime is shutting down.
            tokio::task::spawn_blocking(move || (decode(), permit).0).await.unwrap_or_default()
        }));
    }

    /// Waits for the decoding under way.
    pub async fn decoded(&mut self) {
        let (outcome, wanted) = (outcome(&mut self.job).await, mem::take(&mut self.decoding));
        for (key, items) in outcome.into_iter().filter(|(key, _)| wanted.contains(key)) {
            let (Some(last), Some(lot)) = (items.last(), self.stored.lots.get_mut(&key)) else { continue };
            let (from, high_watermark) = (mem::replace(&mut lot.from, last.next), lot.high_watermark);
            let is_done =
                |batch: &mut Bytes| Batch::parse(batch).is_ok_and(|it| it.last_offset().0 < last.next);
            while let Some(batch) = lot.items.pop_front_if(is_done) {
                self.stored.weight -= batch.len();
            }
            if lot.items.is_empty() || matches!(last.content, Content::Garbled) {
                self.stored.remove(&key, Bytes::len);
            }
            self.stored.last_turn = Some(key.clone());
            self.decoded.add(key, from, high_watermark, items, Item::weight);
        }
    }

    /// The content of one message: as much as `room` allows, and at least one item.
    pub fn take(&mut self, mut room: Load, max_message_bytes: usize) -> Vec<Turn> {
        let (mut message, mut is_first) = (Vec::new(), true);
        loop {
            let Some(key) = self.decoded.in_turn().next().map(|(key, _)| key.clone()) else { return message };
            let lot = self.decoded.lots.get_mut(&key).expect("it has just been found");
            let overhead = PARTITION_OVERHEAD + key.topic.len();
            room -= Load { records: 0, bytes: overhead };
            let mut delivery =
                Delivery { from: lot.from, high_watermark: lot.high_watermark, ..Delivery::default() };
            let (mut load, mut end, mut obstacle) = (Load::default(), lot.from, None);
            let fits =
                |item: &Item, room: Load| item.load.records <= room.records && item.load.bytes < room.bytes;
            while let Some(item) = lot.items.pop_front_if(|item| mem::take(&mut is_first) || fits(item, room))
            {
                self.decoded.weight -= item.weight();
                obstacle = Obstacle::find(&item, lot.from, max_message_bytes - overhead);
                match item.content {
                    _ if obstacle.is_some() => break,
                    Content::Record(record) => {
                        if delivery.records.is_empty() {
                            delivery.records.reserve(room.records.min(lot.items.len() + 1));
                        }
                        delivery.records.push(record);
                    }
                    Content::Batch(batch) => delivery.batches.push(batch),
                    Content::Gap | Content::Oversized | Content::Garbled => {}
                }
                (lot.from, end) = (item.next, if item.load.records > 0 { item.next } else { end });
                load += item.load;
                room -= item.load;
            }
            delivery.next.offset = lot.from;
            let (is_drained, had_turn) =
                (lot.items.is_empty(), lot.from > delivery.from || obstacle.is_some());
            if is_drained {
                self.decoded.lots.remove(&key);
            }
            if had_turn {
                self.decoded.last_turn = Some(key.clone());
                message.push(Turn { key, delivery, load, end, obstacle });
            }
            if !is_drained {
                return message;
            }
        }
    }
}

impl Obstacle {
    fn find(item: &Item, position: i64, max_bytes: usize) -> Option<Self> {
        let bytes = item.load.bytes;
        match &item.content {
            Content::Garbled => Some(Self::Garbled),
            _ if bytes <= max_bytes => None,
            Content::Batch(_) => Some(Self::TooLarge { offset: position, bytes }),
            _ => Some(Self::TooLarge { offset: item.next - 1, bytes }),
        }
    }
}

#[cfg(test)]
mod tests {
    use loglane_records::{BatchBuilder, Compression};

    use super::*;

    #[tokio::test]
    async fn partitions_take_turns_message_by_message() {
        let mut buffer = Buffer::default();
        for (index, count) in [(0, 40), (1, 15), (2, 20)] {
            let mut batch = BatchBuilder::new();
            (0..count).for_each(|_| _ = batch.push(0, None, Some(b"v")));
            buffer.add(
                Key { topic: "t".into(), index },
                0,
                count,
                vec![batch.finish_compressed(Compression::None)],
            );
        }
        buffer.decode(false, MESSAGE_BYTES, &Arc::new(Semaphore::new(1)));
        buffer.decoded().await;
        let mut next = || {
            let turns = buffer.take(Load { records: 10, bytes: MESSAGE_BYTES }, MESSAGE_BYTES);
            Vec::from_iter(turns.iter().map(|turn| (turn.key.index, turn.load.records)))
        };
        assert_eq!([(); 4].map(|()| next()), [[(0, 10)], [(1, 10)], [(2, 10)], [(0, 10)]]);
        assert_eq!(next(), [(1, 5), (2, 5)]);
        assert_eq!(next(), [(0, 10)]);
    }
}
