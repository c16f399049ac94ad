//! Framing, pipelining and the life of a connection.

use std::net::Shutdown;

use kafka_protocol::messages::{
    ApiVersionsRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest,
};

use crate::api_versions;
use crate::support::*;

/// A Fetch of an empty partition that waits for longer than any test.
pub fn long_poll(topic: &Topic) -> FetchRequest {
    fetch_from(topic, 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX)
}

#[test]
fn answers_keep_request_order_and_reads_see_earlier_writes() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.leader(&topic, 0);
    let mut frames = Vec::new();
    for _ in 0..20 {
        for _ in 0..10 {
            frames.extend(client.prepare(12, &produce(&topic, -1, [(0, batch(&[b"v"]))])));
        }
        frames.extend(client.prepare(3, &api_versions::request()));
        frames.extend(client.prepare(7, &latest_offset(&topic, 0)));
    }
    client.write(&frames);

    for round in 0..20 {
        for write in 0..10 {
            assert_eq!(client.produced().base_offset, 10 * round + write);
        }
        assert_eq!(client.receive::<ApiVersionsRequest>().error_code, 0);
        let end = client.receive::<ListOffsetsRequest>().topics[0].partitions[0].offset;
        assert!(end >= 10 * round + 10, "round {round} saw {end}");
    }
}

#[test]
fn frames_may_arrive_in_any_pieces() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let cluster = Cluster::shared();
    // With one replica, a busy machine cannot cost the leader its lease.
    let topic = cluster.create_on(&cluster.ids()[..1]);
    let mut client = cluster.leader(&topic, 0);

    // Sizes on both sides of the 32 KiB at which a frame gets a buffer of its own.
    let sizes: Vec<usize> = [0, 1, 5000, 70_000, 900_000].into_iter().chain(32_600..32_660).collect();
    let mut frames = Vec::new();
    for &size in &sizes {
        frames.extend(client.prepare(12, &produce(&topic, 1, [(0, batch(&[&vec![size as u8; size]]))])));
    }
    let mut rest = &frames[..];
    while !rest.is_empty() {
        let longest = 1 << random.usize(..17);
        let (piece, after) = rest.split_at(random.usize(1..=longest).min(rest.len()));
        client.write(piece);
        rest = after;
    }
    for offset in 0..sizes.len() {
        let answer = client.produced();
        assert_eq!((error(answer.error_code), answer.base_offset), (None, offset as i64));
    }
}

#[test]
fn acks_0_gets_no_answer() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.leader(&topic, 0);
    client.write(&Client::frame(-5, 12, &produce(&topic, 0, [(0, batch(&[b"unanswered"]))])));
    assert_eq!(client.produce(&topic, 0, batch(&[b"answered"])).base_offset, 1);
}

#[test]
fn acks_0_that_fails_closes_the_connection() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.leader(&topic, 0);
    client.write(&Client::frame(1, 12, &produce(&topic, 0, [(7, batch(&[b"v"]))])));
    assert_eq!(client.read_frame(), None);
}

mod own {
    use rustix::process::{Resource, Rlimit, Signal, prlimit};

    use super::*;

    fn open_files(cluster: &Cluster) -> u64 {
        std::fs::read_dir(format!("/proc/{}/fd", cluster.pid(1).as_raw_pid())).unwrap().count() as u64
    }

    fn limit_files(cluster: &Cluster, files: u64) {
        prlimit(
            Some(cluster.pid(1)),
            Resource::Nofile,
            Rlimit { current: Some(files), maximum: Some(files) },
        )
        .unwrap();
    }

    #[test]
    fn long_poll_is_woken_by_a_write_behind_it() {
        let cluster = Cluster::shared();
        let topic = cluster.create_topic(1, &[]);
        let mut client = cluster.leader(&topic, 0);
        client.send(12, &long_poll(&topic));
        client.send(12, &produce(&topic, -1, [(0, batch(&[b"v"]))]));
        assert_eq!(client.receive::<FetchRequest>().responses[0].partitions[0].high_watermark, 1);
        assert_eq!(client.produced().base_offset, 0);
    }

    #[test]
    fn request_behind_create_topics_finds_the_topic() {
        let cluster = Cluster::start(1, &[]);
        let topic = Topic { name: topic_name("new"), id: uuid::Uuid::nil() };
        let mut client = cluster.any();
        let create = client.prepare(7, &create_topics(vec![new_topic("new", 1, &[])]));
        let write = client.prepare(12, &produce(&topic, -1, [(0, batch(&[b"v"]))]));
        client.write(&[create, write].concat());
        assert_eq!(client.receive::<kafka_protocol::messages::CreateTopicsRequest>().topics[0].error_code, 0);
        assert_eq!(error(client.produced().error_code), None);
    }

    #[test]
    fn fetch_knows_what_the_metadata_ahead_of_it_says() {
        let cluster = Cluster::start(1, &[]);
        let topic = Topic { name: topic_name("new"), id: uuid::Uuid::nil() };
        let mut client = cluster.any();
        let describe = client.prepare(12, &metadata(&[&topic.name]).with_allow_auto_topic_creation(true));
        let fetch = client.prepare(12, &fetch_from(&topic, 0, 0));
        client.write(&[describe, fetch].concat());
        assert_eq!(error(client.receive::<MetadataRequest>().topics[0].error_code), None);
        assert_eq!(error(client.receive::<FetchRequest>().responses[0].partitions[0].error_code), None);
    }

