//! `loglane produce`

mod input;
mod parse;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use loglane_client::{Acks, Compression, Message, Producer, Totals};
use serde_json::json;
use tokio::fs::File;
use tokio::io::AsyncReadExt;

use self::input::Splitter;
use self::parse::{Fields, Parser};
use crate::console::{interruption, is_interactive, note};
use crate::error::{Error, Result};
use crate::format::{self, Format, Piece};
use crate::options::{Output, choice, number, pair, topic};
use crate::session::Session;
use crate::text::plural;
use crate::time::duration;

/// How soon a failure is noticed while no input arrives.
const CHECK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
#[command(after_long_help = format::HELP)]
pub struct Produce {
    /// It is created if it is missing and the cluster allows that
    #[arg(value_parser = topic)]
    topic: String,

    /// Read this file in place of standard input
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Take what comes before this on each line as the key, as in -K: or -K'\t'
    #[arg(long, short = 'K', value_name = "TEXT", value_parser = format::delimiter, group = "layout")]
    key_delimiter: Option<Piece>,

    /// The layout of a record, such as '%k,%v\n'; with '%v' the whole input is one record
    #[arg(long, short, group = "layout")]
    format: Option<Format>,

    /// Each line is an object with key, value, headers, partition and timestamp, as from `consume -o json`
    #[arg(long, group = "layout")]
    json: bool,

    /// The key of records that have none of their own
    #[arg(long, short)]
    key: Option<String>,

    /// A header for every record; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<(String, String)>,

    /// Write to this partition, whatever the keys and the input say
    #[arg(long, short, value_name = "N", value_parser = number::<i32>(0))]
    partition: Option<i32>,

    /// Send an empty value as null, which deletes its key in a compacted topic
    #[arg(long, short = 'Z')]
    tombstones: bool,

    /// Keep blank lines, CRs at the ends of lines, and a byte order mark
    #[arg(long, conflicts_with = "json")]
    exact: bool,

    #[arg(long, short = 'z', default_value = "none", value_parser = choice::<Codec>())]
    compression: Codec,

    /// With leader, a topic that has chosen asynchronous flush answers before it has synced
    #[arg(long, default_value = "all", value_parser = choice::<Wait>())]
    acks: Wait,

    /// How long a batch waits for more records
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = duration)]
    linger: Duration,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Wait {
    #[value(alias = "-1")]
    All,
    #[value(alias = "1")]
    Leader,
}

impl Produce {
    pub async fn run(&self, session: &Session) -> Result {
        let layout = self.format.clone().unwrap_or_else(|| Format::lines(self.key_delimiter.clone()));
        let parser = if self.json { Parser::Json } else { Parser::new(&layout).map_err(Error::Usage)? };
        let input = self.open()?;
        let producer = self.producer(session).await?;
        if self.file.is_none() && is_interactive() {
            note("Type the records; Ctrl-D ends.");
        }

        // What was read before a bad line is still written, so that the count tells where to go on.
        let fed = self.feed(&producer, &parser, input).await;
        let outcome = producer.flush().await.map_err(Error::from).and(fed);
        let Totals { written, failed, unknown, .. } = producer.totals();
        if session.output == Output::Json {
            let totals =
                json!({ "topic": self.topic, "written": written, "failed": failed, "unknown": unknown });
            let shown = session.say(&totals, "");
            outcome.as_ref().map_or(Ok(()), |()| shown)?;
        } else if outcome.is_ok() && io::stderr().is_terminal() {
            note(format_args!("Wrote {} to {}.", plural(written, "record"), self.topic));
        }
        let mut count = format!("Records written: {written}.");
        count.extend((failed > 0).then(|| format!(" Refused: {failed}.")));
        count.extend((unknown > 0).then(|| format!(" Perhaps written: {unknown}.")));
        session.about_topic(&self.topic, outcome).await.map_err(|error| error.advise(count))
    }

    fn open(&self) -> Result<File> {
        let (name, file) = match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => (path.display().to_string(), std::fs::File::open(path)),
            None => ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(Into::into)),
        };
        file.map(File::from_std).map_err(|error| Error::Failed(format!("cannot read {name}: {error}")))
    }

    async fn producer(&self, session: &Session) -> Result<Producer> {
        let compression = match self.compression {
            Codec::None => Compression::None,
            Codec::Gzip => Compression::Gzip,
            Codec::Snappy => Compression::Snappy,
            Codec::Lz4 => Compression::Lz4,
            Codec::Zstd => Compression::Zstd,
        };
        let acks = if matches!(self.acks, Wait::All) { Acks::All } else { Acks::Leader };
        let builder = session.client.producer().compression(compression).acks(acks).linger(self.linger);
        Ok(builder.delivery_timeout(session.timeout.saturating_add(self.linger)).build().await?)
    }

    /// Sends the input until it ends or a record has failed, which the next flush then reports.
    async fn feed(&self, producer: &Producer, parser: &Parser, mut input: File) -> Result {
        let interrupted = interruption()?;
        let mut splitter = Splitter::new(parser.terminator(), self.exact);
        let bad = |splitter: &Splitter, why| Error::Failed(format!("{}: {why}", splitter.place()));
        while let Totals { failed: 0, unknown: 0, .. } = producer.totals() {
            let read = tokio::select! {
                biased;
                () = interrupted.cancelled() => return Err(Error::Failed("interrupted before the input ended".into())),
                read = input.read_buf(splitter.room()) => read,
                () = tokio::time::sleep(CHECK_EVERY) => continue,
            };
            let has_ended =
                read.map_err(|error| Error::Failed(format!("cannot read the input: {error}")))? == 0;
            if has_ended {
                splitter.end();
            }
            // One reading of the clock serves all records that arrived together.
            let now = jiff::Timestamp::now().as_millisecond();
            loop {
                let fields =
                    match splitter.next().and_then(|text| text.map(|text| parser.parse(text)).transpose()) {
                        Ok(Some(fields)) => fields,
                        Ok(None) => break,
                        Err(why) => return Err(bad(&splitter, why)),
                    };

                if let Err(error) = producer.send(self.message(fields, now)).await {
                    return Err(Error::from(error).advise(format!("It stopped at {}.", splitter.place())));
                }
            }
            if has_ended {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn message<'a>(&'a self, fields: Fields<'a>, now: i64) -> Message<'a> {
        let key = fields.key.or(self.key.as_ref().map(|key| key.as_bytes().into()));
        let value = fields.value.filter(|value| !(self.tombstones && value.is_empty()));
        let mut message =
            Message::to(&self.topic).key(key).value(value).timestamp(fields.timestamp.unwrap_or(now));
        if let Some(partition) = self.partition.or(fields.partition) {
            message = message.partition(partition);
        }
        for (name, value) in fields.headers {
            message = message.header(name, value);
        }
        for (name, value) in &self.headers {
            message = message.header(name, value);
        }
        message
    }
}
