//! A leader and a follower of one shard, with a log, a clock and topics that tests move by hand.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use loglane_assignors::Assignor;
use loglane_coordination::{Now, Producer, Record, Replicated};
use loglane_groups::classic::{Identity, Join, Protocol};
use loglane_groups::consumer::Heartbeat;
use loglane_groups::consumer::stream::{Attach, Interest};
use loglane_groups::{
    Catalog, Commit, Committer, Config, Context, Coordinator, Effects, Rebalance, Reply, Shard, Timing,
    TopicInfo, Waiter,
};
use loglane_records::{LeaderEpoch, Offset, Outcome, ProducerId, TopicId, TopicSerial};
use uuid::Uuid;

pub const GROUP: &str = "g";
/// A client from outside the group.
pub const TOOL: Committer<'_> = committer(Identity { member_id: "", instance_id: None, generation: -1 });

pub struct World {
    pub config: Config,
    pub topics: TopicTable,
    pub elapsed: Duration,
    /// The replies whose records have committed.
    pub replies: Vec<(Waiter, Reply)>,
    pub rebalances: Vec<Rebalance>,
    pub committed_records: usize,
    pub committed_batches: usize,
    start: Instant,
    leader: Shard,
    follower: Shard,
    /// What the follower's incremental checkpoints add up to.
    checkpoint: BTreeMap<Bytes, Bytes>,
    uncommitted: VecDeque<Uncommitted>,
}

struct Uncommitted {
    records: Vec<Record>,
    pending: Option<(Producer, Vec<Record>)>,
    replies: Vec<(Waiter, Reply)>,
}

impl World {
    pub fn new() -> Self {
        Self {
            config: Config {
                min_session_timeout: Duration::from_secs(6),
                max_session_timeout: Duration::from_secs(1800),
                initial_rebalance_delay: Duration::ZERO,
                max_members: usize::MAX,
                max_consumer_members: usize::MAX,
                assignors: Assignor::ALL.into(),
                may_upgrade: true,
                may_downgrade: true,
                offsets_retention: Duration::from_secs(7 * 86_400),
                max_metadata_len: 4096,
            },
            topics: TopicTable::default(),
            elapsed: Duration::ZERO,
            replies: Vec::new(),
            rebalances: Vec::new(),
            committed_records: 0,
            committed_batches: 0,
            start: Instant::now(),
            leader: Shard::default(),
            follower: Shard::default(),
            checkpoint: BTreeMap::new(),
            uncommitted: VecDeque::new(),
        }
    }

    fn now(&self) -> Now {
        Now { instant: self.start + self.elapsed, unix_ms: self.elapsed.as_millis() as i64 }
    }

