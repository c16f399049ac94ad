//! Fetching from a follower in the consumer's rack. Kafka does so only with `replica.selector.class` set.

mod own {
    use kafka_protocol::messages::FetchRequest;

    use crate::support::*;

    #[test]
    fn leader_refers_a_consumer_to_a_live_follower_in_its_rack() {
        let mut cluster = Cluster::start_with(3, |id| vec![format!("broker.rack=r{id}")]);
        let topic = cluster.create_on(&[1, 2, 3]);
        cluster.append(&topic, 0, batch(&[b"v"]));
        let from = |rack: &'static str, offset| fetch_from(&topic, 0, offset).with_rack_id(rack.into());
        // Waits until the node names this replica, and says whether records came with that.
        let await_referral = |cluster: &Cluster, node, version, request: &FetchRequest, expected| {
            eventually("the node answers as expected", || {
                let answer = cluster.client(node).call(version, request).responses.pop()?.partitions.pop()?;
                let is_expected = answer.error_code == 0 && answer.preferred_read_replica.0 == expected;
                (is_expected && answer.high_watermark == 1).then(|| !answer.records.unwrap().is_empty())
            })
        };
        for version in [11, 12, 18] {
            assert!(!await_referral(&cluster, 1, version, &from("r2", 0), 2));
            assert!(await_referral(&cluster, 2, version, &from("r2", 0), -1));
        }
        for rack in ["", "r1", "elsewhere"] {
            assert!(await_referral(&cluster, 1, 12, &from(rack, 0), -1));
        }
        assert!(!await_referral(&cluster, 1, 12, &from("r3", 1), 3));

        cluster.kill(3);
        assert!(await_referral(&cluster, 1, 12, &from("r3", 0), -1));
    }
}
