//! InitProducerId, for idempotent and transactional producers.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use loglane_transactions::{Init, Producer};

use super::{check_owner, fencing_code};
use crate::context::Context;
use crate::error::{Code, code};
use crate::wire::timeout;

pub(crate) async fn init_producer_id(
    cx: Context<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let (producer, code) = match init(&cx, &request).await {
        Ok(producer) => (producer, 0),
        Err(code) => (Producer::new(-1, -1), code),
    };
    InitProducerIdResponse::default()
        .with_error_code(code)
        .with_producer_id(ProducerId(producer.id.0))
        .with_producer_epoch(producer.epoch.0)
}

async fn init(cx: &Context<'_>, request: &InitProducerIdRequest) -> Result<Producer, i16> {
    let allowed = request
        .transactional_id
        .as_ref()
        .map_or_else(|| cx.caller.check_producer_id(), |id| check_owner(cx, id));
    allowed.map_err(|error| code(&error))?;
    let had = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(Code::InvalidRequest.code()),
        (id, epoch) => Some(Producer::new(id, epoch)),
    };
    match request.transactional_id.as_deref() {
        Some(id) if id.is_empty() => Err(Code::InvalidRequest.code()),
        Some(id) => {
            let init = Init { timeout: timeout(request.transaction_timeout_ms), had };
            cx.broker.init_transactions(id, init).await.map_err(|error| fencing_code(&error, cx.version >= 4))
        }
        // Without a transactional id a producer always gets a new id, also when it names its old one.
        None => match cx.broker.next_producer_id().await {
            Ok(id) => Ok(Producer::new(id.0, 0)),
            // Kafka's code for having no block of ids yet, which every client retries.
            Err(_) => Err(Code::CoordinatorLoadInProgress.code()),
        },
    }
}
