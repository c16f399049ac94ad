//! History, seek, eviction and deletion on one node, whose simulated disk syncs when the test lets it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loglane_broker::coordinator::{OffsetQuery, Pending};
use loglane_broker::{Broker, Error};
use loglane_groups::Error::{GroupNotFound, UnknownMember};
use loglane_groups::classic::{Identity, Join, Protocol, Sync};
use loglane_groups::consumer::{Heartbeat, Standing};
use loglane_groups::{Cause, Commit, Committer, Move, Position, Reply};
use loglane_io::SimDisk;
use loglane_lanes::Host;
use loglane_records::{LeaderEpoch, Offset};
use loglane_state::metadata::NewTopic;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::node;

const GROUP: &str = "g";
/// Of simulated time.
const PATIENCE: Duration = Duration::from_secs(10);
const MOMENT: Duration = Duration::from_millis(20);
const REWIND: [Position<'_>; 1] = [Position { topic: "t", partition: 0, offset: Offset(3) }];

/// Has the topic `t`, with one partition.
struct Node {
    broker: Arc<Broker>,
    host: Host,
    disk: SimDisk,
    dir: TempDir,
}

fn first_beat(member_id: &str) -> Heartbeat<'_> {
    Heartbeat {
        member_id,
        rebalance_timeout: Some(PATIENCE),
        topics: Some(vec!["t"]),
        owned: Some(Vec::new()),
        ..Heartbeat::default()
    }
}

impl Node {
    async fn start() -> Self {
        let node = Self::open(TempDir::new().unwrap(), SimDisk::new(0)).await;
        node.broker.create_topics(vec![NewTopic::named("t")], false, PATIENCE).await.remove(0).unwrap();
        node
    }

    async fn open(dir: TempDir, disk: SimDisk) -> Self {
        let (broker, host) = node::start_alone(dir.path(), &disk).await;
        let node = Self { broker, host, disk, dir };
        node.await_coordinator(GROUP).await;
        node
    }

    async fn await_coordinator(&self, group: &str) {
        let coordinates = async {
            while self.broker.find_group_coordinators(&[group]).await[0].is_err()
                || matches!(
                    self.broker.view_group(group).await,
                    Err(Error::NotCoordinator | Error::CoordinatorNotAvailable)
                )
            {
                sleep(MOMENT).await;
            }
        };
        timeout(PATIENCE, coordinates).await.unwrap();
    }

    async fn restart(self) -> Self {
        let Self { broker, host, disk, dir } = self;
        broker.stop().await;
        host.close().await;
        drop((broker, host));
        Self::open(dir, disk.restart()).await
    }

    async fn join(&self, member_id: &str) -> Standing {
        self.broker.consumer_heartbeat(GROUP, first_beat(member_id)).await.unwrap()
    }

    async fn beat(&self, member_id: &str, member_epoch: i32) -> Result<Standing, Error> {
        self.broker
            .consumer_heartbeat(GROUP, Heartbeat { member_id, member_epoch, ..Heartbeat::default() })
            .await
    }

    async fn commit(
        &self,
        who: Identity<'_>,
        offset: i64,
    ) -> Pending<Vec<Result<(), loglane_groups::Error>>> {
        let commit = Commit {
            topic: "t",
            topic_id: None,
            partition: 0,
            offset: Offset(offset),
            leader_epoch: LeaderEpoch(-1),
            metadata: "",
        };
        let by = Committer { who, knows_epochs: true, retention: None };
        self.broker.commit_offsets(GROUP, by, &[commit]).await.unwrap()
    }

    async fn offset(&self) -> i64 {
        let query = OffsetQuery { group: GROUP, topics: None, member: None };
        let topics = self.broker.fetch_offsets(&[query]).await.remove(0).unwrap();
        topics[0].partitions[0].1.as_ref().unwrap().offset.0
    }

    /// Seeks between two commits of the member, while the disk holds all three back.
    async fn seek_between_commits(&self, who: Identity<'_>) {
        self.disk.stall_syncs(true);
        let before = self.commit(who, 50).await;
        let mut seek = pin!(self.broker.seek_group(GROUP, &REWIND));
        assert!(timeout(MOMENT, &mut seek).await.is_err(), "a seek is answered only once it is stored");
        let after = self.commit(who, 60).await;
        self.disk.stall_syncs(false);
        assert_eq!(seek.await, Ok(vec![who.member_id.into()]));
        assert_eq!(before.committed().await, Ok(vec![Ok(())]));
        assert_eq!(after.committed().await, Ok(vec![Err(UnknownMember)]));
    }
}

#[tokio::test(start_paused = true)]
async fn commits_in_flight_cannot_undo_the_seek_of_a_consumer_group() {
    let node = Node::start().await;
    let who = Identity { member_id: "a", instance_id: None, generation: node.join("a").await.member_epoch };
    node.seek_between_commits(who).await;

    let node = node.restart().await;
    assert_eq!(node.beat("a", who.generation).await, Err(UnknownMember.into()));
    node.join("a").await;
    assert_eq!(node.commit(who, 70).await.committed().await, Ok(vec![Err(UnknownMember)]));
    assert_eq!(node.offset().await, 3);
}

