//! The options that all commands share, and parsers that forgive spaces and letter case.

use std::ffi::OsStr;
use std::time::Duration;

use clap::builder::{EnumValueParser, PossibleValue, RangedI64ValueParser, TypedValueParser};
use clap::{Arg, Args, ValueEnum};

use crate::login::Login;

#[derive(Debug, Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Any node's gRPC address, or a proxy's; several may have commas between them
    #[arg(
        long,
        short,
        global = true,
        env = "LOGLANE_SERVER",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9093"
    )]
    pub server: String,

    /// How to print results
    #[arg(long, short, global = true, env = "LOGLANE_OUTPUT", default_value = "text", value_parser = choice::<Output>())]
    pub output: Output,

    /// How long to keep trying while the cluster is unavailable [default: 30s, but 3s to connect]
    #[arg(long, global = true, env = "LOGLANE_TIMEOUT", value_name = "TIME", value_parser = crate::time::duration)]
    pub timeout: Option<Duration>,

    #[command(flatten)]
    pub login: Login,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    #[value(alias = "table")]
    Text,
    #[value(alias = "jsonl")]
    Json,
}

/// Gives another parser its value without surrounding spaces, and in lower case.
#[derive(Clone)]
pub struct Tidy<P>(P);

pub fn choice<T: ValueEnum + Clone + Send + Sync + 'static>() -> Tidy<EnumValueParser<T>> {
    Tidy(EnumValueParser::new())
}

/// A whole number, no less than `least`.
pub fn number<T>(least: i64) -> Tidy<RangedI64ValueParser<T>>
where
    T: TryFrom<i64> + Clone + Send + Sync + 'static,
{
    Tidy(RangedI64ValueParser::new().range(least..))
}

impl<P: TypedValueParser> TypedValueParser for Tidy<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        self.0.parse_ref(command, arg, value.to_string_lossy().trim().to_lowercase().as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// A topic's name has no spaces, so any around it come from a script or from pasting.
pub fn topic(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("a topic's name cannot be empty") } else { Ok(text.trim().into()) }
}

/// `NAME=VALUE`, with the value as it was written.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
