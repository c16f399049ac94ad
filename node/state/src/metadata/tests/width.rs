//! Nodes that ask for several lanes in each replica list.

use super::shape::reassign;
use super::*;

impl Cluster {
    fn wide(nodes: usize, width: usize) -> Self {
        Self { width, ..Self::of(nodes) }
    }

    /// How many partitions each lane has that `leader` is to lead, by id.
    fn loads(&self, leader: i32) -> Vec<usize> {
        let led = self.replica.lanes().iter().filter(|lane| lane.members[0].node == leader);
        led.map(|lane| lane.partitions).collect()
    }
}

#[test]
fn a_lists_lanes_are_numbered_in_a_row_and_share_wide_topics_and_narrow_ones() {
    let mut cluster = Cluster::wide(3, 4);
    assert_eq!(cluster.ask(create("wide", 18, 3)).unwrap().lanes, Vec::from_iter(1..=12));
    assert_eq!(cluster.replicas("wide")[..4], [[1, 2, 3], [2, 3, 1], [3, 1, 2], [1, 2, 3]]);
    let leaders = cluster.replica.lanes().iter().map(|lane| lane.members[0].node);
    assert_eq!(Vec::from_iter(leaders), [1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3]);
    assert_eq!(cluster.loads(1), [2, 2, 1, 1]);

    for topic in 0..6 {
        cluster.ask(create(&topic.to_string(), 1, 3)).unwrap();
    }
    assert_eq!([1, 2, 3].map(|node| cluster.loads(node)), [[2; 4]; 3]);
    assert_eq!(cluster.settle(), []);
}

#[test]
fn a_list_is_as_wide_as_its_narrowest_node() {
    let mut cluster = Cluster::wide(3, 2);
    cluster.narrow.insert(3);
    cluster.ask(create("t", 6, 2)).unwrap();
    assert_eq!([1, 2, 3].map(|node| cluster.loads(node)), [&[1, 1][..], &[2], &[2]]);
}

#[test]
fn a_change_of_width_moves_nothing_and_holds_for_new_partitions() {
    let mut cluster = Cluster::of(3);
    cluster.ask(create("before", 6, 3)).unwrap();
    cluster.width = 3;
    cluster.ask(create("wide", 6, 3)).unwrap();
    assert_eq!(cluster.loads(1), [2, 1, 1]);
    cluster.width = 1;
    cluster.ask(create("after", 6, 3)).unwrap();
    assert_eq!((cluster.settle(), cluster.loads(1)), (vec![], vec![4, 1, 1]));
}

#[test]
fn while_a_node_is_down_its_lists_use_the_lanes_that_they_have() {
    let mut cluster = Cluster::wide(3, 2);
    cluster.ask(create("before", 1, 3)).unwrap();
    cluster.dead.insert(3);
    cluster.ask(create("t", 9, 3)).unwrap();
    assert_eq!([1, 2, 3].map(|node| cluster.loads(node)), [&[2, 2][..], &[3], &[3]]);
}

#[test]
fn partitions_that_move_spread_over_their_new_lists_lanes() {
    let mut cluster = Cluster::wide(1, 3);
    cluster.ask(create("t", 12, 1)).unwrap();
    cluster.join(2, "");
    assert_eq!(cluster.settle().len(), 6);
    assert_eq!([1, 2].map(|node| cluster.loads(node)), [[2; 3]; 2]);
}

#[test]
fn a_reassignment_never_moves_a_partition_between_lanes_of_one_list() {
    let mut cluster = Cluster::wide(3, 4);
    cluster.ask(create("t", 1, 3)).unwrap();
    cluster.ask(reassign("t", 0, &[1, 2, 3])).unwrap();
    assert_eq!(cluster.moves(), []);

    cluster.ask(reassign("t", 0, &[2, 3, 1])).unwrap();
    let begun = cluster.moves();
    cluster.ask(reassign("t", 0, &[2, 3, 1])).unwrap();
    assert_eq!((begun.len(), cluster.moves()), (1, begun));
    cluster.ask(reassign("t", 0, &[1, 2, 3])).unwrap();
    assert_eq!(cluster.moves(), []);
}

#[test]
fn the_limit_counts_lists_and_one_that_the_cluster_does_not_want_has_one_lane() {
    let mut cluster = Cluster::wide(33, 8);
    cluster.ask(create("t", 33, 3)).unwrap();
    assert!(cluster.replica.lanes().len() > MAX_LISTS);
    assert_eq!(cluster.ask(assigned("manual", &[&[3, 2, 1], &[3, 2, 1]])).unwrap().lanes.len(), 1);
}
