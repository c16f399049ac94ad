//! InitProducerId, for idempotent producers.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use crate::context::Context;
use crate::error::Code;

pub(crate) async fn handle(cx: Context<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match new_id(&cx, &request).await {
        Ok(id) => response.with_producer_id(id).with_producer_epoch(0),
        Err(code) => {
            response.with_error_code(code.code()).with_producer_id(ProducerId(-1)).with_producer_epoch(-1)
        }
    }
}

/// A producer without a transactional id always gets a new id, also when it names its old one.
async fn new_id(cx: &Context<'_>, request: &InitProducerIdRequest) -> Result<ProducerId, Code> {
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return Err(Code::InvalidRequest);
    }
    match &request.transactional_id {
        Some(id) if id.is_empty() => Err(Code::InvalidRequest),
        // There are no transactions. Clients give up on this code, where on most others they keep trying.
        Some(_) => Err(Code::TransactionalIdAuthorizationFailed),
        // Kafka's code for having no block of ids yet, which every client retries.
        None => cx
            .broker
            .next_producer_id()
            .await
            .map(|id| ProducerId(id.0))
            .or(Err(Code::CoordinatorLoadInProgress)),
    }
}
