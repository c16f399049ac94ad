//! DescribeTopicPartitions.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName};

use crate::support::*;

fn request(
    names: &[&TopicName],
    limit: i32,
    cursor: Option<(&TopicName, i32)>,
) -> DescribeTopicPartitionsRequest {
    let cursor = cursor
        .map(|(name, index)| Cursor::default().with_topic_name(name.clone()).with_partition_index(index));
    DescribeTopicPartitionsRequest::default()
        .with_topics(names.iter().map(|&name| TopicRequest::default().with_name(name.clone())).collect())
        .with_response_partition_limit(limit)
        .with_cursor(cursor)
}

type Page<'a> = (Vec<(&'a TopicName, i32)>, Option<(&'a TopicName, i32)>);

fn page(answer: &DescribeTopicPartitionsResponse) -> Page<'_> {
    let partitions = answer.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| (topic.name.as_ref().unwrap(), partition.partition_index))
    });
    (partitions.collect(), answer.next_cursor.as_ref().map(|at| (&at.topic_name, at.partition_index)))
}

#[test]
fn pages_go_through_topics_by_name() {
    let (cluster, stem) = (Cluster::shared(), unique("paged"));
    let [a, b] = [("a", 4), ("b", 1)]
        .map(|(end, count)| cluster.create(new_topic(&format!("{stem}-{end}"), count, &[])).name);
    let mut client = cluster.any();
    eventually("this node knows both", || (client.describe(&b).error_code == 0).then_some(()));
    let mut ask = |names: &[&TopicName], limit, cursor| client.call(0, &request(names, limit, cursor));
    assert_eq!(page(&ask(&[&b, &a], 2, None)), (vec![(&a, 0), (&a, 1)], Some((&a, 2))));
    assert_eq!(page(&ask(&[&b, &a], 2, Some((&a, 2)))), (vec![(&a, 2), (&a, 3)], Some((&b, 0))));
    assert_eq!(page(&ask(&[&b, &a], 2, Some((&b, 0)))), (vec![(&b, 0)], None));
    assert_eq!(page(&ask(&[], 2, Some((&a, 3)))).0, [(&a, 3), (&b, 0)]);
    for cursor in [(&b, 0), (&a, -1)] {
        assert_eq!(error(ask(&[&a], 2, Some(cursor)).topics[0].error_code), Some(Code::InvalidRequest));
    }
}

#[test]
fn it_agrees_with_metadata_and_creates_nothing() {
    let cluster = Cluster::shared();
    let (topic, missing) = (cluster.create_topic(1, &[]), topic_name(&unique("zzz")));
    let mut client = cluster.any();
    eventually("both describe the same", || {
        let answer = client.call(0, &request(&[&topic.name, &missing], 10, None));
        assert_eq!(error(answer.topics[1].error_code), Some(Code::UnknownTopicOrPartition));
        let (ours, known) =
            (answer.topics[0].partitions.first()?, client.describe(&topic.name).partitions.pop()?);
        assert_eq!((answer.topics[0].topic_id, &ours.replica_nodes), (topic.id, &known.replica_nodes));
        let state = (ours.leader_id, ours.leader_epoch, &ours.isr_nodes);
        (state == (known.leader_id, known.leader_epoch, &known.isr_nodes)).then_some(())
    });
}
