//! The time by which things are deleted. No one node's clock can bring it forward.

use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::calls::Desk;
use crate::{Broker, now_ms};

/// A whole call. Its answer is the node's time in milliseconds, big-endian.
pub(super) const ASK_TIME: u8 = 1;

const PATIENCE: Duration = Duration::from_secs(2);

impl Broker {
    /// A time that the clocks of more than half of the live nodes have reached. `None` if too few answer.
    pub(super) async fn agreed_ms(&self) -> Option<i64> {
        let (nodes, deadline) = (self.cluster().nodes, Instant::now() + PATIENCE);
        let ask = async |node| {
            let mut answer = self.within(deadline, self.call(node, Desk::Cleaner, &[ASK_TIME])).await??;
            answer.try_get_i64().ok()
        };
        reached_by_most(join_all(nodes.iter().map(|node| ask(node.id()))).await)
    }
}

pub(super) fn answer_time() -> Bytes {
    Bytes::copy_from_slice(&now_ms().to_be_bytes())
}

fn reached_by_most(mut clocks: Vec<Option<i64>>) -> Option<i64> {
    clocks.sort_unstable_by(|a, b| b.cmp(a));
    *clocks.get(clocks.len() / 2)?
}

#[cfg(test)]
mod tests {
    use super::reached_by_most;

    #[test]
    fn one_clock_that_jumps_either_way_moves_nothing_forward() {
        assert_eq!(reached_by_most(vec![Some(9000), Some(100), Some(101)]), Some(101));
        assert_eq!(reached_by_most(vec![Some(0), Some(100), Some(101)]), Some(100));
        assert_eq!(reached_by_most(vec![Some(9000), Some(100)]), Some(100));
        assert_eq!(reached_by_most(vec![Some(9000), None, Some(100)]), Some(100));
        assert_eq!(reached_by_most(vec![Some(9000), None, None]), None);
        assert_eq!(reached_by_most(vec![Some(100)]), Some(100));
    }
}
