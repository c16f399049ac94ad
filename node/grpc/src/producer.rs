//! The producer service. Both of its ways to write, `unary` and `stream`, make raw batches (`records`) and
//! take them to their leaders (`route`).

mod records;
mod route;
mod stream;
mod ticket;
mod unary;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use loglane_proto::MAX_REQUEST_BYTES;
use loglane_proto::v1::producer_service_server::{ProducerService, ProducerServiceServer};
use loglane_proto::v1::*;
use loglane_telemetry::TRACEPARENT;
use prost::Message;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use self::stream::Requests;
use self::ticket::{Spares, Ticket, Turn};
use crate::error::status;
use crate::intake::Arrival;
use crate::{Shared, caller};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

struct Producers {
    shared: Arc<Shared>,
    spares: Spares,
}

pub(crate) fn routes(routes: Routes, shared: &Arc<Shared>) -> Routes {
    let producers = Producers { shared: shared.clone(), spares: Spares::default() };
    routes.add_service(ProducerServiceServer::new(producers).max_decoding_message_size(MAX_REQUEST_BYTES))
}

#[tonic::async_trait]
impl ProducerService for Producers {
    type ProduceBatchesStream = BoxStream<'static, Result<ProduceBatchesResponse, Status>>;

    async fn produce(&self, request: Request<ProduceRequest>) -> Result<Response<ProduceResponse>, Status> {
        let _charge = self.shared.commons.budget.produce.take(request.get_ref().encoded_len()).await;
        request.extensions().get().map(Arrival::release);
        Ok(Response::new(self.write(&caller(&request), request.into_inner()).await?))
    }

    async fn init_producer(
        &self,
        request: Request<InitProducerRequest>,
    ) -> Result<Response<InitProducerResponse>, Status> {
        let (name, broker) = (&request.get_ref().topic, &self.shared.broker);
        let caller = caller(&request);
        let topic = match name.is_empty() {
            true => caller.check_producer_id().map(|()| None).map_err(status)?,
            false => Some(self.topic(&caller, name).await?),
        };
        let turn = Turn::first(broker).await.map_err(status)?;
        let ticket = topic.map(|topic| Ticket::new(turn, &topic).to_string()).unwrap_or_default();
        Ok(Response::new(InitProducerResponse { producer_id: turn.producer.0, ticket }))
    }

    async fn produce_batches(
        &self,
        request: Request<Streaming<ProduceBatchesRequest>>,
    ) -> Result<Response<Self::ProduceBatchesStream>, Status> {
        let arrival = request.extensions().get().cloned().unwrap_or_default();
        let traceparent = request.metadata().get(TRACEPARENT).map(|it| it.as_encoded_bytes().into());
        Ok(Response::new(stream::answers(
            self.shared.clone(),
            caller(&request),
            Requests { arrival, traceparent, stream: request.into_inner() },
        )))
    }
}

fn timeout(timeout_ms: u32) -> Duration {
    if timeout_ms == 0 { DEFAULT_TIMEOUT } else { Duration::from_millis(timeout_ms.into()) }
}
