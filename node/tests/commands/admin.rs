//! `topic`, `group`, `cluster` and `completions`.

use serde_json::json;

use crate::*;

#[test]
fn a_topic_is_created_changed_trimmed_and_deleted() {
    let shell = Shell::new();
    let topic = shell.topic(numbers(0..10));
    assert_says(&shell.refusal(&format!("topic create {topic}"), "", 1), &["--if-not-exists"]);
    assert_eq!(shell.json(&format!("topic create {topic} --if-not-exists"))["partitions"], 1);
    assert_says(&shell.run("topic list"), &[&topic]);

    assert_eq!(
        shell.json(&format!("topic trim {topic} --before 7")),
        json!([{"partition": 0, "start_offset": 7}])
    );
    assert_eq!(shell.run(&format!("consume {topic} -e")), numbers(7..10));
    assert_says(
        &shell.run(&format!("topic alter {topic} --set Retention.MS=86400000")),
        &["retention.ms  86400000"],
    );
    shell.run(&format!("topic alter {topic} -p 2"));
    let described = shell.json(&format!("topic describe {topic}"));
    assert_eq!(
        (&described["topic"]["partitions"], &described["configs"][0]["name"]),
        (&json!(2), &json!("retention.ms"))
    );
    shell.refusal(&format!("topic alter {topic} -p 1"), "", 1);

    assert_says(&shell.refusal(&format!("consume {topic}x"), "", 1), &[&format!("Did you mean {topic}?")]);
    assert_eq!(shell.json(&format!("topic delete {topic}"))["deleted"], true);
    assert_eq!(shell.json(&format!("topic delete {topic} --if-exists"))["deleted"], false);
}

#[test]
fn a_group_is_previewed_sought_and_deleted() {
    let shell = Shell::new();
    let (topic, group) = (shell.topic(numbers(0..10)), unique("g"));
    shell.run(&format!("consume {topic} -g {group} -n 8"));
    assert_says(&shell.run("group list"), &[&group]);
    assert_says(&shell.run(&format!("group history {group}")), &["CAUSE", "joined"]);

    assert_says(&shell.run(&format!("group seek {group} --to 3 --dry-run")), &["repeats 5"]);
    assert_eq!(shell.json(&format!("group describe {group}"))["partitions"][0]["committed_offset"], 8);
    shell.run(&format!("group seek {group} --to 3 --topic {topic}:0"));
    assert_eq!(shell.run(&format!("consume {topic} -g {group} -e")), numbers(3..10));

    shell.run(&format!("group delete {group}"));
    shell.refusal(&format!("group describe {group}"), "", 1);
}

#[test]
fn describe_names_the_member_that_blocks_its_group() {
    let shell = Shell::new();
    let (topic, group) = (shell.topic(numbers(0..50_000)), unique("g"));
    shell.run(&format!("consume {topic} -g {group} -n 1"));
    // Nobody reads its output.
    let _stuck = Running::with(
        &mut shell.loglane(&format!("consume {topic} -g {group}")),
        Stdio::null(),
        Some(Stdio::piped()),
    );
    let member = eventually("it has joined", || {
        shell.json(&format!("group describe {group}"))["members"][0]["member_id"].as_str().map(String::from)
    });

    let watching =
        shell.start(&format!("group describe {group} --watch --interval 100ms --stalled-after 100ms"));
    watching.await_output(&format!("BLOCKED-BY   {member}"));
    watching.await_output("LAG-SECONDS");
    assert_says(&shell.refusal(&format!("group delete {group}"), "", 1), &["Stop its consumers"]);
    shell.run(&format!("group evict {group} {member}"));
}

#[test]
fn a_node_is_drained_with_progress() {
    let mut cluster = Cluster::start(1, &[]);
    cluster.join(1);
    let shell = Shell(cluster);
    let topic = unique("t");
    shell.run(&format!("topic create {topic} -p 2 -r 1"));
    shell.feed(&format!("produce {topic} -p 0"), numbers(0..10));
    // The cluster may be moving the partition of its own accord.
    eventually("it has moved", || {
        let mut moving = shell.start(&format!("topic reassign {topic} -p 0 --replicas 2"));
        (moving.wait().success() && moving.stdout().ends_with(b"is on nodes 2.\n")).then_some(())
    });
    assert_says(&shell.refusal("cluster safe-to-stop 1", "", 1), &["needs node 1"]);
    assert_eq!(shell.json("cluster status")["nodes"].as_array().unwrap().len(), 2);

    let mut draining = shell.start("cluster decommission 2");
    assert_eq!(draining.succeed(), b"Node 2 has left the cluster.\n");
    assert_says(&draining.stderr(), &["Draining node 2", "partitions moved"]);
    assert_eq!(shell.run(&format!("consume {topic} -e")), numbers(0..10));
}

#[test]
fn a_wrong_address_gets_advice_and_completions_need_no_server() {
    let shell = Shell::new();
    let kafka = shell.0.address(1);
    assert_says(
        &shell.refusal(&format!("topic list --timeout 100ms --server {kafka}"), "", 1),
        &["gRPC address"],
    );
    assert_says(&shell.refusal("topic list --server a:b", "", 2), &["HOST:PORT"]);
    assert_says(&shell.run("completions Bash"), &["decommission", "--node-id"]);
}
