//! The nodes of a run, kept running as a service manager would.

mod disk;
pub mod network;
mod system;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

pub use disk::Disk;
pub use system::{
    GRPC_PORT, KAFKA_PORT, OFFSETS_PARTITIONS, System, TRANSACTION_PARTITIONS, faketime_library, set_clock,
};

use crate::plan::Plan;
use crate::recorder::Recorder;

pub type NodeId = i32;

const RESTART_DELAY: Duration = Duration::from_secs(1);

pub struct Cluster {
    plan: Plan,
    recorder: Arc<Recorder>,
    /// Every node that there has ever been. Ids are not used again.
    nodes: Mutex<BTreeMap<NodeId, Node>>,
}

#[derive(Default)]
struct Node {
    child: Option<Child>,
    /// When the supervisor is to start it again.
    restart: Option<Instant>,
    /// How many faults are under way that it may answer by exiting.
    reasons_to_exit: u8,
    /// It has exited without cause. Once is enough to report.
    complained: bool,
    retired: bool,
}

impl Cluster {
    pub async fn found(plan: &Plan, recorder: Arc<Recorder>) -> Result<Self> {
        network::make_bridge().await?;
        let cluster = Self { plan: plan.clone(), recorder, nodes: Mutex::default() };
        try_join_all((1..=plan.nodes).map(|_| cluster.add())).await?;
        Ok(cluster)
    }

    /// Makes a host and starts a node on it.
    pub async fn add(&self) -> Result<NodeId> {
        let id = {
            let mut nodes = self.nodes.lock();
            let id = nodes.len() as NodeId + 1;
            nodes.insert(id, Node::default());
            id
        };
        network::make_host(id).await?;
        set_clock(id, 0)?;
        Disk(id).make().await?;
        system::install(&self.plan, id).await?;
        self.start(id)?;
        Ok(id)
    }

    /// Takes note that a node is no longer a member. Another fault may still be at work on its host.
    pub fn retire(&self, id: NodeId) {
        self.with(id, |node| node.retired = true);
    }

    /// Stops the nodes that have retired, and frees their disks.
    pub async fn clear_away(&self) -> Result<()> {
        let retired: Vec<_> =
            self.nodes.lock().iter().filter(|(_, node)| node.retired).map(|(id, _)| *id).collect();
        for id in retired.into_iter().filter(|&id| Disk(id).exists()) {
            self.kill(id).await?;
            Disk(id).discard().await?;
        }
        Ok(())
    }

    pub fn members(&self) -> Vec<NodeId> {
        self.nodes.lock().iter().filter(|(_, node)| !node.retired).map(|(id, _)| *id).collect()
    }

    /// Any member, so that a retry does not meet the same fault.
    pub fn anyone(&self) -> NodeId {
        let members = self.members();
        members[fastrand::usize(..members.len())]
    }

