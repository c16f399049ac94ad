//! `produce` and `consume`.

use std::io::{BufRead, BufReader};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::transactor::{Protocol, Transactor};
use crate::*;

#[test]
fn a_pipe_gets_back_exactly_what_went_in() {
    let shell = Shell(Cluster::start(3, &[]));
    let (topic, lines) = (unique("t"), [numbers(0..50_000).as_bytes(), b"\x1b[2J\xff\r\n\n"].concat());
    shell.feed(&format!("produce {topic} --exact -z ZSTD"), &lines);
    assert!(shell.feed(&format!("consume {topic} --exit"), "") == lines);
}

#[test]
fn only_committed_records_are_printed_and_an_open_transaction_is_the_end() {
    let shell = Shell::new();
    let (cluster, topic) = (&shell.0, shell.0.create_topic(1, &[]));
    let mut producer = Transactor::start(cluster, Protocol::New);
    producer.send(cluster, &topic, 0, &[b"committed"]);
    producer.commit(cluster);
    producer.send(cluster, &topic, 0, &[b"aborted"]);
    producer.abort(cluster);
    let open = producer.send(cluster, &topic, 0, &[b"open"]);

    let name = topic.name.as_str();
    assert_eq!(shell.run(&format!("consume {name} --exit --read-uncommitted")), "committed\naborted\nopen\n");
    assert_eq!(shell.run(&format!("consume {name} --exit --group g")), "committed\n");
    assert_eq!(shell.json("group describe g")["partitions"][0]["committed_offset"], open);
}

#[test]
fn exit_finds_the_end_of_partitions_that_have_nothing_to_print() {
    let shell = Shell::new();
    let (cluster, topic) = (&shell.0, shell.0.create_topic(3, &[]));
    let mut producer = Transactor::start(cluster, Protocol::New);
    producer.send(cluster, &topic, 0, &[b"aborted"]);
    producer.send(cluster, &topic, 2, &[b"aborted"]);
    producer.abort(cluster);
    producer.send(cluster, &topic, 1, &[b"committed"]);
    producer.commit(cluster);

    assert_eq!(shell.run(&format!("consume {} --exit", topic.name.as_str())), "committed\n");
}

#[test]
fn exit_waits_for_partitions_whose_start_is_found_later() {
    let (shell, topic) = (Shell::new(), unique("t"));
    shell.run(&format!("topic create {topic} --partitions 3"));
    for (group, chosen) in [("member", ""), ("chooser", " --partition 0,1,2")] {
        shell.feed(&format!("produce {topic} --partition 0"), "a\n");
        shell.run(&format!("consume {topic} --exit --group {group} --partition 0"));
        shell.feed(&format!("produce {topic} --partition 2"), format!("{group}\n"));
        let printed = shell.run(&format!("consume {topic} --exit --group {group}{chosen}"));
        assert_eq!(printed.lines().last(), Some(group));
    }
}

#[test]
fn keys_and_headers_survive_formats_and_json() {
    let shell = Shell::new();
    let (topic, copy) = (shell.topic(""), shell.topic(""));
    shell.feed(
        &format!("produce {topic} -K: -H from=test --tombstones"),
        b"\xef\xbb\xbfa:1:2\r\n\r\nb:\r\nc:\xff",
    );
    assert_eq!(
        shell.run(&format!(r"consume {topic} -e -f %o|%k|%V|%v{{hex}}|%h\n")),
        "0|a|3|313a32|from=test\n1|b|-1||from=test\n2|c|1|ff|from=test\n"
    );

    let lines = shell.run(&format!("consume {topic} -e -o JSON"));
    let last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    assert_eq!(
        (&last["value_base64"], &last["headers"]),
        (&json!("/w=="), &json!([{"key": "from", "value": "test"}]))
    );
    shell.feed(&format!("produce {copy} --json"), &lines);
    assert_eq!(shell.run(&format!("consume {copy} -e -o json")), lines.replace(&topic, &copy));
}

#[test]
fn ranges_are_by_offset_time_or_count() {
    let shell = Shell::new();
    let topic = shell.topic("");
    let lines: String = (0..10).map(|day| format!("2020-01-1{day}T00:00:00Z,{day}\n")).collect();
    shell.run(&format!("topic alter {topic} --config retention.ms=-1"));
    shell.feed(&format!(r"produce {topic} -f %d,%v\n"), lines);
    for (options, expected) in [
        ("--from 3 --to 6", 3..6),
        ("--from 2020-01-12T00:00:00Z --to 2020-01-14T12:00:00Z", 2..5),
        ("--last 3 --exit", 7..10),
        ("--from Earliest --count 2", 0..2),
        ("--from 99 --exit", 0..0),
        ("--from 1h --idle 10ms", 0..0),
    ] {
        assert_eq!(shell.run(&format!("consume {topic} {options}")), numbers(expected), "{options}");
    }
}

#[test]
fn a_group_goes_on_after_the_last_record_that_was_printed() {
    let shell = Shell::new();
    let consume = format!("consume {} --group {}", shell.topic(numbers(0..100)), unique("g"));
    assert_eq!(shell.run(&format!("{consume} --from 5 --count 10")), numbers(5..15));
    assert_eq!(shell.run(&format!("{consume} --to 20")), numbers(15..20));

    let mut following = shell.start(&consume);
    following.await_output("99\n");
    kill_process(Pid::from_child(&following.child), Signal::TERM).unwrap();
    assert_eq!(following.succeed(), numbers(20..100).as_bytes());
    assert_eq!(shell.run(&format!("{consume} --exit")), "");
}

#[test]
fn a_closed_pipe_ends_it_quietly_whether_or_not_there_is_more_to_print() {
    let shell = Shell::new();
    for count in [1, 50_000] {
        let mut command = shell.loglane(&format!("consume {}", shell.topic(numbers(0..count))));
        let mut running = Running::with(&mut command, Stdio::null(), Some(Stdio::piped()));
        assert_eq!(
            BufReader::new(running.child.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
            "0"
        );
        running.succeed();
        assert_eq!(running.stderr(), "");
    }
}

#[test]
fn a_bad_line_is_named_and_those_before_it_are_written() {
    let shell = Shell::new();
    let topic = shell.topic("");
    assert_says(
        &shell.refusal(&format!("produce {topic} -K,"), "a,1\n\nb 2\nc,3\n", 1),
        &["line 3", "written: 1"],
    );
    let large = format!("small\n{}\n", "x".repeat(2 << 20));
    assert_says(&shell.refusal(&format!("produce {topic}"), &large, 1), &["line 2", "max.message.bytes"]);
    assert_eq!(shell.run(&format!("consume {topic} -e")), "1\nsmall\n");
}
