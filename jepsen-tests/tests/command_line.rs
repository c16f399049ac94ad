//! What the harness says when it cannot run. The runs themselves need root, and are steps of `scripts/test`.

use std::os::unix::process::CommandExt;
use std::process::Command;

const HARNESS: &str = env!("CARGO_BIN_EXE_loglane-jepsen");
const NOBODY: u32 = 65_534;

#[track_caller]
fn refuses(command: &mut Command, reason: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && said.contains(reason), "{}: {said}", output.status);
}

#[test]
fn it_says_that_it_needs_root() {
    // Through its descriptor, since the directories above the binary may be closed to others.
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(std::fs::File::open(HARNESS).unwrap()).current_dir("/").args(["run", "--binary", "/"]);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY);
    }
    refuses(&mut command, "this needs root");
}

#[test]
fn it_refuses_a_plan_that_cannot_work() {
    let run = |arguments: &str, reason| {
        refuses(Command::new(HARNESS).arg("run").args(arguments.split(' ')), reason)
    };
    run("--binary /no/such/file", "no binary at");
    run("--binary / --faults kill --without KILL", "leaves no fault");
    run("--system kafka", "needs --class-path");
    run("--system kafka --class-path / --faults join", "join is for Loglane only");
}
