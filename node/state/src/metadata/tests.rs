mod configs;
mod shape;
mod width;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::BytesMut;
use loglane_records::{LaneId, LeaderEpoch, NodeId, Term, TopicSerial};
use proptest::prelude::*;

use super::RefusalKind::*;
use super::*;
use crate::{MAX_PARTITIONS, OFFSETS_SERIAL, OFFSETS_TOPIC};

/// A leader's working copy, and a replica that applies what it drafts.
struct Cluster {
    leader: Metadata,
    replica: Metadata,
    dead: BTreeSet<i32>,
    /// That of every node but the `narrow` ones, whose width is 1.
    width: usize,
    narrow: BTreeSet<i32>,
}

impl Cluster {
    fn of(nodes: usize) -> Self {
        Self::in_racks(&vec![""; nodes], Settings::default())
    }

    fn in_racks(racks: &[&str], settings: Settings) -> Self {
        let replica = Metadata::new(Arc::new(settings));
        let (dead, narrow) = Default::default();
        let mut cluster = Self { leader: replica.clone(), replica, dead, width: 1, narrow };
        for (id, rack) in (1..).zip(racks) {
            let rack = (!rack.is_empty()).then(|| rack.to_string());
            cluster.ask(Action::Register(Node { rack, ..node(id, 1) })).unwrap();
        }
        cluster
    }

    fn send(&mut self, request: &Request) -> Result<Outcome, RefusalKind> {
        let is_alive = |node: NodeId| !self.dead.contains(&node.0);
        let width = |node: NodeId| if self.narrow.contains(&node.0) { 1 } else { self.width };
        let roster =
            Roster::new(&self.leader, &[], is_alive).with_widths(|it| is_alive(it).then(|| width(it)));
        let mut draft = BytesMut::new();
        let answer = self.leader.decide(request, &roster, &mut draft);
        self.replica.apply(&draft).unwrap();
        answer.map_err(|refusal| refusal.kind())
    }

    fn ask(&mut self, action: Action) -> Result<Outcome, RefusalKind> {
        self.send(&Request::new(action))
    }

    fn replicas(&self, topic: &str) -> Vec<Vec<i32>> {
        let nodes = |lane: &LaneId| self.replica.lane(*lane).unwrap().nodes().map(|node| node.0).collect();
        self.replica.topic(topic).unwrap().lanes.iter().map(nodes).collect()
    }

    fn elect(&mut self) {
        self.leader = restored(&self.replica, self.replica.rows());
    }
}

fn restored(like: &Metadata, rows: Vec<(Vec<u8>, Vec<u8>)>) -> Metadata {
    let mut metadata = Metadata::new(like.settings.clone());
    metadata.restore(rows).unwrap();
    metadata
}

fn node(node: i32, incarnation: u32) -> Node {
    Node {
        member: Member { node, incarnation },
        host: "host".into(),
        port: 9092,
        format: FORMAT,
        ..Node::default()
    }
}

fn create(name: &str, partitions: i32, factor: i32) -> Action {
    let (partitions, replication_factor) = (Some(partitions), Some(factor));
    Action::CreateTopic(NewTopic { partitions, replication_factor, ..NewTopic::named(name) })
}

fn configured(name: &str, config: &str, value: Option<&str>) -> Action {
    let configs = vec![Config { name: config.into(), value: value.map(String::from) }];
    Action::CreateTopic(NewTopic { configs, ..NewTopic::named(name) })
}

fn assignments(lists: &[&[i32]]) -> Vec<Assignment> {
    (0..)
        .zip(lists)
        .map(|(partition, replicas)| Assignment { partition, replicas: replicas.to_vec() })
        .collect()
}

fn assigned(name: &str, lists: &[&[i32]]) -> Action {
    Action::CreateTopic(NewTopic { assignments: assignments(lists), ..NewTopic::named(name) })
}

