//! The Rust client against real clusters.

#[path = "../cli/process.rs"]
#[allow(dead_code)]
mod process;
#[path = "../kafka/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;

mod consumer;
mod examples;
mod failover;
mod groups;
mod producer;
mod proxy;
mod quotas;

use loglane_client::admin::NewTopic;
use loglane_client::{Assignment, Client, Consumer, Message, Position, Record};
use support::{Cluster, PATIENCE, unique};

async fn connect(cluster: &Cluster) -> Client {
    let builder = Client::builder(&cluster.grpc(1).to_string());
    builder.timeout(PATIENCE).connect_timeout(PATIENCE).connect().await.unwrap()
}

async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

async fn topic(client: &Client, partitions: i32) -> String {
    client.admin().create_topic(NewTopic::new(unique("t")).partitions(partitions)).await.unwrap().name
}

/// Writes `count` records to each of the first partitions.
async fn fill(client: &Client, topic: &str, partitions: i32, count: i64) {
    let producer = client.producer().build().await.unwrap();
    for (number, partition) in
        (0..count).flat_map(|number| (0..partitions).map(move |partition| (number, partition)))
    {
        producer.send(Message::to(topic).partition(partition).value(number.to_string())).await.unwrap();
    }
    producer.close().await.unwrap();
}

async fn reader(client: &Client, topic: &str) -> Consumer {
    client.consumer().assign([Assignment::topic(topic).starting_at(Position::Earliest)]).await.unwrap()
}

/// Exactly the next `count` records.
async fn take(consumer: &mut Consumer, count: usize) -> Vec<Record> {
    use futures_util::{StreamExt, TryStreamExt};
    soon("the records have come", consumer.take(count).try_collect()).await.unwrap()
}

fn offsets(records: &[Record]) -> Vec<i64> {
    records.iter().map(Record::offset).collect()
}

/// A group's committed offsets, by partition.
async fn committed(client: &Client, group: &str) -> Vec<Option<i64>> {
    let described = client.admin().describe_group(group).await.unwrap();
    described.partitions.iter().map(|partition| partition.committed_offset).collect()
}
