//! What transactional producers do: write to several partitions, or copy what a group's member has read.

use std::rc::Rc;
use std::time::Duration;

use loglane_checkers::{Action, Input, Key, Outcome, Record};
use loglane_transactions::Protocol;

use super::member::{GROUP, SESSION_MS};
use super::transactor::Instance;
use super::{Guess, register};
use crate::world::World;

const WRITER_TIMEOUT_MS: u64 = 1000;
/// A copier's, which outlasts its session.
pub const LONGEST_TRANSACTION: Duration = Duration::from_millis(2 * SESSION_MS);

/// Runs one producer after another. They commit and abort, and also stall, vanish and outlive their successors.
pub async fn writer(world: Rc<World>, protocol: Protocol, keys: Vec<Key>, compacted: Key) {
    let new_name = || format!("writer-{}", world.number());
    let start = async |name: &str| {
        Instance::start(&world, name, protocol, Duration::from_millis(WRITER_TIMEOUT_MS)).await
    };
    let any_key = || keys[fastrand::usize(..keys.len())];
    let send = async |producer: &mut Instance| {
        let key = any_key();
        producer.send(key, key == compacted).await
    };
    let (mut name, mut current) = (new_name(), None);
    while world.goes_on(0..400).await {
        let Some(mut producer) = current.take() else {
            current = start(&name).await;
            continue;
        };
        producer.begin();
        let went = send(&mut producer).await && send(&mut producer).await;
        let goes_on = match fastrand::u8(..24) {
            // It dies, and its successor ends the transaction.
            0 => false,
            // It dies without one, so only the timeout does.
            1 => {
                name = new_name();
                false
            }
            // It has a successor and does not know.
            2 | 3 => {
                current = start(&name).await;
                let went = went && (fastrand::bool() || send(&mut producer).await);
                // It must fail even to take a new epoch, but only a commit would show that it had one.
                if !(went && producer.commit(None).await) && producer.recover().await {
                    producer.begin();
                    _ = send(&mut producer).await && producer.commit(None).await;
                }
                false
            }
            // It stalls until about the timeout.
            4 => {
                world.goes_on(WRITER_TIMEOUT_MS - 100..WRITER_TIMEOUT_MS + 50).await;
                (went && send(&mut producer).await && producer.commit(None).await) || producer.recover().await
            }
            // A batch arrives in its next transaction, or when it has aborted and gone for good.
            5 | 6 => {
                let key = any_key();
                producer.send_too_late(key, key == compacted).await;
                if fastrand::bool() {
                    producer.recover().await
                } else {
                    producer.abort().await;
                    name = new_name();
                    false
                }
            }
            7..11 => (went && producer.abort().await) || producer.recover().await,
            _ => (went && producer.commit(None).await) || producer.recover().await,
        };
        if goes_on {
            current = Some(producer);
        }
    }
}

/// The producers of one seat in the group.
pub struct Copier {
    protocol: Protocol,
    output: Key,
    producer: Option<Instance>,
}

impl Copier {
    pub fn new(protocol: Protocol, output: Key) -> Self {
        Self { protocol, output, producer: None }
    }

    /// Writes a batch that stands for these records, and the offset after them. Returns whether it knows that this
    /// was committed.
    pub async fn copy(
        &mut self,
        world: &Rc<World>,
        member: (&str, i32),
        key: Key,
        records: &[Record],
    ) -> bool {
        let Some(&(last, _)) = records.last() else { return true };
        if self.producer.is_none() {
            let name = format!("copier-{:?}", self.protocol);
            self.producer = Instance::start(world, &name, self.protocol, LONGEST_TRANSACTION).await;
        }
        let Some(mut producer) = self.producer.take() else { return false };
        producer.begin();
        let went =
            producer.send(self.output, false).await && producer.commit_offset(member, key, last + 1).await;
        let wants_to = match fastrand::u8(..24) {
            // It dies with its output and offset in an open transaction.
            0 => return false,
            // The partition's next owner has to wait for it.
            1 => world.goes_on(SESSION_MS..2 * SESSION_MS).await,
            choice => choice > 4,
        };
        let input =
            Input { group: GROUP.into(), records: records.iter().map(|record| (key, record.0)).collect() };
        let is_committed = went && wants_to && producer.commit(Some(input)).await;
        if is_committed || producer.recover().await {
            self.producer = Some(producer);
        }
        is_committed
    }
}

/// Notes the group's offset once it is stable, or else once it is `overdue`. Returns whether it has.
pub async fn note_progress(world: &World, key: Key, overdue: Duration) -> bool {
    let (start, partition) = (world.now(), world.partition(key));
    let node = Guess::default().coordinator(world, GROUP).await;
    match world.ask(node, |broker| register::committed(broker, GROUP, &partition)).await {
        Ok((offset, is_stable)) if is_stable || start > overdue => {
            world.note(
                0,
                start,
                Action::Progress { group: GROUP.into(), key, offset, is_stable },
                Outcome::Ok,
            );
            true
        }
        _ => false,
    }
}