fn grow(name: &str, count: i32, lists: &[&[i32]]) -> Action {
    Action::CreatePartitions(NewPartitions { topic: name.into(), count, assignments: assignments(lists) })
}

fn delete(name: &str) -> Action {
    Action::DeleteTopic(TopicRef::by_name(name))
}

#[test]
fn three_nodes_share_three_lanes_and_take_turns_to_lead() {
    let mut cluster = Cluster::of(3);
    cluster.ask(create("wide", 4, 3)).unwrap();
    assert_eq!(cluster.replicas("wide"), [[1, 2, 3], [2, 3, 1], [3, 1, 2], [1, 2, 3]]);

    for name in ["a", "b", "c"] {
        cluster.ask(Action::CreateTopic(NewTopic::named(name))).unwrap();
    }
    assert_eq!(["a", "b", "c"].map(|name| cluster.replicas(name)[0][0]), [2, 3, 1]);
    cluster.ask(grow("a", 3, &[])).unwrap();
    assert_eq!(cluster.replicas("a"), [[2, 3, 1], [3, 1, 2], [1, 2, 3]]);
    assert_eq!(cluster.replica.lanes().len(), 3);
}

#[test]
fn default_factor_is_three_or_the_number_of_nodes() {
    for (nodes, factor) in [(1, 1), (2, 2), (3, 3), (5, 3)] {
        let outcome = Cluster::of(nodes).ask(Action::CreateTopic(NewTopic::named("t"))).unwrap();
        assert_eq!((outcome.partitions, outcome.replication_factor), (1, factor));
    }
}

