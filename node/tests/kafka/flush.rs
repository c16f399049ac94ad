//! The flush policy. With its followers frozen a leader can commit nothing, so any write that it
//! acknowledges then was acknowledged before a majority had synced it.

mod own {
    use rustix::process::Signal;

    use crate::support::*;

    fn freeze(cluster: &Cluster, node: i32) {
        cluster.signal(node, Signal::STOP);
        let tasks = format!("/proc/{}/task", cluster.pid(node).as_raw_pid());
        let is_stopped = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("stat")).map_or(true, |stat| stat.contains(") T "))
        };
        eventually("the node has stopped", || {
            std::fs::read_dir(&tasks).unwrap().flatten().all(is_stopped).then_some(())
        });
    }

    /// The errors of one-record writes with the given `acks`, sent together to a leader whose followers are
    /// frozen.
    fn write_without_followers(configs: &[(&'static str, &'static str)], acks: &[i16]) -> Vec<Option<Code>> {
        let cluster = Cluster::start(3, &[]);
        eventually("the writes reach the leader within its lease", || {
            let topic = cluster.create_topic(1, configs);
            let leader = cluster.leader_id(&topic, 0);
            let followers = || cluster.ids().into_iter().filter(|&node| node != leader);
            let mut client = cluster.client(leader);
            let write = |&acks| {
                client.prepare(12, &produce(&topic, acks, [(0, batch(&[b"v"]))]).with_timeout_ms(200))
            };
            let frames: Vec<_> = acks.iter().flat_map(write).collect();

            followers().for_each(|node| freeze(&cluster, node));
            client.write(&frames);
            let errors: Vec<_> = acks.iter().map(|_| error(client.produced().error_code)).collect();
            followers().for_each(|node| cluster.signal(node, Signal::CONT));
            (errors[0] != Some(Code::NotLeaderOrFollower)).then_some(errors)
        })
    }

    #[test]
    fn by_default_acks_1_waits_for_a_majority_and_an_unknown_outcome_is_a_timeout() {
        assert_eq!(write_without_followers(&[], &[1]), [Some(Code::RequestTimedOut)]);
    }

    #[test]
    fn flush_messages_bounds_what_is_acknowledged_early() {
        let errors = write_without_followers(&[("flush.messages", "3")], &[1, 1, 1, 1]);
        assert_eq!(errors[..3], [None; 3]);
        assert!(errors[3].is_some());
    }

    #[test]
    fn flush_ms_relaxes_acks_1_but_not_acks_all() {
        let errors = write_without_followers(&[("flush.ms", "60000")], &[1, -1]);
        assert_eq!(errors[0], None);
        assert!(errors[1].is_some());
    }
}
