//! Produce: versions, codecs and the checks on a batch.

use std::io::Write;

use bytes::Bytes;
use loglane_records::{Batch, BatchBuilder, HEADER_BYTES, batches};
use uuid::Uuid;

use crate::support::*;

/// Places in a batch's header.
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const ATTRIBUTES_LOW: usize = 22;
const MAX_TIMESTAMP: usize = 35;
const RECORD_COUNT: usize = 57;

/// The batch after `edit`, with its length and checksum made right again.
fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.to_vec();
    edit(&mut bytes);
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &bytes[21..]) as u32;
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

fn compressed(batch: &[u8], codec: u8, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Bytes {
    edited(batch, |bytes| {
        let records = bytes.split_off(HEADER_BYTES);
        bytes[ATTRIBUTES_LOW] |= codec;
        bytes.extend(compress(&records));
    })
}

fn zstd_batch(batch: &[u8]) -> Bytes {
    compressed(batch, 4, |records| zstd::bulk::compress(records, 1).unwrap())
}

fn timed(timestamps: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new();
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(b"v"));
    }
    builder.finish().into_bytes()
}

#[test]
fn every_version_and_kind_of_acks_appends() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.leader(&topic, 0);
    let mut end = 0;
    for (version, acks) in (3..=13).flat_map(|version| [(version, 1), (version, -1)]) {
        let response = client.call(version, &produce(&topic, acks, [(0, batch(&[b"a", b"b"]))]));
        let [answered] = &response.responses[..] else { panic!("{response:?}") };
        assert!(if version >= 13 { answered.topic_id == topic.id } else { answered.name == topic.name });
        let answer = &answered.partition_responses[0];
        assert_eq!(
            (error(answer.error_code), answer.base_offset, answer.log_append_time_ms),
            (None, end, -1)
        );
        assert_eq!(answer.log_start_offset, if version >= 5 { 0 } else { -1 });
        end += 2;
    }
    assert_eq!(client.end(&topic, 0), end);
}

#[test]
fn one_request_writes_to_many_partitions_of_several_topics() {
    let cluster = Cluster::shared();
    let node = cluster.ids()[0];
    let on_one_node = |partitions| {
        let assignments = (0..partitions).map(|partition| crate::topics::assigned(partition, &[node]));
        cluster.create(new_topic(&unique("wide"), -1, &[]).with_assignments(assignments.collect()))
    };
    let (wide, narrow) = (on_one_node(150), on_one_node(1));
    let unknown = Topic { name: topic_name(&unique("none")), id: Uuid::new_v4() };
    let mut request = produce(&wide, -1, (0..150).rev().map(|partition| (partition, batch(&[b"v"]))));
    request.topic_data.extend(produce(&unknown, -1, [(0, batch(&[b"v"]))]).topic_data);
    request
        .topic_data
        .extend(produce(&narrow, -1, [(0, batch(&[b"a", b"b"])), (1, batch(&[b"v"]))]).topic_data);

    let mut client = cluster.client(node);
    for round in 0..2 {
        let response = client.call(12, &request);
        let answers = |topic: &Topic| {
            let answered = response.responses.iter().find(|answered| answered.name == topic.name).unwrap();
            let mut answers: Vec<_> =
                answered.partition_responses.iter().map(|p| (p.index, p.base_offset)).collect();
            answers.sort_unstable();
            answers
        };
        assert_eq!(answers(&wide), (0..150).map(|partition| (partition, round)).collect::<Vec<_>>());
        assert_eq!(answers(&unknown), [(0, -1)]);
        assert_eq!(answers(&narrow), [(0, 2 * round), (1, -1)]);
    }
}

#[test]
fn request_that_cannot_be_placed_says_why() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let unknown = Topic { name: topic_name(&unique("none")), id: Uuid::new_v4() };
    let mut client = cluster.leader(&topic, 0);
    let plain = batch(&[b"v"]);
    for (version, topic, acks, partition, records, expected) in [
        (12, &unknown, 1, 0, plain.clone(), Code::UnknownTopicOrPartition),
        (13, &unknown, 1, 0, plain.clone(), Code::UnknownTopicId),
        (12, &topic, 1, 1, plain.clone(), Code::UnknownTopicOrPartition),
        (12, &topic, 1, -1, plain.clone(), Code::UnknownTopicOrPartition),
        (12, &topic, 2, 0, plain.clone(), Code::InvalidRequiredAcks),
        (6, &topic, 1, 0, zstd_batch(&plain), Code::UnsupportedCompressionType),
    ] {
        client.send(version, &produce(topic, acks, [(partition, records)]));
        let answer = client.produced();
        assert_eq!((error(answer.error_code), answer.base_offset), (Some(expected), -1));
    }
    assert_eq!(client.end(&topic, 0), 0);
}

#[test]
fn acks_1_ignores_the_timeout() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.leader(&topic, 0);
    client.send(12, &produce(&topic, 1, [(0, batch(&[b"v"]))]).with_timeout_ms(0));
    assert_eq!(error(client.produced().error_code), None);
}

