//! librdkafka's transactional producers, which commit and abort, and also stall, vanish and outlive their successors.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use loglane_checkers::{Action, Input, Outcome, Process, TransactionId};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{FutureProducer, Producer};
use tokio::runtime::Handle;

use super::librdkafka::{EpochLog, config};
use super::sends::{Draft, Producer as _};
use super::{Client, REQUEST_TIMEOUT, Topic, standing_partitions};
use crate::recorder::Pending;
use crate::run::Run;

const TIMEOUT: Duration = Duration::from_secs(5);
/// How long one call may take, with all its retries.
const CALL_TIMEOUT: Duration = REQUEST_TIMEOUT.saturating_mul(2);
/// A call that took longer may have given up on a connection, and repeated its request on another.
const PROMPT: Duration = Duration::from_secs(1);

/// Runs one producer after another.
pub fn write(mut client: Client) -> Result<()> {
    let run = client.run.clone();
    let new_name = || format!("writer-{}", run.recorder.new_value());
    let (mut name, mut current) = (new_name(), None);
    while client.block(300) {
        let Some(mut producer) = current.take() else {
            current = Instance::start(&client, &name, TIMEOUT)?;
            continue;
        };
        let mut went = producer.begin().and_then(|()| send_some(&mut client, &mut producer));
        let goes_on = match client.random.u8(..32) {
            // It dies, and its successor ends the transaction.
            0 => false,
            // It dies without one, so only the timeout does.
            1 => {
                name = new_name();
                false
            }
            // It has a successor and does not know.
            2 | 3 => {
                current = Instance::start(&client, &name, TIMEOUT)?;
                if client.random.bool() {
                    went = went.and_then(|()| send_some(&mut client, &mut producer));
                }
                producer.finish(went, None);
                false
            }
            // It stalls until about the timeout.
            4 => {
                std::thread::sleep(TIMEOUT.mul_f64(0.8 + client.random.f64() * 0.4));
                went = went.and_then(|()| send_some(&mut client, &mut producer));
                producer.finish(went, None)
            }
            5..12 => producer.abort() && went.is_ok(),
            _ => producer.finish(went, None),
        };
        if goes_on {
            current = Some(producer);
        }
    }
    Ok(())
}

fn send_some(client: &mut Client, producer: &mut Instance) -> Result<()> {
    let partitions = standing_partitions(&client.run);
    let count = client.random.usize(2..=4);
    let places: Vec<_> = (0..count).filter_map(|_| client.random.choice(&partitions).copied()).collect();
    producer.send(client, places)
}

/// One life of a transactional producer.
///
/// It is used no further after an error or a slow call. In the protocol that librdkafka speaks, all of a producer's
/// transactions share an epoch, so no broker can tell a late copy of EndTxn or TxnOffsetCommit from one that belongs to
/// the next transaction. A new instance has a new epoch.
pub struct Instance {
    run: Arc<Run>,
    process: Process,
    producer: FutureProducer<EpochLog>,
    transaction: TransactionId,
    was_slow: bool,
}

impl Instance {
    /// Fences all others of this name. `None` if the cluster did not answer.
    pub fn start(client: &Client, name: &str, timeout: Duration) -> Result<Option<Self>> {
        let run = client.run.clone();
        let producer = config(&run)
            .set("transactional.id", name)
            .set("transaction.timeout.ms", timeout.as_millis().to_string())
            .set("request.timeout.ms", "2500")
            .set("linger.ms", "1")
            .create_with_context(EpochLog(run.clone()))?;
        let process = run.recorder.new_process(&format!("a librdkafka producer named {name}"));
        let instance = Self { run, process, producer, transaction: 0, was_slow: false };
        let pending = instance.run.recorder.begin(process, Action::InitTransactions { name: name.into() });
        let started = instance.producer.init_transactions(CALL_TIMEOUT);
        Ok(instance.record(pending, started).then_some(instance))
    }

    pub fn begin(&mut self) -> Result<()> {
        self.transaction = self.run.recorder.new_value();
        Ok(self.producer.begin_transaction()?)
    }

    /// Sends a record to each place, and waits for all answers.
    pub fn send(&mut self, client: &mut Client, places: Vec<(&Topic, i32)>) -> Result<()> {
        Handle::current().block_on(async {
            let mut answers = Vec::new();
            for (topic, index) in places {
                let mut draft = Draft::new(&self.run, topic.name, index, topic.compacted, &mut client.random);
                draft.transaction = Some(self.transaction);
                answers.push((draft.begin(&self.run, self.process), self.producer.enqueue(&draft).await?));
            }
            let mut are_acknowledged = true;
            for (pending, answer) in answers {
                let sent = answer.await;
                are_acknowledged &= sent.is_ok();
                self.run.recorder.end(pending, sent);
            }
            ensure!(are_acknowledged, "a send failed");
            Ok(())
        })
    }

    /// librdkafka can stay in this call for ever: once its search for the group's coordinator has failed, it waits for
    /// some connection to go up or down, and has no timer. The producer is then left behind as if it had crashed.
    pub fn send_offsets(
        &mut self,
        offsets: TopicPartitionList,
        membership: ConsumerGroupMetadata,
    ) -> Result<()> {
        let (producer, (sender, answer)) = (self.producer.clone(), mpsc::channel());
        std::thread::spawn(move || {
            sender.send(producer.send_offsets_to_transaction(&offsets, &membership, CALL_TIMEOUT)).ok()
        });
        let Ok(sent) = self.timed(|_| answer.recv_timeout(CALL_TIMEOUT * 2)) else {
            self.run.abandoned_calls.fetch_add(1, Ordering::Relaxed);
            bail!("librdkafka does not return from sending offsets");
        };
        Ok(sent?)
    }

    fn timed<T>(&mut self, call: impl FnOnce(&FutureProducer<EpochLog>) -> T) -> T {
        let start = self.run.recorder.now();
        let result = call(&self.producer);
        self.was_slow |= self.run.recorder.now() > start + PROMPT;
        result
    }

    /// Commits if all `went` well, and else aborts. Returns whether it committed and may begin another.
    pub fn finish(&mut self, went: Result<()>, input: Option<Input>) -> bool {
        if let Err(error) = went {
            self.run.recorder.say(format_args!("process {} gives up: {error}", self.process));
            self.abort();
            return false;
        }
        let commit = Action::CommitTransaction { transaction: self.transaction, input };
        let pending = self.run.recorder.begin(self.process, commit);
        let committed = self.timed(|producer| producer.commit_transaction(CALL_TIMEOUT));
        self.record(pending, committed) && !self.was_slow
    }

    /// Returns whether it may begin another.
    pub fn abort(&mut self) -> bool {
        let abort = Action::AbortTransaction { transaction: self.transaction };
        let pending = self.run.recorder.begin(self.process, abort);
        let aborted = self.timed(|producer| producer.abort_transaction(CALL_TIMEOUT));
        self.record(pending, aborted) && !self.was_slow
    }

    /// No error is a refusal, not even "fenced" or "must abort": it answers the last attempt, and librdkafka does not
    /// tell whether an earlier one went through.
    fn record(&self, pending: Pending, result: KafkaResult<()>) -> bool {
        let unknown = |error: &KafkaError| Outcome::Unknown(error.to_string());
        self.run.recorder.end(pending, result.as_ref().map(|()| None).map_err(unknown));
        result.is_ok()
    }
}
