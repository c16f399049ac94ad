use super::*;
use crate::link::marks::Boot;

fn empty(node: i32) -> Roster {
    Roster::new(Identity::fresh(NodeId(node)), (1..=3).map(|n| (NodeId(n), n.to_string())).collect(), false)
}

fn restarted(roster: &Roster, progress: u64) -> Roster {
    let mut next = Roster::new(roster.identity.clone(), roster.given.clone(), false);
    next.recover(progress, Marks::recover(roster.marks.rows().collect(), None).unwrap());
    next
}

fn greet(rosters: &mut [Roster], from: usize, to: usize) -> Verdict {
    let hello = rosters[from].hello(Channel::Heartbeats);
    rosters[to].learn(&hello)
}

fn mingle(rosters: &mut [Roster]) {
    for round in 0..4 * rosters.len().pow(2) {
        let (from, to) = (round % rosters.len(), round / rosters.len() % rosters.len());
        if from != to {
            greet(rosters, from, to);
        }
    }
}

fn founded() -> [Roster; 3] {
    let mut rosters = [1, 2, 3].map(empty);
    mingle(&mut rosters);
    rosters
}

#[test]
fn founders_agree_on_one_manifest_in_any_order() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rosters = [1, 2, 3].map(empty);
        while !rosters.iter().all(|roster| roster.identity.founded) {
            let from = rng.usize(..3);
            greet(&mut rosters, from, (from + rng.usize(1..3)) % 3);
            let stored = |roster: &Roster| roster.identity.manifest == rosters[0].identity.manifest;
            let started = rosters.iter().any(|roster| roster.identity.founded);
            assert!(!started || rosters.iter().all(stored), "seed {seed}");
        }
    }
}

#[test]
fn two_empty_founders_wait_for_the_third_and_join_its_cluster() {
    let [_, _, third] = founded();
    let manifest = third.identity.manifest.clone().unwrap();
    let mut rosters = [empty(1), empty(2), third];
    mingle(&mut rosters[..2]);
    assert!(rosters[..2].iter().all(|roster| roster.identity.manifest.is_none()));

    mingle(&mut rosters);
    for roster in &rosters[..2] {
        assert_eq!(roster.identity.manifest.as_ref(), Some(&manifest));
        assert!(!manifest.founders.contains(&roster.identity.me), "an empty disk is a new replica");
    }
}

#[test]
fn a_disk_that_went_back_is_refused_for_good_and_a_plain_restart_is_not() {
    let mut rosters = founded();
    let second = Boot::from(&rosters[1].hello(Channel::Heartbeats));
    rosters[0].marks.advance(second, 100);
    assert_eq!(greet(&mut rosters, 1, 0), Verdict::Member, "a reconnect within one boot");

    rosters[0] = restarted(&rosters[0], 0);
    assert_eq!(greet(&mut rosters, 1, 0), Verdict::Member, "the one who remembers has restarted");
    rosters[1] = restarted(&rosters[1], 100);
    assert_eq!(greet(&mut rosters, 1, 0), Verdict::Member);
    rosters[1] = restarted(&rosters[1], 99);
    assert_eq!(greet(&mut rosters, 1, 0), Verdict::Behind);
    rosters[1] = restarted(&rosters[1], 500);
    assert_eq!(greet(&mut rosters, 1, 0), Verdict::Behind);
}

#[test]
fn a_hello_from_before_a_restart_is_not_held_against_the_peer() {
    let mut rosters = founded();
    let stale = rosters[1].hello(Channel::Heartbeats);
    rosters[1] = restarted(&rosters[1], 500);
    let fresh = rosters[1].hello(Channel::Heartbeats);
    rosters[0].marks.advance((&fresh).into(), 600);
    assert_eq!(rosters[0].judge(&stale), Verdict::Behind);
    rosters[0].marks.advance((&stale).into(), 10);
    assert_eq!(rosters[0].learn(&fresh), Verdict::Member);
}

#[test]
fn a_hello_without_a_cluster_id_is_no_members() {
    let rosters = founded();
    let hello = Hello { cluster_id: String::new(), ..rosters[1].hello(Channel::Entries) };
    assert!(matches!(rosters[0].judge(&hello), Verdict::Stranger(_)));
}

#[test]
fn a_node_of_another_cluster_is_outvoted_and_outvotes_nobody() {
    let ([first, second, _], [_, _, stranger]) = (founded(), founded());
    let mut rosters = [first, second, restarted(&stranger, 0)];
    assert!(matches!(greet(&mut rosters, 0, 2), Verdict::Stranger(_)));
    assert_eq!(rosters[2].outvoted_by(), None);

    mingle(&mut rosters);
    assert_eq!(rosters.each_ref().map(|roster| roster.outvoted_by().is_some()), [false, false, true]);
}
