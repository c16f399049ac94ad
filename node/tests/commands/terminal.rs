//! What reaches a terminal. `script` gives the command a pseudo-terminal.

use crate::*;

const HOSTILE: &str = "\x1b]0;title\x07\x1b[2J\u{9b}\u{202e}";

impl Shell {
    /// What the command shows, with these keys typed once it has asked a question.
    fn on_terminal(&self, arguments: &str, typed: &str) -> (ExitStatus, String) {
        let line = format!("'{}' {arguments}", env!("CARGO_BIN_EXE_loglane"));
        let mut script = self.program("script");
        script.env("SHELL", "/bin/sh").args([
            "--quiet",
            "--return",
            "--flush",
            "--command",
            &line,
            "/dev/null",
        ]);
        let mut running = Running::with(&mut script, Stdio::piped(), None);
        if !typed.is_empty() {
            running.await_output("[y/N]");
            running.child.stdin.as_mut().unwrap().write_all(typed.as_bytes()).unwrap();
        }
        (running.wait(), String::from_utf8(running.stdout()).unwrap().replace("\r\n", "\n"))
    }
}

#[test]
fn records_and_names_never_arrive_as_control_codes() {
    let shell = Shell::new();
    let (topic, group) = (shell.topic(""), unique(HOSTILE));
    shell.feed(
        &format!("produce {topic} --key {HOSTILE} -H {HOSTILE}={HOSTILE}"),
        [HOSTILE.as_bytes(), b"\r\xff\n"].concat(),
    );
    shell.feed(&format!("consume {topic} -e --group {group}"), "");
    for arguments in [
        format!(r"consume {topic} -e -f '%k %h %v\n'"),
        format!("consume {topic} -e -o json"),
        format!("group describe '{group}'"),
        format!("group describe '{group}x'"),
        "group list".into(),
        "group list -o json".into(),
    ] {
        let (_, shown) = shell.on_terminal(&arguments, "");
        assert_says(&shown, &["]0;title"]);
        assert!(!shown.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{shown:?}");
    }
}

#[test]
fn a_person_sees_a_preview_and_is_asked() {
    let shell = Shell::new();
    let (topic, group) = (shell.topic(numbers(0..3)), unique("g"));
    shell.run(&format!("consume {topic} -e -g {group}"));
    let seek = format!("group seek {group} --to earliest");
    let (status, shown) = shell.on_terminal(&seek, "\n");
    assert_eq!(status.code(), Some(1));
    assert_says(&shown, &["repeats 3", "nothing was changed"]);
    assert!(shell.on_terminal(&seek, "Yes\n").0.success());
    assert_eq!(shell.run(&format!("consume {topic} -e -g {group}")), numbers(0..3));
}