    /// Runs a rule on the leader. Its records stay uncommitted.
    pub fn step<T>(&mut self, rule: impl FnOnce(&mut Coordinator<'_>) -> T) -> T {
        let cx = Context { now: self.now(), config: &self.config, catalog: &self.topics };
        let mut coordinator = self.leader.coordinate(cx);
        let outcome = rule(&mut coordinator);
        let Effects { records, pending, replies, rebalances, phases } = coordinator.finish();
        let settled = phases.iter().filter(|(_, phase)| *phase == loglane_groups::Phase::Settled);
        assert!(settled.map(|(group, _)| group).eq(rebalances.iter().map(|(group, _)| group)));
        self.rebalances.extend(rebalances.into_iter().map(|(_, it)| it));
        match self.uncommitted.back_mut() {
            _ if !records.is_empty() || pending.is_some() => {
                self.uncommitted.push_back(Uncommitted { records, pending, replies });
            }
            Some(newest) => newest.replies.extend(replies),
            None => self.replies.extend(replies),
        }
        outcome
    }

    /// Commits the oldest uncommitted batch. Returns whether there was one.
    pub fn commit_one(&mut self) -> bool {
        let Some(batch) = self.uncommitted.pop_front() else { return false };
        for record in &batch.records {
            self.leader.apply(&record.key, record.value.as_deref()).unwrap();
            self.follower.apply(&record.key, record.value.as_deref()).unwrap();
        }
        if let Some((producer, records)) = &batch.pending {
            for Record { key, value } in records {
                self.leader.apply_pending(producer.id, key, value.as_ref().unwrap()).unwrap();
                self.follower.apply_pending(producer.id, key, value.as_ref().unwrap()).unwrap();
            }
        }
        self.committed_batches += 1;
        self.committed_records += batch.records.len();
        self.replies.extend(batch.replies);
        true
    }

    pub fn commit_all(&mut self) {
        while self.commit_one() {}
    }

    /// Commits all that is written, and then a marker.
    pub fn end_transaction(&mut self, producer: ProducerId, outcome: Outcome) {
        self.commit_all();
        self.leader.apply_marker(producer, outcome);
        self.follower.apply_marker(producer, outcome);
    }

    pub fn is_all_committed(&self) -> bool {
        self.uncommitted.is_empty()
    }

    /// What `committed_batches` will be once all that is written has committed.
    pub fn written_batches(&self) -> usize {
        self.committed_batches + self.uncommitted.len()
    }

    /// Moves the clock to the next deadline and ticks, or to `end` if that is sooner. Returns
    /// whether it ticked.
    pub fn tick_before(&mut self, end: Duration) -> bool {
        let cx = Context { now: self.now(), config: &self.config, catalog: &self.topics };
        let due = self.leader.next_deadline(cx).map(|at| at - self.start).filter(|&at| at <= end);
        self.elapsed = due.unwrap_or(end).max(self.elapsed);
        due.inspect(|_| self.step(|coordinator| coordinator.tick())).is_some()
    }

    /// Takes an incremental checkpoint of the follower, and checks that the checkpoints add up to it.
    pub fn checkpoint(&mut self) {
        for Record { key, value } in self.follower.take_changes() {
            match value {
                Some(value) => self.checkpoint.insert(key, value),
                None => self.checkpoint.remove(&key),
            };
        }
        for shard in [&self.follower, &self.leader] {
            let whole: BTreeMap<_, _> = shard.rows().map(|it| (it.key, it.value.unwrap())).collect();
            assert_eq!(self.checkpoint, whole);
        }
    }

    pub fn stored_keys(&self) -> usize {
        self.follower.rows().count()
    }

    /// The leader dies with all that is uncommitted. A replica restored from checkpoints takes over.
    pub fn fail_over(&mut self) {
        self.uncommitted.clear();
        self.checkpoint();
        self.leader = Shard::default();
        for (key, value) in &self.checkpoint {
            self.leader.apply(key, Some(value)).unwrap();
        }
    }
}

#[derive(Default)]
pub struct TopicTable {
    by_name: BTreeMap<Arc<str>, TopicInfo>,
    created: u32,
    deleted: Vec<TopicSerial>,
    version: u32,
}

impl TopicTable {
    /// Creates or grows a topic.
    pub fn set(&mut self, name: &str, partitions: u32) {
        self.version += 1;
        let topic = self.by_name.entry(name.into()).or_insert_with(|| {
            self.created += 1;
            let id = TopicId(Uuid::from_u128(self.created.into()));
            TopicInfo { id, serial: TopicSerial(self.created - 1), partitions }
        });
        topic.partitions = partitions;
    }

    pub fn delete(&mut self, name: &str) {
        let serial = self.forget(name);
        self.deleted.push(serial);
    }

    /// As on a node whose metadata lags.
    pub fn forget(&mut self, name: &str) -> TopicSerial {
        self.version += 1;
        self.by_name.remove(name).unwrap().serial
    }
}

impl Catalog for TopicTable {
    fn version(&self) -> u64 {
        self.version.into()
    }

    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.by_name.get(name).copied()
    }

    fn name(&self, serial: TopicSerial) -> Option<&Arc<str>> {
        self.by_name.iter().find(|(_, topic)| topic.serial == serial).map(|(name, _)| name)
    }

    fn is_deleted(&self, serial: TopicSerial) -> bool {
        self.deleted.contains(&serial)
    }

    fn timing(&self, _: &str) -> Timing {
        Timing { session_timeout: Duration::from_secs(10), heartbeat_interval: Duration::from_millis(100) }
    }
}

