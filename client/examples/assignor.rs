use loglane_client::admin::NewTopic;
use loglane_client::{Assignor, Client, Event, Group, Plan};

/// Gives every partition to the member with the highest priority. The others stand by.
pub struct Failover {
    pub priority: u8,
}

impl Assignor for Failover {
    fn name(&self) -> &str {
        "failover"
    }

    fn user_data(&self) -> Vec<u8> {
        vec![self.priority]
    }

    fn assign(&self, group: &Group) -> Plan {
        let best = |topic: &str| group.subscribers(topic).max_by_key(|member| &member.user_data);
        group.partitions().filter_map(|partition| Some((best(&partition.topic)?, partition))).collect()
    }
}

#[tokio::main]
async fn main() -> loglane_client::Result<()> {
    run("127.0.0.1:9093").await
}

pub async fn run(server: &str) -> loglane_client::Result<()> {
    let client = Client::connect(server).await?;
    client.admin().create_topic(NewTopic::new("jobs").partitions(4)).await?;
    let builder = client.consumer().group("workers").assignor(Failover { priority: 1 });
    let mut consumer = builder.subscribe("jobs").await?;
    assert!(matches!(consumer.next_event().await?, Event::Assigned(claims) if claims.len() == 4));
    consumer.close().await
}
