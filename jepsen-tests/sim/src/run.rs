//! One schedule from start to end: found a cluster, work under faults, heal, and read everything back.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_broker::Broker;
use loglane_checkers::{Action, History, Key};
use loglane_records::NodeId;
use loglane_state::metadata::TopicRef;
use loglane_state::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use loglane_transactions::Protocol;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::clients::transactions::{Copier, LONGEST_TRANSACTION};
use crate::clients::{admin, consumer, member, producer, register, transactions};
use crate::cluster::Cluster;
use crate::faults;
use crate::world::World;

/// How soon service must return once a majority can talk.
pub const RECOVERY: Duration = Duration::from_secs(5);
/// How long a healed cluster may take to finish its moves and bring every replica up to date.
const SETTLING: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

pub async fn run(world: Rc<World>) -> History {
    let cluster = Cluster::found(world.clone()).await;
    let (queue, has_transactions) = (make_topic(&world, "queue", 3, &[]).await, fastrand::u8(..3) > 0);
    let clients = start_clients(&world, &queue, has_transactions).await;
    faults::inflict(&cluster).await;

    let healed = world.now();
    eventually(&world, "every partition takes writes again", async || has_served_all(&world, healed)).await;
    if has_transactions {
        let commits = async || {
            has_succeeded(&world, healed, |action| matches!(action, Action::CommitTransaction { .. }))
        };
        eventually(&world, "a transaction commits again", commits).await;
    }
    world.closing.cancel();
    join_all(clients).await;
    eventually(&world, "the cluster settles", async || cluster.is_settled().await).await;
    let keys = 0..world.history.borrow().partitions.len();
    if has_transactions {
        let (world, overdue) = (&*world, world.now() + LONGEST_TRANSACTION + RECOVERY);
        for key in keys.clone() {
            eventually(world, "a leader tells its end", async || {
                consumer::note_stable(world, key, overdue).await
            })
            .await;
        }
        for key in queue {
            eventually(world, "a group tells its offset", async || {
                transactions::note_progress(world, key, overdue).await
            })
            .await;
        }
    }
    join_all(keys.map(|key| scan_replicas(&world, key))).await;
    admin::list_topics(&world).await;
    world.history.take()
}

async fn start_clients(world: &Rc<World>, queue: &[Key], has_transactions: bool) -> Vec<JoinHandle<()>> {
    let compact = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "300"),
        ("min.cleanable.dirty.ratio", "0.01"),
    ];
    let table = make_topic(world, "table", 1, &compact).await[0];
    let trimmed = make_topic(world, "trimmed", 1, &[]).await[0];

    let mut clients = Vec::new();
    for key in queue.iter().copied().chain([table, trimmed]) {
        clients.push(spawn_local(producer::idempotent(world.clone(), key, key == table)));
    }
    clients.extend([queue[0], table, trimmed].map(|key| spawn_local(consumer::assigned(world.clone(), key))));
    clients.extend([(); 2].map(|()| spawn_local(register::client(world.clone(), queue[0]))));
    let copies = if has_transactions { Some(make_topic(world, "copies", 1, &[]).await[0]) } else { None };
    for protocol in [Protocol::SharedEpoch, Protocol::OwnEpoch] {
        let copier = copies.map(|copies| Copier::new(protocol, copies));
        clients.push(spawn_local(member::slot(world.clone(), queue.to_vec(), copier)));
        if let Some(copies) = copies {
            let keys = [queue, &[table, table, trimmed, copies]].concat();
            clients.push(spawn_local(transactions::writer(world.clone(), protocol, keys, table)));
        }
    }
    clients.push(spawn_local(producer::plain(world.clone(), queue[0])));
    clients.push(spawn_local(admin::trim(world.clone(), trimmed)));
    if fastrand::bool() {
        clients.push(spawn_local(admin::churn_topics(world.clone())));
    }
    if fastrand::bool() {
        let internal: &[_] =
            if has_transactions { &[OFFSETS_TOPIC, TRANSACTIONS_TOPIC] } else { &[OFFSETS_TOPIC] };
        clients.push(spawn_local(admin::move_partitions(world.clone(), internal)));
    }
    clients
}

async fn make_topic(world: &World, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Vec<Key> {
    assert!(admin::create(world, name, partitions, configs).await, "a healthy cluster creates a topic");
    (0..partitions).map(|index| world.history.borrow_mut().add_partition(name, index)).collect()
}

/// Whether each partition has acknowledged a send that began after `since`.
fn has_served_all(world: &World, since: Duration) -> bool {
    let is_served = |wanted| {
        has_succeeded(world, since, |action| matches!(*action, Action::Send { key, .. } if key == wanted))
    };
    (0..world.history.borrow().partitions.len()).all(is_served)
}

fn has_succeeded(world: &World, since: Duration, is_wanted: impl Fn(&Action) -> bool) -> bool {
    let history = world.history.borrow();
    let mut recent = history.ops.iter().rev().take_while(|op| op.end >= since);
    recent.any(|op| op.is_ok() && op.start >= since && is_wanted(&op.action))
}

async fn scan_replicas(world: &World, key: Key) {
    let partition = &world.partition(key);
    let replicas = |broker: Arc<Broker>| async move {
        let described = broker.describe_topics(Some(&[TopicRef::by_name(&partition.topic)]), false).await;
        let lane = described.topics[0].clone()?.lanes[partition.index as usize];
        Ok::<Vec<NodeId>, _>(described.lane(lane).replicas.clone())
    };
    let scan = async || {
        let Ok(replicas) = world.ask(world.any_node(), replicas).await else { return false };
        join_all(replicas.into_iter().map(|node| consumer::scan(world, key, node)))
            .await
            .iter()
            .all(Result::is_ok)
    };
    eventually(world, &format!("every replica of {partition} can be read"), scan).await;
}

async fn eventually(world: &World, what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(POLL).await;
        }
    };
    if timeout(SETTLING, wait).await.is_err() {
        world.break_down(format!("not within {SETTLING:?}: {what}"));
    }
}
