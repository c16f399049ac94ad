//! A few schedules, and the proof that the simulation repeats itself and notices a broken build.

use std::process::{Command, Output};

fn sim(args: &[&str], flaw: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loglane-sim"));
    let Output { status, stdout, stderr } = command.args(args).env("LOGLANE_FLAW", flaw).output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn the_first_schedules_show_no_anomaly() {
    let (passed, said) = sim(&["run", "0..12"], "");
    assert!(passed, "{said}");
}

#[test]
fn a_run_depends_on_its_seed_alone() {
    let [first, again, other] = ["3", "3", "4"].map(|seed| sim(&["replay", seed], "").1);
    assert_eq!(first, again);
    assert_ne!(first, other);
}

/// A release build has no flaws to switch on. Those that break Raft itself are left to the real processes,
/// since a simulated cluster can then spin without letting time pass.
#[cfg(debug_assertions)]
mod broken_builds {
    use super::sim;

    /// Which seed is the first to show a flaw changes with the code.
    #[track_caller]
    fn assert_caught(flaw: &str, anomaly: &str) {
        let catches =
            |seed: u32| sim(&["replay", &seed.to_string()], flaw).1.contains(&format!("\n{anomaly}:"));
        assert!((0..200).any(catches), "no schedule shows {flaw} as {anomaly}");
    }

    #[test]
    fn retries_without_deduplication_are_duplicates() {
        assert_caught("no-deduplication", "duplicate");
    }

    #[test]
    fn without_fencing_a_replaced_member_commits() {
        assert_caught("no-fencing", "fenced-commit");
    }

    #[test]
    #[ignore = "tries many schedules"]
    fn without_the_aborted_list_aborted_records_are_read() {
        assert_caught("no-aborted-list", "aborted-read");
    }

    #[test]
    #[ignore = "tries many schedules"]
    fn a_wrong_marker_tears_its_transaction() {
        assert_caught("abort-last-partition", "torn-transaction");
    }

    #[test]
    #[ignore = "tries many schedules"]
    fn without_a_timeout_a_transaction_hangs() {
        assert_caught("no-transaction-timeout", "hanging-transaction");
    }

    #[test]
    #[ignore = "tries many schedules"]
    fn offsets_that_outlive_an_abort_miss_records() {
        assert_caught("offsets-outside-transaction", "missed-copy");
    }
}
