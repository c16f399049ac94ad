use loglane_client::{ErrorKind, ErrorReason, Reset, TopicPartition};

use crate::*;

#[tokio::test]
async fn a_seek_drops_what_was_fetched_before_it() {
    let cluster = Cluster::shared();
    let client = connect(&cluster).await;
    let topic = topic(&client, 1).await;
    fill(&client, &topic, 1, 100).await;
    let (mut consumer, partition) = (reader(&client, &topic).await, TopicPartition::new(topic.as_str(), 0));
    take(&mut consumer, 10).await;

    consumer.seek([partition.clone()], Position::Offset(95)).await.unwrap();
    assert_eq!(offsets(&take(&mut consumer, 2).await), [95, 96]);
    consumer.seek([partition.clone()], Position::Time(0)).await.unwrap();
    assert_eq!(offsets(&take(&mut consumer, 2).await), [0, 1]);
    consumer.assign([Assignment::partition(partition).starting_at(Position::Offset(50))]).unwrap();
    assert_eq!(offsets(&take(&mut consumer, 2).await), [50, 51]);
    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::InvalidInput);
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_paused_partition_holds_no_window_and_loses_no_record() {
    let cluster = Cluster::shared();
    let client = connect(&cluster).await;
    let topic = topic(&client, 2).await;
    fill(&client, &topic, 2, 1000).await;
    let builder = client.consumer().window_bytes(1).reset(Reset::Earliest);
    let mut consumer = builder.assign([Assignment::topic(&topic)]).await.unwrap();
    let paused = take(&mut consumer, 1).await[0].topic_partition().clone();

    consumer.pause([paused.clone()]);
    assert!(take(&mut consumer, 1000).await.iter().all(|record| *record.topic_partition() != paused));
    consumer.resume([paused]);
    assert_eq!(offsets(&take(&mut consumer, 999).await), Vec::from_iter(1..1000));
}

#[tokio::test]
async fn without_a_reset_policy_a_partition_waits_for_a_seek() {
    let cluster = Cluster::shared();
    let client = connect(&cluster).await;
    let topic = topic(&client, 1).await;
    fill(&client, &topic, 1, 5).await;
    let mut consumer =
        client.consumer().group(unique("g")).reset(Reset::None).subscribe(&*topic).await.unwrap();

    let error = soon("it halts", consumer.poll()).await.unwrap_err();
    assert!(error.is(ErrorReason::NoOffset), "{error:?}");
    consumer.seek([error.place().unwrap().0.clone()], Position::Offset(3)).await.unwrap();
    assert_eq!(offsets(&take(&mut consumer, 2).await), [3, 4]);
}

#[tokio::test]
async fn only_processed_records_are_committed() {
    let cluster = Cluster::shared();
    let (client, group) = (connect(&cluster).await, unique("g"));
    let topic = topic(&client, 1).await;
    fill(&client, &topic, 1, 100).await;
    let member = || client.consumer().group(&group).reset(Reset::Earliest);

    // It fails while it works on the fifth.
    let mut dropped = member().subscribe(&*topic).await.unwrap();
    take(&mut dropped, 5).await;
    drop(dropped);

    let mut manual = member().manual_ack().subscribe(&*topic).await.unwrap();
    let records = take(&mut manual, 20).await;
    assert_eq!(records[0].offset(), 4);
    manual.ack(&records[5]);
    manual.close().await.unwrap();
    assert_eq!(committed(&client, &group).await, [Some(10)]);

    let mut explicit = member().manual_commit().subscribe(&*topic).await.unwrap();
    take(&mut explicit, 5).await;
    let (done, outcome) = tokio::sync::oneshot::channel();
    explicit.commit_with(|outcome| done.send(outcome).unwrap());
    assert_eq!(outcome.await.unwrap().unwrap()[0].offset, 15);
    take(&mut explicit, 5).await;
    explicit.close().await.unwrap();
    assert_eq!(committed(&client, &group).await, [Some(15)]);
}
