use std::time::Duration;

use loglane_client::{Client, Compression, Message};

#[tokio::main]
async fn main() -> loglane_client::Result<()> {
    run("127.0.0.1:9093").await
}

pub async fn run(server: &str) -> loglane_client::Result<()> {
    let client = Client::connect(server).await?;
    let producer =
        client.producer().compression(Compression::Lz4).linger(Duration::from_millis(5)).build().await?;
    for number in 0..10_000 {
        // Not awaiting each delivery lets the records share batches.
        producer.send(Message::to("clicks").value(format!("click {number}"))).await?;
    }
    producer.flush().await?;
    assert_eq!(producer.totals().written, 10_000);
    producer.close().await
}
