//! `loglane consume`

mod print;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::pin::pin;
use std::time::Duration;

use clap::Args;
use loglane_client::{
    Assignment, Claim, Consumer, ErrorReason, Event, Position, Record, Reset, Subscription, TopicPartition,
};

use self::print::Printer;
use crate::console::{interruption, note, reader_gone};
use crate::error::{Error, Result};
use crate::format::{self, Format, Piece};
use crate::options::{Output, number, topic};
use crate::session::Session;
use crate::time::{Place, duration};

/// Each poll's records go out in one write.
const POLL_RECORDS: usize = 2000;
/// A partition that is on its way to a member can be taken back without a word.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
#[command(after_long_help = format::HELP)]
pub struct Consume {
    /// The topics to read
    #[arg(required_unless_present = "pattern", value_name = "TOPIC", value_parser = topic)]
    topics: Vec<String>,

    /// Share the partitions with this group's other members, and commit what has been printed
    #[arg(long, short)]
    group: Option<String>,

    /// Read the topics whose whole name matches this regular expression, including later ones
    #[arg(long, value_name = "REGEX", requires = "group", conflicts_with_all = ["topics", "partitions", "to", "exit", "last"])]
    pattern: Option<String>,

    /// Only these partitions
    #[arg(long = "partition", short, alias = "partitions", value_name = "N,...", value_delimiter = ',', value_parser = number::<i32>(0))]
    partitions: Vec<i32>,

    /// Where to start, unless the group has an offset. A time is 15m (ago), 09:30 or 2027-01-31T09:30:00Z
    #[arg(
        long,
        value_name = "earliest|latest|OFFSET|TIME",
        default_value = "earliest",
        allow_hyphen_values = true
    )]
    from: Place,

    /// Start this many offsets before the end of each partition
    #[arg(long, value_name = "N", value_parser = number::<i64>(0), conflicts_with_all = ["from", "group"])]
    last: Option<i64>,

    /// Stop before this offset or time, or at the present end if that comes first
    #[arg(long, visible_alias = "until", value_name = "end|OFFSET|TIME", allow_hyphen_values = true)]
    to: Option<Place>,

    /// Stop at the present end; short for --to end
    #[arg(long, short, conflicts_with = "to")]
    exit: bool,

    /// Stop after this many records
    #[arg(long, short = 'n', short_alias = 'c', value_name = "N", value_parser = number::<u64>(0))]
    count: Option<u64>,

    /// Stop when no record has come for this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    idle: Option<Duration>,

    /// Also print the records of transactions that are open or aborted
    #[arg(long)]
    read_uncommitted: bool,

    /// Print each key before its value, with this between them
    #[arg(long, short = 'K', value_name = "TEXT", value_parser = format::delimiter, conflicts_with = "format")]
    key_delimiter: Option<Piece>,

    /// The layout of a record, such as '%p:%o %k %v\n' [default: '%v\n']
    #[arg(long, short)]
    format: Option<Format>,
}

/// A run of the command.
struct Reader<'a> {
    options: &'a Consume,
    consumer: Consumer,
    printer: Printer,
    /// With `--to`, the first offset of each partition that is not to be printed.
    ends: Option<BTreeMap<TopicPartition, i64>>,
    /// The partitions that the consumer owns and is not known to have read to their end; `None` while it owns none.
    unfinished: Option<BTreeSet<TopicPartition>>,
    /// With `--to`, all that it has been told that it owns.
    announced: HashSet<TopicPartition>,
    left: u64,
}

impl Consume {
    pub async fn run(&self, session: &Session) -> Result {
        let printer = match (session.output, &self.format, &self.key_delimiter) {
            (Output::Json, None, None) => Printer::new(None),
            (Output::Json, ..) => {
                return Err(Error::Usage(
                    "--output json has a layout of its own; leave out --format and -K".into(),
                ));
            }
            (Output::Text, format, delimiter) => {
                Printer::new(Some(format.clone().unwrap_or_else(|| Format::lines(delimiter.clone()))))
            }
        };
        let to = self.to.map(|Place(to)| to).or(self.exit.then_some(Position::Latest));
        // Also shows that the topics exist.
        let ends = self.offsets(session, to.unwrap_or(Position::Latest)).await?;
        let consumer = self.open(session, &ends).await?;
        let (ends, left) = (to.map(|_| ends), self.count.unwrap_or(u64::MAX));
        let (unfinished, announced) = Default::default();
        let mut reader = Reader { options: self, consumer, printer, ends, unfinished, announced, left };
        let read = reader.read(session).await;
        let closed = reader.consumer.close().await.map_err(Error::from);
        match read {
            Ok(()) | Err(Error::ClosedPipe) if self.group.is_some() => closed,
            read => read,
        }
    }

