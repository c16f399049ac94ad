//! Runs the binary, and talks to its HTTP port.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A running `loglane`. Dropping it kills it.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// `loglane` with these space-separated arguments, in `dir` and without the caller's variables.
pub fn loglane(dir: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loglane"));
    command.current_dir(dir).env_clear().args(arguments.split_whitespace());
    command
}

/// `loglane serve` with these further arguments, on ports of the kernel's choice unless they name others.
pub fn serve(dir: &Path, arguments: &str) -> Command {
    let mut command = loglane(dir, &format!("serve {arguments}"));
    command.envs(
        ["KAFKA", "GRPC", "PEER", "HTTP"].map(|name| (format!("LOGLANE_{name}_LISTEN"), "127.0.0.1:0")),
    );
    command
}

/// Runs a command that must fail with `code`, and gives what it said.
pub fn refusal(command: &mut Command, code: i32) -> String {
    let mut process = Process::start(command);
    assert_eq!(process.wait().code(), Some(code), "{}", process.stderr());
    process.stderr()
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child =
            command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    /// Waits until the process says that it is ready, and gives its output.
    pub fn ready(&mut self) -> String {
        eventually("the process is ready", || {
            assert_eq!(self.child.try_wait().unwrap(), None, "it ended: {}", self.stderr());
            Some(fs::read_to_string(&self.stdout).unwrap())
                .filter(|out| out.contains("is ready") && out.ends_with('\n'))
        })
    }

    /// The HTTP address of a node, once it is ready.
    pub fn http(&mut self) -> String {
        self.ready().split_once("HTTP on ").unwrap().1.lines().next().unwrap().into()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process has ended", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("{}", self.stderr());
        }
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The status and body, or `None` if nothing answers.
pub fn get(address: &str, path: &str) -> Option<(u16, String)> {
    exchange(address, &format!("GET {path} HTTP/1.0\r\n\r\n")).map(|(status, _, body)| (status, body))
}

/// Sends a request as written, and gives the answer's status, head and body.
pub fn exchange(address: &str, request: &str) -> Option<(u16, String, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response).ok()?;
    let response = String::from_utf8_lossy(&response);
    let (head, body) = response.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, head.into(), body.into()))
}

/// One sample of `/metrics`, by its name with labels.
pub fn metric(address: &str, name: &str) -> Option<i64> {
    let (_, page) = get(address, "/metrics")?;
    page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// A free port that `loglane dev --nodes 3` can count on from. It lies below the range that the kernel
/// picks from, so no other test's connection takes it in the meantime.
pub fn base_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    eventually("ports are free", || {
        let slot = (std::process::id() * 31 + NEXT.fetch_add(1, Ordering::Relaxed)) % 500;
        let base = (10_000 + slot / 25 * 300 + slot % 25 * 4) as u16;
        let mut ports = (0..3).flat_map(|node| (0..4).map(move |port| base + 100 * node + port));
        ports.all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()).then_some(base)
    })
}

/// The addresses of three founders, numbered from 1.
pub struct Founders(u16);

impl Founders {
    pub fn new() -> Self {
        Self(base_port())
    }

    pub fn http(&self, id: u16) -> String {
        self.address(id, 3)
    }

    /// The command for a founder, with its data in `dir`.
    pub fn node(&self, dir: &Path, id: u16) -> Command {
        let peers = [1, 2, 3].map(|id| format!("{id}={}", self.address(id, 2))).join(",");
        let [kafka, grpc, peer, http] = [0, 1, 2, 3].map(|port| self.address(id, port));
        let listeners =
            format!("--kafka-listen {kafka} --grpc-listen {grpc} --peer-listen {peer} --http-listen {http}");
        // As many threads as its id, so that both kinds of runtime are covered on any machine.
        loglane(
            dir,
            &format!("serve --node-id {id} --threads {id} --data-dir node-{id} {listeners} --peers {peers}"),
        )
    }

    pub fn start(&self, dir: &Path) -> [Process; 3] {
        let mut nodes = [1, 2, 3].map(|id| Process::start(&mut self.node(dir, id)));
        nodes.iter_mut().for_each(|node| drop(node.ready()));
        nodes
    }

    fn address(&self, id: u16, port: u16) -> String {
        format!("127.0.0.1:{}", self.0 + 100 * (id - 1) + port)
    }
}
