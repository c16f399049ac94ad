//! Topics that come, grow and go, and records that are trimmed.

use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use loglane_checkers::{Action, Offset, Outcome};

use super::sends::Plain;
use super::{Client, REQUEST_TIMEOUT, TRIMMED};
use crate::run::Run;
use crate::wire::{Wire, check, only, topic_name};

const MOST_TOPICS: usize = 4;
const MOST_PARTITIONS: i32 = 4;
/// No client gives up a silent connection, and tries another, sooner than this.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);

/// The counts are of partitions in all.
#[derive(Clone, Copy)]
pub enum Change {
    Create(i32),
    Grow(i32),
    Delete,
}

pub trait Admin {
    /// After an error the outcome is unknown.
    async fn change(&self, topic: &str, change: Change) -> Result<()>;
}

/// Changes topics whose names start with `prefix`, and writes to each right after.
pub async fn churn(mut client: Client, prefix: &str, admin: &impl Admin) {
    let run = client.run.clone();
    let (process, mut producer) =
        (run.recorder.new_process(&format!("a {prefix} admin client")), Plain::new(&run));
    let mut live: Vec<(String, i32)> = Vec::new();
    while client.pace(1500).await {
        let pick = client.random.usize(..MOST_TOPICS);
        let (topic, change) = if pick >= live.len() {
            (format!("{prefix}-{}", run.recorder.new_value()), Change::Create(client.random.i32(1..=2)))
        } else {
            let (topic, count) = live.swap_remove(pick);
            (
                topic,
                if count < MOST_PARTITIONS && client.random.bool() {
                    Change::Grow(count + 1)
                } else {
                    Change::Delete
                },
            )
        };
        let action = match (change, topic.clone()) {
            (Change::Create(partitions), topic) => Action::CreateTopic { topic, partitions },
            (Change::Grow(partitions), topic) => Action::GrowTopic { topic, partitions },
            (Change::Delete, topic) => Action::DeleteTopic { topic },
        };
        let (began, pending) = (run.recorder.now(), run.recorder.begin(process, action.clone()));
        let changed =
            admin.change(&topic, change).await.map_err(|error| Outcome::Unknown(format!("{error:#}")));
        run.recorder.end(pending, changed.clone().map(|()| None));
        // TCP may yet deliver an attempt that the client has given up, and create a deleted topic anew.
        if changed.is_ok() && run.recorder.now() - began > SHORTEST_PATIENCE {
            let attempt = run.recorder.begin(process, action);
            run.recorder.end(attempt, Err(Outcome::Unknown("an attempt may have been given up".into())));
        }
        if let (Ok(()), Change::Create(count) | Change::Grow(count)) = (changed, change) {
            for index in 0..count {
                producer.send(&mut client, &topic, index, false).await;
            }
            live.push((topic, count));
        }
    }
}

/// Keeps moving the start of a partition to a little before its end.
pub async fn trim(mut client: Client) -> Result<()> {
    let run = client.run.clone();
    let (process, key) = (run.recorder.new_process("a trimmer"), run.recorder.key(TRIMMED.name, 0));
    let mut wire = Wire::with_timeout(REQUEST_TIMEOUT);
    while client.pace(1500).await {
        let Some(below) =
            run.recorder.last_acknowledged(key).1.map(|end| end - 30).filter(|below| *below > 0)
        else {
            continue;
        };
        let pending = run.recorder.begin(process, Action::Trim { key, below });
        let trimmed = delete_records(&run, &mut wire, below).await;
        run.recorder
            .end(pending, trimmed.map(|()| None).map_err(|error| Outcome::Unknown(format!("{error:#}"))));
    }
    Ok(())
}

async fn delete_records(run: &Run, wire: &mut Wire, below: Offset) -> Result<()> {
    let leader = wire.leader(run.cluster.anyone(), TRIMMED.name, 0).await?;
    let partition = DeleteRecordsPartition::default().with_offset(below);
    let topic =
        DeleteRecordsTopic::default().with_name(topic_name(TRIMMED.name)).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_timeout_ms(2500).with_topics(vec![topic]);
    check(only(only(wire.call(leader, 2, &request).await?.topics)?.partitions)?.error_code)
}
