//! Where the node's events and spans go: the first to standard error, the second to a collector.

use std::fmt::{Arguments, Display};
use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;

use clap::ValueEnum;
use loglane_telemetry::SPAN_TARGET;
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
    // Reporting that standard error is closed would panic.
    let lines =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => {
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
    };
    let spans = tracer.map(|tracer| {
        tracing_opentelemetry::layer()
            .with_tracer(tracer)
            .with_context_activation(false)
            .with_tracked_inactivity(false)
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_filter(filter_fn(|it| it.target() == SPAN_TARGET).with_max_level_hint(LevelFilter::INFO))
    });
    tracing_subscriber::registry()
        .with(lines.with_filter(parse(filter.unwrap_or("info"))?))
        .with(spans)
        .init();
    FORMAT.get_or_init(|| format);
    Ok(())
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
