//! Where Loglane is stricter than Apache Kafka, and stories that stop nodes.

use rustix::process::Signal;

use super::offsets::{EARLIEST, LATEST, epoch_end, list};
use super::sessions::{Session, unchanged};
use super::*;

/// Writes `count` batches of about a megabyte, each filled with its offset.
fn write_megabytes(client: &mut Client, topic: &Topic, count: u8) {
    (0..count).for_each(|offset| write(client, topic, 0, batch(&[&vec![offset; 1_000_000]])));
}

/// Reads all of partition 0, checking each batch's CRC and place. Returns how many bytes that was.
fn read_megabytes(client: &mut Client, topic: &Topic, count: u8) -> u64 {
    let (mut next, mut bytes) = (0, 0);
    while next < count.into() {
        let found = only(client.call(NEWEST, &fetch_from(topic, 0, next)));
        for base in bases(&found) {
            assert_eq!(base, next);
            next += 1;
        }
        bytes += found.records.unwrap().len() as u64;
    }
    bytes
}

/// Apache Kafka's first epoch is 0, so there a new topic has no older one.
#[test]
fn older_leader_epoch_is_fenced_and_told_the_leader_from_version_16_on() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    let (leader, epoch) = (cluster.leader_id(&topic, 0), leader_epoch(&cluster, &topic));
    let stale = request(&topic, [at(0, 0).with_current_leader_epoch(epoch - 1)]);
    for version in 9..=NEWEST {
        let response = client.call(version, &stale);
        let endpoints: Vec<_> =
            response.node_endpoints.iter().map(|node| (node.node_id.0, node.port)).collect();
        let fenced = only(response);
        let hint = (fenced.current_leader.leader_id.0, fenced.current_leader.leader_epoch);
        assert_eq!(error(fenced.error_code), Some(Code::FencedLeaderEpoch));
        if version < 16 {
            assert_eq!((hint, endpoints), ((-1, -1), vec![]));
        } else {
            assert_eq!(
                (hint, endpoints),
                ((leader, epoch), vec![(leader, cluster.address(leader).port().into())])
            );
        }
    }
}

#[test]
fn follower_never_says_out_of_range_but_names_the_leader() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let (leader, mut follower) =
        (cluster.leader_id(&topic, 0), cluster.client(follower_id(&cluster, &topic)));
    let mut fetch = |offset| only(follower.call(NEWEST, &request(&topic, [at(0, offset)])));
    eventually("the follower has the topic", || (fetch(0).error_code == 0).then_some(()));
    let beyond = fetch(1);
    assert_eq!(
        (error(beyond.error_code), beyond.current_leader.leader_id.0),
        (Some(Code::NotLeaderOrFollower), leader)
    );
}

#[test]
fn leader_without_its_majority_does_not_say_where_the_log_ends() {
    let cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, &[]);
    let (leader, epoch) = (cluster.leader_id(&topic, 0), leader_epoch(&cluster, &topic));
    let mut clients = [(); 3].map(|()| cluster.client(leader));
    write(&mut clients[0], &topic, 0, batch(&[b"a"]));
    for id in cluster.ids().into_iter().filter(|&id| id != leader) {
        cluster.signal(id, Signal::STOP);
        // A signal arrives some time after it is sent.
        let stopped = rustix::process::waitpid(Some(cluster.pid(id)), rustix::process::WaitOptions::UNTRACED);
        assert!(stopped.unwrap().unwrap().1.stopped());
    }
    // All three ask at once, while the leader's lease may still run.
    let [fetcher, lister, checker] = &mut clients;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let beyond = only(fetcher.call(NEWEST, &request(&topic, [at(0, 9)])));
            assert_eq!(error(beyond.error_code), Some(Code::NotLeaderOrFollower));
        });
        scope.spawn(|| {
            let listed = list(lister, 11, &topic, LATEST);
            assert!(
                matches!(listed, Err(Code::NotLeaderOrFollower | Code::OffsetNotAvailable)),
                "{listed:?}"
            );
        });
        assert_eq!(epoch_end(checker, 4, &topic, epoch, epoch), Err(Code::NotLeaderOrFollower));
    });
}

#[test]
fn idle_session_hears_of_a_failover_and_the_new_leader_knows_the_old_epoch() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, &[]);
    let (old_leader, old_epoch) = (cluster.leader_id(&topic, 0), leader_epoch(&cluster, &topic));
    write(&mut cluster.client(old_leader), &topic, 0, batch(&[b"a", b"b"]));
    let (mut session, _) = Session::open(cluster.client(follower_id(&cluster, &topic)), &topic, 1);
    let at_end = request(&topic, [at(0, 2).with_current_leader_epoch(old_epoch)]);
    eventually("the follower has the records", || {
        partitions(session.call(at_end.clone())).is_empty().then_some(())
    });

    session.send(waiting(unchanged(), 1));
    cluster.kill(old_leader);
    let fenced = only(session.receive());
    let (leader, epoch) = (fenced.current_leader.leader_id.0, fenced.current_leader.leader_epoch);
    assert_eq!(error(fenced.error_code), Some(Code::FencedLeaderEpoch));
    assert!(leader != old_leader && epoch > old_epoch, "{fenced:?}");

    let mut client = cluster.client(leader);
    assert_eq!(list(&mut client, 11, &topic, LATEST), Ok((2, -1, epoch)));
    write(&mut client, &topic, 0, batch(&[b"c"]));
    assert_eq!(list(&mut client, 11, &topic, EARLIEST), Ok((0, -1, old_epoch)));
    assert_eq!(epoch_end(&mut client, 4, &topic, epoch, old_epoch), Ok((old_epoch, 2)));
    assert_eq!(epoch_end(&mut client, 4, &topic, epoch, epoch), Ok((epoch, 3)));
}

