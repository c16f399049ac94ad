use loglane_records::{Offset, ProducerId};
use loglane_state::partition::Open;

use super::*;
use crate::insight::Backlog;

/// Partitions of one topic, each with its owner, its unread records and the seconds that it has stood still.
fn lag(partitions: &[(Option<&str>, u64, u64)]) -> Lag {
    let partition = |(&(owner, records, still), partition): (&(Option<&str>, u64, u64), i32)| PartitionLag {
        topic: "orders".into(),
        partition,
        subscribed: true,
        owner: owner.map(Into::into),
        committed: Some(Offset(7)),
        end: Ok(Offset(7) + records as i64),
        open: None,
        backlog: Some(Backlog { records, still_for: Duration::from_secs(still), ..Backlog::default() }),
    };
    Lag { partitions: partitions.iter().zip(0..).map(partition).collect() }
}

fn case<'a>(members: &[&str], lag: &'a Lag) -> Case<'a> {
    let who = |&id: &&str| Who { id: id.into(), client_id: "app".into(), host: "/10.0.0.1".into() };
    Case { members: members.iter().map(who).collect(), consumes: true, ongoing: None, past: Vec::new(), lag }
}

fn round(seconds_ago: u64, members: usize) -> Round {
    Round { ago: Duration::from_secs(seconds_ago), members, cause: "b joined".into() }
}

fn words(case: Case<'_>) -> Vec<String> {
    case.findings(Patience::default()).iter().map(Finding::to_string).collect()
}

const HEALTHY: [&str; 0] = [];

#[test]
fn a_group_that_stands_before_an_open_transaction_is_blocked_by_its_producer() {
    let words_with = |first| {
        let mut lag = lag(&[(Some("a"), 12, 300)]);
        lag.partitions[0].open = Some(Open { producer: ProducerId(42), first: Offset(first) });
        words(case(&["a"], &lag)).remove(0)
    };
    assert_eq!(
        words_with(7),
        "Blocked on partition 0 of orders: producer 42 has a transaction open at offset 7, and the group has not \
         moved for 5 minutes."
    );
    assert!(words_with(15).starts_with("Stalled"));
}

#[test]
fn a_group_that_moves_or_has_nothing_to_read_is_healthy() {
    assert_eq!(words(case(&["a"], &lag(&[(Some("a"), 1_000_000, 59), (Some("a"), 0, 9_999)]))), HEALTHY);
}

#[test]
fn an_offset_that_stands_still_is_a_stall_once_the_owner_has_had_its_time() {
    let lag = lag(&[(Some("a"), 0, 0), (Some("a"), 12, 300)]);
    assert_eq!(words(Case { past: vec![round(59, 1)], ..case(&["a"], &lag) }), HEALTHY);
    assert_eq!(
        words(Case { past: vec![round(60, 1)], ..case(&["a"], &lag) }),
        [
            "Stalled on partition 1 of orders: member \"a\" (client \"app\" at 10.0.0.1) has been at offset 7 for \
          5 minutes, with 12 records unread."
        ]
    );
}

#[test]
fn a_rebalance_is_left_alone_until_it_is_overdue() {
    let lag = lag(&[(Some("a\n"), 0, 0), (None, 1, 5)]);
    let after = |seconds| {
        words(Case { ongoing: Some((round(seconds, 3), vec!["a\n"])), ..case(&["a\n", "b", "c"], &lag) })
    };
    assert_eq!(after(9), HEALTHY);
    assert_eq!(
        after(10),
        [
            r#"Waiting for member "a\n" (client "app" at 10.0.0.1): the rebalance began 10 seconds ago (b joined)."#,
            "No member owns partition 1 of orders, with 1 record unread.",
        ]
    );
}

#[test]
fn a_running_group_is_not_blamed_for_a_topic_that_it_has_left() {
    let mut lag = lag(&[(Some("a"), 0, 0), (None, 5, 999), (None, 0, 0)]);
    lag.partitions[1].subscribed = false;
    assert_eq!(words(case(&["a"], &lag)), ["No member owns partition 2 of orders."]);
}

#[test]
fn an_empty_group_is_told_what_it_leaves_unread() {
    assert_eq!(words(case(&[], &lag(&[(None, 0, 0)]))), HEALTHY);
    assert_eq!(
        words(case(&[], &lag(&[(None, 2, 0); 10]))),
        ["No member owns partitions 0, 1, 2, 3, 4, 5, 6, 7 and 2 more of orders, with 20 records unread."]
    );
}

#[test]
fn spare_members_are_named_unless_the_group_shares_out_something_else() {
    let lag = lag(&[(Some("a"), 0, 0)]);
    assert_eq!(
        words(case(&["a", "b"], &lag)),
        [r#"More members than partitions: 2 for 1. Nothing is left for "b" (client "app" at 10.0.0.1)."#]
    );
    assert_eq!(words(Case { consumes: false, ..case(&["a", "b"], &lag) }), HEALTHY);
}

#[test]
fn a_member_that_comes_and_goes_is_churn_but_a_fleet_starting_is_not() {
    let lag = lag(&[(Some("a"), 0, 0)]);
    let with = |seconds_ago, sizes: &[usize]| {
        words(Case {
            past: sizes.iter().map(|&size| round(seconds_ago, size)).collect(),
            ..case(&["a"], &lag)
        })
    };
    assert_eq!(with(100, &[1, 2, 3, 4, 5, 6, 7, 8]), HEALTHY);
    assert_eq!(with(301, &[2, 1, 2, 1, 2, 1]), HEALTHY);
    assert_eq!(
        with(100, &[2, 1, 2, 1, 2, 1]),
        ["Rebalancing over and over: 5 times in the last 5 minutes (most recently: b joined)."]
    );
}