    async fn offsets(&self, session: &Session, at: Position) -> Result<BTreeMap<TopicPartition, i64>> {
        let mut all = BTreeMap::new();
        for topic in &self.topics {
            let offsets = match self.read_uncommitted {
                true => session.admin.offsets(topic, &self.partitions, at).await,
                false => session.admin.stable_offsets(topic, &self.partitions, at).await,
            };
            let offsets = session.about_topic(topic, offsets).await?;
            all.extend(
                offsets
                    .into_iter()
                    .map(|(partition, offset)| (TopicPartition::new(topic.as_str(), partition), offset)),
            );
        }
        Ok(all)
    }

    async fn open(&self, session: &Session, partitions: &BTreeMap<TopicPartition, i64>) -> Result<Consumer> {
        let (builder, Place(from)) =
            (session.client.consumer().manual_ack().max_poll_records(POLL_RECORDS), self.from);
        let builder = if self.read_uncommitted { builder.read_uncommitted() } else { builder };
        let Some(group) = &self.group else {
            let starts = self.offsets(session, self.last.map_or(from, |_| Position::Latest)).await?;
            let start = |(partition, offset): (TopicPartition, i64)| {
                Assignment::partition(partition)
                    .starting_at(Position::Offset((offset - self.last.unwrap_or(0)).max(0)))
            };
            return Ok(builder.reset(Reset::Earliest).assign(starts.into_iter().map(start)).await?);
        };
        let builder = builder.group(group).reset(match from {
            Position::Earliest => Reset::Earliest,
            Position::Latest => Reset::Latest,
            // The reader seeks those that have no offset.
            Position::Offset(_) | Position::Time(_) => Reset::None,
        });
        Ok(match &self.pattern {
            Some(pattern) => builder.subscribe(Subscription::pattern(pattern)).await?,
            None if self.partitions.is_empty() => builder.subscribe(self.topics.clone()).await?,
            None => builder.assign(partitions.keys().cloned().map(Assignment::partition)).await?,
        })
    }
}

