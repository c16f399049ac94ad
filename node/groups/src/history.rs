//! Each group's last rebalances. They are records with keys of Loglane's own, used in turn, so they are
//! replicated with the group and compaction keeps no more than the group does.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_coordination::codec::{
    Malformed, Reader, new_value, open_value, put_compact, put_compact_nullable, put_varint,
};

use crate::admin::Kind;
use crate::record::Part;
use crate::step::Step;
use crate::view::Ongoing;

/// How many rebalances a group remembers.
pub const HISTORY_LEN: u8 = 32;
/// A rebalance lists its moves until their names take this much.
const MAX_MOVE_BYTES: usize = 4096;
const VERSION: i16 = 0;

/// One rebalance, from its cause to a settled or empty group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rebalance {
    pub kind: Kind,
    /// The first, if more came up before the group had settled.
    pub cause: Cause,
    /// The generation or group epoch that it ended in.
    pub generation: i32,
    pub members: usize,
    /// The member that was the last to join or to give up partitions, or that never did.
    pub waited_for: Option<Arc<str>>,
    pub started_ms: i64,
    pub took: Duration,
    /// How many partitions changed hands.
    pub moved: usize,
    /// The first few dozen of them.
    pub moves: Vec<Move>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub topic: Arc<str>,
    pub partition: i32,
    pub from: Option<Arc<str>>,
    pub to: Option<Arc<str>>,
}

/// What a rebalance waits for. One that is disturbed goes back to its first phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Classic members, to join the next generation.
    Join,
    /// Their leader's assignment.
    Sync,
    /// A consumer group's target assignment.
    Assign,
    /// Its members, to give partitions up and take them.
    Reconcile,
    Settled,
}

/// What started a rebalance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Joined(Arc<str>),
    /// A classic member joined again, as the leader or with another subscription. Or a static member came
    /// back as a stream.
    Rejoined(Arc<str>),
    /// The member changed its subscription or its assignor.
    Resubscribed(Arc<str>),
    Left(Arc<str>),
    SessionExpired(Arc<str>),
    /// A classic member did not ask for its assignment in time.
    NeverSynced(Arc<str>),
    /// The member let its rebalance timeout pass.
    TooSlow(Arc<str>),
    /// A stream member let its processing timeout pass.
    Stalled(Arc<str>),
    Evicted(Arc<str>),
    /// This subscribed topic appeared, grew or was deleted.
    TopicChanged(Arc<str>),
    Seek,
}

impl Cause {
    /// The member behind it.
    pub fn member(&self) -> Option<&Arc<str>> {
        self.parts().1.filter(|_| !matches!(self, Self::TopicChanged(_)))
    }

    /// Its number in records, the member or topic, and what happened to that.
    fn parts(&self) -> (u8, Option<&Arc<str>>, &'static str) {
        match self {
            Self::Joined(id) => (0, Some(id), "joined"),
            Self::Rejoined(id) => (1, Some(id), "joined again"),
            Self::Resubscribed(id) => (2, Some(id), "changed its subscription"),
            Self::Left(id) => (3, Some(id), "left"),
            Self::SessionExpired(id) => (4, Some(id), "stopped sending heartbeats"),
            Self::NeverSynced(id) => (5, Some(id), "never asked for its assignment"),
            Self::TooSlow(id) => (6, Some(id), "let its rebalance timeout pass"),
            Self::Evicted(id) => (7, Some(id), "was evicted"),
            Self::TopicChanged(name) => (8, Some(name), "changed"),
            Self::Seek => (9, None, "the group's offsets were moved"),
            Self::Stalled(id) => (10, Some(id), "stopped acknowledging records"),
        }
    }

    fn from_parts(number: u8, name: Arc<str>) -> Result<Self, Malformed> {
        Ok(match number {
            0 => Self::Joined(name),
            1 => Self::Rejoined(name),
            2 => Self::Resubscribed(name),
            3 => Self::Left(name),
            4 => Self::SessionExpired(name),
            5 => Self::NeverSynced(name),
            6 => Self::TooSlow(name),
            7 => Self::Evicted(name),
            8 => Self::TopicChanged(name),
            9 => Self::Seek,
            10 => Self::Stalled(name),
            _ => return Err(Malformed),
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.member().is_some() { "member" } else { "topic" };
        match self.parts() {
            (_, Some(name), event) => write!(f, "{noun} {name:?} {event}"),
            (_, None, event) => f.write_str(event),
        }
    }
}

/// What is remembered of a rebalance until it ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Story {
    cause: Cause,
    started_ms: i64,
    pub waited_for: Option<Arc<str>>,
}

impl Story {
    pub fn new(cause: Cause, step: &Step<'_>) -> Self {
        Self { cause, started_ms: step.cx.now.unix_ms, waited_for: None }
    }

    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    pub fn ongoing(&self, waiting_for: Vec<Arc<str>>) -> Ongoing {
        Ongoing { cause: self.cause.clone(), since_ms: self.started_ms, waiting_for }
    }

