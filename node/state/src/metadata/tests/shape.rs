//! Growing, shrinking and moving, with moves that end as soon as a test lets them.

use std::collections::HashMap;

use proptest::test_runner::RngSeed;

use super::*;

impl Cluster {
    pub(super) fn join(&mut self, id: i32, rack: &str) {
        let rack = (!rack.is_empty()).then(|| rack.to_string());
        self.ask(Action::Register(Node { rack, ..node(id, 1) })).unwrap();
    }

    /// One round. Node 1 founded the control lane, whose voters change as soon as they are asked to.
    fn tend(&mut self, calm: bool) {
        let voters: Vec<_> = self.leader.voters().map(|node| node.0).collect();
        let voters = if voters.is_empty() { vec![1] } else { voters };
        self.ask(Action::Tend(Tend { voters, calm })).unwrap();
    }

    fn advance(&mut self, moves: &[(PartitionId, Move)], steps: &[Step]) {
        let of = |&(partition, it): &(_, Move)| {
            steps.iter().map(move |&step| Advance { partition, id: it.id, step })
        };
        let advances: Vec<_> = moves.iter().flat_map(of).collect();
        self.ask(Action::Advance(advances[..].into())).unwrap();
    }

    pub(super) fn moves(&self) -> Vec<(PartitionId, Move)> {
        self.replica.moves().collect()
    }

    /// Runs until nothing changes any more, ending one in `stride` of the moves in each round. Gives them all.
    fn settle_by(&mut self, stride: usize) -> Vec<PartitionId> {
        let mut moved = Vec::new();
        for _ in 0..10_000 {
            let version = self.replica.version();
            self.tend(true);
            let moves: Vec<_> = self.moves().into_iter().step_by(stride).collect();
            self.advance(&moves, &ALL_STEPS);
            moved.extend(moves.iter().map(|(partition, _)| partition));
            if self.replica.version() == version {
                assert_eq!(restored(&self.replica, self.replica.rows()).lanes(), self.leader.lanes());
                return moved;
            }
        }
        panic!("the cluster never settles");
    }

    pub(super) fn settle(&mut self) -> Vec<PartitionId> {
        self.settle_by(1)
    }

    fn voters(&self) -> Vec<i32> {
        self.replica.voters().map(|node| node.0).collect()
    }

    /// How many partitions of the topics each node leads.
    fn leaders(&self, topics: &[String]) -> Vec<usize> {
        let lists: Vec<_> = topics.iter().flat_map(|topic| self.replicas(topic)).collect();
        self.replica.nodes().map(|node| lists.iter().filter(|list| list[0] == node.id().0).count()).collect()
    }
}

const ALL_STEPS: [Step; 3] = [Step::Seal, Step::Adopt { epoch_base: 7 }, Step::End];

pub(super) fn reassign(topic: &str, partition: i32, replicas: &[i32]) -> Action {
    let (replicas, cancel) = (replicas.to_vec(), false);
    Action::Reassign(Reassignment { topic: topic.into(), partition, replicas, cancel })
}

fn cancel(topic: &str, partition: i32) -> Action {
    Action::Reassign(Reassignment { topic: topic.into(), partition, replicas: vec![], cancel: true })
}

fn replicate(topic: &str, factor: i32) -> Action {
    Action::SetReplication(Replication { topic: topic.into(), factor })
}

fn by_default(name: &str, partitions: i32) -> Action {
    Action::CreateTopic(NewTopic { partitions: Some(partitions), ..NewTopic::named(name) })
}

