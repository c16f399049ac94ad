use std::sync::mpsc;

use loglane_client::{Acker, Claim, ErrorReason, Event, RebalanceListener, Reset, Subscription};

use crate::examples::assignor::Failover;
use crate::*;

struct Diary(mpsc::Sender<(&'static str, Vec<Claim>)>);

impl RebalanceListener for Diary {
    fn assigned(&mut self, claims: &[Claim]) {
        self.0.send(("assigned", claims.into())).unwrap();
    }

    fn revoked(&mut self, claims: &[Claim], acker: &Acker) {
        acker.commit();
        self.0.send(("revoked", claims.into())).unwrap();
    }

    fn lost(&mut self, claims: &[Claim]) {
        self.0.send(("lost", claims.into())).unwrap();
    }
}

/// Polls until the consumer owns `count` partitions.
async fn owns(consumer: &mut Consumer, count: usize) -> Vec<Claim> {
    while consumer.claims().len() != count {
        // A release changes the count without an event.
        tokio::time::timeout(std::time::Duration::from_millis(20), consumer.next_event())
            .await
            .ok()
            .transpose()
            .unwrap();
    }
    consumer.claims()
}

#[tokio::test]
async fn a_partition_moves_with_its_offset_and_a_higher_epoch() {
    let cluster = Cluster::shared();
    let (client, group) = (connect(&cluster).await, unique("g"));
    let topic = topic(&client, 2).await;
    fill(&client, &topic, 2, 10).await;
    let member = || client.consumer().group(&group).reset(Reset::Earliest).manual_commit();
    let (diary, entries) = mpsc::channel();
    let mut first = member().listener(Diary(diary)).subscribe(&*topic).await.unwrap();
    take(&mut first, 20).await;

    let mut second = member().subscribe(Subscription::pattern(format!("{topic}.*"))).await.unwrap();
    let (_, gained) =
        soon("they share", async { tokio::join!(owns(&mut first, 1), owns(&mut second, 1)) }).await;
    let (_, given) = entries.try_iter().find(|(what, _)| *what == "revoked").unwrap();
    assert_eq!((&gained[0].partition, gained[0].offset), (&given[0].partition, 10));
    assert!(gained[0].epoch > given[0].epoch);

    second.unsubscribe().unwrap();
    soon("it is given back", async { tokio::join!(owns(&mut first, 2), owns(&mut second, 0)) }).await;
}

#[tokio::test]
async fn a_custom_assignor_decides_from_the_members_data() {
    let cluster = Cluster::shared();
    let (client, group) = (connect(&cluster).await, unique("g"));
    let topic = topic(&client, 3).await;
    let member =
        |priority| client.consumer().group(&group).assignor(Failover { priority }).subscribe(&*topic);
    let mut standby = member(1).await.unwrap();
    soon("the only member has all", owns(&mut standby, 3)).await;

    let mut primary = member(2).await.unwrap();
    soon("the better one has all", async { tokio::join!(owns(&mut standby, 0), owns(&mut primary, 3)) })
        .await;
    primary.close().await.unwrap();
    soon("the standby is back", owns(&mut standby, 3)).await;
}

#[tokio::test]
async fn an_evicted_member_hears_of_its_loss_and_joins_again() {
    let cluster = Cluster::shared();
    let (client, group) = (connect(&cluster).await, unique("g"));
    let topic = topic(&client, 1).await;
    let mut consumer = client.consumer().group(&group).subscribe(&*topic).await.unwrap();
    assert!(matches!(soon("it has joined", consumer.next_event()).await, Ok(Event::Assigned(_))));
    let (before, id) = (consumer.claims(), consumer.member_id());

    client.admin().evict_member(&group, &id).await.unwrap();
    assert!(
        matches!(soon("it is lost", consumer.next_event()).await, Ok(Event::Lost(claims)) if claims == before)
    );
    assert!(soon("it is back", owns(&mut consumer, 1)).await[0].epoch > before[0].epoch);
}

#[tokio::test]
async fn a_second_process_with_the_instance_id_ends_the_first() {
    let cluster = Cluster::shared();
    let (client, group) = (connect(&cluster).await, unique("g"));
    let topic = topic(&client, 1).await;
    let member = || client.consumer().group(&group).instance_id("pod-0").subscribe(&*topic);
    let mut old = member().await.unwrap();
    soon("it has joined", owns(&mut old, 1)).await;

    let mut new = member().await.unwrap();
    soon("it has taken over", owns(&mut new, 1)).await;
    let error = soon("the first has ended", old.poll()).await.unwrap_err();
    assert!(error.is(ErrorReason::InstanceFenced) && !error.is_retriable(), "{error:?}");
}
