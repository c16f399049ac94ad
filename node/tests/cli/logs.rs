//! What a node writes to its log, and what it keeps out of it.

use std::net::TcpListener;

use serde_json::Value;
use tempfile::tempdir;

use crate::process::{refusal, serve};

#[test]
fn a_json_log_ends_with_why_the_node_stops() {
    let (dir, taken) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let arguments = format!("--log-format JSON --http-listen {}", taken.local_addr().unwrap());
    let said = refusal(&mut serve(dir.path(), &arguments), 1);
    let lines: Vec<Value> = said.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let last = lines.last().unwrap();
    assert_eq!(last["level"], "ERROR");
    assert!(last["message"].as_str().unwrap().starts_with("cannot listen on"), "{said}");

    let said = refusal(&mut serve(dir.path(), &format!("{arguments} --log off")), 1);
    assert!(said.starts_with("error: cannot listen on"), "{said}");
}

#[test]
fn a_password_in_a_collectors_url_is_refused_and_not_repeated() {
    let dir = tempdir().unwrap();
    let said = refusal(&mut serve(dir.path(), "--otlp-endpoint https://me:hunter2@127.0.0.1:4317"), 2);
    assert!(said.contains("--otlp-endpoint") && !said.contains("hunter2"), "{said}");
}