#[test]
fn every_codec_is_stored_as_it_came() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let plain = batch(&[&[1; 3000], &[2; 3000]]);
    let snappy = |records: &[u8]| snap::raw::Encoder::new().compress_vec(records).unwrap();
    let sent = [
        compressed(&plain, 1, |records| {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(records).and_then(|()| gzip.finish()).unwrap()
        }),
        compressed(&plain, 2, snappy),
        compressed(&plain, 2, |records| {
            let blocks = records.chunks(1000).map(snappy);
            let blocks = blocks.flat_map(|block| [&(block.len() as u32).to_be_bytes()[..], &block].concat());
            b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied().chain(blocks).collect()
        }),
        compressed(&plain, 3, |records| {
            let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
            lz4.write_all(records).unwrap();
            lz4.finish().unwrap()
        }),
        zstd_batch(&plain),
        // A streaming encoder does not know the content size.
        compressed(&plain, 4, |records| zstd::stream::encode_all(records, 1).unwrap()),
    ];
    let mut client = cluster.leader(&topic, 0);
    for (at, records) in sent.iter().enumerate() {
        let answer = client.produce(&topic, 0, records.clone());
        assert_eq!((error(answer.error_code), answer.base_offset), (None, 2 * at as i64), "batch {at}");
    }
    let stored = client.read(&topic, 0, 0);
    let stored: Vec<_> = batches(&stored).map(|batch| &batch.unwrap().bytes()[MAGIC..]).collect();
    assert_eq!(stored, sent.iter().map(|batch| &batch[MAGIC..]).collect::<Vec<_>>());
}

#[test]
fn leader_epoch_and_max_timestamp_are_worked_out_by_the_broker() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.leader(&topic, 0);
    let records = edited(&timed(&[1000, 3000, 2000]), |bytes| {
        bytes[LEADER_EPOCH..][..4].copy_from_slice(&777_i32.to_be_bytes());
        bytes[MAX_TIMESTAMP..][..8].copy_from_slice(&(-1_i64).to_be_bytes());
    });
    assert_eq!(client.produce(&topic, 0, records).base_offset, 0);

    let stored = client.read(&topic, 0, 0);
    let stored = Batch::parse(&stored).unwrap();
    assert!((0..=client.describe(&topic.name).partitions[0].leader_epoch).contains(&stored.leader_epoch().0));
    assert_eq!(stored.max_timestamp(), 3000);
    assert!(stored.crc_matches());
}

#[test]
fn log_append_time_is_stored_and_answered() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[("message.timestamp.type", "LogAppendTime")]);
    let mut client = cluster.leader(&topic, 0);
    let before = now_ms();
    let answered = client.produce(&topic, 0, timed(&[1000])).log_append_time_ms;
    assert!((before..=now_ms()).contains(&answered));
    assert_eq!(Batch::parse(&client.read(&topic, 0, 0)).unwrap().max_timestamp(), answered);
}

#[test]
fn timestamps_from_the_future_are_reported_with_their_records() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.leader(&topic, 0);
    for version in [7, 8, 9] {
        client.send(
            version,
            &produce(&topic, 1, [(0, timed(&[now_ms(), now_ms() + 7_200_000, now_ms(), i64::MAX / 2]))]),
        );
        let answer = client.produced();
        assert_eq!(error(answer.error_code), Some(Code::InvalidTimestamp));
        let at_fault: Vec<_> = answer.record_errors.iter().map(|record| record.batch_index).collect();
        assert_eq!((at_fault == [1, 3], answer.error_message.is_some()), (version >= 8, version >= 8));
    }
}

/// Sends each bad batch beside a good one for another partition, all on one connection.
fn assert_fail_alone(cases: Vec<(&str, Option<Bytes>, Code)>) {
    let cluster = Cluster::shared();
    let node = cluster.ids()[0];
    let assignments = vec![crate::topics::assigned(0, &[node]), crate::topics::assigned(1, &[node])];
    let topic = cluster.create(new_topic(&unique("bad"), -1, &[]).with_assignments(assignments));
    let mut client = cluster.client(node);
    for (round, (what, records, expected)) in cases.into_iter().enumerate() {
        let mut request = produce(&topic, -1, [(0, Bytes::new()), (1, batch(&[b"good"]))]);
        request.topic_data[0].partition_data[0].records = records;
        let answers = client.call(12, &request).responses.remove(0).partition_responses;
        let mut answers: Vec<_> =
            answers.iter().map(|p| (p.index, error(p.error_code), p.base_offset)).collect();
        answers.sort_unstable_by_key(|answer| answer.0);
        assert_eq!(answers, [(0, Some(expected), -1), (1, None, round as i64)], "{what}");
    }
    assert_eq!(client.end(&topic, 0), 0);
}

