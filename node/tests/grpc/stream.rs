//! ProduceBatches.

use futures_util::TryStreamExt;
use loglane_proto::v1::*;
use tonic::Status;

use crate::stubs::*;
use crate::support;

fn numbered(topic: &str, partition: i32, producer_id: i64, first: i32) -> Batch {
    let sequence = Some(Sequence { producer_id, epoch: 0, first });
    Batch { topic: topic.into(), partition, records: vec![record("v")], sequence, ..Batch::default() }
}

/// Sends all the requests without waiting, and gives the results of each.
async fn send(
    cluster: &Cluster,
    node: i32,
    requests: Vec<Vec<Batch>>,
) -> Result<Vec<Vec<BatchResult>>, Status> {
    let requests =
        requests.into_iter().map(|batches| ProduceBatchesRequest { batches, ..Default::default() });
    let answers = cluster.producer(node).produce_batches(tokio_stream::iter(requests)).await?.into_inner();
    answers.map_ok(|answer| answer.results).try_collect().await
}

fn is_settled(results: &[Vec<BatchResult>]) -> bool {
    results.iter().flatten().flat_map(|result| &result.error).all(|error| !error.retriable)
}

async fn producer_id(cluster: &Cluster) -> i64 {
    answer(cluster.producer(1).init_producer(InitProducerRequest::default()).await).producer_id
}

#[tokio::test]
async fn pipelined_batches_keep_their_order_whether_or_not_they_are_forwarded() {
    const REQUESTS: i32 = 200;
    let cluster = Cluster::shared();
    let id = producer_id(&cluster).await;
    for leaders in [&[1][..], &[2], &[1, 2, 3]] {
        let answers = until("no election gets in the way", async || {
            let topics: Vec<_> = leaders.iter().map(|&node| cluster.create_on(&[node]).name).collect();
            let request = |first| topics.iter().map(|topic| numbered(topic, 0, id, first)).collect();
            Some(send(&cluster, 1, (0..REQUESTS).map(request).collect()).await.unwrap())
                .filter(|it| is_settled(it))
        })
        .await;
        assert_eq!(answers.len(), REQUESTS as usize);
        for (first, results) in (0..).zip(answers) {
            let hints = leaders.iter().map(|&node| (node != 1).then(|| cluster.grpc(node).to_string()));
            let found = results
                .into_iter()
                .map(|it| (it.error, it.base_offset, it.leader.map(|node| node.grpc_address)));
            assert_eq!(found.collect::<Vec<_>>(), hints.map(|hint| (None, first, hint)).collect::<Vec<_>>());
        }
    }
}

#[tokio::test]
async fn bad_batch_fails_alone() {
    let cluster = Cluster::shared();
    let (topic, id) = (cluster.topic(4), producer_id(&cluster).await);
    let raw = |partition, raw| Batch { topic: topic.clone(), partition, raw, ..Batch::default() };
    let batches = vec![
        numbered(&unique("none"), 0, id, 0),
        numbered(&topic, 4, id, 0),
        raw(0, "not a batch".into()),
        numbered(&topic, 1, id, 1),
        raw(2, support::batch(&[b"a", b"b"])),
    ];
    let sent =
        async || Some(send(&cluster, 2, vec![batches.clone()]).await.unwrap()).filter(|it| is_settled(it));
    let results = until("no election gets in the way", sent).await.remove(0);
    let reasons: Vec<_> = results.iter().map(|it| it.error.as_ref().map(Error::reason)).collect();
    use ErrorReason::*;
    assert_eq!(
        reasons,
        [Some(UnknownTopic), Some(UnknownPartition), Some(InvalidRecord), Some(OutOfOrderSequence), None]
    );
    assert!(results.iter().all(|it| it.error.is_some() == (it.base_offset == -1)));
}

#[tokio::test]
async fn malformed_request_ends_the_stream_and_names_its_field() {
    let cluster = Cluster::shared();
    let good = numbered(&cluster.topic(1), 0, producer_id(&cluster).await, 0);
    for (bad, field) in [
        (Batch { records: Vec::new(), ..good.clone() }, "records"),
        (Batch { raw: "both".into(), ..good.clone() }, "records"),
        (
            Batch { sequence: Some(Sequence { epoch: 1 << 15, ..Sequence::default() }), ..good.clone() },
            "sequence",
        ),
        (
            Batch { records: vec![NewRecord { partition: Some(0), ..record("v") }], ..good.clone() },
            "records[0].partition",
        ),
    ] {
        let outcome = send(&cluster, 1, vec![vec![good.clone(), bad]]).await;
        assert_eq!(refusal(outcome), invalid(&format!("batches[1].{field}")));
    }
}
