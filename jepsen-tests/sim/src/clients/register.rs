//! A group without members, whose committed offset several clients write and read as a register.

use std::rc::Rc;
use std::sync::Arc;

use loglane_broker::coordinator::OffsetQuery;
use loglane_broker::{Broker, Error};
use loglane_checkers::{Action, Key, Partition};
use loglane_groups::classic::Identity;
use loglane_groups::{Commit, Committer};
use loglane_records::{LeaderEpoch, Offset};

use super::Guess;
use crate::world::{World, outcome_of};

const GROUP: &str = "register";

pub async fn client(world: Rc<World>, key: Key) {
    let (process, partition, mut coordinator) = (world.number(), world.partition(key), Guess::default());
    while world.goes_on(10..200).await {
        let start = world.now();
        let node = coordinator.coordinator(&world, GROUP).await;
        let (action, result) = if fastrand::bool() {
            let offset = world.number().into();
            let result = world.ask(node, |broker| commit(broker, GROUP, ("", -1), &partition, offset)).await;
            (Action::Commit { group: GROUP.into(), key, offset, epoch: None }, result)
        } else {
            let result = world.ask(node, |broker| committed(broker, GROUP, &partition)).await;
            (
                Action::Committed {
                    group: GROUP.into(),
                    key,
                    offset: result.as_ref().ok().and_then(|read| read.0),
                },
                result.map(drop),
            )
        };
        coordinator.learn(&result);
        world.note(process, start, action, outcome_of(&result));
    }
}

pub async fn commit(
    broker: Arc<Broker>,
    group: &str,
    (member_id, generation): (&str, i32),
    partition: &Partition,
    offset: i64,
) -> Result<(), Error> {
    let by = Committer {
        who: Identity { member_id, instance_id: None, generation },
        knows_epochs: true,
        retention: None,
    };
    Ok(broker
        .commit_offsets(group, by, &[position(partition, offset)])
        .await?
        .committed()
        .await?
        .remove(0)?)
}

pub fn position(partition: &Partition, offset: i64) -> Commit<'_> {
    Commit {
        topic: &partition.topic,
        topic_id: None,
        partition: partition.index,
        offset: Offset(offset),
        leader_epoch: LeaderEpoch(-1),
        metadata: "",
    }
}

/// The offset, and whether it is stable: no open transaction may yet change it.
pub async fn committed(
    broker: Arc<Broker>,
    group: &str,
    partition: &Partition,
) -> Result<(Option<i64>, bool), Error> {
    let query =
        OffsetQuery { group, topics: Some(vec![(&partition.topic, vec![partition.index])]), member: None };
    let mut topic = broker.fetch_offsets(&[query]).await.remove(0)?.remove(0);
    Ok((topic.partitions.remove(0).1.map(|committed| committed.offset.0), topic.unstable.is_empty()))
}