#[test]
fn bad_batch_fails_only_its_partition() {
    let good = batch(&[b"a", b"b"]);
    let mut flipped = good.to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    assert_fail_alone(vec![
        ("a bad checksum", Some(flipped.into()), Code::CorruptMessage),
        ("too large", Some(batch(&[&vec![0; 1 << 20]])), Code::MessageTooLarge),
        ("no batch", Some(Bytes::new()), Code::InvalidRecord),
        ("half a batch", Some(good.slice(..good.len() - 3)), Code::InvalidRecord),
        ("two batches", Some(good.repeat(2).into()), Code::InvalidRecord),
        ("an old format", Some(edited(&good, |bytes| bytes[MAGIC] = 1)), Code::InvalidRecord),
        ("a wrong count", Some(edited(&good, |bytes| bytes[RECORD_COUNT] = 0x7f)), Code::InvalidRecord),
        ("a control batch", Some(edited(&good, |bytes| bytes[ATTRIBUTES_LOW] |= 0x20)), Code::InvalidRecord),
    ]);
}

#[test]
fn min_insync_replicas_above_the_replication_factor_means_all_replicas() {
    let cluster = Cluster::shared();
    let topic = cluster
        .create(new_topic(&unique("one"), 1, &[("min.insync.replicas", "2")]).with_replication_factor(1));
    assert_eq!(error(cluster.leader(&topic, 0).produce(&topic, 0, batch(&[b"v"])).error_code), None);
}

#[test]
fn clients_cannot_write_to_the_offsets_topic() {
    let cluster = Cluster::shared();
    let name = topic_name("__consumer_offsets");
    let described = eventually("the topic exists", || {
        let request = metadata(&[&name]).with_allow_auto_topic_creation(true);
        cluster.any().call(12, &request).topics.pop().filter(|topic| topic.error_code == 0)
    });
    assert!(described.is_internal);
    let topic = Topic { name, id: described.topic_id };
    let answer = cluster.leader(&topic, 0).produce(&topic, 0, batch(&[b"v"]));
    assert_eq!(error(answer.error_code), Some(Code::InvalidTopicException));
}

mod own {
    use super::*;

    #[test]
    fn acks_all_is_refused_while_fewer_than_min_insync_replicas_are_in_sync() {
        let mut cluster = Cluster::start(3, &[]);
        let topic = cluster.create_topic(1, &[("min.insync.replicas", "3")]);
        let await_answer = |cluster: &Cluster, acks, expected: Option<Code>| {
            eventually("the leader gives the expected answer", || {
                let request = produce(&topic, acks, [(0, batch(&[b"v"]))]).with_timeout_ms(1000);
                let answer = cluster.leader(&topic, 0).call(12, &request);
                (error(answer.responses[0].partition_responses[0].error_code) == expected).then_some(())
            });
        };
        await_answer(&cluster, -1, None);
        cluster.kill(cluster.leader_id(&topic, 0) % 3 + 1);
        await_answer(&cluster, -1, Some(Code::NotEnoughReplicas));
        await_answer(&cluster, 1, None);
    }

    #[test]
    fn batches_that_kafka_mishandles_fail_only_their_partition() {
        let good = batch(&[b"a", b"b"]);
        // After its length, attributes and timestamp delta, the first record says that it is the second.
        let misnumbered = edited(&good, |bytes| bytes[HEADER_BYTES + 3] = 2);
        assert_fail_alone(vec![
            ("null records", None, Code::InvalidRecord),
            ("offset deltas that do not count from 0", Some(misnumbered), Code::InvalidRecord),
            ("a compression bomb", Some(zstd_batch(&batch(&[&vec![0; 70 << 20]]))), Code::MessageTooLarge),
            (
                "an unknown codec",
                Some(compressed(&good, 7, <[u8]>::to_vec)),
                Code::UnsupportedCompressionType,
            ),
        ]);
    }

    #[test]
    fn node_that_does_not_lead_names_the_leader_from_version_10() {
        let cluster = Cluster::start(3, &[]);
        let topic = cluster.create_topic(1, &[]);
        let partition = cluster.any().describe(&topic.name).partitions.remove(0);
        let leader = partition.leader_id;
        let mut client = cluster.client(leader.0 % 3 + 1);
        for version in 3..=13 {
            let response = client.call(version, &produce(&topic, -1, [(0, batch(&[b"v"]))]));
            let answer = &response.responses[0].partition_responses[0];
            assert_eq!((error(answer.error_code), answer.base_offset), (Some(Code::NotLeaderOrFollower), -1));
            if version >= 10 {
                let hint = &answer.current_leader;
                assert_eq!((hint.leader_id, hint.leader_epoch), (leader, partition.leader_epoch));
                let [endpoint] = &response.node_endpoints[..] else { panic!("{response:?}") };
                let address = format!("{}:{}", endpoint.host, endpoint.port);
                assert_eq!((endpoint.node_id, address), (leader, cluster.address(leader.0).to_string()));
            }
        }
    }
}
