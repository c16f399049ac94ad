use std::net::SocketAddr;
use std::time::Duration;

use loglane_client::{Event, Reset};

use crate::process::{Founders, Process};
use crate::proxy::Proxy;
use crate::*;

const PARTITIONS: i32 = 3;
const PER_ROUND: i64 = 500;

/// Writes and reads as a group member, with `fault` struck in each round while batches are in flight.
/// Every record must arrive once and in order, and the member must keep its partitions throughout.
async fn survive(client: &Client, rounds: i64, mut fault: impl FnMut(i64, i32)) {
    let (topic, group) = (topic(client, PARTITIONS).await, unique("g"));
    let mut consumer =
        client.consumer().group(&group).reset(Reset::Earliest).subscribe(&*topic).await.unwrap();
    let producer = client.producer().batch_bytes(500).build().await.unwrap();
    let total = rounds * PER_ROUND;

    let writing = async {
        for round in 0..rounds {
            let coordinator = client.admin().describe_group(&group).await.unwrap().group.unwrap().coordinator;
            let mut deliveries = Vec::new();
            for number in round * PER_ROUND..(round + 1) * PER_ROUND {
                for partition in 0..PARTITIONS {
                    let message = Message::to(&topic).partition(partition).value(number.to_string());
                    deliveries.push((number, producer.send(message).await.unwrap()));
                }
            }
            for (place, (number, delivery)) in deliveries.into_iter().enumerate() {
                assert_eq!(delivery.await.unwrap().offset, number);
                if place == 100 {
                    fault(round, coordinator);
                }
            }
        }
    };
    let reading = async {
        let mut next = [0; PARTITIONS as usize];
        while next != [total; PARTITIONS as usize] {
            match consumer.next_event().await.unwrap() {
                Event::Records(records) => {
                    for record in records {
                        let next = &mut next[record.partition() as usize];
                        assert_eq!(record.value_as::<&str>().unwrap(), next.to_string());
                        *next += 1;
                    }
                    consumer.commit().await.unwrap();
                }
                Event::Assigned(claims) => assert!(claims.iter().all(|claim| claim.offset == 0)),
                change => panic!("{change:?}"),
            }
        }
    };
    soon("all is written and read", async { tokio::join!(writing, reading) }).await;
    consumer.close().await.unwrap();
    assert_eq!(committed(client, &group).await, [Some(total); PARTITIONS as usize]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn killing_the_coordinator_and_then_the_only_given_server_loses_and_repeats_nothing() {
    let mut cluster = Cluster::start(3, &[]);
    let client = connect(&cluster).await;
    survive(&client, 2, |round, coordinator| {
        let stopped: Vec<_> = cluster.ids().into_iter().filter(|&id| !cluster.runs(id)).collect();
        cluster.restart(&stopped);
        cluster.kill(if round == 0 { coordinator } else { 1 });
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn one_proxy_is_enough_even_when_it_cuts_connections_or_falls_silent() {
    // The nodes advertise an address that accepts connections and never answers.
    let (dir, founders) = (tempfile::tempdir().unwrap(), Founders::new());
    let nowhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--grpc-advertise={}", nowhere.local_addr().unwrap());
    let mut nodes = [1, 2, 3].map(|id| Process::start(founders.node(dir.path(), id).arg(&flag)));
    let addresses = nodes.iter_mut().map(|node| {
        // A founder's gRPC port is two below its HTTP port.
        let http: SocketAddr = node.http().parse().unwrap();
        SocketAddr::new(http.ip(), http.port() - 2)
    });
    let proxy = Proxy::start(addresses.collect()).await;

    let builder = Client::builder(&proxy.address.to_string()).silence_timeout(Duration::from_secs(2));
    let client = builder.timeout(PATIENCE).connect_timeout(PATIENCE).connect().await.unwrap();
    survive(&client, 3, |round, _| if round == 1 { proxy.mute() } else { proxy.cut() }).await;
}