    #[test]
    fn writes_sent_before_a_close_are_stored() {
        let cluster = Cluster::shared();
        let topic = cluster.create_on(&cluster.ids()[..1]);
        let frame = Client::frame(1, 12, &produce(&topic, 0, [(0, batch(&[&[7; 1000]]))]));
        cluster.leader(&topic, 0).write(&frame.repeat(500));
        let mut client = cluster.leader(&topic, 0);
        eventually("all are stored", || (client.end(&topic, 0) == 500).then_some(()));
    }

    #[test]
    fn client_that_closes_its_sending_side_still_gets_its_answers() {
        let cluster = Cluster::shared();
        let topic = cluster.create_topic(1, &[]);
        let mut client = cluster.leader(&topic, 0);
        client.send(12, &produce(&topic, -1, [(0, batch(&[b"v"]))]));
        client.socket.shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.produced().base_offset, 0);
        assert_eq!(client.read_frame(), None);
    }

    #[test]
    fn long_polls_of_a_closed_connection_are_dropped() {
        let cluster = Cluster::start(1, &[]);
        let topic = cluster.create_topic(1, &[]);
        // The second kind fills the pipeline, so that the close lies behind requests that are never read.
        for polls in [1, 200] {
            let frames = Client::frame(1, 12, &long_poll(&topic)).repeat(polls);
            let mut clients: Vec<_> = (0..50).map(|_| cluster.any()).collect();
            for client in &mut clients {
                client.call(3, &api_versions::request());
                client.write(&frames);
            }
            let with_clients = open_files(&cluster);
            drop(clients);
            eventually("the sockets are closed", || (open_files(&cluster) < with_clients - 40).then_some(()));
        }
    }

    #[test]
    fn idle_connection_is_closed_but_a_long_poll_is_not() {
        let cluster = Cluster::start(1, &["connections.max.idle.ms=500"]);
        let topic = cluster.create_topic(1, &[]);
        let mut polling = cluster.any();
        polling.send(12, &long_poll(&topic));

        let (mut silent, mut stalled, mut done) = (cluster.any(), cluster.any(), cluster.any());
        stalled.write(&[0, 0, 1, 0, 0, 3]);
        done.call(3, &api_versions::request());
        for client in [&mut silent, &mut stalled, &mut done] {
            assert_eq!(client.read_frame(), None);
        }

        cluster.any().produce(&topic, 0, batch(&[b"v"]));
        assert_eq!(polling.receive::<FetchRequest>().responses[0].partitions[0].high_watermark, 1);
    }

    #[test]
    fn shutdown_answers_every_write_that_it_has_started() {
        let mut cluster = Cluster::start(1, &[]);
        let (topic, quiet) = (cluster.create_topic(1, &[]), cluster.create_topic(1, &[]));
        let (mut polling, mut writing) = (cluster.any(), cluster.any());
        polling.send(12, &long_poll(&quiet));
        // This write starts after the long poll, so once it is stored that one has started too.
        polling.send(12, &produce(&topic, -1, [(0, batch(&[b"v"]))]));
        eventually("the write is stored", || (writing.end(&topic, 0) == 1).then_some(()));

        let request = produce(&topic, -1, [(0, batch(&[b"v"]))]);
        let frames: Vec<_> = (0..500).flat_map(|_| writing.prepare(12, &request)).collect();
        writing.write(&frames);
        assert_eq!(writing.produced().base_offset, 1);
        cluster.signal(1, Signal::TERM);

        polling.receive::<FetchRequest>();
        assert_eq!(polling.produced().base_offset, 0);
        assert_eq!(polling.read_frame(), None);
        let answers = (1..500).map_while(|_| writing.try_receive::<ProduceRequest>());
        let stored =
            2 + answers.filter(|answer| answer.responses[0].partition_responses[0].error_code == 0).count();
        assert!(cluster.await_exit(1).success());

        cluster.restart(&[1]);
        assert_eq!(cluster.leader(&topic, 0).end(&topic, 0), stored as i64);
    }

    #[test]
    fn listener_outlives_a_lack_of_file_descriptors() {
        let cluster = Cluster::start(1, &[]);
        limit_files(&cluster, open_files(&cluster) + 3);
        let mut clients: Vec<_> = (0..30).map(|_| cluster.any()).collect();
        clients.iter_mut().for_each(|client| client.send(12, &MetadataRequest::default()));
        for mut client in clients {
            assert_eq!(client.receive::<MetadataRequest>().brokers.len(), 1);
        }
    }

    #[test]
    fn clients_leave_file_descriptors_for_the_node() {
        let cluster = Cluster::start(1, &[]);
        let topic = cluster.create_topic(1, &[]);
        limit_files(&cluster, 240);
        let mut clients: Vec<_> = (0..250).map(|_| cluster.any()).collect();
        for client in &mut clients[..180] {
            assert_eq!(error(client.produce(&topic, 0, batch(&[b"v"])).error_code), None);
        }
        assert!(open_files(&cluster) < 235);

        let mut last = clients.pop().unwrap();
        drop(clients);
        assert_eq!(last.end(&topic, 0), 180);
    }
}