#[test]
fn replicas_span_racks_also_when_racks_differ_in_size() {
    let racks = ["a", "a", "a", "b", "b", "c"];
    let mut cluster = Cluster::in_racks(&racks, Settings::default());
    cluster.ask(create("t", 6, 3)).unwrap();
    let replicas = cluster.replicas("t");
    for list in &replicas {
        assert_eq!(
            list.iter().map(|id| racks[*id as usize - 1]).collect::<BTreeSet<_>>().len(),
            3,
            "{list:?}"
        );
    }
    assert_eq!(replicas.iter().map(|list| list[0]).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn a_dead_node_gets_a_replica_only_where_the_live_ones_are_too_few_and_a_majority() {
    let mut cluster = Cluster::of(3);
    cluster.dead.insert(2);
    cluster.ask(create("three", 3, 3)).unwrap();
    assert_eq!(cluster.replicas("three"), [[1, 2, 3], [2, 3, 1], [3, 1, 2]]);
    cluster.ask(create("two", 4, 2)).unwrap();
    assert!(!cluster.replicas("two").concat().contains(&2));
    assert_eq!(cluster.ask(assigned("pinned", &[&[2]])), Err(InvalidReplicaAssignment));

    cluster.dead.insert(3);
    assert_eq!(cluster.ask(create("stuck", 1, 3)), Err(InvalidReplicationFactor));
}

#[test]
fn a_founder_that_never_registered_still_gets_replicas() {
    let mut leader = Cluster::of(2).leader;
    let roster = Roster::new(&leader, &[node(3, 1).member], |node| node != NodeId(3));
    let request = Request::new(Action::CreateTopic(NewTopic::named("t")));
    assert_eq!(leader.decide(&request, &roster, &mut BytesMut::new()).unwrap().replication_factor, 3);
}

#[test]
fn a_lane_that_died_with_a_nodes_disk_gets_no_new_topics() {
    let mut cluster = Cluster::of(3);
    let lanes = |cluster: &mut Cluster, name, list| cluster.ask(assigned(name, &[list])).unwrap().lanes;
    let before = [lanes(&mut cluster, "a", &[1]), lanes(&mut cluster, "b", &[1, 2, 3])];
    cluster.ask(Action::Register(node(1, 7))).unwrap();
    assert_ne!(lanes(&mut cluster, "c", &[1]), before[0]);
    assert_eq!(lanes(&mut cluster, "d", &[1, 2, 3]), before[1]);
}

#[test]
fn manual_assignments_are_kept_exactly() {
    let mut cluster = Cluster::of(3);
    let mut assignments = assignments(&[&[3, 1], &[1, 3]]);
    assignments.reverse();
    cluster.ask(Action::CreateTopic(NewTopic { assignments, ..NewTopic::named("t") })).unwrap();
    cluster.ask(grow("t", 3, &[&[2, 1]])).unwrap();
    assert_eq!(cluster.replicas("t"), [[3, 1], [1, 3], [2, 1]]);
}

#[test]
fn refused_requests_change_nothing() {
    let mut cluster = Cluster::of(3);
    cluster.ask(create("a.b", 2, 2)).unwrap();
    cluster.ask(Action::EnsureOffsetsTopic(())).unwrap();
    let both = NewTopic { partitions: Some(1), assignments: assignments(&[&[1]]), ..NewTopic::named("t") };
    let gap = NewTopic {
        assignments: vec![Assignment { partition: 1, replicas: vec![1] }],
        ..NewTopic::named("t")
    };
    let cases = [
        (create("", 1, 1), InvalidTopic),
        (create("..", 1, 1), InvalidTopic),
        (create("a b", 1, 1), InvalidTopic),
        (create(&"x".repeat(250), 1, 1), InvalidTopic),
        (create("a_b", 1, 1), InvalidTopic),
        (create("a.b", 1, 1), TopicExists),
        (create("__transaction_state", 1, 1), InvalidRequest),
        (create("t", 0, 1), InvalidPartitions),
        (create("t", i32::MIN, 1), InvalidPartitions),
        (create("t", i32::MAX, 1), OverLimit),
        (create("t", 1, 0), InvalidReplicationFactor),
        (create("t", 1, 4), InvalidReplicationFactor),
        (Action::CreateTopic(both), InvalidRequest),
        (Action::CreateTopic(gap), InvalidReplicaAssignment),
        (assigned("t", &[&[]]), InvalidReplicaAssignment),
        (assigned("t", &[&[1, 1]]), InvalidReplicaAssignment),
        (assigned("t", &[&[9]]), InvalidReplicaAssignment),
        (assigned("t", &[&[3], &[1, 2]]), InvalidReplicaAssignment),
        (configured("t", "retention.ms", Some("-2")), InvalidConfig),
        (configured("t", "segment.ms", None), InvalidConfig),
        (grow("t", 3, &[]), UnknownTopic),
        (grow("a.b", 2, &[]), InvalidPartitions),
        (grow("a.b", -1, &[]), InvalidPartitions),
        (grow("a.b", i32::MAX, &[]), OverLimit),
        (grow("a.b", 4, &[&[1, 2]]), InvalidReplicaAssignment),
        (grow("a.b", 3, &[&[1]]), InvalidReplicaAssignment),
        (grow(OFFSETS_TOPIC, 51, &[]), InvalidRequest),
        (delete("t"), UnknownTopic),
        (delete("a b"), UnknownTopic),
        (delete(OFFSETS_TOPIC), InvalidRequest),
        (Action::DeleteTopic(TopicRef::by_id(TopicId::default())), UnknownTopicId),
    ];
    let before = cluster.leader.rows();
    for (action, kind) in cases {
        assert_eq!(cluster.ask(action.clone()), Err(kind), "{action:?}");
    }
    assert_eq!(cluster.leader.rows(), before);
}

#[test]
fn deletion_can_be_disabled() {
    let mut cluster = Cluster::in_racks(&[""], Settings::parse([("delete.topic.enable", "false")]).unwrap());
    cluster.ask(create("t", 1, 1)).unwrap();
    assert_eq!(cluster.ask(delete("t")), Err(DeletionDisabled));
}

#[test]
fn validating_or_repeating_what_holds_writes_nothing() {
    let mut cluster = Cluster::of(1);
    let offsets = cluster.ask(Action::EnsureOffsetsTopic(())).unwrap();
    let validated = cluster.send(&Request { validate_only: true, ..Request::new(create("t", 5, 1)) });
    assert_eq!(validated.unwrap().partitions, 5);
    cluster.ask(Action::Register(node(1, 1))).unwrap();
    assert_eq!(cluster.ask(Action::EnsureOffsetsTopic(())).unwrap(), offsets);
    assert_eq!(cluster.replica.version(), offsets.version);
}

#[test]
fn a_retry_under_a_new_leader_gets_its_first_answer_and_has_no_second_effect() {
    let mut cluster = Cluster::of(3);
    let actions = [create("t", 1, 3), grow("t", 2, &[]), delete("t"), Action::ReserveProducerIds(10)];
    let requests = actions.map(Request::new);
    let answers = requests.each_ref().map(|request| cluster.send(request).unwrap());
    let namesake = cluster.ask(create("t", 1, 3)).unwrap();

    cluster.elect();
    assert_eq!(requests.each_ref().map(|request| cluster.send(request).unwrap()), answers);
    assert_eq!(cluster.replica.version(), namesake.version);
    assert_ne!(namesake.topic_id(), answers[0].topic_id());
    assert_eq!(cluster.replica.topic("t").unwrap().serial, TopicSerial(2));
    assert_eq!(cluster.ask(Action::ReserveProducerIds(10)).unwrap().first_producer_id, 10);
}

#[test]
fn a_leader_with_stale_metadata_neither_deletes_nor_revives_a_topic() {
    let mut cluster = Cluster::of(1);
    let lane = LaneId(1);
    cluster.ask(create("t", 1, 1)).unwrap();
    let stale = cluster.replica.clone();
    let deleted = cluster.ask(delete("t")).unwrap().version;
    let recreated = cluster.ask(create("t", 2, 1)).unwrap().version;

    // The lane has applied both changes, and its new leader has heard of neither.
    assert_eq!(stale.lane_changes(lane, recreated), None);
    assert!(!stale.is_deleted(TopicSerial(2)));

    // A lane that missed both gets them together, by serial, and one that missed the last gets only that.
    let (old, new) = ((TopicSerial(1), vec![]), (TopicSerial(2), vec![0, 1]));
    assert_eq!(cluster.replica.lane_changes(lane, stale.version()), Some(vec![old, new.clone()]));
    assert_eq!(cluster.replica.lane_changes(lane, deleted), Some(vec![new]));
    assert!(cluster.replica.is_deleted(TopicSerial(1)));
    assert!(!cluster.replica.is_deleted(OFFSETS_SERIAL));
}

#[test]
fn one_more_topic_costs_the_same_however_many_exist() {
    let mut cluster = Cluster::of(3);
    cluster.ask(create("big", 100_000, 3)).unwrap();
    cluster.replica.changed_rows();
    for n in 0..10_000 {
        let outcome = cluster.ask(create(&format!("t{n}"), 1, 3)).unwrap();
        let changes = cluster.replica.lane_changes(LaneId(outcome.lanes[0]), outcome.version - 1);
        assert_eq!(changes.unwrap().len(), 1);
        // The head, the lane, the topic, its partitions, its receipt and the receipt that it pushes out.
        assert!(cluster.replica.changed_rows().len() <= 6);
    }
    assert_eq!(cluster.replica.receipts.len(), RECEIPTS);
    cluster.elect();
    assert_eq!(cluster.leader.rows(), cluster.replica.rows());
}

#[test]
fn the_partition_limit_counts_what_exists_and_spares_the_offsets_topic() {
    let mut cluster = Cluster::of(1);
    cluster.ask(create("all", MAX_PARTITIONS as i32, 1)).unwrap();
    assert_eq!(cluster.ask(create("more", 1, 1)), Err(OverLimit));
    cluster.ask(Action::EnsureOffsetsTopic(())).unwrap();
    cluster.ask(delete("all")).unwrap();
    cluster.ask(create("more", 1, 1)).unwrap();
}

#[test]
fn manual_assignments_cannot_make_lanes_without_end() {
    let mut cluster = Cluster::of(17);
    let pairs: Vec<_> =
        (1..=17).flat_map(|a| (1..=17).filter(move |b| a != *b).map(move |b| [a, b])).collect();
    let lists: Vec<&[i32]> = pairs.iter().map(|pair| &pair[..]).collect();
    assert_eq!(cluster.ask(assigned("t", &lists)), Err(OverLimit));
    assert_eq!(cluster.ask(assigned("t", &lists[..MAX_LISTS])).unwrap().lanes.len(), MAX_LISTS);
}

#[test]
fn a_newer_format_is_refused_and_leaves_the_state() {
    let mut metadata = Cluster::of(1).replica;
    let before = metadata.rows();
    let mut newer = before.clone();
    newer[0].1 = format::HeadRecord { format: FORMAT + 1, ..Default::default() }.encode_to_vec();
    assert!(metadata.restore(newer).unwrap_err().to_string().contains("format 3"));
    let command = Command { format: FORMAT + 1, ..Default::default() }.encode_length_delimited_to_vec();
    assert!(metadata.apply(&command).unwrap_err().to_string().contains("format 3"));
    assert_eq!(metadata.rows(), before);
}

fn any_action() -> impl Strategy<Value = Action> {
    let name = || prop::sample::select(&["a", "b", "c", "d"][..]);
    prop_oneof![
        3 => (name(), 1..5, 1..4).prop_map(|(name, partitions, factor)| create(name, partitions, factor)),
        1 => name().prop_map(|name| configured(name, "flush.ms", Some("5"))),
        2 => (name(), 2..9).prop_map(|(name, count)| grow(name, count, &[])),
        3 => name().prop_map(delete),
        1 => (1..4, 1..3u32).prop_map(|(id, incarnation)| Action::Register(node(id, incarnation))),
        1 => Just(Action::EnsureOffsetsTopic(())),
        1 => Just(Action::ReserveProducerIds(5)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() })]

    /// Checkpoints, restarts and lanes that reconcile at odd moments all end at the same state.
    #[test]
    fn checkpoints_and_lanes_follow_any_history(steps in prop::collection::vec((any_action(), 0..3), 1..60)) {
        let mut cluster = Cluster::of(3);
        let mut stored = BTreeMap::new();
        let mut lanes = BTreeMap::<LaneId, (u64, BTreeMap<TopicSerial, Vec<u32>>)>::new();
        for (action, dice) in steps {
            cluster.ask(action).ok();
            if dice > 0 {
                continue;
            }
            for (key, value) in cluster.replica.changed_rows() {
                match value {
                    Some(value) => stored.insert(key, value),
                    None => stored.remove(&key),
                };
            }
            cluster.replica = restored(&cluster.replica, stored.clone().into_iter().collect());
            prop_assert_eq!(cluster.replica.rows(), cluster.leader.rows());
            prop_assert!(cluster.replica.topics().eq(cluster.leader.topics()));

            for lane in cluster.replica.lanes() {
                let (version, held) = lanes.entry(lane.id).or_default();
                if let Some(changes) = cluster.replica.lane_changes(lane.id, *version) {
                    *version = cluster.replica.version();
                    held.extend(changes);
                    held.retain(|_, partitions| !partitions.is_empty());
                }
                let mut expected = BTreeMap::<_, Vec<u32>>::new();
                for topic in cluster.leader.topics() {
                    for (index, _) in (0..).zip(&topic.lanes).filter(|(_, id)| **id == lane.id) {
                        expected.entry(topic.serial).or_default().push(index);
                    }
                }
                prop_assert_eq!(&*held, &expected);
            }
        }
    }
}
