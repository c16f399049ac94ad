//! Lag, diagnosis and seek on three nodes in one process.

use std::sync::Arc;
use std::time::Duration;

use loglane_broker::insight::{Finding, Lag, Patience, Scope, Target};
use loglane_broker::produce::{Acks, ProduceSession, Write};
use loglane_broker::{Broker, Error, now_ms};
use loglane_groups::classic::Identity;
use loglane_groups::consumer::Heartbeat;
use loglane_groups::{Commit, Committer};
use loglane_io::SimDisk;
use loglane_lanes::Host;
use loglane_records::{BatchBuilder, LeaderEpoch, NodeId, Offset};
use loglane_state::Topic;
use loglane_state::metadata::NewTopic;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::node;

const GROUP: &str = "g";
const PATIENCE: Duration = Duration::from_secs(60);
const MINUTE_MS: i64 = 60_000;

/// Each node leads one partition of the topic `t`, whose records are 30, 20 and 10 minutes old.
struct Cluster {
    nodes: Vec<(Arc<Broker>, Host)>,
    topic: Arc<Topic>,
    started_ms: i64,
    _dir: TempDir,
}

struct Member {
    id: &'static str,
    epoch: i32,
    owned: Vec<i32>,
}

/// Tries again while leadership is on the move, as a client would.
async fn retried<T>(mut attempt: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    let attempts = async {
        loop {
            match attempt().await {
                Err(Error::NotLeader | Error::NotCoordinator | Error::CoordinatorNotAvailable) => {}
                outcome => return outcome,
            }
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, Box::pin(attempts)).await.unwrap()
}

impl Cluster {
    async fn start(replication_factor: i32) -> Self {
        let dir = TempDir::new().unwrap();
        let nodes = node::start(dir.path(), &[0; 3].map(SimDisk::new)).await;

        let new = NewTopic {
            partitions: Some(3),
            replication_factor: Some(replication_factor),
            ..NewTopic::named("t")
        };
        nodes[0].0.create_topics(vec![new], false, PATIENCE).await.remove(0).unwrap();
        let started_ms = now_ms();
        let cluster = Self { topic: nodes[0].0.topic("t").unwrap(), nodes, started_ms, _dir: dir };
        for partition in 0..3 {
            for minutes in [30, 20, 10] {
                retried(async || cluster.produce(partition, minutes).await).await.unwrap();
            }
        }
        cluster
    }

    fn broker(&self, node: NodeId) -> &Broker {
        &self.nodes[node.0 as usize - 1].0
    }

    fn leader(&self, partition: i32) -> Result<NodeId, Error> {
        Ok(self.nodes[0].0.leader_of(&self.topic, partition).ok_or(Error::NotLeader)?.0)
    }

    async fn produce(&self, partition: i32, minutes_ago: i64) -> Result<(), Error> {
        let mut batch = BatchBuilder::new();
        batch.push(self.started_ms - minutes_ago * MINUTE_MS, None, Some(b"v"));
        let write = Write { topic: self.topic.clone(), partition, records: batch.finish().into_bytes() };
        let leader = self.broker(self.leader(partition)?);
        let produced = leader.produce(&mut ProduceSession::default(), Acks::All, vec![write]).await;
        produced.outcomes(PATIENCE).await.remove(0).map(drop)
    }

    async fn ask<T>(&self, question: impl AsyncFn(&Broker) -> Result<T, Error>) -> Result<T, Error> {
        retried(async || {
            let coordinator = self.nodes[0].0.find_group_coordinators(&[GROUP]).await.remove(0)?;
            question(self.broker(coordinator.id())).await
        })
        .await
    }

    async fn join(&self, id: &'static str) -> Member {
        let mut member = Member { id, epoch: 0, owned: Vec::new() };
        self.heartbeat(&mut member).await.unwrap();
        member
    }

    async fn heartbeat(&self, member: &mut Member) -> Result<(), Error> {
        let heartbeat = || Heartbeat {
            member_id: member.id,
            member_epoch: member.epoch,
            instance_id: None,
            rack_id: None,
            client_id: "app",
            client_host: "/127.0.0.1",
            rebalance_timeout: Some(PATIENCE),
            topics: Some(vec!["t"]),
            regex: None,
            assignor: None,
            owned: Some(if member.epoch == 0 {
                Vec::new()
            } else {
                vec![(self.topic.id, &member.owned[..])]
            }),
        };
        let standing = self.ask(async |broker| broker.consumer_heartbeat(GROUP, heartbeat()).await).await?;
        member.epoch = standing.member_epoch;
        if let Some(assignment) = standing.assignment {
            member.owned = assignment.into_iter().flat_map(|topic| topic.partitions).collect();
        }
        Ok(())
    }

    /// Whether the offset was accepted.
    async fn commit(&self, member: &Member, partition: i32, offset: i64) -> bool {
        let (offset, leader_epoch) = (Offset(offset), LeaderEpoch(-1));
        let commits = [Commit { topic: "t", topic_id: None, partition, offset, leader_epoch, metadata: "" }];
        let commit = async |broker: &Broker| {
            let who = Identity { member_id: member.id, instance_id: None, generation: member.epoch };
            let committer = Committer { who, knows_epochs: true, retention: None };
            broker.commit_offsets(GROUP, committer, &commits).await?.committed().await
        };
        self.ask(commit).await.unwrap()[0].is_ok()
    }

    async fn lag(&self) -> Result<Lag, Error> {
        Ok(self.ask(async |broker| broker.diagnose_group(GROUP, Patience::default()).await).await?.lag)
    }

    async fn committed(&self) -> Vec<Option<i64>> {
        let lag = self.lag().await.unwrap();
        lag.partitions.iter().map(|it| it.committed.map(|offset| offset.0)).collect()
    }

    async fn findings(&self) -> Vec<Finding> {
        let patience =
            Patience { stall: Duration::ZERO, rebalance: Duration::ZERO, churn: 3, ..Patience::default() };
        self.ask(async |broker| broker.diagnose_group(GROUP, patience).await).await.unwrap().findings
    }
}

#[tokio::test]
async fn lag_is_gathered_from_every_leader_in_records_and_in_time() {
    let cluster = Cluster::start(1).await;
    let missing = cluster.lag().await;
    assert_eq!(missing.unwrap_err(), loglane_groups::Error::GroupNotFound.into());
    let a = cluster.join("a").await;
    assert!(cluster.commit(&a, 0, 1).await && cluster.commit(&a, 1, 3).await);

    let lag = cluster.lag().await.unwrap();
    let backlogs: Vec<_> =
        lag.partitions.iter().map(|it| it.backlog.map(|it| (it.records, it.age.as_secs() / 600))).collect();
    assert_eq!(backlogs, [Some((2, 2)), Some((0, 0)), None]);
    assert!(lag.partitions.iter().all(|it| it.end == Ok(Offset(3)) && it.owner.as_deref() == Some("a")));
    let days_left = lag.overtaken_in().map(|time| time.as_secs() / 86_400);
    assert_eq!((lag.records(), lag.age().as_secs() / 600, days_left), (2, 2, Some(6)));
}

#[tokio::test]
async fn partition_without_a_leader_leaves_a_gap_in_the_lag_and_stops_a_seek() {
    let cluster = Cluster::start(1).await;
    cluster.join("a").await;
    let lost = (0..3).find(|&partition| cluster.leader(partition) == Ok(NodeId(3))).unwrap();
    cluster.nodes[2].0.stop().await;
    cluster.nodes[2].1.close().await;

    let lag = cluster.lag().await.unwrap();
    assert!(lag.partitions.iter().all(|it| it.end.is_err() == (it.partition == lost)), "{lag:?}");
    let sought = cluster.ask(async |broker| broker.seek(GROUP, &[], Target::Earliest, false).await).await;
    assert_eq!((sought, cluster.committed().await), (Err(Error::OffsetNotAvailable), vec![None; 3]));
}

#[tokio::test]
async fn diagnosis_follows_a_group_through_its_troubles() {
    let cluster = Cluster::start(3).await;
    let mut a = cluster.join("a").await;
    cluster.heartbeat(&mut a).await.unwrap();
    assert!(cluster.commit(&a, 1, 2).await);
    let found = cluster.findings().await;
    assert!(
        matches!(&found[..], [Finding::Stalled { partition: 1, records: 1, member, .. }] if &*member.id == "a"),
        "{found:?}"
    );
    assert!(cluster.commit(&a, 1, 3).await);
    assert_eq!(cluster.findings().await, []);

    let mut members = vec![a, cluster.join("b").await, cluster.join("c").await, cluster.join("d").await];
    let found = cluster.findings().await;
    assert!(matches!(&found[..], [Finding::Waiting { member, .. }, ..] if &*member.id == "a"), "{found:?}");
    for _ in 0..3 {
        for member in &mut members {
            cluster.heartbeat(member).await.unwrap();
        }
    }
    let found = cluster.findings().await;
    assert!(
        matches!(&found[..], [Finding::Crowded { members: 4, partitions: 3, idle }] if idle.len() == 1),
        "{found:?}"
    );

    assert!(cluster.commit(&members[0], 0, 0).await);
    while let Some(leaver) = members.pop() {
        cluster.heartbeat(&mut Member { epoch: -1, ..leaver }).await.unwrap();
        for member in &mut members {
            cluster.heartbeat(member).await.unwrap();
        }
    }
    let found = cluster.findings().await;
    assert!(
        matches!(&found[..], [Finding::Churning { .. }, Finding::Unowned { records: 3, .. }]),
        "{found:?}"
    );
}

#[tokio::test]
async fn dry_run_finds_each_kind_of_target_and_changes_nothing() {
    let cluster = Cluster::start(3).await;
    let mut a = cluster.join("a").await;
    assert!(cluster.commit(&a, 0, 2).await);
    for (target, expected) in [
        (Target::Earliest, 0),
        (Target::Latest, 3),
        (Target::Offset(Offset(1)), 1),
        (Target::Offset(Offset(-5)), 0),
        (Target::Offset(Offset(99)), 3),
        (Target::Time(cluster.started_ms - 25 * MINUTE_MS), 1),
        (Target::Time(cluster.started_ms), 3),
    ] {
        let sought = cluster.ask(async |broker| broker.seek(GROUP, &[], target, true).await).await.unwrap();
        let shifts: Vec<_> = sought.shifts.iter().map(|it| (it.from, it.to.0)).collect();
        assert_eq!(shifts, [(Some(Offset(2)), expected), (None, expected), (None, expected)], "{target:?}");
    }
    for scope in [Scope { topic: "t", partitions: &[0, 3] }, Scope { topic: "none", partitions: &[] }] {
        let sought =
            cluster.ask(async |broker| broker.seek(GROUP, &[scope], Target::Latest, false).await).await;
        assert_eq!(sought, Err(Error::UnknownPartition));
    }
    assert_eq!(
        (cluster.heartbeat(&mut a).await, cluster.committed().await),
        (Ok(()), vec![Some(2), None, None])
    );
}

#[tokio::test]
async fn running_member_cannot_undo_a_seek() {
    let cluster = Cluster::start(3).await;
    let a = cluster.join("a").await;
    assert!(cluster.commit(&a, 0, 3).await && cluster.commit(&a, 1, 3).await);
    let scopes = [Scope { topic: "t", partitions: &[0, 2] }];
    let sought = cluster.ask(async |broker| broker.seek(GROUP, &scopes, Target::Earliest, false).await).await;
    assert_eq!(sought.unwrap().fenced, ["a".into()]);
    assert!(!cluster.commit(&a, 0, 3).await);
    assert_eq!(cluster.committed().await, [Some(0), Some(3), Some(0)]);
}
