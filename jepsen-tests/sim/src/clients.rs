//! Clients that call the broker core as the listeners do, and note what they saw.

pub mod admin;
pub mod consumer;
pub mod member;
pub mod producer;
pub mod register;
pub mod transactions;
mod transactor;

use std::sync::Arc;

use loglane_broker::{Broker, Error};
use loglane_checkers::Partition;
use loglane_records::NodeId;
use loglane_state::Topic;

use crate::world::World;

/// The node that a client believes to be the right one. It asks any node again after a miss.
#[derive(Default)]
struct Guess(Option<NodeId>);

impl Guess {
    async fn leader(&mut self, world: &World, partition: &Partition) -> Option<NodeId> {
        if self.0.is_none() {
            let find = |broker: Arc<Broker>| async move {
                Ok(broker.leader_of(&*topic_of(&broker, partition).await?, partition.index))
            };
            self.0 = world.ask(world.any_node(), find).await.ok().flatten().map(|(leader, _)| leader);
        }
        self.0
    }

    async fn coordinator(&mut self, world: &World, group: &str) -> Option<NodeId> {
        if self.0.is_none() {
            let find =
                |broker: Arc<Broker>| async move { broker.find_group_coordinators(&[group]).await.remove(0) };
            self.0 = world.ask(world.any_node(), find).await.ok().map(|node| node.id());
        }
        self.0
    }

    async fn transaction_coordinator(&mut self, world: &World, id: &str) -> Option<NodeId> {
        if self.0.is_none() {
            let find = |broker: Arc<Broker>| async move {
                broker.find_transaction_coordinators(&[id]).await.remove(0)
            };
            self.0 = world.ask(world.any_node(), find).await.ok().map(|node| node.id());
        }
        self.0
    }

    fn learn<T, E>(&mut self, result: &Result<T, E>) {
        self.0.take_if(|_| result.is_err());
    }
}

async fn topic_of(broker: &Broker, partition: &Partition) -> Result<Arc<Topic>, Error> {
    broker.caught_up().await;
    broker.topic(&partition.topic).ok_or(Error::UnknownPartition)
}
