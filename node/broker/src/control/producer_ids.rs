//! Producer ids, reserved from the control lane a block ahead, so that producers start without its leader.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::ProducerId;
use loglane_state::metadata::Action;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{Broker, Error};

const BLOCK: u32 = 10_000;
const PATIENCE: Duration = Duration::from_secs(5);

/// The block in use and the next. It lives in memory only: a restart skips what was left.
#[derive(Default)]
pub(super) struct Stock(watch::Sender<VecDeque<Range<i64>>>);

impl Stock {
    async fn take(&self) -> ProducerId {
        let mut stock = self.0.subscribe();
        loop {
            let mut id = None;
            self.0.send_if_modified(|blocks| {
                id = blocks.front_mut().and_then(Iterator::next);
                let used_up = blocks.front().is_some_and(Range::is_empty);
                used_up && blocks.pop_front().is_some()
            });
            if let Some(id) = id {
                return ProducerId(id);
            }
            stock.changed().await.expect("this holds the sender");
        }
    }

    async fn wants_block(&self) {
        self.0.subscribe().wait_for(|blocks| blocks.len() < 2).await.expect("this holds the sender");
    }

    fn add(&self, block: Range<i64>) {
        self.0.send_modify(|blocks| blocks.push_back(block));
    }
}

impl Broker {
    /// An id that no producer of this cluster has had.
    pub async fn next_producer_id(&self) -> Result<ProducerId, Error> {
        self.within(Instant::now() + PATIENCE, self.control.producer_ids.take()).await.ok_or(Error::TimedOut)
    }

    pub(super) async fn stock_producer_ids(self: Arc<Self>) {
        loop {
            self.control.producer_ids.wants_block().await;
            let first = self.insist(Action::ReserveProducerIds(BLOCK)).await.first_producer_id;
            self.control.producer_ids.add(first..first + i64::from(BLOCK));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn ids_run_through_the_blocks_and_a_used_up_block_is_replaced() {
        let stock = Stock::default();
        let take = || stock.take().now_or_never().map(|id| id.0);
        assert_eq!(take(), None);

        stock.add(10..12);
        stock.add(50..51);
        assert_eq!(take(), Some(10));
        assert!(stock.wants_block().now_or_never().is_none());
        assert_eq!(take(), Some(11));
        assert!(stock.wants_block().now_or_never().is_some());
        assert_eq!([take(), take()], [Some(50), None]);
    }
}
