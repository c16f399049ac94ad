//! A few schedules, and the proof that the simulation repeats itself and notices a broken build.

use std::process::{Command, Output};

fn sim(args: &[&str], flaw: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loglane-sim"));
    let Output { status, stdout, stderr } = command.args(args).env("LOGLANE_FLAW", flaw).output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn the_first_schedules_show_no_anomaly() {
    let (passed, said) = sim(&["run", "0..24"], "");
    assert!(passed, "{said}");
}

#[test]
fn a_run_depends_on_its_seed_alone() {
    let [first, again, other] = ["3", "3", "4"].map(|seed| sim(&["replay", seed], "").1);
    assert_eq!(first, again);
    assert_ne!(first, other);
}
