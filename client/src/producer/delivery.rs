//! How a record's outcome reaches whoever waits for it. A batch's records share one receipt.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::Result;

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivered {
    /// The partition of the record's topic.
    pub partition: i32,
    /// The record's place in the partition.
    pub offset: i64,
}

/// Resolves once a majority of replicas has synced the record, or the producer has given up on it.
/// Dropping it does not take the record back.
///
/// After an error the record is not stored and never will be, unless
/// [`Error::is_outcome_unknown`](crate::Error::is_outcome_unknown).
#[derive(Debug)]
pub struct Delivery {
    receipt: Arc<Receipt>,
    index: u32,
    /// This future's place among the receipt's wakers.
    waker: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Receipt(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// Of the batch's first record.
    outcome: Option<Result<Delivered>>,
    wakers: Vec<Waker>,
}

impl Receipt {
    pub fn delivery(self: &Arc<Self>, index: u32) -> Delivery {
        Delivery { receipt: self.clone(), index, waker: None }
    }

    pub fn settle(&self, outcome: Result<Delivered>) {
        let mut state = self.0.lock();
        state.outcome.get_or_insert(outcome);
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Future for Delivery {
    type Output = Result<Delivered>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { receipt, index, waker } = self.get_mut();
        let mut state = receipt.0.lock();
        if let Some(outcome) = state.outcome.clone() {
            let own = |first: Delivered| Delivered { offset: first.offset + i64::from(*index), ..first };
            return Poll::Ready(outcome.map(own));
        }
        match *waker {
            Some(place) => state.wakers[place].clone_from(context.waker()),
            None => {
                *waker = Some(state.wakers.len());
                state.wakers.push(context.waker().clone());
            }
        }
        Poll::Pending
    }
}
