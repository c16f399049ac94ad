//! The fields of OTLP's trace messages that a node uses.

use loglane_records::NodeId;
use opentelemetry::trace::{SpanKind, Status};
use opentelemetry::{KeyValue, Value};
use prost::{Message, Oneof};

/// Group and member ids are the clients' choice, and may be long.
const MAX_TEXT_BYTES: usize = 256;

/// ExportTraceServiceRequest.
#[derive(Message)]
pub struct Export {
    #[prost(message, required, tag = "1")]
    resource_spans: ResourceSpans,
}

/// ExportTraceServiceResponse.
#[derive(Message)]
pub struct Exported {
    #[prost(message, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_spans: i64,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, required, tag = "2")]
    scope_spans: ScopeSpans,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
pub struct Span {
    #[prost(bytes, tag = "1")]
    pub trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub span_id: Vec<u8>,
    /// Empty at the top of a trace.
    #[prost(bytes, tag = "4")]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(fixed64, tag = "7")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    pub end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<Attribute>,
    #[prost(message, tag = "15")]
    pub status: Option<SpanStatus>,
}

#[derive(Message)]
pub struct SpanStatus {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

#[derive(Message)]
struct AnyValue {
    #[prost(oneof = "Scalar", tags = "1, 3")]
    value: Option<Scalar>,
}

#[derive(Oneof)]
enum Scalar {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(int64, tag = "3")]
    Integer(i64),
}

impl Export {
    pub fn new(node: NodeId, spans: Vec<Span>) -> Self {
        let attributes = [
            KeyValue::new("service.name", "loglane"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", node.to_string()),
        ];
        let resource = Resource { attributes: attributes.map(Attribute::from).into() };
        Self { resource_spans: ResourceSpans { resource, scope_spans: ScopeSpans { spans } } }
    }
}

impl Exported {
    /// How many spans the collector has not taken.
    pub fn rejected(&self) -> u64 {
        self.partial_success.as_ref().map_or(0, |it| it.rejected_spans.max(0) as u64)
    }
}

pub fn kind(kind: Option<SpanKind>) -> i32 {
    match kind {
        Some(SpanKind::Internal) | None => 1,
        Some(SpanKind::Server) => 2,
        Some(SpanKind::Client) => 3,
        Some(SpanKind::Producer) => 4,
        Some(SpanKind::Consumer) => 5,
    }
}

pub fn status(status: Status) -> Option<SpanStatus> {
    match status {
        Status::Unset => None,
        Status::Ok => Some(SpanStatus { message: String::new(), code: 1 }),
        Status::Error { description } => Some(SpanStatus { message: description.into(), code: 2 }),
    }
}

impl From<KeyValue> for Attribute {
    fn from(attribute: KeyValue) -> Self {
        let value = match attribute.value {
            Value::I64(number) => Scalar::Integer(number),
            other => {
                let text = other.as_str();
                Scalar::Text(text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into())
            }
        };
        Self { key: attribute.key.into(), value: AnyValue { value: Some(value) } }
    }
}
