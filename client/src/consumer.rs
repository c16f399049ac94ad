//! The consumer. A background task (`driver`) keeps a stream to the cluster; what it receives waits in
//! `state`, still as batches, until the application asks for it.

mod assignor;
mod builder;
mod driver;
mod event;
mod record;
mod state;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

pub use self::assignor::{Assignor, Group, Member, Plan};
pub use self::builder::{Assignment, ConsumerBuilder, Reset, Strategy, Subscription};
pub use self::event::{Claim, Event, RebalanceListener};
pub use self::record::Record;
use self::state::{Reply, State};
use crate::{Error, Position, Result, TopicPartition};

/// Reads records, alone or as a member of a group, through failover and broken connections.
///
/// **Only processed records are committed.** A record counts as processed when the application comes back
/// for more, commits or closes; or, with [`manual_ack`](ConsumerBuilder::manual_ack), when it says so. A
/// consumer that is dropped leaves the records of its last poll for the next owner.
///
/// It is a [`Stream`] of records, and [`poll`](Self::poll) gives many at once. Every way of reading is
/// safe to cancel. An error concerns one partition ([`Error::place`]), which then waits for a
/// [`seek`](Self::seek); or a long outage ([`Error::is_retriable`]); or else it is the consumer's end.
///
/// ```no_run
#[doc = include_str!("../examples/group.rs")]
/// ```
pub struct Consumer {
    acker: Acker,
    /// Behind a lock only so that a consumer is `Sync`.
    listener: Mutex<Option<Box<dyn RebalanceListener>>>,
    max_poll_records: usize,
    /// Where the stream's next record passes through, to save an allocation.
    single: Vec<Record>,
    has_ended: bool,
}

/// Acknowledges and commits a [`Consumer`]'s records from anywhere, such as a worker task or a listener.
#[derive(Clone)]
pub struct Acker(Arc<Shared>);

/// A commit under way, which resolves to what it committed once that is durable. Dropping it does not
/// stop the commit.
#[derive(Debug)]
pub struct Commit(oneshot::Receiver<Result<Vec<Claim>>>);

struct Shared {
    state: Mutex<State>,
    /// Wakes the driver.
    work: Notify,
}

impl Consumer {
    /// Waits for records, and gives up to [`max_poll_records`](ConsumerBuilder::max_poll_records) of them.
    pub async fn poll(&mut self) -> Result<Vec<Record>> {
        loop {
            if let Event::Records(records) = self.next_event().await?
                && !records.is_empty()
            {
                return Ok(records);
            }
        }
    }

    /// Like [`poll`](Self::poll), but also shows changes of ownership, so that asynchronous code can act on
    /// them. Revoked partitions move on when this is next called.
    pub async fn next_event(&mut self) -> Result<Event> {
        let mut records = Vec::new();
        let change = poll_fn(|context| self.poll_into(context, &mut records, self.max_poll_records)).await?;
        Ok(change.unwrap_or(Event::Records(records)))
    }

    /// Gives a change of ownership, or else adds to `records`.
    fn poll_into(
        &mut self,
        context: &mut Context<'_>,
        records: &mut Vec<Record>,
        limit: usize,
    ) -> Poll<Result<Option<Event>>> {
        // A backlog must not keep the driver, which may share this thread, from its heartbeats.
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let change = ready!(self.shared().with(|state| state.poll(context.waker(), records, limit)));
        budget.made_progress();
        if let (Ok(Some(change)), Some(listener)) = (&change, self.listener.get_mut()) {
            change.tell(listener.as_mut(), &self.acker);
        }
        Poll::Ready(change)
    }

    /// Says that this record, and all before it in its partition, are processed.
    pub fn ack(&self, record: &Record) {
        self.acker.ack(record);
    }

    /// A handle for acknowledging from other tasks.
    pub fn acker(&self) -> Acker {
        self.acker.clone()
    }

    /// Commits what is processed, and waits until that is durable.
    pub async fn commit(&mut self) -> Result<Vec<Claim>> {
        self.commit_async().await
    }

    /// Starts to commit what is processed.
    pub fn commit_async(&mut self) -> Commit {
        self.shared().with(State::finish_handed);
        self.acker.commit()
    }

    /// Starts to commit what is processed, and calls `done` with the outcome, usually on the consumer's
    /// background task. It must not block.
    pub fn commit_with(&mut self, done: impl FnOnce(Result<Vec<Claim>>) + Send + 'static) {
        self.shared().with(|state| {
            state.finish_handed();
            state.commit(Box::new(done));
        });
    }