fn spread(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn one_node_grows_into_three_and_topics_that_took_the_default_grow_with_it() {
    let mut cluster = Cluster::of(1);
    for action in [by_default("default", 6), create("one", 6, 1), assigned("pinned", &[&[1], &[1]])] {
        cluster.ask(action).unwrap();
    }
    cluster.ask(Action::EnsureOffsetsTopic(())).unwrap();
    cluster.join(2, "");
    cluster.tend(false);
    assert_eq!((cluster.moves(), cluster.voters()), (vec![], vec![]));
    cluster.join(3, "");

    assert_eq!(cluster.settle().len(), 6 + 50 + 4);
    for topic in ["default", OFFSETS_TOPIC] {
        assert!(cluster.replicas(topic).iter().all(|list| list.len() == 3));
    }
    assert_eq!(cluster.leaders(&["default".into()]), [2, 2, 2]);
    assert_eq!(cluster.leaders(&["one".into()]), [2, 2, 2]);
    assert_eq!(cluster.replicas("pinned"), [[1], [1]]);
    assert_eq!((cluster.voters(), cluster.replica.lanes().len()), (vec![1, 2, 3], 6));
    assert!(!cluster.replica.is_rebalancing());
}

#[test]
fn a_move_takes_each_step_once_and_only_under_its_own_id() {
    let mut cluster = Cluster::of(3);
    cluster.ask(assigned("t", &[&[1]])).unwrap();
    cluster.ask(reassign("t", 0, &[2])).unwrap();
    let replaced = cluster.moves();
    cluster.ask(reassign("t", 0, &[3, 2])).unwrap();
    let moves = cluster.moves();
    let Move { from, to, .. } = moves[0].1;

    cluster.advance(&replaced, &ALL_STEPS);
    cluster.advance(&moves, &ALL_STEPS[1..]);
    assert_eq!(cluster.moves(), moves);
    cluster.advance(&moves, &[Step::Seal, Step::Seal]);
    assert_eq!(cluster.ask(cancel("t", 0)), Err(ReassignmentInProgress));
    assert_eq!(cluster.ask(reassign("t", 0, &[1])), Err(ReassignmentInProgress));
    assert_eq!(cluster.replica.lane_changes(from, 0), Some(vec![(TopicSerial(1), vec![0])]));

    cluster.elect();
    cluster.advance(&moves, &ALL_STEPS[..2]);
    assert_eq!(cluster.replicas("t"), [[3, 2]]);
    assert_eq!(cluster.replica.topic("t").unwrap().leader_epoch(0, Term(2)), LeaderEpoch(9));
    assert_eq!([from, to].map(|lane| cluster.replica.lane_changes(lane, 0)), [Some(vec![]), Some(vec![])]);

    let deleted = cluster.ask(delete("t")).unwrap().version;
    assert_eq!([from, to].map(|lane| cluster.replica.lane(lane).unwrap().changed), [deleted; 2]);
    assert_eq!(cluster.settle(), []);
    assert!(cluster.replica.is_retired(from) && cluster.replica.is_retired(to));
    assert_eq!(cluster.ask(assigned("t", &[&[1]])).unwrap().lanes, [to.0 + 1]);
}

#[test]
fn the_cluster_undoes_neither_a_reassignment_nor_a_cancellation() {
    let mut cluster = Cluster::of(1);
    cluster.ask(create("t", 4, 1)).unwrap();
    cluster.join(2, "");
    cluster.tend(true);
    for (partition, _) in cluster.moves() {
        cluster.ask(cancel("t", partition.index as i32)).unwrap();
    }
    cluster.ask(reassign("t", 2, &[1])).unwrap();
    cluster.ask(reassign("t", 3, &[1, 2])).unwrap();
    assert_eq!(cluster.settle().len(), 1);
    assert_eq!(cluster.replicas("t"), [&[1][..], &[1], &[1], &[1, 2]]);

    cluster.ask(replicate("t", 2)).unwrap();
    cluster.settle();
    assert!(cluster.replicas("t").iter().all(|list| list.len() == 2));
    assert_eq!(cluster.leaders(&["t".into()]), [2, 2]);
}

#[test]
fn partitions_added_after_a_reassignment_keep_its_factor() {
    let mut cluster = Cluster::of(3);
    cluster.ask(create("t", 1, 1)).unwrap();
    cluster.ask(reassign("t", 0, &[1, 2, 3])).unwrap();
    cluster.settle();
    cluster.ask(grow("t", 3, &[])).unwrap();
    cluster.join(4, "");
    cluster.settle();
    assert!(cluster.replicas("t").iter().all(|list| list.len() == 3));
}

#[test]
fn a_node_that_is_down_or_a_deleted_topic_moves_nothing() {
    let mut cluster = Cluster::of(5);
    for n in 0..10 {
        cluster.ask(by_default(&format!("t{n}"), 1)).unwrap();
    }
    cluster.settle();
    cluster.ask(delete("t0")).unwrap();
    let version = cluster.ask(delete("t5")).unwrap().version;
    for dead in [vec![2], vec![2, 3], vec![]] {
        cluster.dead = dead.into_iter().collect();
        cluster.settle();
    }
    assert_eq!(cluster.replica.version(), version);
}

#[test]
fn a_topic_made_while_a_node_was_down_spreads_once_it_is_back() {
    let mut cluster = Cluster::of(4);
    cluster.dead.insert(4);
    cluster.ask(create("t", 12, 3)).unwrap();
    assert_eq!(cluster.settle(), []);
    cluster.dead.clear();
    cluster.settle();
    assert_eq!(cluster.leaders(&["t".into()]), [3, 3, 3, 3]);
}

#[test]
fn spreading_can_be_switched_off() {
    let settings = Settings::parse([("auto.partition.rebalance.enable", "false")]).unwrap();
    let mut cluster = Cluster::in_racks(&["", "", ""], settings);
    cluster.ask(create("t", 9, 3)).unwrap();
    cluster.join(4, "");
    assert_eq!(cluster.settle(), []);
    cluster.ask(Action::Decommission(1)).unwrap();
    assert_eq!(cluster.settle().len(), 9);
}

#[test]
fn a_dead_node_is_drained_and_forgotten_and_a_pinned_partition_changes_only_that_replica() {
    let mut cluster = Cluster::in_racks(&["a", "b", "c", "a", "b"], Settings::default());
    cluster.ask(create("t", 10, 3)).unwrap();
    cluster.ask(assigned("pinned", &[&[3, 2, 1]])).unwrap();
    cluster.settle();
    cluster.dead.insert(2);
    cluster.ask(Action::Decommission(2)).unwrap();
    let drain = cluster.replica.drain(NodeId(2)).unwrap();
    assert!(drain.replicas_left > 1 && drain.replicas_left == drain.replicas_at_start);
    assert_eq!(cluster.ask(assigned("late", &[&[1, 2, 3]])), Err(InvalidReplicaAssignment));

    cluster.settle();
    assert_eq!(cluster.replicas("pinned"), [[3, 5, 1]]);
    assert!(!cluster.replicas("t").concat().contains(&2));
    assert_eq!(cluster.voters(), [1, 3, 5]);
    assert!(cluster.replica.has_departed(NodeId(2)) && cluster.replica.node(NodeId(2)).is_none());
    assert_eq!(Roster::new(&cluster.replica, &[node(2, 1).member], |_| true).ids().count(), 4);
    assert_eq!(cluster.ask(Action::Register(node(2, 9))), Err(InvalidRequest));
}

#[test]
fn a_node_that_dies_in_a_move_can_leave_only_if_the_partition_is_safe_elsewhere() {
    let mut cluster = Cluster::of(4);
    cluster.ask(assigned("t", &[&[3]])).unwrap();
    cluster.ask(reassign("t", 0, &[4])).unwrap();
    cluster.advance(&cluster.moves(), &ALL_STEPS[..1]);
    cluster.dead.insert(4);
    assert_eq!(cluster.ask(Action::Decommission(4)), Err(InvalidReplicaAssignment));

    cluster.dead = [3].into();
    cluster.advance(&cluster.moves(), &ALL_STEPS[..2]);
    cluster.ask(Action::Decommission(3)).unwrap();
    cluster.tend(false);
    assert_eq!(cluster.settle(), []);
    assert!(cluster.replica.has_departed(NodeId(3)));
}

#[test]
fn a_node_is_not_forgotten_while_it_still_votes() {
    let mut cluster = Cluster::of(4);
    cluster.settle();
    cluster.ask(Action::Decommission(1)).unwrap();
    for _ in 0..3 {
        cluster.ask(Action::Tend(Tend { voters: vec![1, 2, 3], calm: true })).unwrap();
    }
    assert_eq!((cluster.voters(), cluster.replica.is_leaving(NodeId(1))), (vec![2, 3, 4], true));
    cluster.settle();
    assert!(cluster.replica.has_departed(NodeId(1)));
}

#[test]
fn a_cancelled_decommission_gives_the_node_its_share_back() {
    let mut cluster = Cluster::of(4);
    cluster.ask(create("t", 100, 3)).unwrap();
    cluster.ask(Action::Decommission(4)).unwrap();
    cluster.tend(true);
    cluster.advance(&cluster.moves()[..20], &ALL_STEPS);
    cluster.ask(Action::CancelDecommission(4)).unwrap();
    assert_eq!((cluster.moves(), cluster.replica.drain(NodeId(4))), (vec![], None));
    cluster.settle();
    assert_eq!(cluster.leaders(&["t".into()]), [25; 4]);
}

#[test]
fn requests_that_cannot_be_met_change_nothing() {
    let mut cluster = Cluster::of(4);
    cluster.ask(create("t", 4, 3)).unwrap();
    cluster.ask(assigned("alone", &[&[3]])).unwrap();
    cluster.dead.insert(3);
    let refused = |cluster: &mut Cluster, action: Action, kind| {
        let before = cluster.leader.rows();
        assert_eq!(cluster.ask(action.clone()), Err(kind), "{action:?}");
        assert_eq!(cluster.leader.rows(), before);
    };
    for (action, kind) in [
        (Action::Decommission(9), UnknownNode),
        (Action::Decommission(3), InvalidReplicaAssignment),
        (Action::CancelDecommission(1), InvalidRequest),
        (reassign("none", 0, &[1]), UnknownTopic),
        (reassign("t", 4, &[1]), UnknownTopic),
        (reassign("t", -1, &[1]), UnknownTopic),
        (reassign("t", 0, &[]), InvalidReplicaAssignment),
        (reassign("t", 0, &[1, 1]), InvalidReplicaAssignment),
        (reassign("t", 0, &[9]), InvalidReplicaAssignment),
        (reassign("t", 0, &[3]), InvalidReplicaAssignment),
        (reassign("alone", 0, &[1]), InvalidReplicaAssignment),
        (cancel("t", 0), NoReassignment),
        (replicate("t", 0), InvalidReplicationFactor),
        (replicate("t", 5), InvalidReplicationFactor),
    ] {
        refused(&mut cluster, action, kind);
    }
    cluster.ask(Action::Decommission(4)).unwrap();
    refused(&mut cluster, Action::Decommission(1), InvalidReplicationFactor);
    refused(&mut Cluster::of(1), Action::Decommission(1), InvalidReplicationFactor);
}

#[test]
fn the_limit_on_lanes_stops_neither_growing_nor_shrinking() {
    let mut cluster = Cluster::of(17);
    let pairs: Vec<_> =
        (1..=17).flat_map(|a| (1..=17).filter(move |b| a != *b).map(move |b| [a, b])).collect();
    let lists: Vec<&[i32]> = pairs.iter().map(|pair| &pair[..]).collect();
    cluster.ask(assigned("pairs", &lists[..MAX_LISTS])).unwrap();
    cluster.ask(create("t", 18, 3)).unwrap();
    cluster.join(18, "");
    cluster.ask(Action::Decommission(1)).unwrap();
    cluster.settle();
    assert!(cluster.replica.has_departed(NodeId(1)));
    assert_eq!(spread(&cluster.leaders(&["t".into()])), 1);
}

#[test]
fn the_format_rises_once_every_node_reads_it_and_then_keeps_older_nodes_out() {
    let mut leader = Cluster::of(3).leader;
    // Formats are counted from that of this build, as 1.
    let mut register = |id, format| {
        let node = Node { format: FORMAT - 1 + format, ..node(id, 1) };
        let plan = leader.plan_registration(&node, &Roster::new(&leader, &[], |_| true)).ok()?;
        leader.put_node(node);
        plan.cluster.into_iter().for_each(|cluster| leader.put_cluster(cluster).unwrap());
        Some(leader.format() + 1 - FORMAT)
    };
    let formats =
        [(1, 2), (2, 2), (1, 1), (3, 2), (1, 3), (2, 1), (4, 1)].map(|(id, format)| register(id, format));
    assert_eq!(formats, [Some(1), Some(1), Some(1), Some(1), Some(2), None, None]);
}

#[test]
fn the_transactions_topic_waits_for_the_format_takes_no_serial_and_grows_with_the_cluster() {
    let mut cluster = Cluster::of(0);
    cluster.ask(Action::Register(Node { format: 1, ..node(1, 1) })).unwrap();
    assert_eq!(cluster.ask(Action::EnsureTransactionsTopic(())), Err(RefusalKind::InvalidRequest));
    cluster.ask(Action::Register(node(1, 1))).unwrap();
    cluster.ask(Action::EnsureTransactionsTopic(())).unwrap();
    cluster.elect();
    cluster.ask(create("first", 1, 1)).unwrap();
    assert_eq!(cluster.replica.topic("first").unwrap().serial, TopicSerial(1));
    assert_eq!(cluster.ask(delete(crate::TRANSACTIONS_TOPIC)), Err(RefusalKind::InvalidRequest));

    (2..=3).for_each(|id| cluster.join(id, ""));
    cluster.settle();
    assert_eq!(Vec::from_iter(cluster.replicas(crate::TRANSACTIONS_TOPIC).iter().map(Vec::len)), [3; 50]);
}

#[test]
fn a_step_of_a_move_writes_little_however_wide_its_topic_is() {
    let mut cluster = Cluster::of(3);
    cluster.ask(create("wide", 100_000, 3)).unwrap();
    cluster.ask(reassign("wide", 77_777, &[2, 1])).unwrap();
    for step in ALL_STEPS {
        cluster.replica.changed_rows();
        cluster.advance(&cluster.moves(), &[step]);
        let bytes: usize = cluster.replica.changed_rows().iter().flat_map(|(_, row)| row).map(Vec::len).sum();
        assert!(bytes < 2000, "{bytes} bytes for {step:?}");
    }
    cluster.join(4, "");
    for _ in 0..2 {
        cluster.tend(true);
        assert_eq!(cluster.moves().len(), 1024);
    }
}

/// The fewest moves after which every topic is level over the lists that the cluster wants.
fn least_moves(cluster: &Cluster, topics: &[String], factor: usize) -> usize {
    let lists = Roster::new(&cluster.leader, &[], |_| true).wanted(factor);
    let must_move = |topic: &String| {
        let replicas = cluster.replicas(topic);
        let is_on = |list: &[Member], nodes: &[i32]| list.iter().map(|it| &it.node).eq(nodes);
        let counts = lists.iter().map(|list| replicas.iter().filter(|nodes| is_on(list, nodes)).count());
        let (each, extra) = (replicas.len() / lists.len(), replicas.len() % lists.len());
        let kept_extras = counts.clone().filter(|count| *count > each).count().min(extra);
        replicas.len() - counts.map(|count| count.min(each)).sum::<usize>() - kept_extras
    };
    topics.iter().map(must_move).sum()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(6),
        ..Default::default()
    })]

    /// Each change is a node that joins one of three racks, or the place of one that leaves.
    #[test]
    fn any_history_of_nodes_ends_level_across_racks_after_few_moves(
        racks in prop::collection::vec(0..3usize, 3..7),
        sizes in prop::collection::vec(prop_oneof![1..4, 1..60], 1..12),
        factor in 1..4usize,
        changes in prop::collection::vec((any::<bool>(), 0..30usize), 1..5),
        stride in 1..4usize,
        width in 1..4usize,
    ) {
        const RACKS: [&str; 3] = ["a", "b", "c"];
        let mut cluster = Cluster::in_racks(&racks.iter().map(|rack| RACKS[*rack]).collect::<Vec<_>>(), Settings::default());
        cluster.width = width;
        let topics: Vec<_> = (0..sizes.len()).map(|n| format!("t{n}")).collect();
        for (topic, size) in topics.iter().zip(&sizes) {
            cluster.ask(create(topic, *size, factor as i32)).unwrap();
        }
        for (id, (joins, pick)) in (100..).zip(changes) {
            let nodes: Vec<_> = cluster.replica.nodes().map(|node| node.id().0).collect();
            match joins || nodes.len() == 3 {
                true => cluster.join(id, RACKS[pick % 3]),
                false => drop(cluster.ask(Action::Decommission(nodes[pick % nodes.len()])).unwrap()),
            }
            let least = least_moves(&cluster, &topics, factor);
            let moved = cluster.settle_by(stride).len();
            // Levelling the totals as well may take a few more.
            prop_assert!(moved <= least + topics.len(), "{moved} moves where {least} level the topics");

            let rack_of: HashMap<_, _> = cluster.replica.nodes().map(|node| (node.id().0, &node.rack)).collect();
            let racks_of = |nodes: &[i32]| nodes.iter().map(|id| rack_of[id]).collect::<BTreeSet<_>>().len();
            let all_racks = rack_of.values().collect::<BTreeSet<_>>().len();
            for topic in topics.chunks(1) {
                prop_assert!(spread(&cluster.leaders(topic)) <= 1);
                for list in cluster.replicas(&topic[0]) {
                    prop_assert_eq!((list.len(), racks_of(&list)), (factor, factor.min(all_racks)));
                }
            }
            prop_assert!(spread(&cluster.leaders(&topics)) <= 1);
            prop_assert!(cluster.replica.lanes().len() <= width * rack_of.len());
            prop_assert_eq!(cluster.voters().len(), if rack_of.len() < 5 { 3 } else { 5 });
            prop_assert_eq!(racks_of(&cluster.voters()), all_racks);
            prop_assert!(!cluster.replica.is_rebalancing());
        }
    }
}
