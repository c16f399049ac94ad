//! A node whose files were harmed while it was down heals itself from its peers.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::rig::*;
use crate::support::*;

const VICTIM: i32 = 3;

/// Gets the cluster, and the value of the newest record.
type Harm = fn(&Cluster, &str);

const HARMS: [(&str, Harm); 6] = [
    ("a flipped bit in an old record", |cluster, _| flip(cluster, "record 0")),
    ("a short old file", |cluster, _| {
        for (path, at) in find(cluster, VICTIM, "record 0") {
            open(&path).set_len(at).unwrap();
        }
    }),
    ("a missing old file", |cluster, _| {
        find(cluster, VICTIM, "record 1").into_iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
    }),
    ("a flipped bit in the newest record", flip),
    ("a missing newest segment", |cluster, newest| {
        find(cluster, VICTIM, newest).into_iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
    }),
    ("an index cut short", |cluster, _| {
        for file in files(cluster, VICTIM, "index").iter().map(|path| open(path)) {
            file.set_len(file.metadata().unwrap().len() / 2).unwrap();
        }
    }),
];

fn open(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn flip(cluster: &Cluster, text: &str) {
    let places = find(cluster, VICTIM, text);
    assert!(!places.is_empty(), "{text} is not on the disk");
    for (path, at) in places {
        open(&path).write_all_at(&[text.as_bytes()[0] ^ 1], at).unwrap();
    }
}

#[test]
fn node_heals_from_each_kind_of_harm_with_no_operator() {
    let mut cluster = eager_cluster(3, &[]);
    let (mut writer, mut written) = (Writer::new(&cluster, &[]), Vec::new());
    for (round, (name, harm)) in HARMS.into_iter().enumerate() {
        println!("{name}");
        let newest = format!("record {round}");
        written.push(pair("key", Some(&newest)));
        writer.write(&cluster, now_ms(), &written[round..]);
        await_replicas(&cluster, &writer.topic, 0, &written);
        // A replica serves a committed record before its own sync.
        eventually("the record is on the disk", || find(&cluster, VICTIM, &newest).pop());

        cluster.kill(VICTIM);
        harm(&cluster, &newest);
        cluster.restart(&[VICTIM]);
        await_replicas(&cluster, &writer.topic, 0, &written);
    }

    // It votes again, or the two that are left could not go on.
    eventually("it is in sync", || {
        (cluster.any().describe(&writer.topic.name).partitions[0].isr_nodes.len() == 3).then_some(())
    });
    cluster.kill(1);
    written.push(pair("key", Some("last")));
    writer.write(&cluster, now_ms(), &written[HARMS.len()..]);
    await_replicas(&cluster, &writer.topic, 0, &written);
}