impl Reader<'_> {
    async fn read(&mut self, session: &Session) -> Result {
        let interrupted = interruption()?;
        let mut stopped = pin!(interrupted.run_until_cancelled(reader_gone()));
        let is_following = self.ends.is_none() && self.options.count.is_none() && self.options.idle.is_none();
        while self.left > 0 {
            let has_read_all = self.unfinished.as_ref().is_some_and(BTreeSet::is_empty);
            if has_read_all {
                if !self.awaits_partitions(session).await? {
                    break;
                }
                self.consumer.pause(self.announced.iter().cloned());
            }
            let idle = async {
                tokio::time::sleep(self.options.idle?).await;
                Some(())
            };
            let event = tokio::select! {
                biased;
                _ = &mut stopped => break,
                event = self.consumer.next_event() => event,
                Some(()) = idle => break,
                () = tokio::time::sleep(RECHECK), if has_read_all => continue,
            };
            match event {
                Ok(Event::Records(records)) => self.print(&records)?,
                Ok(Event::Assigned(claims)) => self.assigned(claims).await?,
                Ok(Event::Revoked(claims) | Event::Lost(claims)) => self.gone(&claims),
                Ok(_) => {}
                Err(error) if error.is(ErrorReason::NoOffset) => {}
                Err(error) if error.is(ErrorReason::OffsetOutOfRange) && self.options.group.is_some() => {
                    return Err(
                        Error::from(error).advise("`loglane group seek` gives the group another offset.")
                    );
                }
                Err(error) if is_following && error.is_retriable() && error.place().is_none() => {
                    note(format_args!("warning: {error}; still trying"));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Whether it has partitions that it has not been told of. Each is announced once its start is known.
    async fn awaits_partitions(&mut self, session: &Session) -> Result<bool> {
        let is_new = |partition: &TopicPartition| !self.announced.contains(partition);
        let (lacks_some, id) =
            (self.ends.iter().flat_map(BTreeMap::keys).any(is_new), self.consumer.member_id());
        let Some(group) = self.options.group.as_ref().filter(|_| lacks_some && !id.is_empty()) else {
            return Ok(lacks_some);
        };
        let members = session.admin.describe_group(group).await?.members;
        let mut assigned = members.iter().filter(|it| it.member_id == id).flat_map(|it| &it.assigned);
        Ok(assigned.any(|it| {
            it.partitions.iter().any(|&index| is_new(&TopicPartition::new(it.topic.as_str(), index)))
        }))
    }

    /// Prints what is wanted of the records, and only then acknowledges it.
    fn print(&mut self, records: &[Record]) -> Result {
        // An offset beyond the end starts at the end, and is waited for.
        let lowest = match (self.options.from, &self.options.group) {
            (Place(Position::Offset(offset)), None) => offset,
            _ => 0,
        };
        let mut done = Vec::new();
        let runs = || records.chunk_by(|a, b| a.topic_partition() == b.topic_partition());
        for run in runs() {
            let end = self
                .ends
                .as_ref()
                .map_or(i64::MAX, |ends| ends.get(run[0].topic_partition()).copied().unwrap_or(0));
            let end = run.partition_point(|record| record.offset() < end);
            let start = run[..end].partition_point(|record| record.offset() < lowest);
            let end = start + (end - start).min(self.left.try_into().unwrap_or(usize::MAX));
            run[start..end].iter().for_each(|record| self.printer.add(record));
            self.left -= (end - start) as u64;
            done.extend(run[..end].last());
        }
        self.printer.flush()?;
        done.into_iter().for_each(|record| self.consumer.ack(record));
        self.finish_partitions(runs().map(|run| run[0].topic_partition()));
        Ok(())
    }

    async fn assigned(&mut self, claims: Vec<Claim>) -> Result {
        let (Place(from), has_group) = (self.options.from, self.options.group.is_some());
        if has_group && matches!(from, Position::Offset(_) | Position::Time(_)) {
            if claims.iter().any(|claim| claim.offset >= 0) {
                note(
                    "note: the group goes on from its own offsets, not from --from; `loglane group seek` moves it",
                );
            }
            let unplaced = claims.iter().filter(|claim| claim.offset < 0);
            self.consumer.seek(unplaced.map(|claim| claim.partition.clone()), from).await?;
        }
        if self.ends.is_some() {
            let partitions = claims.iter().map(|claim| claim.partition.clone());
            self.unfinished.get_or_insert_default().extend(partitions.clone());
            self.announced.extend(partitions.clone());
            self.consumer.resume(partitions);
            self.finish_partitions(claims.iter().map(|claim| &claim.partition));
        }
        Ok(())
    }

    fn gone(&mut self, claims: &[Claim]) {
        claims.iter().for_each(|claim| _ = self.announced.remove(&claim.partition));
        if let Some(unfinished) = &mut self.unfinished {
            claims.iter().for_each(|claim| _ = unfinished.remove(&claim.partition));
        }
        // A member that has lost everything is given partitions again.
        self.unfinished.take_if(|_| self.consumer.claims().is_empty());
    }

    /// Stops reading those of `moved` that have reached their end. Looking at all partitions after each poll would
    /// cost more than the poll, once there are thousands.
    fn finish_partitions<'a>(&mut self, moved: impl Iterator<Item = &'a TopicPartition>) {
        let (Some(ends), Some(unfinished)) = (&self.ends, &mut self.unfinished) else { return };
        let is_finished = |partition: &TopicPartition| {
            self.consumer
                .position(partition)
                .is_some_and(|position| position >= ends.get(partition).copied().unwrap_or(0))
        };
        let moved = moved.filter(|partition| is_finished(partition));
        let mut finished: Vec<_> = moved.filter_map(|partition| unfinished.take(partition)).collect();
        // A partition can also get there over a gap, without a record. That matters only once all the others have.
        while unfinished.first().is_some_and(is_finished) {
            finished.extend(unfinished.pop_first());
        }
        if !unfinished.is_empty() {
            self.consumer.pause(finished);
        }
    }
}
