//! Sends spans to a collector, by OTLP over gRPC. One that is slow or away costs spans, and nothing else.

mod message;
mod tracer;

use std::fmt;
use std::pin::pin;
use std::str::FromStr;
use std::time::Duration;

use hyper::Uri;
use hyper::http::uri::PathAndQuery;
use loglane_client::Tls;
use loglane_records::NodeId;
use loglane_telemetry::COUNTERS;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};
use tonic_prost::ProstCodec;
use tracing::{info, warn};

use self::message::{Export, Exported, Span};
pub use self::tracer::Tracer;
use crate::address::Address;
use crate::error::Error;

const METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
/// Spans that end while this many wait are dropped.
const QUEUE_SPANS: usize = 16 << 10;
const BATCH_SPANS: usize = 1024;
/// How long a span waits for others to go with it.
const GATHERING: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the last spans may hold up the node's exit.
const PARTING: Duration = Duration::from_secs(1);

/// `http://HOST:PORT` or `https://HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collector {
    address: Address,
    has_tls: bool,
}

impl FromStr for Collector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form =
            "expected http://HOST:PORT or https://HOST:PORT, where OTLP is taken over gRPC (often port 4317)";
        let text = text.trim().to_ascii_lowercase();
        let (has_tls, address) = match text.trim_end_matches('/').split_once("://") {
            Some(("http", address)) => (false, address),
            Some(("https", address)) => (true, address),
            _ => return Err(form.into()),
        };
        let address =
            Address::dialable(address).ok().filter(|_| !address.contains(['/', '@'])).ok_or(form)?;
        Uri::from_str(&format!("http://{address}")).or(Err(form))?;
        Ok(Self { address, has_tls })
    }
}

impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.has_tls { "https" } else { "http" }, self.address)
    }
}

pub struct Exporter {
    collector: Collector,
    client: Grpc<Channel>,
    node: NodeId,
    ended: mpsc::Receiver<Span>,
    is_failing: bool,
}

impl Exporter {
    /// It connects when it has something to send, but must be made within a runtime.
    pub fn new(collector: Collector, node: NodeId) -> Result<(Tracer, Self), Error> {
        let bad = |why: &dyn fmt::Display| Error::Usage(format!("--otlp-endpoint {collector}: {why}"));
        let endpoint = Endpoint::from_shared(collector.to_string()).map_err(|why| bad(&why))?;
        let endpoint = endpoint.connect_timeout(PATIENCE).http2_keep_alive_interval(PATIENCE);
        let channel = if collector.has_tls {
            let untrusting = |_| bad(&"the system trusts no authority; name one's file in SSL_CERT_FILE");
            endpoint.connect_with_connector_lazy(Tls::default().connector().map_err(untrusting)?)
        } else {
            endpoint.connect_lazy()
        };
        let (queue, ended) = mpsc::channel(QUEUE_SPANS);
        Ok((
            Tracer::new(queue),
            Self { collector, client: Grpc::new(channel), node, ended, is_failing: false },
        ))
    }

    /// Exports for as long as `work` takes, and then what that has left behind.
    pub async fn run_beside<T>(mut self, work: impl Future<Output = T>) -> T {
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let exporting = tokio::spawn(async move {
            let (mut stopped, mut batch) = (pin!(stopped), Vec::new());
            loop {
                let gathered = async {
                    self.ended.recv_many(&mut batch, BATCH_SPANS).await;
                    if batch.len() < BATCH_SPANS {
                        sleep(GATHERING).await;
                    }
                };
                tokio::select! {
                    () = gathered => self.export(&mut batch).await,
                    _ = &mut stopped => break,
                }
            }
            while !(batch.is_empty() && self.ended.is_empty()) {
                self.export(&mut batch).await;
            }
        });
        let outcome = work.await;
        drop(stop);
        timeout(PARTING, exporting).await.ok();
        outcome
    }

    /// Fills the batch up with the spans that wait, and sends it once.
    async fn export(&mut self, batch: &mut Vec<Span>) {
        let mut spans = std::mem::take(batch);
        spans.extend(std::iter::from_fn(|| self.ended.try_recv().ok()).take(BATCH_SPANS - spans.len()));
        let count = spans.len() as u64;
        let sent = timeout(PATIENCE, self.call(Export::new(self.node, spans))).await;
        let sent = sent.unwrap_or_else(|_| Err(Status::deadline_exceeded("it did not answer")));
        let dropped = sent.as_ref().map_or(count, |answer| answer.rejected().min(count));
        COUNTERS.exported_spans.add(count - dropped);
        COUNTERS.dropped_spans.add(dropped);
        let collector = &self.collector;
        match (std::mem::replace(&mut self.is_failing, sent.is_err()), sent) {
            (false, Err(status)) => {
                warn!(%collector, code = ?status.code(), cause = status.message(), "cannot export spans; dropping them");
            }
            (true, Ok(_)) => info!(%collector, "exporting spans again"),
            _ => {}
        }
    }

    async fn call(&mut self, export: Export) -> Result<Exported, Status> {
        self.client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let method = PathAndQuery::from_static(METHOD);
        Ok(self.client.unary(Request::new(export), method, ProstCodec::default()).await?.into_inner())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collector_is_a_scheme_a_host_and_a_port() {
        let read = |text: &str| text.parse::<Collector>().map(|it| it.to_string());
        assert_eq!(read(" HTTPS://Otel:4317/\r\n").unwrap(), "https://otel:4317");
        assert_eq!(read("http://[::1]:4317").unwrap(), "http://[::1]:4317");
        for text in
            ["", "otel:4317", "http://otel", "http://otel:4318/v1/traces", "http://a:b@otel:1", "ftp://a:1"]
        {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
