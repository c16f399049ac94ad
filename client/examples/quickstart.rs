use futures_util::StreamExt;
use loglane_client::{Client, Json, Message, Reset};

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Order {
    item: String,
    count: u32,
}

#[tokio::main]
async fn main() -> loglane_client::Result<()> {
    run("127.0.0.1:9093").await
}

pub async fn run(server: &str) -> loglane_client::Result<()> {
    let client = Client::connect(server).await?;
    client.admin().create_topic("orders").await?;

    let producer = client.producer().build().await?;
    let order = Order { item: "apples".into(), count: 3 };
    let delivery = producer.send(Message::to("orders").key("customer-7").value(Json(&order))).await?;
    println!("stored at offset {}", delivery.await?.offset);

    let mut consumer = client.consumer().group("billing").reset(Reset::Earliest).subscribe("orders").await?;
    let record = consumer.next().await.expect("the stream ends only after an error")?;
    assert_eq!(record.value_as::<Json<Order>>()?, Json(order));
    consumer.close().await
}
