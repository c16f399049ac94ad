//! Incremental fetch sessions.

use kafka_protocol::messages::fetch_request::ForgottenTopic;

use super::*;

/// A client's side of a session.
pub(super) struct Session {
    pub client: Client,
    pub id: i32,
    pub epoch: i32,
}

impl Session {
    /// Opens a session on partitions `0..count` from offset 0, and returns the full answer with it.
    pub fn open(mut client: Client, topic: &Topic, count: i32) -> (Self, FetchResponse) {
        let response =
            client.call(NEWEST, &request(topic, (0..count).map(|index| at(index, 0))).with_session_epoch(0));
        (Self { client, id: response.session_id, epoch: 0 }, response)
    }

    pub fn send(&mut self, changes: FetchRequest) {
        self.epoch += 1;
        self.client.send(NEWEST, &changes.with_session_id(self.id).with_session_epoch(self.epoch));
    }

    pub fn receive(&mut self) -> FetchResponse {
        self.client.receive::<FetchRequest>()
    }

    pub fn call(&mut self, changes: FetchRequest) -> FetchResponse {
        self.send(changes);
        self.receive()
    }
}

pub(super) fn unchanged() -> FetchRequest {
    FetchRequest::default()
}

fn forgetting(topic: &Topic, partitions: &[i32]) -> FetchRequest {
    let forgotten = ForgottenTopic::default().with_topic_id(topic.id).with_partitions(partitions.to_vec());
    unchanged().with_forgotten_topics_data(vec![forgotten])
}

#[test]
fn answer_names_only_what_has_changed() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = topic_on_one_node(&cluster, 20);
    let (mut session, full) = Session::open(cluster.leader(&topic, 0), &topic, 20);
    assert_eq!(partitions(full).len(), 20);
    assert_eq!(contents(session.call(unchanged())), []);

    session.send(waiting(unchanged(), 1));
    write(&mut producer, &topic, 7, batch(&[b"a"]));
    let response = session.receive();
    assert_eq!((response.session_id, contents(response)), (session.id, vec![(7, vec![0])]));
    // Only the client moves its offset.
    assert_eq!(contents(session.call(unchanged())), [(7, vec![0])]);
    assert_eq!(contents(session.call(request(&topic, [at(7, 1)]))), []);

    write(&mut producer, &topic, 7, batch(&[b"b"]));
    assert_eq!(contents(session.call(unchanged())), [(7, vec![1])]);
}

#[test]
fn partitions_come_and_go() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = topic_on_one_node(&cluster, 3);
    let (mut session, _) = Session::open(cluster.leader(&topic, 0), &topic, 2);
    assert_eq!(contents(session.call(forgetting(&topic, &[1, 9]))), []);
    write(&mut producer, &topic, 1, batch(&[b"a"]));
    assert_eq!(contents(session.call(request(&topic, [at(2, 0)]))), [(2, vec![])]);
    assert_eq!(contents(session.call(request(&topic, [at(1, 0)]))), [(1, vec![0])]);

    let last = session.call(waiting(forgetting(&topic, &[0, 1, 2]), 1));
    assert_eq!((last.session_id, contents(last)), (0, vec![]));
    assert_eq!(error(session.call(unchanged()).error_code), Some(Code::FetchSessionIdNotFound));
}

#[test]
fn partitions_take_turns() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = topic_on_one_node(&cluster, 3);
    let (mut session, _) = Session::open(cluster.leader(&topic, 0), &topic, 3);
    for partition in [0, 1, 2].repeat(3) {
        write(&mut producer, &topic, partition, batch_of(1000));
    }
    let (mut changes, mut turns) = (unchanged(), Vec::new());
    for _ in 0..9 {
        let found = contents(session.call(changes.with_max_bytes(1000)));
        let (partition, bases) = found.into_iter().find(|(_, bases)| !bases.is_empty()).unwrap();
        changes = request(&topic, [at(partition, bases[0] + 1)]);
        turns.push(partition);
    }
    assert_eq!(turns, [0, 1, 2].repeat(3));
}

#[test]
fn error_is_repeated_until_it_is_cured() {
    let cluster = Cluster::shared();
    let (topic, client) = topic_on_one_node(&cluster, 2);
    let (mut session, _) = Session::open(client, &topic, 2);
    for changes in [request(&topic, [at(1, 5)]), unchanged()] {
        assert_eq!(error(only(session.call(changes)).error_code), Some(Code::OffsetOutOfRange));
    }
    assert_eq!(contents(session.call(request(&topic, [at(1, 0)]))), [(1, vec![])]);
    assert_eq!(contents(session.call(unchanged())), []);
}

#[test]
fn request_out_of_step_is_refused_and_leaves_the_session_intact() {
    let cluster = Cluster::shared();
    let (topic, client) = topic_on_one_node(&cluster, 1);
    let (mut session, _) = Session::open(client, &topic, 1);
    for (version, id, epoch, expected) in [
        (NEWEST, session.id, 2, Code::InvalidFetchSessionEpoch),
        (NEWEST, session.id ^ 1, 1, Code::FetchSessionIdNotFound),
        (12, session.id, 1, Code::FetchSessionTopicIdError),
    ] {
        let response =
            session.client.call(version, &unchanged().with_session_id(id).with_session_epoch(epoch));
        assert_eq!(
            (error(response.error_code), response.session_id, response.responses.len()),
            (Some(expected), 0, 0)
        );
    }
    assert_eq!(contents(session.call(unchanged())), []);
}

#[test]
fn full_request_ends_the_session_that_it_names() {
    let cluster = Cluster::shared();
    let (topic, _) = topic_on_one_node(&cluster, 1);
    for (epoch, starts_another) in [(-1, false), (0, true)] {
        let (mut session, _) = Session::open(cluster.leader(&topic, 0), &topic, 1);
        let full = request(&topic, [at(0, 0)]).with_session_id(session.id).with_session_epoch(epoch);
        let response = session.client.call(NEWEST, &full);
        assert_eq!((response.session_id != 0, contents(response)), (starts_another, vec![(0, vec![])]));
        assert_eq!(error(session.call(unchanged()).error_code), Some(Code::FetchSessionIdNotFound));
    }
}

#[test]
fn pipelined_requests_are_served_in_order() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = topic_on_one_node(&cluster, 1);
    let (mut session, _) = Session::open(cluster.leader(&topic, 0), &topic, 1);
    for offset in 0..3 {
        session.send(waiting(request(&topic, [at(0, offset)]), 1));
    }
    for offset in 0..3 {
        write(&mut producer, &topic, 0, batch(&[b"a"]));
        assert_eq!(contents(session.receive()), [(0, vec![offset])]);
    }
}

#[test]
fn session_works_by_topic_name_in_older_versions() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 2);
    write(&mut client, &topic, 1, batch(&[b"a"]));
    for version in 7..=12 {
        let id =
            client.call(version, &request(&topic, [at(0, 0), at(1, 0)]).with_session_epoch(0)).session_id;
        let response = client.call(version, &unchanged().with_session_id(id).with_session_epoch(1));
        assert_eq!(response.responses[0].topic, topic.name);
        assert_eq!(contents(response), [(1, vec![0])]);
    }
}
