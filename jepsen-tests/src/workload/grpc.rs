//! A producer, consumers and an admin client of `loglane-client`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use loglane_checkers::{Action, Key, Outcome, Process};
use loglane_client::admin::{Admin, NewTopic};
use loglane_client::{Assignment, Consumer, Event, Message, Position, Producer, Reset, TopicPartition};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::sends::{self, Draft, Sent};
use super::topics::{self, Change};
use super::{Client, MEMBERS_PER_GROUP, SESSION, standing_topics};
use crate::run::{Run, STARTUP};
use crate::{payload, shell};

const GROUP: &str = "queue-grpc";
const POLL: Duration = Duration::from_millis(500);

pub fn start(client: &mut impl FnMut() -> Client, clients: &mut JoinSet<Result<()>>) {
    clients.spawn(produce(client()));
    clients.spawn(assign_and_seek(client()));
    for seat in 0..MEMBERS_PER_GROUP {
        clients.spawn(subscribe(client(), seat));
    }
    let changer = client();
    clients.spawn(async move {
        let admin = changer.run.cluster.grpc()?.admin();
        topics::churn(changer, "grpc", &admin).await;
        Ok(())
    });
}

async fn produce(client: Client) -> Result<()> {
    let connection = client.run.cluster.grpc()?;
    let build =
        || async { Ok(connection.producer().delivery_timeout(Duration::from_secs(86_400)).build().await?) };
    let producer = shell::retry(STARTUP, build).await?;
    sends::send_bursts(client, producer).await
}

impl sends::Producer for Producer {
    const ROLE: &str = "a gRPC producer";

    async fn enqueue(&self, draft: &Draft<'_>) -> Result<impl Future<Output = Sent> + Send + use<>> {
        let message = Message::to(draft.topic).partition(draft.index).key(draft.key()).value(draft.body());
        let delivery = self.send(message.header(payload::HEADER, payload::header(draft.value))).await;
        Ok(async move {
            match async { delivery?.await }.await {
                Ok(delivered) => Ok(Some(delivered.offset).filter(|offset| *offset >= 0)),
                Err(error) if error.is_outcome_unknown() => Err(Outcome::Unknown(error.to_string())),
                Err(error) => Err(Outcome::Failed(error.to_string())),
            }
        })
    }
}

async fn assign_and_seek(mut client: Client) -> Result<()> {
    let (run, connection) = (client.run.clone(), client.run.cluster.grpc()?);
    while client.pace(200).await {
        let (process, places) =
            (run.recorder.new_process("a gRPC consumer of no group"), client.pick_places());
        let assignments = places.iter().map(|&(topic, index, from)| {
            let key = run.recorder.key(topic, index);
            run.recorder.observe(process, Action::Assign { key, from: Some(from), group: None, epoch: None });
            Assignment::partition(TopicPartition::new(topic, index)).starting_at(Position::Offset(from))
        });
        let assignments: Vec<_> = assignments.collect();
        let Ok(mut consumer) = connection.consumer().reset(Reset::Earliest).assign(assignments).await else {
            continue;
        };
        let until = client.leaving_time();
        while run.is_on() && run.recorder.now() < until && poll(&run, process, &mut consumer, None).await {}
    }
    Ok(())
}

async fn subscribe(mut client: Client, seat: usize) -> Result<()> {
    let (run, connection) = (client.run.clone(), client.run.cluster.grpc()?);
    let topics: Vec<_> = standing_topics(&run).iter().map(|topic| topic.name).collect();
    while client.pace(200).await {
        let process = run.recorder.new_process(&format!("a gRPC consumer of {GROUP}"));
        let builder = connection.consumer().group(GROUP).reset(Reset::Earliest).processing_timeout(SESSION);
        let Ok(mut consumer) = builder.subscribe(topics.clone()).await else { continue };
        let mut grants = Grants::new();
        let (until, mut committed) = (client.leaving_time(), run.recorder.now());
        while run.is_on() && run.recorder.now() < until {
            if client.is_paused(seat) {
                tokio::time::sleep(POLL).await;
            } else if run.recorder.now() > committed + Duration::from_secs(1) {
                commit(&run, process, &mut consumer).await;
                committed = run.recorder.now();
            } else if !poll(&run, process, &mut consumer, Some(&mut grants)).await {
                break;
            }
        }
        // If this fails, the member's session runs out.
        _ = consumer.close().await;
    }
    Ok(())
}

/// Each partition that a member has been given, with the epoch.
type Grants = BTreeSet<(Key, i64)>;

/// Records the next event. Returns whether the consumer can go on.
async fn poll(run: &Run, process: Process, consumer: &mut Consumer, grants: Option<&mut Grants>) -> bool {
    let recorder = &run.recorder;
    match timeout(POLL, consumer.next_event()).await {
        Ok(Ok(Event::Records(records))) => {
            for record in records {
                let records =
                    vec![(record.offset(), payload::read(record.header(payload::HEADER), record.value()))];
                recorder.observe(
                    process,
                    Action::Poll { key: recorder.key(record.topic(), record.partition()), records },
                );
            }
        }
        Ok(Ok(Event::Assigned(claims))) => {
            let Some(grants) = grants else { return true };
            for claim in claims {
                let key = recorder.key(&claim.partition.topic, claim.partition.partition);
                // A member that gets back what it took for lost may have given up a commit, which can move it on.
                let (from, epoch) =
                    (grants.insert((key, claim.epoch)).then_some(claim.offset), Some(claim.epoch));
                recorder.observe(process, Action::Assign { key, from, group: Some(GROUP.to_owned()), epoch });
            }
        }
        Ok(Err(error)) => {
            recorder.say(format_args!("process {process} gives up: {error}"));
            return false;
        }
        _ => {}
    }
    true
}

/// Only an answer says what was committed, so only that is recorded.
async fn commit(run: &Run, process: Process, consumer: &mut Consumer) {
    let start = run.recorder.now();
    for claim in consumer.commit().await.unwrap_or_default() {
        let key = run.recorder.key(&claim.partition.topic, claim.partition.partition);
        let commit =
            Action::Commit { group: GROUP.to_owned(), key, offset: claim.offset, epoch: Some(claim.epoch) };
        run.recorder.succeeded(process, start, commit);
    }
}

impl topics::Admin for Admin {
    async fn change(&self, topic: &str, change: Change) -> Result<()> {
        match change {
            Change::Create(count) => _ = self.create_topic(NewTopic::new(topic).partitions(count)).await?,
            Change::Grow(count) => self.add_partitions(topic, count).await?,
            Change::Delete => self.delete_topic(topic).await?,
        }
        Ok(())
    }
}
