use std::time::Duration;

use loglane_client::admin::NewTopic;
use loglane_client::{Compression, ErrorKind, ErrorReason, Message};
use loglane_records::partition_of;

use crate::*;

#[tokio::test]
async fn records_read_back_whole_in_every_codec() {
    let cluster = Cluster::shared();
    let client = connect(&cluster).await;
    let topic = topic(&client, 1).await;
    let codecs =
        [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    for codec in codecs {
        let producer = client.producer().compression(codec).build().await.unwrap();
        let full = Message::to(&topic).key("").value(b"\0\xff").header("h", "1").header("h", None::<&str>);
        producer.send(full.timestamp(1234)).await.unwrap();
        producer.send(Message::to(&topic)).await.unwrap();
        producer.close().await.unwrap();
    }
    for pair in take(&mut reader(&client, &topic).await, 2 * codecs.len()).await.chunks(2) {
        let [full, bare] = pair else { unreachable!() };
        assert_eq!(
            (full.key(), full.value(), full.timestamp()),
            (Some(&b""[..]), Some(&b"\0\xff"[..]), 1234)
        );
        assert_eq!(full.headers().collect::<Vec<_>>(), [(&b"h"[..], Some(&b"1"[..])), (&b"h"[..], None)]);
        assert_eq!((bare.key(), bare.value(), bare.headers().len()), (None, None, 0));
    }
}

#[tokio::test]
async fn a_delivery_names_the_records_place_also_with_a_tiny_buffer() {
    let cluster = Cluster::shared();
    let client = connect(&cluster).await;
    let topic = topic(&client, 5).await;
    let builder = client.producer().buffer_bytes(8 << 10).linger(Duration::from_secs(100));
    let (producer, mut deliveries) = (builder.build().await.unwrap(), Vec::new());
    for key in (0..1000).map(|number| format!("key {number}")) {
        deliveries
            .push((soon("there is room", producer.send(Message::to(&topic).key(&key))).await.unwrap(), key));
    }
    soon("the flush has cut the linger short", producer.flush()).await.unwrap();

    let records = take(&mut reader(&client, &topic).await, deliveries.len()).await;
    for (delivery, key) in deliveries {
        let place = delivery.await.unwrap();
        let record = records
            .iter()
            .find(|record| (record.partition(), record.offset()) == (place.partition, place.offset));
        assert_eq!(record.unwrap().key_as::<&str>().unwrap(), key);
        assert_eq!(place.partition as u32, partition_of(key.as_bytes(), 5));
    }
}

#[tokio::test]
async fn a_refused_record_does_not_stop_later_ones() {
    let cluster = Cluster::shared();
    let (client, topic) = (connect(&cluster).await, unique("t"));
    let new = NewTopic::new(&topic).config("cleanup.policy", "compact").config("max.message.bytes", 1000);
    client.admin().create_topic(new).await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let keyed = || Message::to(&topic).key("k");
    let send = async |message| producer.send(message).await?.await;

    assert_eq!(send(keyed()).await.unwrap().offset, 0);
    assert!(send(Message::to(&topic)).await.unwrap_err().is(ErrorReason::InvalidRecord));
    assert!(send(keyed().value(vec![0; 2000])).await.unwrap_err().is(ErrorReason::RecordTooLarge));
    assert!(send(keyed().partition(1)).await.unwrap_err().is(ErrorReason::UnknownPartition));
    assert_eq!(send(keyed()).await.unwrap().offset, 1);
    assert!(producer.clone().close().await.unwrap_err().is(ErrorReason::InvalidRecord));
    assert_eq!(send(keyed()).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_record_that_was_never_sent_fails_definitely() {
    let mut cluster = Cluster::start(1, &[]);
    let client = connect(&cluster).await;
    let topic = topic(&client, 1).await;
    let producer = client.producer().delivery_timeout(Duration::from_millis(300)).build().await.unwrap();
    // Only to learn of the topic: on a busy machine it may time out.
    producer.send(Message::to(&topic)).await.unwrap().await.ok();
    cluster.kill(1);

    // A record that sets out on the dead connection has an unknown outcome. After that, none can.
    let failure = async || producer.send(Message::to(&topic)).await.unwrap().await.unwrap_err();
    soon("a failure is definite", async { while failure().await.is_outcome_unknown() {} }).await;
}
