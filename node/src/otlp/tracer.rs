//! The OpenTelemetry tracer behind `tracing-opentelemetry`. Sampling is over before a span gets here, so all
//! that is left is to write each as OTLP has it, and to queue it when it ends.

use std::borrow::Cow;
use std::time::{SystemTime, UNIX_EPOCH};

use loglane_telemetry::COUNTERS;
use opentelemetry::trace::{
    self, SpanBuilder, SpanContext, SpanId, Status, TraceContextExt, TraceFlags, TraceState,
};
use opentelemetry::{Context, KeyValue};
use tokio::sync::mpsc;

use super::message;

pub struct Tracer {
    queue: mpsc::Sender<message::Span>,
}

pub struct Span {
    ids: SpanContext,
    message: message::Span,
    /// `None` once it has ended.
    queue: Option<mpsc::Sender<message::Span>>,
}

impl Tracer {
    pub(super) fn new(queue: mpsc::Sender<message::Span>) -> Self {
        Self { queue }
    }
}

impl trace::Tracer for Tracer {
    type Span = Span;

    /// At the top of a new trace, the parent has the trace's id and none of its own.
    fn build_with_context(&self, builder: SpanBuilder, parent: &Context) -> Span {
        let parent = parent.span();
        let (trace, parent) = (parent.span_context().trace_id(), parent.span_context().span_id());
        let id = SpanId::from(fastrand::u64(1..));
        let message = message::Span {
            trace_id: trace.to_bytes().into(),
            span_id: id.to_bytes().into(),
            parent_span_id: if parent == SpanId::INVALID { Vec::new() } else { parent.to_bytes().into() },
            name: builder.name.into(),
            kind: message::kind(builder.span_kind),
            start_time_unix_nano: nanos(builder.start_time.unwrap_or_else(SystemTime::now)),
            attributes: builder.attributes.into_iter().flatten().map(Into::into).collect(),
            ..Default::default()
        };
        let ids = SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE);
        Span { ids, message, queue: Some(self.queue.clone()) }
    }
}

impl trace::Span for Span {
    fn span_context(&self) -> &SpanContext {
        &self.ids
    }

    fn is_recording(&self) -> bool {
        self.queue.is_some()
    }

    fn set_attribute(&mut self, attribute: KeyValue) {
        self.message.attributes.push(attribute.into());
    }

    fn set_status(&mut self, status: Status) {
        self.message.status = message::status(status);
    }

    fn update_name<T: Into<Cow<'static, str>>>(&mut self, name: T) {
        self.message.name = name.into().into();
    }

    /// Events stay in the log.
    fn add_event_with_timestamp<T: Into<Cow<'static, str>>>(
        &mut self,
        _: T,
        _: SystemTime,
        _: Vec<KeyValue>,
    ) {
    }

    /// A write has spans of its own in the trace of each request that shares its entry, so none needs a link.
    fn add_link(&mut self, _: SpanContext, _: Vec<KeyValue>) {}

    fn end_with_timestamp(&mut self, time: SystemTime) {
        self.message.end_time_unix_nano = nanos(time).max(self.message.start_time_unix_nano);
        if self.queue.take().is_some_and(|queue| queue.try_send(std::mem::take(&mut self.message)).is_err()) {
            COUNTERS.dropped_spans.add(1);
        }
    }
}

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}
