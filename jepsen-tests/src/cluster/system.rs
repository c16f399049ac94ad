//! How a node of Loglane or of Apache Kafka is installed, started and asked whether it is ready.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::network::{address, command_on};
use super::{Disk, NodeId};
use crate::plan::Plan;
use crate::sandbox::SCRATCH;
use crate::shell;
use crate::wire::Wire;

pub const KAFKA_PORT: u16 = 9092;
pub const GRPC_PORT: u16 = 9093;
const PEER_PORT: u16 = 9094;
const HTTP_PORT: u16 = 9095;

pub const OFFSETS_PARTITIONS: i32 = 6;
pub const TRANSACTION_PARTITIONS: i32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum System {
    Loglane,
    Kafka,
}

/// The same for both systems. Sessions and cleaning are hurried, so that they happen many times in a run.
fn settings(plan: &Plan) -> Vec<String> {
    let fixed = [
        "auto.create.topics.enable=false",
        "group.initial.rebalance.delay.ms=0",
        "group.min.session.timeout.ms=1000",
        "group.consumer.min.session.timeout.ms=1000",
        "group.consumer.session.timeout.ms=4000",
        "group.consumer.min.heartbeat.interval.ms=100",
        "group.consumer.heartbeat.interval.ms=500",
        "log.retention.check.interval.ms=1000",
        "log.cleaner.backoff.ms=1000",
    ];
    let sized = [
        format!("offsets.topic.num.partitions={OFFSETS_PARTITIONS}"),
        format!("transaction.state.log.num.partitions={TRANSACTION_PARTITIONS}"),
        format!("default.replication.factor={}", plan.replicas),
        format!("offsets.topic.replication.factor={}", plan.replicas),
        format!("min.insync.replicas={}", plan.replicas - plan.tolerance()),
        format!("transaction.state.log.replication.factor={}", plan.replicas),
    ];
    fixed.map(String::from).into_iter().chain(sized).chain(plan.settings.clone()).collect()
}

/// Prepares an empty disk.
pub async fn install(plan: &Plan, id: NodeId) -> Result<()> {
    if plan.system == System::Loglane {
        return Ok(());
    }
    let host = address(id);
    let own = [
        "process.roles=broker,controller".to_owned(),
        "controller.listener.names=CONTROLLER".to_owned(),
        "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000".to_owned(),
        format!("node.id={id}"),
        format!("log.dirs={}", Disk(id).data()),
        format!("listeners=PLAINTEXT://{host}:{KAFKA_PORT},CONTROLLER://{host}:{PEER_PORT}"),
        format!("controller.quorum.voters={}", founders(plan, '@')),
    ];
    fs::write(properties(id), [&own[..], &settings(plan)].concat().join("\n"))?;
    let mut format = java(plan, id);
    format.args(["kafka.tools.StorageTool", "format", "-t", "amVwc2VuLWNsdXN0ZXItMQ", "-c", &properties(id)]);
    shell::finish(&mut format.into()).await
}

pub fn command(plan: &Plan, id: NodeId, members: &[NodeId]) -> Result<Command> {
    let mut command = match plan.system {
        System::Loglane => loglane(plan, id, members),
        System::Kafka => {
            let mut command = java(plan, id);
            command.args(["kafka.Kafka", &properties(id)]);
            command
        }
    };
    if plan.faults.iter().any(|fault| fault.bends_clocks()) {
        command.env("LD_PRELOAD", faketime_library()?).env("FAKETIME_TIMESTAMP_FILE", clock_file(id)).envs([
            ("FAKETIME_CACHE_DURATION", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
            ("NO_FAKE_STAT", "1"),
        ]);
    }
    Ok(command)
}

fn loglane(plan: &Plan, id: NodeId, members: &[NodeId]) -> Command {
    let mut command = command_on(id);
    // Eight threads make two lanes for each replica list, and two connections for entries.
    let threads = if plan.seed % 4 == 3 { "8" } else { "1" };
    command.arg(&plan.program).args(["serve", "--insecure", "--threads", threads]);
    command.args(["--node-id", &id.to_string(), "--data-dir", &Disk(id).data()]);
    for (name, port) in [("kafka", KAFKA_PORT), ("grpc", GRPC_PORT), ("peer", PEER_PORT), ("http", HTTP_PORT)]
    {
        command.arg(format!("--{name}-listen={}:{port}", address(id)));
    }
    match members.iter().find(|&&member| member != id) {
        Some(&member) if id > plan.nodes => command.arg(format!("--join={}:{PEER_PORT}", address(member))),
        _ => command.arg(format!("--peers={}", founders(plan, '='))),
    };
    // Little is kept, so that reads come from the disk and a node that was away catches up by transfer.
    command.args(["--set=memory.budget.bytes=67108864", "--set=raft.log.retention.bytes=2097152"]);
    command.args(["--set=log.scrub.interval.ms=10000", "--set=log.scrub.bytes.per.second=50000000"]);
    command.arg("--set=log.erase.delay.ms=20000");
    command.args(settings(plan).iter().map(|setting| format!("--set={setting}")));
    command.env("LOGLANE_FLAW", plan.flaw.as_deref().unwrap_or_default());
    command
}

/// The load is light and restarts are many, so the JVM is set to start quickly.
fn java(plan: &Plan, id: NodeId) -> Command {
    let mut command = command_on(id);
    command.args([
        "java",
        "-Xmx512m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:+PerfDisableSharedMem",
    ]);
    command.args(["-Dlog4j2.level=WARN", &format!("-Djava.io.tmpdir={SCRATCH}"), "-cp"]).arg(&plan.program);
    command
}

fn founders(plan: &Plan, separator: char) -> String {
    (1..=plan.nodes)
        .map(|id| format!("{id}{separator}{}:{PEER_PORT}", address(id)))
        .collect::<Vec<_>>()
        .join(",")
}

fn properties(id: NodeId) -> String {
    format!("{SCRATCH}/node{id}.properties")
}

pub async fn ready(system: System, id: NodeId) -> Result<()> {
    if system == System::Kafka {
        let metadata = Wire::default().metadata(id, Some(&[])).await?;
        ensure!(metadata.brokers.iter().any(|broker| broker.node_id.0 == id), "it is still fenced");
        return Ok(());
    }
    let mut answer = String::new();
    let ask = async {
        let mut stream = TcpStream::connect((address(id), HTTP_PORT)).await?;
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut answer).await
    };
    tokio::time::timeout(Duration::from_secs(5), ask).await??;
    ensure!(answer.split(' ').nth(1) == Some("200"), "{}", answer.lines().last().unwrap_or_default());
    Ok(())
}

/// Sets how far a node's wall clock is from the true time. The node notices within a second.
pub fn set_clock(id: NodeId, seconds: i32) -> Result<()> {
    let draft = clock_file(id) + ".new";
    fs::write(&draft, format!("{seconds:+}\n"))?;
    Ok(fs::rename(draft, clock_file(id))?)
}

fn clock_file(id: NodeId) -> String {
    format!("{SCRATCH}/clock{id}")
}

pub fn faketime_library() -> Result<PathBuf> {
    let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    [&debian, "/usr/lib64", "/usr/lib", "/usr/local/lib"]
        .into_iter()
        .map(|directory| PathBuf::from(directory).join("faketime/libfaketimeMT.so.1"))
        .find(|path| path.exists())
        .context("clock faults need libfaketime: install it, or pass --without clock-skew,clock-jump")
}