/// A classic consumer's subscription. What it owns is of topic `t`.
pub fn subscription<'a>(topics: impl IntoIterator<Item = &'a str>, owned: &[i32]) -> Bytes {
    let topics: Vec<_> = topics.into_iter().collect();
    let mut bytes = vec![0, 1];
    bytes.put_u32(topics.len() as u32);
    for topic in topics {
        bytes.put_u16(topic.len() as u16);
        bytes.put_slice(topic.as_bytes());
    }
    bytes.put_i32(-1);
    put_partitions(&mut bytes, owned);
    bytes.into()
}

/// A classic consumer's assignment in topic `t`.
pub fn assignment(partitions: &[i32]) -> Vec<u8> {
    let mut bytes = vec![0, 0];
    put_partitions(&mut bytes, partitions);
    bytes.put_i32(-1);
    bytes
}

fn put_partitions(bytes: &mut Vec<u8>, partitions: &[i32]) {
    bytes.put_slice(b"\0\0\0\x01\0\x01t");
    bytes.put_u32(partitions.len() as u32);
    partitions.iter().for_each(|&index| bytes.put_i32(index));
}

/// The partitions in an assignment of topic `t`.
pub fn assigned(bytes: &[u8]) -> Vec<i32> {
    let Some(mut rest) = bytes.strip_prefix(b"\0\0\0\0\0\x01\0\x01t") else { return Vec::new() };
    (0..rest.get_u32()).map(|_| rest.get_i32()).collect()
}

/// The first heartbeat of a consumer of topic `t`, with a rebalance timeout of 30 s.
pub fn first_beat(member_id: &str) -> Heartbeat<'_> {
    Heartbeat {
        member_id,
        rebalance_timeout: Some(Duration::from_secs(30)),
        topics: Some(vec!["t"]),
        owned: Some(Vec::new()),
        ..Heartbeat::default()
    }
}

/// The first request of a stream that reads topic `t`.
pub fn attach(member_id: &str, stream: u64) -> Attach {
    Attach {
        member_id: member_id.into(),
        stream,
        interest: Interest { topics: vec!["t".into()], ..Interest::default() },
        processing_timeout_ms: 20_000,
        revoke_timeout_ms: 30_000,
        ..Attach::default()
    }
}

pub const fn committer(who: Identity<'_>) -> Committer<'_> {
    Committer { who, knows_epochs: true, retention: None }
}

/// A consumer of topic `t`, with a session of 10 s and a rebalance timeout of 30 s.
pub fn join<'a>(client: &'a str, member_id: &'a str, nonce: u64) -> Join<'a> {
    Join {
        member_id,
        instance_id: None,
        client_id: client,
        client_host: "/host",
        session_timeout: Duration::from_secs(10),
        rebalance_timeout: Duration::from_secs(30),
        protocol_type: "consumer",
        protocols: vec![Protocol { name: "range".into(), metadata: subscription(["t"], &[]) }],
        can_retry_with_id: false,
        can_skip_assignment: true,
        nonce: Uuid::from_u128(nonce.into()),
    }
}

pub fn commit(topic: &str, partition: i32, offset: i64) -> Commit<'_> {
    Commit {
        topic,
        topic_id: None,
        partition,
        offset: Offset(offset),
        leader_epoch: LeaderEpoch(-1),
        metadata: "",
    }
}

/// How far the clock moves in each tick of a random schedule.
pub const TICK: Duration = Duration::from_millis(250);
/// Time for a session, a join window and a sync to run out, one after the other.
const CALM_TICKS: usize = 300;

/// Runs so many schedules, or only the one in `LOGLANE_SEED`: first with faults, then without. `settled`
/// checks the outcome, and returns how many commits were made.
pub fn run_schedules<R>(
    count: u64,
    faulty_ticks: usize,
    new: fn(u64) -> R,
    tick: fn(&mut R, bool),
    settled: fn(R) -> usize,
) {
    let seeds =
        std::env::var("LOGLANE_SEED").map_or(0..count, |it| it.parse().map(|seed| seed..seed + 1).unwrap());
    let commits = seeds.map(|seed| {
        println!("seed {seed}");
        let mut run = new(seed);
        (0..faulty_ticks + CALM_TICKS).for_each(|index| tick(&mut run, index < faulty_ticks));
        settled(run)
    });
    assert!(commits.sum::<usize>() > 0);
}
