//! The APIs of the transaction coordinator.

mod add;
mod admin;
mod producer_id;

pub(crate) use add::{add_offsets, add_partitions};
pub(crate) use admin::{describe, list};
use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId};
use loglane_broker::Error;
use loglane_broker::coordinator::Transactor;
use loglane_records::Outcome;
use loglane_state::access::{Operation, Resource};
use loglane_transactions::{Producer, Protocol};
pub(crate) use producer_id::init_producer_id;

use crate::context::Context;
use crate::error::{Code, kind};

/// The version from which EndTxn and TxnOffsetCommit are those of KIP-890's protocol.
const OWN_EPOCH_VERSION: i16 = 5;

pub(crate) async fn end(cx: Context<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let by = transactor(&request.transactional_id, request.producer_id, request.producer_epoch);
    let outcome = if request.committed { Outcome::Commit } else { Outcome::Abort };
    let ended = async {
        check_owner(&cx, by.id)?;
        cx.broker.end_transaction(by, outcome, protocol(cx.version)).await
    };
    match ended.await {
        Ok(next) if cx.version >= OWN_EPOCH_VERSION => EndTxnResponse::default()
            .with_producer_id(ProducerId(next.id.0))
            .with_producer_epoch(next.epoch.0),
        Ok(_) => EndTxnResponse::default(),
        Err(error) => EndTxnResponse::default().with_error_code(fencing_code(&error, cx.version >= 2)),
    }
}

pub(crate) fn transactor(id: &str, producer: ProducerId, epoch: i16) -> Transactor<'_> {
    Transactor { id, producer: Producer::new(producer.0, epoch) }
}

pub(crate) fn protocol(version: i16) -> Protocol {
    if version >= OWN_EPOCH_VERSION { Protocol::OwnEpoch } else { Protocol::SharedEpoch }
}

fn check_owner(cx: &Context<'_>, transactional_id: &str) -> Result<(), Error> {
    cx.caller.check(Operation::Write, Resource::TransactionalId(transactional_id))
}

/// Older versions have another code for a fenced producer.
fn fencing_code(error: &Error, knows_fenced: bool) -> i16 {
    match kind(error) {
        Code::ProducerFenced if !knows_fenced => Code::InvalidProducerEpoch.code(),
        code => code.code(),
    }
}