#[tokio::test(start_paused = true)]
async fn commits_in_flight_cannot_undo_the_seek_of_a_classic_group() {
    let node = Node::start().await;
    let join = Join {
        member_id: "",
        instance_id: None,
        client_id: "c",
        client_host: "",
        session_timeout: PATIENCE,
        rebalance_timeout: PATIENCE,
        protocol_type: "consumer",
        protocols: vec![Protocol { name: "range".into(), metadata: Bytes::new() }],
        can_retry_with_id: false,
        can_skip_assignment: false,
        nonce: uuid::Uuid::nil(),
    };
    let Ok(Reply::Joined(joined)) = node.broker.join_group(GROUP, join).await else { panic!("it is alone") };
    let who = Identity { member_id: &joined.member_id, instance_id: None, generation: joined.generation };
    let sync = Sync { who, protocol_type: None, protocol: None, assignments: Vec::new() };
    node.broker.sync_group(GROUP, sync).await.unwrap();
    node.seek_between_commits(who).await;

    let node = node.restart().await;
    assert_eq!(node.broker.group_heartbeat(GROUP, who).await, Err(UnknownMember.into()));
    assert_eq!(node.offset().await, 3);
}

#[tokio::test(start_paused = true)]
async fn eviction_hands_partitions_over_and_the_history_outlasts_a_restart() {
    let node = Node::start().await;
    assert_eq!(node.broker.evict_member(GROUP, "a").await, Err(GroupNotFound.into()));
    let (a, b) = (node.join("a").await, node.join("b").await);
    node.beat("a", a.member_epoch).await.unwrap();
    assert_eq!(node.broker.evict_member(GROUP, "c").await, Err(UnknownMember.into()));
    node.broker.evict_member(GROUP, "a").await.unwrap();
    assert_eq!(node.beat("b", b.member_epoch).await.unwrap().assignment.unwrap()[0].partitions, [0]);

    let history = node.broker.group_history(GROUP).await.unwrap();
    let causes: Vec<_> = history.iter().map(|it| it.cause.clone()).collect();
    assert_eq!(causes, [Cause::Joined("a".into()), Cause::Joined("b".into()), Cause::Evicted("a".into())]);
    assert_eq!(
        history[2].moves,
        [Move { topic: "t".into(), partition: 0, from: Some("a".into()), to: Some("b".into()) }]
    );
    assert_eq!(node.restart().await.broker.group_history(GROUP).await, Ok(history));
}

#[tokio::test(start_paused = true)]
async fn only_a_heartbeat_with_news_waits_for_the_disk() {
    let node = Node::start().await;
    let epoch = node.join("a").await.member_epoch;
    let owned = Some(vec![(node.broker.topic("t").unwrap().id, &[0][..])]);
    let report = Heartbeat { member_id: "a", member_epoch: epoch, owned, ..Heartbeat::default() };
    node.broker.consumer_heartbeat(GROUP, report).await.unwrap();
    node.disk.stall_syncs(true);
    let _unsynced = node.commit(Identity { member_id: "a", instance_id: None, generation: epoch }, 1).await;
    assert_eq!(timeout(MOMENT, node.beat("a", epoch)).await.unwrap().unwrap().member_epoch, epoch);

    let mut join = pin!(node.join("b"));
    assert!(timeout(MOMENT, &mut join).await.is_err());
    node.disk.stall_syncs(false);
    assert_eq!(join.await.member_epoch, epoch + 1);
}

#[tokio::test(start_paused = true)]
async fn deletion_that_a_join_cuts_short_does_not_claim_that_nothing_changed() {
    // With so long an id, these few offsets take several steps.
    let (node, group) = (Node::start().await, "g".repeat(30_000));
    let topic = NewTopic { partitions: Some(40), ..NewTopic::named("wide") };
    node.broker.create_topics(vec![topic], false, PATIENCE).await.remove(0).unwrap();
    node.await_coordinator(&group).await;
    let positions: Vec<_> =
        (0..40).map(|partition| Position { topic: "wide", partition, offset: Offset(0) }).collect();
    node.broker.seek_group(&group, &positions).await.unwrap();

    node.disk.stall_syncs(true);
    let mut deletion = pin!(node.broker.delete_group(&group));
    let mut join = pin!(node.broker.consumer_heartbeat(&group, first_beat("a")));
    assert!(timeout(MOMENT, &mut deletion).await.is_err());
    assert!(timeout(MOMENT, &mut join).await.is_err());
    node.disk.stall_syncs(false);
    join.await.unwrap();
    assert_eq!(deletion.await, Err(Error::CoordinatorNotAvailable));
    assert_eq!(node.broker.delete_group(&group).await, Err(loglane_groups::Error::NonEmptyGroup.into()));
}
