//! Clients that ask for more memory than a node has, on a node with the smallest budget.

mod own {
    use std::io::{ErrorKind, Write};
    use std::thread;

    use kafka_protocol::messages::{FetchRequest, ProduceRequest};

    use crate::api_versions;
    use crate::connections::long_poll;
    use crate::support::*;

    const MIB: usize = 1 << 20;

    fn small_node() -> Cluster {
        Cluster::start(1, &["memory.budget.bytes=67108864"])
    }

    fn peak_memory(cluster: &Cluster) -> usize {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", cluster.pid(1).as_raw_pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }

    /// Writes what the socket takes without waiting.
    fn offer(client: &mut Client, bytes: &[u8]) {
        client.socket.set_nonblocking(true).unwrap();
        if let Err(error) = client.socket.write_all(bytes) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
        }
        client.socket.set_nonblocking(false).unwrap();
    }

    /// A Produce with one batch of a million bytes for each of the first `partitions`.
    fn large_write(topic: &Topic, partitions: i32) -> ProduceRequest {
        let records = batch(&[&vec![7; 1_000_000]]);
        produce(topic, -1, (0..partitions).map(|partition| (partition, records.clone())))
    }

    #[track_caller]
    fn assert_stored(client: &mut Client) {
        for answer in &client.receive::<ProduceRequest>().responses[0].partition_responses {
            assert_eq!(error(answer.error_code), None);
        }
    }

    #[test]
    fn clients_that_stall_mid_frame_do_not_starve_others() {
        let cluster = small_node();
        let topic = cluster.create_topic(10, &[]);
        let before = peak_memory(&cluster);

        // Closing these one pool-full at a time takes minutes, far longer than the test's patience.
        let stall = |(size, sent): (usize, usize)| {
            let mut client = cluster.any();
            client.call(3, &api_versions::request());
            offer(&mut client, &[&(size as i32).to_be_bytes()[..], &[0, 0, 0, 9], &vec![0; sent]].concat());
            client
        };
        let kinds = [(100 * MIB, 10), (100 * MIB, 100_000), (4 * MIB, 100_000)];
        let stalled: Vec<_> = kinds.repeat(100).into_iter().map(stall).collect();

        let mut client = cluster.any();
        assert_eq!(client.produce(&topic, 0, batch(&[b"small"])).base_offset, 0);
        for partitions in [1, 4, 10] {
            client.send(12, &large_write(&topic, partitions));
            assert_stored(&mut client);
        }
        assert!(peak_memory(&cluster) < before + 128 * MIB);
        drop(stalled);
    }

    #[test]
    fn clients_that_never_read_do_not_starve_others() {
        let cluster = small_node();
        let topic = cluster.create_topic(1, &[]);
        let mut client = cluster.any();
        for _ in 0..4 {
            client.send(12, &large_write(&topic, 1));
            assert_stored(&mut client);
        }
        let before = peak_memory(&cluster);

        // Together they ask for 20 GB.
        let fetches = Client::frame(1, 12, &fetch_from(&topic, 0, 0)).repeat(250);
        let mut deaf: Vec<_> = (0..20).map(|_| cluster.any()).collect();
        deaf.iter_mut().for_each(|client| offer(client, &fetches));
        eventually("one is closed", || cluster.log(1).contains("does not read its answers").then_some(()));

        assert_eq!(client.produce(&topic, 0, batch(&[b"v"])).base_offset, 4);
        assert!(client.read(&topic, 0, 0).len() > 1_000_000);
        assert!(peak_memory(&cluster) < before + 128 * MIB);
    }

    #[test]
    fn client_that_never_reads_is_no_longer_read() {
        let cluster = small_node();
        let mut client = cluster.any();
        let requests = Client::frame(1, 3, &api_versions::request()).repeat(1000);
        client.socket.set_write_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
        let taken = (0..).take_while(|_| client.socket.write_all(&requests).is_ok()).take(4000).count();
        assert!(taken < 4000, "the node took {} bytes", taken * requests.len());
        assert_eq!(cluster.any().call(3, &api_versions::request()).error_code, 0);
    }

    #[test]
    fn large_long_polls_do_not_hold_up_producers() {
        let cluster = small_node();
        let (topic, quiet) = (cluster.create_topic(1, &[]), cluster.create_topic(1, &[]));
        let poll: FetchRequest = long_poll(&quiet).with_unknown_tagged_field(99, vec![0; MIB].into());
        let mut polling: Vec<_> = (0..3).map(|_| cluster.any()).collect();
        polling.iter_mut().for_each(|client| client.send(12, &poll));

        let mut client = cluster.any();
        client.send(12, &large_write(&topic, 1));
        assert_stored(&mut client);
        assert_eq!(client.call(3, &api_versions::request()).error_code, 0);
    }

    #[test]
    fn producers_that_together_exceed_the_budget_all_get_through() {
        let cluster = small_node();
        let topic = cluster.create_topic(3, &[]);
        let request = large_write(&topic, 3);
        thread::scope(|scope| {
            for _ in 0..12 {
                scope.spawn(|| {
                    let mut client = cluster.any();
                    (0..3).for_each(|_| client.send(12, &request));
                    (0..3).for_each(|_| assert_stored(&mut client));
                });
            }
        });
        assert_eq!(cluster.any().end(&topic, 2), 36);
    }

    #[test]
    fn request_larger_than_the_whole_pool_gets_through() {
        let cluster = small_node();
        let topic = cluster.create_topic(20, &[]);
        let mut client = cluster.any();
        client.send(12, &large_write(&topic, 20));
        assert_stored(&mut client);
    }
}