    /// The members' addresses, as a client is given them.
    pub fn servers(&self, port: u16) -> String {
        self.members()
            .into_iter()
            .map(|id| format!("{}:{port}", network::address(id)))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn grpc(&self) -> Result<loglane_client::Client> {
        let builder = loglane_client::Client::builder(&self.servers(GRPC_PORT));
        Ok(builder.timeout(Duration::from_secs(6)).silence_timeout(Duration::from_secs(3)).connect_lazy()?)
    }

    pub fn start(&self, id: NodeId) -> Result<()> {
        let mut command = system::command(&self.plan, id, &self.members())?;
        let log = fs::File::options().create(true).append(true).open(self.log(id))?;
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        self.recorder.say(format_args!("node {id} starts"));
        self.with(id, |node| (node.child, node.restart) = (Some(child), None));
        Ok(())
    }

    /// Starts a node on an empty disk.
    pub async fn reinstall(&self, id: NodeId) -> Result<()> {
        Disk(id).discard().await?;
        Disk(id).make().await?;
        system::install(&self.plan, id).await?;
        self.start(id)
    }

    pub fn signal(&self, id: NodeId, signal: Signal) -> Result<()> {
        self.with(id, |node| {
            node.child.as_ref().map_or(Ok(()), |child| kill_process(Pid::from_child(child), signal))
        })?;
        Ok(())
    }

    pub async fn kill(&self, id: NodeId) -> Result<()> {
        self.stop(id, Signal::KILL).await
    }

    /// Signals a node and waits for its end. It stays down until it is started.
    pub async fn stop(&self, id: NodeId, signal: Signal) -> Result<()> {
        let taken = self.with(id, |node| {
            node.restart = None;
            node.child.take()
        });
        let Some(mut child) = taken else { return Ok(()) };
        kill_process(Pid::from_child(&child), signal)?;
        let deadline = Instant::now() + self.plan.patience();
        while Instant::now() < deadline {
            if let Some(status) = child.try_wait()? {
                // A JVM reports the signal in its exit code, as a shell does.
                let obeyed =
                    status.signal() == Some(signal.as_raw()) || status.code() == Some(128 + signal.as_raw());
                if !obeyed && !status.success() {
                    self.judge_exit(id, status);
                }
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.recorder
            .breakdown(format!("node {id} did not stop within {:?} of {signal:?}", self.plan.patience()));
        child.kill()?;
        child.wait()?;
        Ok(())
    }

    /// Each permission is withdrawn by one call with `false`.
    pub fn allow_exit(&self, id: NodeId, allowed: bool) {
        self.with(id, |node| if allowed { node.reasons_to_exit += 1 } else { node.reasons_to_exit -= 1 });
    }

    /// Nothing is expected of a node that has retired.
    pub async fn ready(&self, id: NodeId) -> Result<()> {
        if self.with(id, |node| node.retired) {
            return Ok(());
        }
        system::ready(self.plan.system, id).await.with_context(|| format!("node {id} is not ready"))
    }

    pub async fn all_ready(&self) -> Result<()> {
        try_join_all(self.members().into_iter().map(|id| self.ready(id))).await.map(drop)
    }

    /// Restarts the nodes that exit by themselves. Returns only if it cannot.
    pub async fn supervise(&self) -> anyhow::Error {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            if let Err(error) = self.members().into_iter().try_for_each(|id| self.tend(id)) {
                return error;
            }
        }
    }

    fn tend(&self, id: NodeId) -> Result<()> {
        if let Some(status) = self.with(id, |node| node.child.as_mut().map_or(Ok(None), Child::try_wait))? {
            self.with(id, |node| (node.child, node.restart) = (None, Some(Instant::now() + RESTART_DELAY)));
            self.judge_exit(id, status);
        }
        if self.with(id, |node| node.restart.is_some_and(|due| due <= Instant::now())) {
            self.start(id)?;
        }
        Ok(())
    }

    fn judge_exit(&self, id: NodeId, status: ExitStatus) {
        let log = self.read_log(id).unwrap_or_default();
        let what =
            format!("node {id} ended by itself ({status}): {}", log.lines().last().unwrap_or_default());
        let excused = self.with(id, |node| {
            node.reasons_to_exit > 0 && matches!(status.code(), Some(0 | 1))
                || std::mem::replace(&mut node.complained, true)
        });
        if excused { self.recorder.say(what) } else { self.recorder.breakdown(what) }
    }

    /// A debug binary outlives the panic of a task, so its exit would not tell.
    pub fn look_for_panics(&self) -> Result<()> {
        let ids: Vec<_> = self.nodes.lock().keys().copied().collect();
        for id in ids {
            let log = self.read_log(id)?;
            let panic: Vec<_> =
                log.lines().skip_while(|line| !line.contains("panicked at")).take(2).collect();
            if !panic.is_empty() {
                self.recorder.breakdown(format!("node {id}: {}", panic.join(" ")));
            }
        }
        Ok(())
    }

    fn with<T>(&self, id: NodeId, act: impl FnOnce(&mut Node) -> T) -> T {
        act(self.nodes.lock().get_mut(&id).expect("only nodes that were added are named"))
    }

    fn log(&self, id: NodeId) -> PathBuf {
        self.plan.out.join(format!("node-{id}.log"))
    }

    fn read_log(&self, id: NodeId) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.log(id))?).into_owned())
    }
}
