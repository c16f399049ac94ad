//! Produce: the node partitions the records, and does the retrying.

use std::collections::BTreeMap;
use std::sync::Arc;

use loglane_broker::{Error as BrokerError, now_ms};
use loglane_guard::Caller;
use loglane_proto::v1::{
    Batch, Error, ErrorReason, NewRecord, ProduceBatchesRequest, ProduceRequest, ProduceResponse, Written,
};
use loglane_records::{partition_of, validate};
use loglane_state::Topic;
use loglane_state::access::{Operation, Resource};
use loglane_state::metadata::TopicRef;
use tokio::task::coop::consume_budget;

use super::records::encode;
use super::route::Plan;
use super::ticket::{Ticket, Turn};
use super::{Producers, timeout};
use crate::error::{Reported, no_partition};
use crate::forward::Retries;

/// The records of one partition.
struct Share {
    /// Their places in the request.
    places: Vec<usize>,
    batch: Batch,
}

impl Producers {
    /// A topic that the caller may write to. It is created if that is allowed.
    pub(super) async fn topic(&self, caller: &Caller, name: &str) -> Result<Arc<Topic>, Error> {
        caller.check(Operation::Write, Resource::Topic(name)).reported()?;
        let broker = &self.shared.broker;
        match broker.topic(name) {
            Some(topic) => Ok(topic),
            None => {
                caller.describe_topics(broker, Some(&[TopicRef::by_name(name)]), true).await.topics.remove(0)
            }
        }
        .reported()
    }

    pub(super) async fn write(
        &self,
        caller: &Caller,
        request: ProduceRequest,
    ) -> Result<ProduceResponse, Error> {
        if request.records.is_empty() {
            return Err(Error::invalid("records", "there are none"));
        }
        let (broker, topic) = (&self.shared.broker, self.topic(caller, &request.topic).await?);
        let no_id = |_| Error::new(ErrorReason::Unavailable, "the node has no producer id at the moment");
        if request.ticket.is_empty() {
            let turn = Turn::or_first(self.spares.take(), broker).await.map_err(no_id)?;
            let written = self.write_once(&topic, Ticket::new(turn, &topic), request).await;
            self.spares.keep(turn.next());
            return Ok(ProduceResponse { records: written?, next_ticket: String::new() });
        }
        let foreign = || Error::invalid("ticket", "it is not one for this topic; get one from InitProducer");
        let ticket = Ticket::parse(&request.ticket, &topic).ok_or_else(foreign)?;
        let next = Turn::or_first(ticket.turn.next(), broker).await.map_err(no_id)?;
        let records = self.write_once(&topic, ticket, request).await?;
        Ok(ProduceResponse { records, next_ticket: Ticket::new(next, &topic).to_string() })
    }

    async fn write_once(
        &self,
        topic: &Topic,
        ticket: Ticket,
        request: ProduceRequest,
    ) -> Result<Vec<Written>, Error> {
        let mut retries = Retries::within(timeout(request.timeout_ms));
        let mut written = vec![Written::default(); request.records.len()];
        let mut shares = share_out(topic, ticket, request.records).await?;
        let (all, mut is_in_doubt) = (shares.len(), false);
        loop {
            let batches = shares.iter().map(|share| share.batch.clone()).collect();
            let timeout_ms = (retries.time_left().as_millis() as u32).max(1);
            let request = ProduceBatchesRequest { batches, timeout_ms, ..ProduceBatchesRequest::default() };
            let mut results =
                Plan::new(&self.shared.broker, &request).await.write(&self.shared).await.into_iter();
            let mut errors = Vec::new();
            shares.retain(|Share { places, batch }| {
                let result = results.next().expect("every batch has a result");
                for (&place, offset) in places.iter().zip(result.base_offset..) {
                    written[place] = Written { partition: batch.partition, offset };
                }
                result.error.map(|error| errors.push(error)).is_some()
            });
            is_in_doubt |= errors.iter().any(|error| error.reason() == ErrorReason::TimedOut);
            let Some(worst) = errors.into_iter().min_by_key(|error| (error.retriable, will_pass(error)))
            else {
                return Ok(written);
            };
            if !will_pass(&worst) || !retries.again(&self.shared).await {
                return Err(summarise(worst, is_in_doubt, all - shares.len()));
            }
        }
    }
}

/// Whether it is the kind that an election causes.
fn will_pass(error: &Error) -> bool {
    matches!(error.reason(), ErrorReason::NotLeader | ErrorReason::TimedOut | ErrorReason::Unavailable)
}

/// Any other reason would say that nothing was written.
fn summarise(cause: Error, is_in_doubt: bool, partitions_written: usize) -> Error {
    let (reason, outcome) = match (is_in_doubt, partitions_written) {
        (false, 0) => return cause,
        (true, _) => (ErrorReason::TimedOut, "the records may or may not have been written"),
        (false, _) => (ErrorReason::PartlyWritten, "only some partitions have their records"),
    };
    Error { retriable: cause.retriable, ..Error::new(reason, format!("{outcome}: {cause}")) }
}

/// Checks every batch before any is written, so that one bad record fails the whole request.
async fn share_out(topic: &Topic, ticket: Ticket, records: Vec<NewRecord>) -> Result<Vec<Share>, Error> {
    let mut by_partition = BTreeMap::<i32, Vec<usize>>::new();
    for (place, record) in records.iter().enumerate() {
        let partition = match (record.partition, &record.key) {
            (Some(partition), _) => partition,
            (None, Some(key)) => partition_of(key, ticket.partitions) as i32,
            (None, None) => ticket.keyless_partition() as i32,
        };
        if topic.partition(partition).is_none() {
            return Err(Error::invalid(
                format!("records[{place}].partition"),
                no_partition(topic, partition),
            ));
        }
        by_partition.entry(partition).or_default().push(place);
    }

    let (Turn { producer, epoch }, now_ms) = (ticket.turn, now_ms());
    let mut shares = Vec::with_capacity(by_partition.len());
    for (partition, places) in by_partition {
        let raw = encode(places.iter().map(|&place| &records[place]), Some((producer, epoch, 0)), now_ms);
        if let Err(error) = validate(raw.clone(), &topic.config.limits(now_ms)) {
            let field = error
                .record_index()
                .map_or("records".into(), |at| format!("records[{}]", places[at as usize]));
            return Err(BrokerError::Batch(error)).blaming(&field);
        }
        shares.push(Share {
            places,
            batch: Batch { topic: topic.name.to_string(), partition, raw, ..Batch::default() },
        });
        consume_budget().await;
    }
    Ok(shares)
}
