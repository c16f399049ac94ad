//! What metrics and traces learn of a call: its method, its caller's trace, and why it failed.

use std::collections::HashMap;

use hyper::{HeaderMap, Request};
use loglane_proto::DESCRIPTORS;
use loglane_proto::v1::Error;
use loglane_telemetry::{Endpoint, Serving, TRACEPARENT};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Status};

const PROTOCOL: &str = "grpc";
/// Each of its messages counts as a request, and the call as none.
const PRODUCE_BATCHES: &str = "ProduceBatches";

/// By their paths. They come from the API's description, so that a client cannot make one up.
pub(crate) struct Endpoints {
    calls: HashMap<String, &'static Endpoint>,
    pub produce_batches: &'static Endpoint,
}

impl Endpoints {
    pub fn new() -> Self {
        let mut calls = HashMap::new();
        for file in FileDescriptorSet::decode(DESCRIPTORS).expect("the descriptors are valid").file {
            for service in &file.service {
                for method in service.method.iter().map(|it| it.name()).filter(|it| *it != PRODUCE_BATCHES) {
                    let path = format!("/{}.{}/{method}", file.package(), service.name());
                    calls.insert(path, Endpoint::named(PROTOCOL, method));
                }
            }
        }
        Self { calls, produce_batches: Endpoint::named(PROTOCOL, PRODUCE_BATCHES) }
    }

    /// `None` for a call that is not counted.
    pub fn begin<B>(&self, request: &Request<B>) -> Option<Serving> {
        Some(self.calls.get(request.uri().path())?.begin(|| request.headers().get(TRACEPARENT)))
    }
}

/// A call that fails before its first message has its status among its headers.
pub(crate) fn end(serving: Serving, headers: &HeaderMap) {
    let failure = Status::from_header_map(headers).filter(|status| status.code() != Code::Ok);
    serving.end(failure.map(|status| Error::from_status(&status).unwrap_or_default().reason().name()));
}
