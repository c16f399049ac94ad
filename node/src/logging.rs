//! Where the node's events and spans go: the first to standard error, the second to a collector.

use std::fmt::{Arguments, Display};
use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;

use clap::ValueEnum;
use loglane_telemetry::SPAN_TARGET;
use tracing::Dispatch;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use crate::error::Error;
use crate::otlp::Tracer;
use crate::process::{complain, say};

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(filter: Option<&str>, format: Format, tracer: Option<Tracer>) -> Result<(), Error> {
    subscriber(parse(filter.unwrap_or("info"))?, format, tracer).init();
    FORMAT.get_or_init(|| format);
    Ok(())
}

fn subscriber(filter: EnvFilter, format: Format, tracer: Option<Tracer>) -> Dispatch {
    // Reporting that standard error is closed would panic.
    let lines =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => {
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
    };
    let logged = tracing_subscriber::registry().with(lines.with_filter(filter));
    // A layer that is `None` would claim an interest in everything, and have openraft's spans made for nobody.
    let Some(tracer) = tracer else { return logged.into() };
    let spans = tracing_opentelemetry::layer()
        .with_tracer(tracer)
        .with_context_activation(false)
        .with_tracked_inactivity(false)
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_filter(filter_fn(|it| it.target() == SPAN_TARGET).with_max_level_hint(LevelFilter::INFO));
    logged.with(spans).into()
}

/// openraft reports every missed heartbeat, so it is silent unless `filter` names it.
fn parse(filter: &str) -> Result<EnvFilter, Error> {
    let bad = |why: &dyn Display| Error::Usage(format!("--log {filter:?}: {why}"));
    // A bare word that is no level would be taken for a module's name, and silence everything else.
    for level in filter.split(',').filter(|part| !part.contains('=')) {
        level.trim().parse::<LevelFilter>().map_err(|why| bad(&why))?;
    }
    EnvFilter::builder()
        .parse(format!("info,openraft=off,{filter},{SPAN_TARGET}=off"))
        .map_err(|why| bad(&why))
}

/// A line on standard output. Container runtimes mix that into the log, so with JSON it is logged instead.
pub fn announce(line: Arguments<'_>) {
    if FORMAT.get() == Some(&Format::Json) { tracing::info!("{line}") } else { say(line) }
}

/// Says why the program ends.
pub fn report(error: &Error) {
    if FORMAT.get() == Some(&Format::Json) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error}");
    } else {
        complain(format_args!("error: {error}"));
    }
}

#[cfg(test)]
mod tests {
    use loglane_records::NodeId;
    use tracing::info_span;

    use super::*;
    use crate::otlp::Exporter;

    #[tokio::test]
    async fn a_span_that_nobody_wants_is_turned_off_for_good() {
        let [rafts, ours] = tracing::subscriber::with_default(tracing_subscriber::registry(), || {
            [info_span!(target: "openraft", "raft"), info_span!(target: SPAN_TARGET, "ours")]
                .map(|span| span.metadata().unwrap())
        });
        let is_off = |tracer| {
            let subscriber = subscriber(parse("info").unwrap(), Format::Text, tracer);
            [rafts, ours].map(|span| subscriber.register_callsite(span).is_never())
        };
        assert_eq!(is_off(None), [true, true]);
        let (tracer, _) = Exporter::new("http://127.0.0.1:4317".parse().unwrap(), NodeId(1)).unwrap();
        assert_eq!(is_off(Some(tracer)), [true, false]);
    }
}
