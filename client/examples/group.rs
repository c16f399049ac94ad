use loglane_client::{Acker, Claim, Client, Message, RebalanceListener, Reset};

struct Log;

impl RebalanceListener for Log {
    fn assigned(&mut self, claims: &[Claim]) {
        claims.iter().for_each(|claim| println!("{} is ours in epoch {}", claim.partition, claim.epoch));
    }

    fn revoked(&mut self, _claims: &[Claim], acker: &Acker) {
        acker.commit();
    }
}

#[tokio::main]
async fn main() -> loglane_client::Result<()> {
    run("127.0.0.1:9093").await
}

pub async fn run(server: &str) -> loglane_client::Result<()> {
    let client = Client::connect(server).await?;
    client.producer().build().await?.send(Message::to("mail").value("hello")).await?.await?;

    let builder = client.consumer().group("senders").reset(Reset::Earliest).manual_commit().listener(Log);
    let mut consumer = builder.subscribe("mail").await?;
    for record in consumer.poll().await? {
        println!("sending {}", record.value_as::<&str>()?);
    }
    let committed = consumer.commit().await?;
    assert!(committed.iter().any(|claim| claim.offset > 0));
    consumer.close().await
}
