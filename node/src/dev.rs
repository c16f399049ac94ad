//! `loglane dev`: a local cluster, each node a `loglane serve` process of its own.

use std::collections::BTreeMap;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::cli::Dev;
use crate::error::Error;
use crate::process::{self, complain, say};

/// How long a node may take to stop before it is killed.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

/// A node's ports, counted from its Kafka port.
const KAFKA: u16 = 0;
const GRPC: u16 = 1;
const PEER: u16 = 2;
const HTTP: u16 = 3;

enum Event {
    Ready,
    Ended(u16, std::io::Result<ExitStatus>),
}

pub fn run(options: Dev) -> Result<(), Error> {
    // Said once here, rather than once by each node.
    options.common.settings()?;
    options.common.tracing()?;
    // The nodes follow the thread that starts them, and `block_on` runs on the main one.
    process::runtime(Some(1))?.block_on(async {
        let stop = process::stop_signal()?;
        let mut nodes = JoinSet::new();
        let ended = supervise(&options, &mut nodes, &stop).await;
        stop.cancel();
        nodes.join_all().await;
        ended
    })
}

async fn supervise(options: &Dev, nodes: &mut JoinSet<()>, stop: &CancellationToken) -> Result<(), Error> {
    let (report, mut events) = mpsc::channel(2 * usize::from(options.nodes));
    let mut pids = BTreeMap::new();
    for id in 1..=options.nodes {
        let child = start(options, id).map_err(Error::cannot(format!("start node {id}")))?;
        pids.insert(id, child.id().unwrap_or_default());
        nodes.spawn(watch(id, child, report.clone(), stop.clone()));
    }
    drop(report);

    let mut starting = options.nodes;
    while let Some(Some(event)) = stop.run_until_cancelled(events.recv()).await {
        match event {
            Event::Ready => {
                starting -= 1;
                if starting == 0 {
                    announce(options, &pids);
                }
            }
            // Ctrl-C reaches the nodes too, and one of them may be quicker.
            Event::Ended(..) if stop.is_cancelled() => break,
            Event::Ended(id, status) => {
                let status = status.map_err(Error::cannot(format!("wait for node {id}")))?;
                if starting > 0 {
                    return Err(Error::Failed(format!(
                        "node {id} ended before the cluster was ready ({status})"
                    )));
                }
                // The others carry on: killing a node is how one tries a failover.
                complain(format_args!("node {id} has ended ({status})"));
            }
        }
    }
    if stop.is_cancelled() { Ok(()) } else { Err(Error::Failed("every node has ended".into())) }
}

fn address(options: &Dev, id: u16, port: u16) -> String {
    format!("127.0.0.1:{}", options.base_port + 100 * (id - 1) + port)
}

fn start(options: &Dev, id: u16) -> std::io::Result<Child> {
    let peers: Vec<_> =
        (1..=options.nodes).map(|id| format!("{id}={}", address(options, id, PEER))).collect();
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["serve", "--node-id", &id.to_string(), "--peers", &peers.join(",")])
        .args(["--kafka-listen", &address(options, id, KAFKA)])
        .args(["--grpc-listen", &address(options, id, GRPC)])
        .args(["--peer-listen", &address(options, id, PEER)])
        .args(["--http-listen", &address(options, id, HTTP)])
        .args(["--log", options.common.log.as_deref().unwrap_or("warn")])
        .args(["--stop-with-parent", &std::process::id().to_string()])
        .args(options.common.pairs().map(|(name, value)| format!("--set={name}={value}")))
        .arg("--data-dir")
        .arg(std::path::absolute(options.data_dir.join(format!("node-{id}")))?);
    if let Ok(Some((collector, ratio))) = options.common.tracing() {
        command.args([format!("--otlp-endpoint={collector}"), format!("--trace-ratio={ratio}")]);
    }
    // A variable such as LOGLANE_KAFKA_ADVERTISE is meant for one node, and would reach them all.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LOGLANE_"))
    {
        command.env_remove(name);
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()
}

/// Relays one node's log and reports on it, until it ends or `stop` ends it.
async fn watch(id: u16, mut child: Child, report: mpsc::Sender<Event>, stop: CancellationToken) {
    let mut output = BufReader::new(child.stdout.take().expect("piped")).lines();
    let mut log = BufReader::new(child.stderr.take().expect("piped")).split(b'\n');
    let readiness = async {
        // A node's only output is the line that says it is ready.
        if let Ok(Some(_)) = output.next_line().await {
            report.send(Event::Ready).await.ok();
        }
    };
    let relay = async {
        while let Ok(Some(line)) = log.next_segment().await {
            complain(format_args!("node {id}: {}", String::from_utf8_lossy(&line)));
        }
    };
    let life = async {
        match stop.run_until_cancelled(child.wait()).await {
            Some(status) => status,
            None => end(&mut child).await,
        }
    };
    let ((), (), status) = tokio::join!(readiness, relay, life);
    report.send(Event::Ended(id, status)).await.ok();
}

async fn end(child: &mut Child) -> std::io::Result<ExitStatus> {
    // A child keeps its id until it has been waited for, so the id cannot be another process's.
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(pid, Signal::TERM)?;
    }
    if tokio::time::timeout(STOP_PATIENCE, child.wait()).await.is_err() {
        child.start_kill()?;
    }
    child.wait().await
}

fn announce(options: &Dev, pids: &BTreeMap<u16, u32>) {
    say(format_args!("{:<6}{:<9}{:<18}{:<18}HTTP", "NODE", "PID", "KAFKA", "GRPC"));
    for (&id, pid) in pids {
        let [kafka, grpc, http] = [KAFKA, GRPC, HTTP].map(|port| address(options, id, port));
        say(format_args!("{id:<6}{pid:<9}{kafka:<18}{grpc:<18}http://{http}"));
    }
    let servers: Vec<_> = pids.keys().map(|&id| address(options, id, KAFKA)).collect();
    say(format_args!("\nbootstrap.servers={}", servers.join(",")));
    say(format_args!("LOGLANE_SERVER={}", address(options, 1, GRPC)));
    say(format_args!("\nThe console is at http://{}", address(options, 1, HTTP)));
    say(format_args!("The cluster is ready, with its data in {:?}. Ctrl-C ends it.", options.data_dir));
}
