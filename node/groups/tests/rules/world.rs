//! A leader and a follower of one shard, with a log, a clock and topics that tests move by hand.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use loglane_groups::classic::{Join, Protocol};
use loglane_groups::{
    Commit, Config, Context, Coordinator, Now, Rebalance, Record, Reply, Shard, TopicInfo, Topics, Waiter,
};
use loglane_records::{LeaderEpoch, Offset, TopicId, TopicSerial};
use uuid::Uuid;

pub const GROUP: &str = "g";

pub struct World {
    pub config: Config,
    pub topics: TopicTable,
    pub elapsed: Duration,
    /// The replies whose records have committed.
    pub replies: Vec<(Waiter, Reply)>,
    pub rebalances: Vec<Rebalance>,
    pub committed_records: usize,
    start: Instant,
    leader: Shard,
    follower: Shard,
    /// What the follower's incremental checkpoints add up to.
    checkpoint: BTreeMap<Bytes, Bytes>,
    uncommitted: VecDeque<Uncommitted>,
}

struct Uncommitted {
    records: Vec<Record>,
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
                max_metadata_len: 4096,
            },
            topics: TopicTable::default(),
            elapsed: Duration::ZERO,
            replies: Vec::new(),
            rebalances: Vec::new(),
            committed_records: 0,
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
        let cx = Context { now: self.now(), config: &self.config, topics: &self.topics };
        let mut coordinator = self.leader.coordinate(cx);
        let outcome = rule(&mut coordinator);
        let effects = coordinator.finish();
        self.rebalances.extend(effects.rebalances);
        match self.uncommitted.back_mut() {
            _ if !effects.records.is_empty() => {
                self.uncommitted
                    .push_back(Uncommitted { records: effects.records, replies: effects.replies });
            }
            Some(newest) => newest.replies.extend(effects.replies),
            None => self.replies.extend(effects.replies),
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
        self.committed_records += batch.records.len();
        self.replies.extend(batch.replies);
        true
    }

    pub fn commit_all(&mut self) {
        while self.commit_one() {}
    }

    pub fn is_all_committed(&self) -> bool {
        self.uncommitted.is_empty()
    }

    /// Moves the clock to the next deadline and ticks, or to `end` if that is sooner. Returns
    /// whether it ticked.
    pub fn tick_before(&mut self, end: Duration) -> bool {
        let cx = Context { now: self.now(), config: &self.config, topics: &self.topics };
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
            let whole: BTreeMap<_, _> = shard.records().map(|it| (it.key, it.value.unwrap())).collect();
            assert_eq!(self.checkpoint, whole);
        }
    }

    pub fn stored_keys(&self) -> usize {
        self.follower.records().count()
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
    by_name: BTreeMap<String, TopicInfo>,
    deleted: Vec<TopicSerial>,
    version: u32,
}

impl TopicTable {
    /// Creates or grows a topic.
    pub fn set(&mut self, name: &str, partitions: u32) {
        self.version += 1;
        let (id, serial) = (TopicId(Uuid::from_u128(self.version.into())), TopicSerial(self.version));
        self.by_name.entry(name.into()).or_insert(TopicInfo { id, serial, partitions }).partitions =
            partitions;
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

impl Topics for TopicTable {
    fn version(&self) -> u64 {
        self.version.into()
    }

    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.by_name.get(name).copied()
    }

    fn is_deleted(&self, serial: TopicSerial) -> bool {
        self.deleted.contains(&serial)
    }
}

pub fn subscription<'a>(topics: impl IntoIterator<Item = &'a str>) -> Bytes {
    let topics: Vec<_> = topics.into_iter().collect();
    let mut bytes = vec![0, 0];
    bytes.put_u32(topics.len() as u32);
    for topic in topics {
        bytes.put_u16(topic.len() as u16);
        bytes.put_slice(topic.as_bytes());
    }
    bytes.into()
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
        protocols: vec![Protocol { name: "range".into(), metadata: subscription(["t"]) }],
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
