//! The assignors that go by the members' order alone. Each returns the owner of every slot.

use std::iter::repeat_n;

use crate::group::{Layout, Rank};

/// The first subscribers of a topic get one partition more if it does not divide evenly.
pub(crate) fn range(layout: &Layout) -> Vec<Rank> {
    let mut owners = Vec::with_capacity(layout.slots());
    for span in &layout.topics {
        let subscribers = &layout.subscribers[span.pool];
        let (share, extra) = (span.slots.len() / subscribers.len(), span.slots.len() % subscribers.len());
        for (place, &rank) in subscribers.iter().take(span.slots.len()).enumerate() {
            owners.extend(repeat_n(rank, share + usize::from(place < extra)));
        }
    }
    owners
}

/// The turn carries over from topic to topic, and passes the members that do not subscribe.
pub(crate) fn round_robin(layout: &Layout) -> Vec<Rank> {
    let mut owners: Vec<Rank> = Vec::with_capacity(layout.slots());
    for span in &layout.topics {
        let subscribers = &layout.subscribers[span.pool];
        let served = owners.last().map_or(0, |last| subscribers.partition_point(|rank| rank <= last));
        owners.extend(subscribers.iter().cycle().skip(served).take(span.slots.len()));
    }
    owners
}