#[test]
fn offset_acknowledged_before_its_commit_is_in_range() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[("flush.messages", "1000")]);
    let mut client = cluster.leader(&topic, 0);
    for end in 1..=50 {
        client.send(12, &produce(&topic, 1, [(0, batch(&[b"a"]))]));
        client.send(NEWEST, &request(&topic, [at(0, end)]));
        assert_eq!(client.produced().base_offset, end - 1);
        assert_eq!(only(client.receive::<FetchRequest>()).high_watermark, end);
    }
}

#[test]
fn broker_settings_bound_sessions_and_answers() {
    let cluster = Cluster::start(1, &["max.incremental.fetch.session.cache.slots=1", "fetch.max.bytes=2500"]);
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    (0..3).for_each(|_| write(&mut client, &topic, 0, batch_of(1000)));
    let (mut first, _) = Session::open(client, &topic, 1);
    let (second, answer) = Session::open(cluster.any(), &topic, 1);
    assert_eq!((second.id, contents(answer)), (0, vec![(0, vec![0, 1])]));
    assert_eq!(contents(first.call(unchanged())), [(0, vec![0, 1])]);
}

#[test]
fn long_poll_ends_with_its_session() {
    let cluster = Cluster::shared();
    let (topic, mut other) = topic_on_one_node(&cluster, 1);
    let (mut session, _) = Session::open(cluster.leader(&topic, 0), &topic, 1);
    session.send(waiting(unchanged(), 1));
    other.call(NEWEST, &unchanged().with_session_id(session.id).with_session_epoch(-1));
    assert_eq!(error(session.receive().error_code), Some(Code::FetchSessionIdNotFound));
}

#[test]
fn session_follows_a_name_to_a_recreated_topic() {
    let cluster = Cluster::start(1, &[]);
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    let id = client.call(12, &request(&topic, [at(0, 0)]).with_session_epoch(0)).session_id;
    delete(&cluster, &topic);
    let again = cluster.create(new_topic(&topic.name, 1, &[]));
    assert_eq!(contents(client.call(12, &unchanged().with_session_id(id).with_session_epoch(1))), []);
    client.send(12, &waiting(unchanged(), 1).with_session_id(id).with_session_epoch(2));
    write(&mut cluster.any(), &again, 0, batch(&[b"a"]));
    assert_eq!(bases(&only(client.receive::<FetchRequest>())), [0]);
}

#[test]
fn large_cold_fetch_reaches_the_socket_without_a_copy() {
    for backend in ["auto", "plain"] {
        let mut cluster = Cluster::start(1, &[&format!("io.backend={backend}")]);
        let (topic, mut client) = topic_on_one_node(&cluster, 1);
        write_megabytes(&mut client, &topic, 20);
        cluster.signal(1, Signal::TERM);
        cluster.await_exit(1);
        cluster.restart(&[1]);

        let mut client = cluster.leader(&topic, 0);
        let copied_before = cluster.counter(1, "read_bytes");
        let sent = || ["lent_bytes", "spliced_bytes", "sendfile_bytes"].map(|name| cluster.counter(1, name));
        // The last round is counted only after the client has its bytes.
        let counted = |bytes| {
            eventually("all bytes are counted", || Some(sent()).filter(|it| it.iter().sum::<u64>() >= bytes))
        };

        // The first reader's batches are read past the page cache, and the second one's come from it.
        let bytes = read_megabytes(&mut client, &topic, 20);
        assert_eq!(counted(bytes), [bytes, 0, 0]);
        read_megabytes(&mut client, &topic, 20);
        let splices = backend == "auto" && loglane_io::Backend::detect() == loglane_io::Backend::Uring;
        assert_eq!(counted(2 * bytes), if splices { [bytes, bytes, 0] } else { [bytes, 0, bytes] });
        assert_eq!(cluster.counter(1, "read_bytes"), copied_before);
    }
}

#[test]
fn consumers_that_never_read_do_not_stop_one_that_does() {
    let cluster = Cluster::start(1, &["memory.budget.bytes=67108864"]);
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    write_megabytes(&mut client, &topic, 24);
    let mut stalled: Vec<_> = (0..8).map(|_| cluster.any()).collect();
    for client in &mut stalled {
        for offset in 0..24 {
            client.send(NEWEST, &fetch_from(&topic, 0, offset));
        }
    }
    assert!(read_megabytes(&mut client, &topic, 24) > 24_000_000);
    write(&mut client, &topic, 0, batch(&[b"a"]));
}
