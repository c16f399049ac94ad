//! Consumers through the loss of a node, and through moves of their partitions.

use loglane_proto::v1::*;

use crate::client::{Scene, retried, take};
use crate::support::{Cluster, eventually};

#[test]
fn members_outlive_their_coordinator_and_their_own_node() {
    let mut scene = Scene::on(Cluster::start(3, &["offsets.topic.num.partitions=3"]), 3, 3);
    let start = Start { manual_commit: true, ..scene.member() };
    let coordinator = scene.coordinator();
    let mut doomed = scene.open(coordinator, start.clone());
    doomed.await_share(3);
    let mut survivor = scene.open(coordinator % 3 + 1, start.clone());
    let revoke = take!(doomed, Revoke);
    doomed.release(revoke);
    survivor.await_share(1);
    (0..3).for_each(|partition| scene.write(partition, 0..10));
    doomed.read(20);
    survivor.read(10);
    let (kept, theirs) =
        (*survivor.owned.keys().next().unwrap(), Vec::from_iter(doomed.owned.keys().copied()));
    assert_eq!(doomed.commit(vec![doomed.at(theirs[0], 4)]), []);

    scene.cluster.kill(coordinator);
    assert_eq!(survivor.commit(vec![survivor.at(kept, 10)]), []);
    let acknowledged = vec![doomed.at(theirs[1], 9)];
    let mut resumed = scene.open((coordinator + 1) % 3 + 1, Start { acknowledged, ..doomed.resuming(start) });
    assert!(resumed.started.resumed);
    let again = resumed.read(7);
    assert_eq!((&again[&theirs[0]][..], &again[&theirs[1]][..]), (&[4, 5, 6, 7, 8, 9][..], &[9][..]));
    assert_eq!(resumed.owned, doomed.owned);

    (0..3).for_each(|partition| scene.write(partition, 10..11));
    assert_eq!((survivor.read(1)[&kept][0], resumed.read(2).len()), (10, 2));
}

#[test]
fn reading_goes_on_while_the_partition_moves_from_node_to_node() {
    let scene = Scene::on(Cluster::shared(), 1, 1);
    let (mut stream, mut admin) = (scene.open(1, scene.reader(None)), scene.admin());
    for (round, node) in (0..).zip([1, 2, 3, 1]) {
        let request =
            MovePartitionRequest { topic: scene.name.clone(), replicas: vec![node], ..Default::default() };
        eventually("the move is taken", || {
            retried(async || admin.move_partition(request.clone()).await).ok()
        });
        scene.write(0, 2 * round..2 * round + 1);
        eventually("it has moved", || (scene.cluster.leader_id(&scene.topic, 0) == node).then_some(()));
        scene.write(0, 2 * round + 1..2 * round + 2);
        stream.read_only(2 * round..2 * round + 2);
    }
}
