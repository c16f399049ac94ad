//! An administrator who makes, grows and deletes topics, moves partitions, and deletes old records.

use std::rc::Rc;
use std::sync::Arc;

use loglane_broker::Broker;
use loglane_broker::fetch::Isolation;
use loglane_checkers::{Action, Key, Outcome, Partition};
use loglane_records::Offset;
use loglane_state::metadata::{Config, NewPartitions, NewTopic, Reassignment, TopicRef};
use tokio::time::Instant;

use super::{Guess, consumer, topic_of};
use crate::cluster::INTERNAL_PARTITIONS;
use crate::world::{PATIENCE, World, outcome_of};

pub async fn create(world: &World, name: &str, partitions: i32, configs: &[(&str, &str)]) -> bool {
    let config = |&(name, value): &(&str, &str)| Config { name: name.into(), value: Some(value.into()) };
    let topic = NewTopic {
        partitions: Some(partitions),
        configs: configs.iter().map(config).collect(),
        ..NewTopic::named(name)
    };
    let start = world.now();
    let request = |broker: Arc<Broker>| async move {
        broker.create_topics(vec![topic], false, PATIENCE).await.remove(0)
    };
    let result = world.ask(world.any_node(), request).await;
    world.note(0, start, Action::CreateTopic { topic: name.into(), partitions }, outcome_of(&result));
    result.is_ok()
}

pub async fn churn_topics(world: Rc<World>) {
    while world.goes_on(100..1000).await {
        let topic = format!("churn-{}", world.number());
        create(&world, &topic, 1, &[]).await;
        if fastrand::bool() {
            let (start, more) =
                (world.now(), NewPartitions { topic: topic.clone(), count: 3, assignments: Vec::new() });
            let grow = |broker: Arc<Broker>| async move {
                broker.create_partitions(vec![more], false, PATIENCE).await.remove(0)
            };
            let outcome = outcome_of(&world.ask(world.any_node(), grow).await);
            world.note(0, start, Action::GrowTopic { topic: topic.clone(), partitions: 3 }, outcome);
        }
        if fastrand::bool() {
            // Its deletion may then meet the move at any stage.
            reassign(&world, Partition { topic: topic.clone(), index: 0 }, false).await;
            world.goes_on(0..150).await;
            let (start, which) = (world.now(), TopicRef::by_name(&topic));
            let delete = |broker: Arc<Broker>| async move {
                broker.delete_topics(vec![which], PATIENCE).await.remove(0)
            };
            let outcome = outcome_of(&world.ask(world.any_node(), delete).await);
            world.note(0, start, Action::DeleteTopic { topic }, outcome);
        }
    }
}

/// Moves the partitions that clients use, and those of the `internal` topics, and cancels some of the moves.
pub async fn move_partitions(world: Rc<World>, internal: &'static [&str]) {
    while world.goes_on(100..1200).await {
        let used = fastrand::choice(world.history.borrow().partitions.clone()).expect("a run has partitions");
        let partition = match internal.get(fastrand::usize(..internal.len() + 2)) {
            Some(&topic) => Partition { topic: topic.into(), index: fastrand::i32(0..INTERNAL_PARTITIONS) },
            None => used,
        };
        reassign(&world, partition.clone(), false).await;
        if fastrand::u8(..4) == 0 && world.goes_on(0..60).await {
            reassign(&world, partition, true).await;
        }
    }
}

/// It may well be refused, and the checkers do not care.
async fn reassign(world: &World, Partition { topic, index }: Partition, cancel: bool) {
    let request = |broker: Arc<Broker>| async move {
        let mut replicas: Vec<_> = broker.cluster_status().await.nodes.iter().map(|node| node.id.0).collect();
        fastrand::shuffle(&mut replicas);
        replicas.truncate(if cancel { 0 } else { 3 });
        broker
            .reassign(vec![Reassignment { topic, partition: index, replicas, cancel }], PATIENCE)
            .await
            .remove(0)
    };
    world.ask(world.any_node(), request).await.ok();
}

pub async fn trim(world: Rc<World>, key: Key) {
    let partition = &world.partition(key);
    while world.goes_on(200..1500).await {
        let Ok((start, end)) = consumer::bounds(&world, partition, Isolation::Uncommitted).await else {
            continue;
        };
        let (began, below) = (world.now(), fastrand::i64(start..=end.max(start)));
        let request = |broker: Arc<Broker>| async move {
            let topic = topic_of(&broker, partition).await?;
            broker
                .delete_records(&[(topic, partition.index, Some(Offset(below)))], Instant::now() + PATIENCE)
                .await
                .remove(0)
        };
        let result = world.ask(Guess::default().leader(&world, partition).await, request).await;
        world.note(0, began, Action::Trim { key, below }, outcome_of(&result));
    }
}

/// Notes the topics that each node knows.
pub async fn list_topics(world: &World) {
    let doors = world.doors.borrow().clone();
    for (node, (broker, _)) in doors {
        let (start, described) = (world.now(), broker.describe_topics(None, false).await);
        let topics = described.topics.into_iter().flatten().filter(|topic| !topic.internal);
        let topics = topics.map(|topic| (topic.name.to_string(), topic.lanes.len() as i32)).collect();
        world.note(0, start, Action::ListTopics { node: node.0, topics }, Outcome::Ok);
    }
}