    /// Moves partitions that this consumer owns, and gives their new offsets. No record from before the
    /// seek follows it. A group member's new position is committed at once.
    pub async fn seek(
        &mut self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        to: Position,
    ) -> Result<Vec<Claim>> {
        let (partitions, (reply, answer)) = (partitions.into_iter().collect::<Vec<_>>(), reply());
        self.shared().with(|state| state.seek(&partitions, to, reply));
        answer.await
    }

    /// Holds back the records of these partitions, from now and across rebalances, until they are resumed.
    pub fn pause(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        let partitions = partitions.into_iter().collect();
        self.shared().with(|state| state.pause(partitions));
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        let partitions: Vec<_> = partitions.into_iter().collect();
        self.shared().with(|state| state.resume(&partitions));
    }

    /// Replaces a group member's subscription.
    pub fn subscribe(&mut self, subscription: impl Into<Subscription>) -> Result<()> {
        let subscription = subscription.into();
        self.shared().with(|state| state.subscribe(subscription))
    }

    /// Gives up all partitions, and stays in the group.
    pub fn unsubscribe(&mut self) -> Result<()> {
        self.subscribe(Subscription::default())
    }

    /// Replaces the partitions of a consumer that chose its own. One that stays keeps its position, unless
    /// it is given another.
    pub fn assign(&mut self, assignments: impl IntoIterator<Item = Assignment>) -> Result<()> {
        let assignments = assignments.into_iter().map(|assignment| assignment.0).collect();
        self.shared().with(|state| state.assign(assignments))
    }

    /// The partitions that this consumer owns, each with the offset of the next record that it will give.
    pub fn claims(&self) -> Vec<Claim> {
        self.shared().with(|state| state.claims())
    }

    /// The offset of the next record that this consumer will give of a partition, if it owns it.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.shared().with(|state| state.position(partition))
    }

    /// The id by which operators see this member. It is empty for a consumer that is not one.
    pub fn member_id(&self) -> String {
        self.shared().with(|state| state.member_id.clone())
    }

    /// Tells the listener that all partitions are revoked, commits what is processed unless commits are
    /// manual, and leaves the group. One with an instance id keeps its place, so that it can restart.
    pub async fn close(mut self) -> Result<()> {
        for change in self.shared().with(State::last_changes) {
            if let Some(listener) = self.listener.get_mut() {
                change.tell(listener.as_mut(), &self.acker);
            }
        }
        let (reply, answer) = reply();
        self.shared().with(|state| state.leave(Some(reply)));
        answer.await.map(drop)
    }

    fn shared(&self) -> &Shared {
        &self.acker.0
    }
}

impl Stream for Consumer {
    type Item = Result<Record>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Record>>> {
        while !self.has_ended {
            let mut single = std::mem::take(&mut self.single);
            let polled = self.poll_into(context, &mut single, 1);
            let record = single.pop();
            self.single = single;
            if let Err(error) = ready!(polled) {
                self.has_ended = !error.is_retriable() && error.place().is_none();
                return Poll::Ready(Some(Err(error)));
            }
            if record.is_some() {
                return Poll::Ready(record.map(Ok));
            }
        }
        Poll::Ready(None)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.shared().with(|state| state.leave(None));
    }
}

impl Acker {
    /// Says that this record, and all before it in its partition, are processed. It does nothing if the
    /// partition has since been given up or sought.
    pub fn ack(&self, record: &Record) {
        self.0.with(|state| state.ack(record));
    }

    /// Starts to commit what counts as processed so far.
    pub fn commit(&self) -> Commit {
        let (reply, answer) = reply();
        self.0.with(|state| state.commit(reply));
        answer
    }
}

fn reply() -> (Reply, Commit) {
    let (sender, receiver) = oneshot::channel();
    (Box::new(|outcome| drop(sender.send(outcome))), Commit(receiver))
}

impl Future for Commit {
    type Output = Result<Vec<Claim>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let dropped = |_| Err(Error::closed("consumer").unknown_outcome(true));
        Pin::new(&mut self.0).poll(context).map(|outcome| outcome.unwrap_or_else(dropped))
    }
}

impl Shared {
    /// Changes the state, and then wakes and answers whoever that concerns. Callbacks run without the lock.
    #[inline]
    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let effects = std::mem::take(&mut state.effects);
        drop(state);
        if effects.wakes_driver {
            self.work.notify_one();
        }
        effects.waker.into_iter().for_each(std::task::Waker::wake);
        effects.replies.into_iter().for_each(|(reply, outcome)| reply(outcome));
        result
    }
}

impl std::fmt::Debug for Consumer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Consumer").field("member_id", &self.member_id()).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Acker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Acker").finish_non_exhaustive()
    }
}
