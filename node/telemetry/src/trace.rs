//! Which requests are traced, and how a trace gets from one task or node to the next.
//!
//! Sampling comes before any span is made. A request that is not sampled has no [`Parent`], and [`span!`] then
//! gives a disabled span without evaluating its fields.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceState};
use parking_lot::Mutex;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The target of every span that is exported, which sets them apart from openraft's.
pub const SPAN_TARGET: &str = "loglane_span";
/// The name under which callers give their trace, as metadata or as a record's header.
pub const TRACEPARENT: &str = "traceparent";
/// Clients that ask for every request to be traced must not take the node's time.
const MAX_TRACES_PER_SECOND: u32 = 1000;

static SAMPLER: OnceLock<Sampler> = OnceLock::new();

/// Makes a span below a parent, or a disabled span if there is none. The rest is as for `tracing::info_span!`.
#[macro_export]
macro_rules! span {
    ($parent:expr, $($rest:tt)+) => {
        match $parent {
            Some(parent) => $crate::Parent::adopt(
                parent,
                ::tracing::info_span!(target: $crate::SPAN_TARGET, parent: None, $($rest)+),
            ),
            None => ::tracing::Span::none(),
        }
    };
}

/// Turns tracing on, for this `ratio` of the requests whose callers have not decided.
pub fn start_tracing(ratio: f64) {
    SAMPLER.get_or_init(|| Sampler::new(ratio));
}

#[inline]
pub fn is_tracing() -> bool {
    SAMPLER.get().is_some()
}

/// For work that a request hands to another task.
#[inline]
pub fn current_span() -> Span {
    if is_tracing() { Span::current() } else { Span::none() }
}

/// A place in a sampled trace. Unlike a span, it can be kept and sent without keeping anything open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    trace: u128,
    /// 0 at the top of a new trace.
    span: u64,
}

impl Parent {
    /// The span that the running code is in, if it is sampled.
    #[inline]
    pub fn current() -> Option<Self> {
        Self::of(&current_span())
    }

    #[inline]
    pub fn of(span: &Span) -> Option<Self> {
        if span.is_disabled() { None } else { Self::of_context(&span.context()) }
    }

    fn of_context(context: &Context) -> Option<Self> {
        let span = context.span();
        let ids = Some(span.span_context()).filter(|ids| ids.is_valid())?;
        let (trace, span) = (ids.trace_id().to_bytes(), ids.span_id().to_bytes());
        Some(Self { trace: u128::from_be_bytes(trace), span: u64::from_be_bytes(span) })
    }

    /// The top of a new trace, for what is too rare to be left to the ratio.
    pub fn root() -> Option<Self> {
        SAMPLER.get()?.has_room(Instant::now()).then(Self::random)
    }

    pub(crate) fn sample(traceparent: Option<&[u8]>) -> Option<Self> {
        SAMPLER.get()?.sample(traceparent)
    }

    fn random() -> Self {
        Self { trace: fastrand::u128(1..), span: 0 }
    }

    /// The form that peers are sent.
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.trace.to_be_bytes()[..], &self.span.to_be_bytes()].concat()
    }

    /// `None` also if this node does not trace.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (trace, span) = bytes.split_first_chunk().filter(|_| is_tracing())?;
        Some(Self { trace: u128::from_be_bytes(*trace), span: u64::from_be_bytes(span.try_into().ok()?) })
    }

    /// For [`span!`].
    #[doc(hidden)]
    pub fn adopt(self, child: Span) -> Span {
        let (trace, span) = (self.trace.into(), self.span.into());
        let ids = SpanContext::new(trace, span, TraceFlags::SAMPLED, true, TraceState::NONE);
        // It fails only for a span that nobody would export.
        child.set_parent(Context::new().with_remote_span_context(ids)).ok();
        child
    }
}

struct Sampler {
    ratio: f64,
    /// When the present second began, and how many traces have been started or joined in it.
    second: Mutex<(Instant, u32)>,
}

impl Sampler {
    fn new(ratio: f64) -> Self {
        Self { ratio, second: Mutex::new((Instant::now(), 0)) }
    }

    /// A caller's decision holds either way. One that cannot be read counts as none.
    fn sample(&self, traceparent: Option<&[u8]>) -> Option<Parent> {
        let parent = match traceparent.and_then(parse) {
            Some((parent, is_sampled)) => is_sampled.then_some(parent),
            None => (fastrand::f64() < self.ratio).then(Parent::random),
        };
        parent.filter(|_| self.has_room(Instant::now()))
    }

    fn has_room(&self, now: Instant) -> bool {
        let (began, count) = &mut *self.second.lock();
        if now >= *began + Duration::from_secs(1) {
            (*began, *count) = (now, 0);
        }
        *count += 1;
        *count <= MAX_TRACES_PER_SECOND
    }
}

/// Reads W3C's `VERSION-TRACE-SPAN-FLAGS`, and whether it is sampled. Versions after 0 may have more fields.
fn parse(traceparent: &[u8]) -> Option<(Parent, bool)> {
    let mut fields = traceparent.trim_ascii().split(|&byte| byte == b'-');
    let mut hex = |digits| {
        let field = fields.next().filter(|it| it.len() == digits)?;
        field
            .iter()
            .try_fold(0, |value: u128, &digit| Some(value << 4 | u128::from(char::from(digit).to_digit(16)?)))
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)?);
    let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
    is_valid.then_some((Parent { trace, span }, flags & 1 == 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "000000000000000000000000000000ab-00000000000000cd";
    const PARENT: Parent = Parent { trace: 0xab, span: 0xcd };

    fn sample(ratio: f64, traceparent: &str) -> Option<Parent> {
        Sampler::new(ratio).sample(Some(traceparent.as_bytes()))
    }

    #[test]
    fn a_callers_decision_holds_whatever_the_ratio() {
        for sampled in [format!("00-{IDS}-01"), format!(" 00-{IDS}-03\r\n"), format!("01-{IDS}-01-more")] {
            assert_eq!(sample(0.0, &sampled), Some(PARENT), "{sampled}");
        }
        assert_eq!(sample(1.0, &format!("00-{IDS}-02")), None);
    }

    #[test]
    fn a_traceparent_that_cannot_be_read_leaves_it_to_the_ratio() {
        let zeroed = |digits| format!("00-{}-01", IDS.replace(digits, "00"));
        let signed = format!("00-+{}-01", &IDS[1..]);
        let others =
            [format!("ff-{IDS}-01"), format!("00-{IDS}-01-more"), format!("00-{IDS}"), String::new()];
        for text in others.into_iter().chain([zeroed("ab"), zeroed("cd"), signed]) {
            assert_eq!(sample(0.0, &text), None, "{text}");
            assert_eq!(sample(1.0, &text).map(|root| root.span), Some(0), "{text}");
        }
    }

    #[test]
    fn only_so_many_traces_begin_in_a_second() {
        let sampler = Sampler::new(1.0);
        let start = sampler.second.lock().0;
        assert_eq!((0..5000).filter(|_| sampler.has_room(start)).count(), 1000);
        assert!(sampler.has_room(start + Duration::from_secs(1)));
    }
}
