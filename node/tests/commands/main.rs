//! The client commands of the binary, against real clusters.

#[path = "../kafka/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
#[path = "../kafka/transactions/transactor.rs"]
#[allow(dead_code)]
mod transactor;

mod admin;
mod records;
mod terminal;

use std::io::{Seek, Write};
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::Value;
use support::{Cluster, eventually, unique};
use tempfile::NamedTempFile;

struct Shell(Cluster);

/// A command that has been started. Dropping it kills it.
struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Shell {
    fn new() -> Self {
        Self(Cluster::start(1, &[]))
    }

    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LOGLANE_SERVER", self.0.grpc(1).to_string()).env("LOGLANE_TIMEOUT", "60s");
        command.env_remove("LOGLANE_OUTPUT");
        command
    }

    /// `loglane` with these space-separated arguments.
    fn loglane(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_loglane"));
        command.args(arguments.split(' '));
        command
    }

    fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.loglane(arguments), b"")
    }

    #[track_caller]
    fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Vec<u8> {
        Running::start(&mut self.loglane(arguments), input.as_ref()).succeed()
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        String::from_utf8(self.feed(arguments, "")).unwrap()
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --output json"))).unwrap()
    }

    /// What a command says that must fail with `code`.
    #[track_caller]
    fn refusal(&self, arguments: &str, input: &str, code: i32) -> String {
        let mut running = Running::start(&mut self.loglane(arguments), input.as_bytes());
        assert_eq!(running.wait().code(), Some(code), "{}", running.stderr());
        running.stderr()
    }

    /// A new topic of one partition, with these lines.
    fn topic(&self, lines: impl AsRef<[u8]>) -> String {
        let topic = unique("t");
        self.run(&format!("topic create {topic} --partitions 1"));
        self.feed(&format!("produce {topic}"), lines);
        topic
    }
}

impl Running {
    fn start(command: &mut Command, input: &[u8]) -> Self {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
        Self::with(command, stdin.into(), None)
    }

    fn with(command: &mut Command, stdin: Stdio, pipe: Option<Stdio>) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .stdin(stdin)
            .stdout(pipe.unwrap_or(stdout.reopen().unwrap().into()))
            .stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    fn wait(&mut self) -> ExitStatus {
        eventually("the command has ended", || self.child.try_wait().unwrap())
    }

    #[track_caller]
    fn succeed(&mut self) -> Vec<u8> {
        assert!(self.wait().success(), "{}{}", String::from_utf8_lossy(&self.stdout()), self.stderr());
        self.stdout()
    }

    fn await_output(&self, text: &str) {
        eventually("it has printed", || String::from_utf8_lossy(&self.stdout()).contains(text).then_some(()));
    }

    fn stdout(&self) -> Vec<u8> {
        std::fs::read(&self.stdout).unwrap()
    }

    fn stderr(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in:\n{text}");
}
