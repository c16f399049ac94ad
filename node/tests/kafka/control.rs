//! The control lane through the loss of nodes.

mod own {
    use std::collections::BTreeSet;
    use std::sync::atomic::{AtomicBool, Ordering};

    use kafka_protocol::messages::{
        DeleteTopicsRequest, DescribeClusterRequest, InitProducerIdRequest, MetadataRequest,
    };

    use crate::support::*;

    fn controller(cluster: &Cluster) -> i32 {
        cluster.any().call(12, &metadata(&[])).controller_id.0
    }

    /// Restarts a node, and connects as soon as it listens.
    fn first_client(cluster: &mut Cluster, id: i32) -> Client {
        cluster.respawn(id);
        eventually("the node listens", || std::net::TcpStream::connect(cluster.address(id)).ok());
        cluster.client(id)
    }

    fn delete(client: &mut Client, topic: &str) -> Option<Code> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(topic)])
            .with_timeout_ms(TIMEOUT_MS);
        error(client.call(5, &request).responses[0].error_code)
    }

    fn all_topics(client: &mut Client) -> BTreeSet<String> {
        let topics = client.call(12, &MetadataRequest::default().with_topics(None)).topics;
        topics.into_iter().map(|topic| topic.name.unwrap().to_string()).collect()
    }

    #[test]
    fn changes_under_way_when_the_leader_dies_succeed_once() {
        let mut cluster = Cluster::start(3, &[]);
        let leader = controller(&cluster);
        let others: Vec<_> = cluster.ids().into_iter().filter(|id| *id != leader).collect();
        let done = AtomicBool::new(false);
        let churn = |worker: usize, mut client: Client| {
            let name = |round: usize| format!("topic-{worker}-{round}");
            let mut round = 0;
            loop {
                let created = client.call(7, &create_topics(vec![new_topic(&name(round), 3, &[])]));
                assert_eq!(error(created.topics[0].error_code), None);
                if done.load(Ordering::Relaxed) {
                    return name(round);
                }
                assert_eq!(delete(&mut client, &name(round)), None);
                round += 1;
            }
        };
        let kept: BTreeSet<_> = std::thread::scope(|scope| {
            let start = |worker| {
                let client = cluster.client(others[worker % 2]);
                scope.spawn(move || churn(worker, client))
            };
            let workers: Vec<_> = (0..8).map(start).collect();
            let mut watcher = cluster.client(others[0]);
            let is_late = |name: &String| !name.ends_with("-0");
            eventually("changes are under way", || {
                all_topics(&mut watcher).iter().any(is_late).then_some(())
            });
            cluster.kill(leader);
            done.store(true, Ordering::Relaxed);
            workers.into_iter().map(|worker| worker.join().unwrap()).collect()
        });
        cluster.restart(&[leader]);
        for id in cluster.ids() {
            assert_eq!(all_topics(&mut cluster.client(id)), kept);
        }
    }

    #[test]
    fn a_node_that_missed_a_delete_and_recreate_serves_only_the_new_topic() {
        let mut cluster = Cluster::start(3, &[]);
        let old = cluster.create(new_topic("orders", 3, &[]));
        for partition in 0..3 {
            cluster.leader(&old, partition).produce(&old, partition, batch(&[b"old", b"old"]));
        }
        cluster.kill(3);
        assert_eq!(delete(&mut cluster.any(), "orders"), None);
        let new = cluster.create(new_topic("orders", 3, &[]));
        for partition in 0..3 {
            assert_eq!(
                cluster.leader(&new, partition).produce(&new, partition, batch(&[b"new"])).base_offset,
                0
            );
        }
        let described = cluster.any().call(12, &metadata(&[&new.name]));
        assert_eq!(cluster.any().call(0, &DescribeClusterRequest::default()).brokers.len(), 2);
        let partitions = &described.topics[0].partitions;
        assert!(partitions.iter().all(|p| p.replica_nodes.len() == 3 && p.offline_replicas == [3]));
        let preferring_it = partitions.iter().find(|p| p.replica_nodes[0] == 3).unwrap().partition_index;

        assert_eq!(first_client(&mut cluster, 3).describe(&new.name).topic_id, new.id);
        eventually("node 3 leads again", || (cluster.leader_id(&new, preferring_it) == 3).then_some(()));
        assert_eq!(cluster.client(3).end(&new, preferring_it), 1);
    }

    #[test]
    fn without_a_control_majority_a_restarted_node_serves_its_own_partitions() {
        let mut cluster = Cluster::start(3, &[]);
        let topic = cluster.create(new_topic("single", 3, &[]).with_replication_factor(1));
        let partition = (0..3).find(|partition| cluster.leader_id(&topic, *partition) == 1).unwrap();
        cluster.signal(1, rustix::process::Signal::TERM);
        assert!(cluster.await_exit(1).success());
        cluster.kill(2);
        cluster.kill(3);

        assert_eq!(first_client(&mut cluster, 1).describe(&topic.name).topic_id, topic.id);
        let answer = cluster.leader(&topic, partition).produce(&topic, partition, batch(&[b"alone"]));
        assert_eq!((error(answer.error_code), answer.base_offset), (None, 0));
        let creation = create_topics(vec![new_topic("more", 1, &[])]).with_timeout_ms(100);
        assert_eq!(error(cluster.any().call(7, &creation).topics[0].error_code), Some(Code::RequestTimedOut));
    }

    #[test]
    fn producer_ids_are_unique_across_nodes_and_restarts_and_need_no_leader() {
        let mut cluster = Cluster::start(3, &[]);
        let mut seen = BTreeSet::new();
        let mut take = |mut client: Client| {
            let answer = client.call(4, &InitProducerIdRequest::default().with_transactional_id(None));
            assert_eq!(error(answer.error_code), None);
            assert!(seen.insert(answer.producer_id));
        };
        for id in [1, 2, 3, 1] {
            take(cluster.client(id));
        }
        cluster.kill(1);
        cluster.restart(&[1]);
        take(cluster.client(1));
        cluster.kill(2);
        cluster.kill(3);
        take(cluster.client(1));
    }
}