    pub fn decode(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            cause: Cause::from_parts(
                value.u8()?,
                value.compact_nullable_string()?.unwrap_or_default().into(),
            )?,
            started_ms: value.i64()?,
            waited_for: value.compact_nullable_string()?.map(Arc::from),
        })
    }

    pub fn encode(&self, out: &mut BytesMut) {
        let (number, name, _) = self.cause.parts();
        out.put_u8(number);
        put_compact_nullable(out, name.map(|name| &**name));
        out.put_i64(self.started_ms);
        put_compact_nullable(out, self.waited_for.as_deref());
    }
}

impl Rebalance {
    /// Also returns its place among the group's rebalances.
    pub(crate) fn decode(bytes: &[u8]) -> Result<(i64, Self), Malformed> {
        let mut value = open_value(bytes, VERSION)?;
        let (number, Story { cause, started_ms, waited_for }) = (value.i64()?, Story::decode(&mut value)?);
        let rebalance = Self {
            cause,
            started_ms,
            waited_for,
            kind: if value.u8()? == 0 { Kind::Classic } else { Kind::Consumer },
            generation: value.i32()?,
            members: value.u32()? as usize,
            took: Duration::from_millis(value.i64()?.cast_unsigned()),
            moved: value.u32()? as usize,
            moves: value.compact_array(|it| {
                Ok(Move {
                    topic: it.compact_string()?.into(),
                    partition: it.i32()?,
                    from: it.compact_nullable_string()?.map(Arc::from),
                    to: it.compact_nullable_string()?.map(Arc::from),
                })
            })?,
        };
        Ok((number, rebalance))
    }

    fn encode(&self, number: i64, story: &Story) -> Bytes {
        let mut out = new_value(VERSION);
        out.put_i64(number);
        story.encode(&mut out);
        out.put_u8(u8::from(self.kind == Kind::Consumer));
        out.put_i32(self.generation);
        out.put_u32(self.members as u32);
        out.put_u64(self.took.as_millis() as u64);
        out.put_u32(self.moved as u32);
        put_varint(&mut out, self.moves.len() + 1);
        for Move { topic, partition, from, to } in &self.moves {
            put_compact(&mut out, topic.as_bytes());
            out.put_i32(*partition);
            put_compact_nullable(&mut out, from.as_deref());
            put_compact_nullable(&mut out, to.as_deref());
        }
        out.freeze()
    }
}

impl Step<'_> {
    pub fn enter(&mut self, group: &Arc<str>, phase: Phase) {
        self.effects.phases.push((group.clone(), phase));
    }

    /// Ends a story, and adds it to the group's history. Moves that end where they began are left out.
    pub fn tell(
        &mut self,
        group: &Arc<str>,
        story: Story,
        kind: Kind,
        generation: i32,
        members: usize,
        moves: impl IntoIterator<Item = Move>,
    ) {
        let mut rebalance = Rebalance {
            kind,
            cause: story.cause.clone(),
            generation,
            members,
            waited_for: story.waited_for.clone(),
            started_ms: story.started_ms,
            took: Duration::from_millis((self.cx.now.unix_ms - story.started_ms).max(0).cast_unsigned()),
            moved: 0,
            moves: Vec::new(),
        };
        let mut bytes = 0;
        for it in moves.into_iter().filter(|it| it.from != it.to) {
            bytes += [&it.topic]
                .into_iter()
                .chain(&it.from)
                .chain(&it.to)
                .map(|name| name.len() + 8)
                .sum::<usize>();
            rebalance.moved += 1;
            rebalance.moves.extend((bytes <= MAX_MOVE_BYTES).then_some(it));
        }
        let numbers = self.history_values(group).filter_map(|it| open_value(it, VERSION).ok()?.i64().ok());
        let number = numbers.max().map_or(0, |last| last + 1);
        let slot = number.rem_euclid(HISTORY_LEN.into()) as u8;
        self.log.write(group, Part::History(slot), rebalance.encode(number, &story));
        self.enter(group, Phase::Settled);
        self.effects.rebalances.push((group.clone(), rebalance));
    }

    /// Oldest first.
    pub fn history(&self, group: &str) -> Vec<Rebalance> {
        let mut all: Vec<_> =
            self.history_values(group).filter_map(|it| Rebalance::decode(it).ok()).collect();
        all.sort_unstable_by_key(|&(number, _)| number);
        all.into_iter().map(|(_, rebalance)| rebalance).collect()
    }

    fn history_values(&self, group: &str) -> impl Iterator<Item = &Bytes> {
        (0..HISTORY_LEN).map_while(move |slot| self.log.part(group, &Part::History(slot)))
    }
}
