//! The unary Produce.

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use loglane_proto::v1::*;
use loglane_records::partition_of;

use crate::stubs::*;

fn keyed(key: String) -> NewRecord {
    NewRecord { key: Some(key.into()), ..record("v") }
}

async fn ends(cluster: &Cluster, node: i32, topic: &str) -> i64 {
    let request = ListOffsetsRequest {
        stable: false,
        topic: topic.into(),
        partitions: Vec::new(),
        place: at(place::Place::Latest(true)),
    };
    until("every partition has a leader", async || {
        let partitions = answer(cluster.admin(node).list_offsets(request.clone()).await).partitions;
        partitions.into_iter().map(|it| it.error.is_none().then_some(it.offset)).sum()
    })
    .await
}

#[tokio::test]
async fn records_written_through_any_node_read_back_identical_through_kafka() {
    let cluster = Cluster::shared();
    let topic = cluster.create_on(&[2]);
    let headers = vec![
        Header { key: "traceparent".into(), value: Some("00-1".into()) },
        Header { key: "null".into(), value: None },
    ];
    let records = [
        NewRecord { key: Some("".into()), value: None, headers, timestamp_ms: Some(5), partition: Some(0) },
        NewRecord { timestamp_ms: Some(3), ..record("") },
    ];
    for (node, base) in [(1, 0), (2, 2), (3, 4)] {
        let written = answer(cluster.producer(node).produce(produce(&topic.name, records.clone())).await);
        assert_eq!(written.records, [base, base + 1].map(|offset| Written { partition: 0, offset }));
    }
    let stored = RecordBatchDecoder::decode(&mut cluster.leader(&topic, 0).read(&topic, 0, 4)).unwrap();
    let read = stored.records.into_iter().map(|it| {
        let headers = it.headers.into_iter().map(|(key, value)| Header { key: key.to_string(), value });
        (it.key, it.value, headers.collect::<Vec<_>>(), Some(it.timestamp))
    });
    assert_eq!(read.collect::<Vec<_>>(), records.map(|it| (it.key, it.value, it.headers, it.timestamp_ms)));
}

#[tokio::test]
async fn keys_choose_partitions_and_a_missing_topic_is_created() {
    let cluster = Cluster::shared();
    let (mut producer, keys) = (cluster.producer(1), (0..50).map(|key| key.to_string()));
    let written = answer(producer.produce(produce(&cluster.topic(7), keys.clone().map(keyed))).await);
    let expected: Vec<_> = keys.map(|key| partition_of(key.as_bytes(), 7) as i32).collect();
    assert_eq!(written.records.iter().map(|it| it.partition).collect::<Vec<_>>(), expected);

    let request = produce(&unique("new"), [record("v")]);
    let written = until("the topic is there", async || producer.produce(request.clone()).await.ok()).await;
    assert_eq!(written.into_inner().records, [Written { partition: 0, offset: 0 }]);
}

#[tokio::test]
async fn request_with_a_ticket_is_written_once_even_through_another_node_and_after_the_topic_grew() {
    let cluster = Cluster::shared();
    let topic = cluster.topic(3);
    let ticket =
        answer(cluster.producer(1).init_producer(InitProducerRequest { topic: topic.clone() }).await).ticket;
    let records = (0..20).map(|key| keyed(key.to_string())).chain([record("keyless")]);
    let request = ProduceRequest { ticket, ..produce(&topic, records) };
    let first = answer(cluster.producer(1).produce(request.clone()).await);
    let grow = AddPartitionsRequest { topic: topic.clone(), partitions: 5, validate_only: false };
    answer(cluster.admin(2).add_partitions(grow).await);
    assert_eq!(answer(cluster.producer(2).produce(request.clone()).await).records, first.records);
    assert_eq!(ends(&cluster, 3, &topic).await, 21);

    let next = ProduceRequest { ticket: first.next_ticket, ..request.clone() };
    answer(cluster.producer(3).produce(next).await);
    assert_eq!(refusal(cluster.producer(1).produce(request).await).0, ErrorReason::ProducerFenced);
    assert_eq!(ends(&cluster, 3, &topic).await, 42);
}

#[tokio::test]
async fn bad_request_names_its_field_and_writes_nothing() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(2, &[("cleanup.policy", "compact"), ("max.message.bytes", "1000")]).name;
    let good = NewRecord { partition: Some(0), ..keyed("k".into()) };
    let with = |bad: NewRecord| {
        produce(&topic, [good.clone(), NewRecord { partition: bad.partition.or(Some(1)), ..bad }])
    };
    let large = NewRecord { value: Some(Bytes::from(vec![0; 1000])), ..keyed("k".into()) };
    for (request, expected) in [
        (produce("a b", [good.clone()]), invalid("topic")),
        (produce(&topic, []), invalid("records")),
        (with(NewRecord { partition: Some(2), ..good.clone() }), invalid("records[1].partition")),
        (with(record("no key")), (ErrorReason::InvalidRecord, "records[1]".into())),
        (with(large), (ErrorReason::RecordTooLarge, "records".into())),
        (ProduceRequest { ticket: "1-2-3-0".into(), ..with(good.clone()) }, invalid("ticket")),
    ] {
        assert_eq!(refusal(cluster.producer(1).produce(request).await), expected);
    }
    assert_eq!(ends(&cluster, 1, &topic).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn leader_that_dies_under_writers_causes_no_error_and_no_repeat() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_on(&[3, 2, 1]).name.to_string();
    let (progress, mut written) = tokio::sync::mpsc::channel(1);
    for _ in 0..4 {
        let (mut producer, request, progress) =
            (cluster.producer(1), produce(&topic, [record("v")]), progress.clone());
        tokio::spawn(async move {
            for _ in 0..25 {
                progress.send(producer.produce(request.clone()).await).await.unwrap();
            }
        });
    }
    let mut offsets = Vec::new();
    while offsets.len() < 100 {
        offsets.push(answer(written.recv().await.unwrap()).records[0].offset);
        if offsets.len() == 30 {
            cluster.kill(3);
        }
    }
    offsets.sort_unstable();
    assert_eq!(offsets, (0..100).collect::<Vec<_>>());
    assert_eq!(ends(&cluster, 1, &topic).await, 100);
}
