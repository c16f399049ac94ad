//! The namespaces of a run, which are also its clean-up.
//!
//! A run is the first process of new process, mount and network namespaces, and keeps its disk images in memory.
//! However it ends, the kernel then kills its nodes and frees its mounts, loop devices, links and firewall rules.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::cluster::{System, faketime_library};
use crate::plan::Plan;
use crate::report::Summary;
use crate::{run, shell};

/// Where a run keeps its disks and settings. It exists only in the run's mount namespace.
pub const SCRATCH: &str = "/run";

const PROGRAMS: [(&str, &str); 8] = [
    ("setsid", "util-linux"),
    ("unshare", "util-linux"),
    ("nsenter", "util-linux"),
    ("setpriv", "util-linux"),
    ("mount", "mount"),
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("mkfs.ext4", "e2fsprogs"),
];

#[derive(Serialize, Deserialize)]
struct Order {
    plan: Plan,
    /// The namespaces that the run must not be in.
    outside: [PathBuf; 2],
}

/// Says what this machine lacks for a plan.
pub async fn check_machine(plan: &Plan) -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "this needs root, to make network namespaces and mount loop devices: run it with sudo. \
         It changes nothing outside namespaces of its own."
    );
    let path = std::env::var_os("PATH").unwrap_or_default();
    let java = (plan.system == System::Kafka).then_some(("java", "default-jre-headless"));
    for (program, package) in PROGRAMS.into_iter().chain(java) {
        let found = std::env::split_paths(&path).any(|directory| directory.join(program).is_file());
        ensure!(found, "this needs `{program}`, which on Debian is in the package {package}");
    }
    if plan.faults.iter().any(|fault| fault.bends_clocks()) {
        faketime_library()?;
    }
    ensure!(Path::new("/dev/loop-control").exists(), "this needs loop devices: try `modprobe loop`");
    shell::run("unshare --net --mount --pid --fork true")
        .await
        .context("this needs the right to make namespaces, which in a container takes --privileged")
}

/// Carries out a plan in a new sandbox, which dies with this process.
pub async fn launch(plan: &Plan) -> Result<Summary> {
    if plan.out.join("run.log").exists() {
        fs::remove_dir_all(&plan.out)?;
    }
    fs::create_dir_all(&plan.out).with_context(|| format!("cannot make {:?}", plan.out))?;
    let log_path = plan.out.join("run.log");
    let log = fs::File::create(&log_path)?;
    let order = Order { plan: plan.clone(), outside: namespaces()? };
    let mut child = Command::new("setpriv")
        .args(["--pdeathsig", "KILL", "unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"])
        .arg(std::env::current_exe()?)
        .args(["inside", &serde_json::to_string(&order)?])
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .kill_on_drop(true)
        .spawn()?;
    let limit = run::STARTUP * 3 + plan.duration + plan.patience() * 10;
    let status = tokio::time::timeout(limit, child.wait())
        .await
        .with_context(|| format!("the harness hung for {limit:?}; see {}", log_path.display()))??;
    if !status.success() {
        let log = String::from_utf8_lossy(&fs::read(&log_path)?).into_owned();
        bail!("{} ({status}; see {})", log.lines().last().unwrap_or_default(), log_path.display());
    }
    Summary::load(&plan.out)
}

/// The far side of [`launch`].
pub async fn enter(order: &str) -> Result<bool> {
    let Order { plan, outside } = serde_json::from_str(order)?;
    let apart = namespaces()?.iter().zip(&outside).all(|(own, other)| own != other);
    ensure!(apart && std::process::id() == 1, "a run must have namespaces of its own: use `jepsen run`");
    let ran = async {
        // libfaketime leaves semaphores in /dev/shm.
        for directory in ["/dev/shm", SCRATCH] {
            shell::run(&format!("mount -t tmpfs -o size=90% tmpfs {directory}")).await?;
        }
        run::run(plan).await
    };
    // Returning would wait for librdkafka's threads, which may be closing connections to nodes that are gone.
    std::process::exit(ran.await.map_or_else(
        |error| {
            eprintln!("{}", format!("{error:#}").replace('\n', " "));
            2
        },
        |()| 0,
    ))
}

fn namespaces() -> Result<[PathBuf; 2]> {
    Ok([fs::read_link("/proc/self/ns/net")?, fs::read_link("/proc/self/ns/mnt")?])
}
