//! Clients' requests, by API: how long they take, how they fail, and the span of one that is sampled.

use std::collections::BTreeMap;
use std::time::Instant;

use opentelemetry::trace::Status;
use parking_lot::Mutex;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::{Histogram, Parent, is_tracing, span};

static ENDPOINTS: Mutex<Vec<&'static Endpoint>> = Mutex::new(Vec::new());

/// One API of one listener.
#[derive(Debug)]
pub struct Endpoint {
    pub protocol: &'static str,
    pub api: String,
    pub latency: Histogram,
    errors: Mutex<BTreeMap<String, u64>>,
}

/// A request that is being worked on. One that is dropped, as when its client hangs up, is not counted.
pub struct Serving {
    endpoint: &'static Endpoint,
    began: Instant,
    span: Span,
}

impl Endpoint {
    /// An endpoint is never freed and its names become labels, so they must not come from a client.
    pub fn named(protocol: &'static str, api: &str) -> &'static Self {
        let mut all = ENDPOINTS.lock();
        all.iter().copied().find(|it| it.protocol == protocol && it.api == api).unwrap_or_else(|| {
            let new = Self { protocol, api: api.into(), latency: Histogram::new(), errors: Mutex::default() };
            let new: &'static Self = Box::leak(Box::new(new));
            all.push(new);
            new
        })
    }

    pub fn all() -> Vec<&'static Self> {
        ENDPOINTS.lock().clone()
    }

    /// How many requests have ended in each error.
    pub fn errors(&self) -> BTreeMap<String, u64> {
        self.errors.lock().clone()
    }

    /// Looks for the caller's `traceparent` only if the node traces.
    #[inline]
    pub fn begin<T: AsRef<[u8]>>(&'static self, traceparent: impl FnOnce() -> Option<T>) -> Serving {
        let span = match is_tracing() {
            true => self.sample(traceparent().as_ref().map(AsRef::as_ref)),
            false => Span::none(),
        };
        Serving { endpoint: self, began: Instant::now(), span }
    }

    fn sample(&self, traceparent: Option<&[u8]>) -> Span {
        span!(
            Parent::sample(traceparent),
            "request",
            otel.name = %format_args!("{} {}", self.protocol, self.api),
            otel.kind = "server",
            rpc.system = self.protocol,
            rpc.method = self.api.as_str(),
        )
    }
}

impl Serving {
    /// What the work is to be instrumented with. It is disabled unless the request is sampled.
    #[inline]
    pub fn span(&self) -> Span {
        self.span.clone()
    }

    /// `error` is the name of the first in the answer. Like an endpoint's, it must not come from a client.
    pub fn end(self, error: Option<&str>) {
        self.endpoint.latency.observe(self.began.elapsed());
        if let Some(error) = error {
            *self.endpoint.errors.lock().entry(error.into()).or_default() += 1;
            self.span.set_status(Status::error(error.to_owned()));
        }
    }
}
