//! How a lane tells subscriptions which of their partitions have changed.

use std::sync::Arc;

use loglane_records::PartitionId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::slots::SlotList;

/// The subscriptions that watch one lane's partitions. It lives under the lane's lock, so nothing can be
/// appended between a look at a partition and the start of a watch.
///
/// A watch ends once its subscription has heard of enough bytes, and starts again at the next look. So a
/// session whose client has gone costs each partition one notice, not one for every batch.
#[derive(Default)]
pub(crate) struct Watchers {
    by_partition: FxHashMap<PartitionId, SmallVec<[Watch; 1]>>,
}

struct Watch {
    inbox: Arc<Inbox>,
    slot: usize,
}

impl Watch {
    fn is(&self, inbox: &Arc<Inbox>, slot: usize) -> bool {
        Arc::ptr_eq(&self.inbox, inbox) && self.slot == slot
    }
}

impl Watchers {
    /// A batch of `bytes` has become fetchable.
    #[inline]
    pub fn appended(&mut self, partition: PartitionId, bytes: usize) {
        if let Some(watches) = self.by_partition.get_mut(&partition) {
            watches.retain(|watch| watch.inbox.post(watch.slot, bytes));
        }
    }

    /// The lane no longer serves the partition.
    pub fn gone(&mut self, partition: PartitionId) {
        self.appended(partition, usize::MAX);
        self.by_partition.remove(&partition);
    }

    /// Anything may have changed: every subscription looks again at once.
    pub fn wake_all(&mut self) {
        for watch in self.by_partition.drain().flat_map(|(_, watches)| watches) {
            watch.inbox.post(watch.slot, usize::MAX);
        }
    }

    pub(super) fn watch(&mut self, partition: PartitionId, inbox: &Arc<Inbox>, slot: usize) {
        let watches = self.by_partition.entry(partition).or_default();
        if !watches.iter().any(|watch| watch.is(inbox, slot)) {
            watches.push(Watch { inbox: inbox.clone(), slot });
        }
    }

    pub(super) fn unwatch(&mut self, partition: PartitionId, inbox: &Arc<Inbox>, slot: usize) {
        if let Some(watches) = self.by_partition.get_mut(&partition) {
            watches.retain(|watch| !watch.is(inbox, slot));
            if watches.is_empty() {
                self.by_partition.remove(&partition);
            }
        }
    }
}

/// One subscription's news from all lanes.
#[derive(Default)]
pub(super) struct Inbox {
    news: Mutex<News>,
    enough: Notify,
}

#[derive(Default)]
struct News {
    changed: SlotList,
    arrived_bytes: usize,
    wanted_bytes: usize,
}

impl Inbox {
    /// Says whether the subscription still wants to hear of more.
    fn post(&self, slot: usize, bytes: usize) -> bool {
        let mut news = self.news.lock();
        news.changed.push(slot);
        let was_short = news.arrived_bytes < news.wanted_bytes;
        news.arrived_bytes = news.arrived_bytes.saturating_add(bytes);
        let is_short = news.arrived_bytes < news.wanted_bytes;
        drop(news);
        if was_short && !is_short {
            self.enough.notify_one();
        }
        is_short
    }

    /// Adds the slots that have changed to `due`, and starts counting bytes towards `wanted_bytes`.
    pub fn collect(&self, wanted_bytes: usize, due: &mut SlotList) {
        let news = &mut *self.news.lock();
        due.extend(news.changed.iter());
        news.changed.clear();
        (news.arrived_bytes, news.wanted_bytes) = (0, wanted_bytes);
    }

    /// Waits until `bytes` have arrived since [`collect`](Self::collect), which was asked for no fewer.
    pub async fn wait_for(&self, bytes: usize) {
        loop {
            {
                let mut news = self.news.lock();
                news.wanted_bytes = bytes;
                if news.arrived_bytes >= bytes {
                    return;
                }
            }
            self.enough.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn changed(inbox: &Inbox, wanted_bytes: usize) -> Vec<usize> {
        let mut slots = SlotList::default();
        inbox.collect(wanted_bytes, &mut slots);
        slots.iter().collect()
    }

    /// An inbox that wants `wanted_bytes` and watches partitions 0 to 2 under the slots of the same number.
    fn watching(wanted_bytes: usize) -> (Watchers, Arc<Inbox>) {
        let (mut watchers, inbox) = (Watchers::default(), Arc::new(Inbox::default()));
        changed(&inbox, wanted_bytes);
        for slot in [0, 1, 2, 1] {
            watchers.watch(PartitionId::from_bits(slot as u64), &inbox, slot);
        }
        (watchers, inbox)
    }

    #[test]
    fn bytes_add_up_over_partitions_and_each_is_listed_once() {
        let (mut watchers, inbox) = watching(100);
        let mut wait = pin!(inbox.wait_for(100));
        for partition in [1, 7, 1, 2] {
            watchers.appended(PartitionId::from_bits(partition), 30);
            assert!(wait.as_mut().now_or_never().is_none());
        }
        watchers.appended(PartitionId::from_bits(2), 10);
        assert!(wait.now_or_never().is_some());
        assert_eq!(changed(&inbox, 1), [1, 2]);
    }

    #[test]
    fn subscription_that_never_looks_again_stops_being_told() {
        let (mut watchers, inbox) = watching(1);
        watchers.appended(PartitionId::from_bits(0), 70);
        assert_eq!(changed(&inbox, 1), [0]);
        watchers.appended(PartitionId::from_bits(0), 70);
        assert!(changed(&inbox, 1).is_empty());
    }

    #[test]
    fn wake_all_ends_any_wait() {
        let (mut watchers, inbox) = watching(1 << 30);
        watchers.wake_all();
        assert!(inbox.wait_for(1 << 30).now_or_never().is_some());
        assert_eq!(changed(&inbox, 1).len(), 3);
    }

    #[test]
    fn unwatching_leaves_nothing_behind() {
        let (mut watchers, inbox) = watching(1);
        for slot in 0..3 {
            watchers.unwatch(PartitionId::from_bits(slot as u64), &inbox, slot);
        }
        assert!(watchers.by_partition.is_empty());
        assert_eq!(Arc::strong_count(&inbox), 1);
    }
}
