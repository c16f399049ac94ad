use std::time::{Duration, Instant};

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};

use crate::*;

#[tokio::test]
async fn a_client_produces_and_consumes_no_faster_than_its_quota() {
    let cluster = Cluster::start(1, &[]);
    let entity = EntityData::default().with_entity_type("client-id".into());
    let rates = ["producer_byte_rate", "consumer_byte_rate"];
    let entry = EntryData::default()
        .with_entity(vec![entity.with_entity_name(Some("loglane-client".into()))])
        .with_ops(rates.map(|rate| OpData::default().with_key(rate.into()).with_value(400_000.0)).into());
    let altered = cluster.any().call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry]));
    assert_eq!(altered.entries[0].error_code, 0);
    let client = connect(&cluster).await;
    let topic = topic(&client, 1).await;

    // The first record is two seconds' worth, of which one is owed. No message holds both.
    let began = Instant::now();
    for _ in 0..2 {
        let producer = client.producer().build().await.unwrap();
        producer.send(Message::to(&topic).value("x".repeat(800_000))).await.unwrap();
        producer.close().await.unwrap();
    }
    assert!(began.elapsed() >= Duration::from_millis(990));

    let began = Instant::now();
    assert_eq!(offsets(&take(&mut reader(&client, &topic).await, 2).await), [0, 1]);
    assert!(began.elapsed() >= Duration::from_millis(990));
}
