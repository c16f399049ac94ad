//! Flags, variables and the configuration file.

use std::fs;
use std::net::TcpListener;

use loglane_state::Settings;
use loglane_state::config::Overrides;
use tempfile::tempdir;

use crate::process::{Process, metric, refusal, serve};

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let dir = tempdir().unwrap();
    let file = "node-id = 5\ndata_dir = 'from file'\n[set]\nio.backend = 'auto'\n'num.partitions' = 4\n";
    fs::write(dir.path().join("node.toml"), file).unwrap();
    let started = |arguments, variables: &[(&str, &str)]| {
        let mut command = serve(dir.path(), arguments);
        // Kubernetes sets such variables for a service named loglane.
        command.env("LOGLANE_PORT", "tcp://127.0.0.1:9092").env("LOGLANE_CONFIG", "node.toml");
        Process::start(command.envs(variables.iter().copied()))
    };

    assert!(started("", &[]).ready().starts_with("node 5 "));
    assert!(dir.path().join("from file/identity").exists());

    let variables = [("LOGLANE_NODE_ID", "6"), ("LOGLANE_SET", "io.backend=plain")];
    let mut node = started("--data-dir six --set num.partitions=2", &variables);
    assert!(node.ready().starts_with("node 6 "));
    assert_eq!(metric(&node.http(), r#"loglane_io_backend{backend="plain"}"#), Some(1));

    assert!(started("--data-dir seven --node-id 7", &variables).ready().starts_with("node 7 "));
}

#[test]
fn a_mistaken_flag_is_explained_before_anything_is_made() {
    let dir = tempdir().unwrap();
    for (arguments, explanation) in [
        ("--kafka-listn 127.0.0.1:0", "--kafka-listen"),
        ("--set num.partitons=4", "did you mean num.partitions?"),
        ("--set num.partitions=many", "must be a whole number from 1"),
        ("--set num.partitions", "expected NAME=VALUE"),
        ("--kafka-listen 9092", "expected HOST:PORT"),
        ("--kafka-advertise 0.0.0.0:9092", "nobody can connect"),
        ("--kafka-listen 0.0.0.0:0", "--insecure"),
        ("--grpc-listen 0.0.0.0:0", "--insecure"),
        ("--peer-listen [::]:0", "--insecure"),
        ("--http-listen 0.0.0.0:0 --insecure=no", "--insecure"),
        ("--peers 2=127.0.0.1:1", "no entry for this node"),
        ("--peers 1=127.0.0.1:1 --peer-advertise 127.0.0.1:2", "tells others to dial 127.0.0.1:1"),
        ("--node-id 2 --ordinal 2", "cannot be used with"),
        ("--log loud", "--log \"loud\""),
        ("--log-format xml", "text, json"),
        ("--otlp-endpoint 127.0.0.1:4317", "--otlp-endpoint: expected http://HOST:PORT"),
        ("--otlp-endpoint http://127.0.0.1:4317 --trace-ratio 10", "from 0 to 1"),
        ("--trace-ratio 0.5", "needs --otlp-endpoint"),
        ("--config missing.toml", "\"missing.toml\": No such file"),
    ] {
        let said = refusal(&mut serve(dir.path(), arguments), 2);
        assert!(said.contains(explanation), "{arguments}: {said}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn a_mistake_in_the_file_names_the_file() {
    let dir = tempdir().unwrap();
    for (text, explanation) in [
        ("datadir = 'x'", "did you mean data-dir?"),
        ("num.partitions = 4", "go under [set]"),
        ("node-id = 'one'", "a node id is a number"),
        ("node-id = 1\nnode_id = 2", "given twice"),
        ("node-id = 1\npeers = 1=a:1", "line 2"),
        ("peers = ['1=a:1', '1=b:1']", "node 1 is listed twice"),
        ("[set]\nnum.partitons = 4", "did you mean num.partitions?"),
        ("[set]\nnum.partitions = 4\n'num.partitions' = 5", "given twice"),
    ] {
        fs::write(dir.path().join("node.toml"), text).unwrap();
        let said = refusal(&mut serve(dir.path(), "--config node.toml"), 2);
        assert!(said.contains("\"node.toml\"") && said.contains(explanation), "{text}: {said}");
    }
}

#[test]
fn a_port_in_use_names_its_flag() {
    let (dir, taken) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    let said = refusal(&mut serve(dir.path(), &format!("--http-listen {address}")), 1);
    assert!(said.contains(&format!("cannot listen on {address} (--http-listen)")), "{said}");
}

#[test]
fn the_reference_names_every_setting() {
    let page = include_str!("../../../docs/configuration.md");
    let settings = Settings::default();
    for row in settings.describe(1).into_iter().chain(Overrides::default().describe(&settings)) {
        assert!(page.contains(&format!("`{}`", row.name)), "docs/configuration.md lacks {}", row.name);
    }
}
