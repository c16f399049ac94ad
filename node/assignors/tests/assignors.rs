//! Examples, and properties of seeded random groups. `LOGLANE_SEED=n` runs one seed.

use std::collections::BTreeSet;

use fastrand::Rng;
use loglane_assignors::{Assignor, Member};

type Partition = (u8, u32);

#[derive(Clone, Debug, Default)]
struct Consumer {
    id: String,
    instance_id: Option<String>,
    topics: Vec<u8>,
    current: Vec<Partition>,
}

fn consumer(id: &str, topics: &[u8]) -> Consumer {
    Consumer { id: id.into(), topics: topics.into(), ..Consumer::default() }
}

fn assign(assignor: Assignor, topics: &[(u8, u32)], consumers: &[Consumer]) -> Vec<Vec<Partition>> {
    let members: Vec<_> = consumers
        .iter()
        .map(|c| Member {
            id: &c.id,
            instance_id: c.instance_id.as_deref(),
            topics: &c.topics,
            current: &c.current,
        })
        .collect();
    assignor.assign(topics, &members)
}

fn partitions(topics: &[(u8, u32)], consumers: &[Consumer]) -> Vec<Partition> {
    let subscribed = topics.iter().filter(|(topic, _)| consumers.iter().any(|c| c.topics.contains(topic)));
    subscribed.flat_map(|&(topic, count)| (0..count).map(move |index| (topic, index))).collect()
}

fn for_each_seed(check: impl Fn(&mut Rng)) {
    let one = std::env::var("LOGLANE_SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in one.map_or(0..1_000, |seed| seed..seed + 1) {
        println!("seed {seed}");
        check(&mut Rng::with_seed(seed));
    }
}

/// A group in any state: lopsided, with partitions unowned or gone, and subscribed to a topic that is not there.
fn random_group(rng: &mut Rng, alike: bool) -> (Vec<(u8, u32)>, Vec<Consumer>) {
    let last = rng.u8(1..7);
    let topics: Vec<_> = (0..last).map(|topic| (topic, rng.u32(0..14))).collect();
    let mut consumers: Vec<_> = (0..rng.usize(1..9))
        .map(|number| Consumer {
            id: format!("{}-{number}", rng.alphabetic()),
            instance_id: (rng.u8(..4) == 0).then(|| format!("host-{number}")),
            topics: if alike {
                (0..=last).collect()
            } else {
                (0..rng.u8(..4)).map(|_| rng.u8(..=last)).collect()
            },
            current: Vec::new(),
        })
        .collect();
    let (owners, owned) = (rng.usize(1..=consumers.len()), rng.u8(..=4));
    for &(topic, count) in &topics {
        for index in 0..=count {
            if rng.u8(..4) < owned {
                consumers[rng.usize(..owners)].current.push((topic, index));
            }
        }
    }
    (topics, consumers)
}

#[test]
fn names_are_kafkas() {
    assert_eq!(["uniform", "range", "roundrobin"].map(Assignor::from_name), Assignor::ALL.map(Some));
    assert_eq!(Assignor::from_name("sticky"), None);
}

#[test]
fn range_gives_five_partitions_to_two_members_as_three_and_two() {
    let shares = assign(Assignor::Range, &[(0, 5)], &[consumer("a", &[0]), consumer("b", &[0])]);
    assert_eq!(shares, [vec![(0, 0), (0, 1), (0, 2)], vec![(0, 3), (0, 4)]]);
}

#[test]
fn range_co_partitions_two_topics_of_three_as_four_and_two() {
    let shares =
        assign(Assignor::Range, &[(0, 3), (1, 3)], &[consumer("a", &[0, 1]), consumer("b", &[1, 0])]);
    assert_eq!(shares, [vec![(0, 0), (0, 1), (1, 0), (1, 1)], vec![(0, 2), (1, 2)]]);
}

#[test]
fn round_robin_carries_the_turn_over_and_passes_those_not_subscribed() {
    let consumers = [consumer("a", &[0, 1]), consumer("b", &[0]), consumer("c", &[0, 1])];
    let shares = assign(Assignor::RoundRobin, &[(0, 4), (1, 3)], &consumers);
    assert_eq!(shares, [vec![(0, 0), (0, 3), (1, 1)], vec![(0, 1)], vec![(0, 2), (1, 0), (1, 2)]]);
}

#[test]
fn uniform_moves_along_a_chain_when_no_direct_move_helps() {
    let consumers = [
        Consumer { current: vec![(0, 0), (0, 1), (0, 2)], ..consumer("a", &[0]) },
        Consumer { current: vec![(1, 0), (1, 1)], ..consumer("b", &[0, 1]) },
        Consumer { current: vec![(1, 2)], ..consumer("c", &[1]) },
    ];
    let shares = assign(Assignor::Uniform, &[(0, 3), (1, 3)], &consumers);
    assert_eq!(shares, [[(0, 0), (0, 1)], [(0, 2), (1, 0)], [(1, 1), (1, 2)]]);
}

#[test]
fn uniform_gives_a_newcomer_some_of_each_topic() {
    let topics = [(0, 2), (1, 2)];
    let mut consumers = [consumer("a", &[0, 1]), consumer("b", &[0, 1])];
    consumers[0].current = partitions(&topics, &consumers);
    assert_eq!(assign(Assignor::Uniform, &topics, &consumers), [[(0, 0), (1, 0)], [(0, 1), (1, 1)]]);
}

#[test]
fn a_partition_that_two_members_claim_goes_to_one() {
    let consumers = ["a", "b"].map(|id| Consumer { current: vec![(0, 0)], ..consumer(id, &[0]) });
    assert_eq!(assign(Assignor::Uniform, &[(0, 1)], &consumers), [vec![(0, 0)], vec![]]);
}

#[test]
fn an_empty_group_gets_nothing() {
    assert!(Assignor::ALL.iter().all(|&assignor| assign(assignor, &[(0, 3)], &[]).is_empty()));
}

#[test]
fn every_subscribed_partition_goes_to_exactly_one_subscriber() {
    for_each_seed(|rng| {
        let (topics, consumers) = random_group(rng, false);
        for assignor in Assignor::ALL {
            let shares = assign(assignor, &topics, &consumers);
            for (share, consumer) in shares.iter().zip(&consumers) {
                assert!(share.is_sorted() && share.iter().all(|(topic, _)| consumer.topics.contains(topic)));
            }
            let mut all = shares.concat();
            all.sort_unstable();
            assert_eq!(all, partitions(&topics, &consumers), "{assignor:?}");
        }
    });
}

#[test]
fn the_order_of_members_and_topics_does_not_matter() {
    for_each_seed(|rng| {
        let (mut topics, mut consumers) = random_group(rng, false);
        for assignor in Assignor::ALL {
            let mut shares = assign(assignor, &topics, &consumers);
            rng.shuffle(&mut topics);
            consumers.reverse();
            shares.reverse();
            assert_eq!(assign(assignor, &topics, &consumers), shares, "{assignor:?}");
        }
    });
}

#[test]
fn static_members_keep_their_ranges_under_new_ids() {
    for_each_seed(|rng| {
        let (topics, mut consumers) = random_group(rng, false);
        let shares = assign(Assignor::Range, &topics, &consumers);
        for consumer in consumers.iter_mut().filter(|consumer| consumer.instance_id.is_some()) {
            consumer.id = rng.u64(..).to_string();
        }
        assert_eq!(assign(Assignor::Range, &topics, &consumers), shares);
    });
}

#[test]
fn members_that_subscribe_alike_differ_by_one_partition_at_most() {
    for_each_seed(|rng| {
        let (topics, consumers) = random_group(rng, true);
        for assignor in [Assignor::Uniform, Assignor::RoundRobin] {
            let loads: Vec<_> = assign(assignor, &topics, &consumers).iter().map(Vec::len).collect();
            assert!(
                loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1,
                "{assignor:?}: {loads:?}"
            );
        }
    });
}

#[test]
fn uniform_leaves_no_chain_of_moves_that_would_be_more_even() {
    for_each_seed(|rng| {
        let (topics, consumers) = random_group(rng, false);
        let shares = assign(Assignor::Uniform, &topics, &consumers);
        for giver in 0..shares.len() {
            let mut reached = BTreeSet::from([giver]);
            for _ in 0..shares.len() {
                let held: Vec<_> =
                    reached.iter().flat_map(|&at| &shares[at]).map(|(topic, _)| topic).collect();
                reached.extend(
                    (0..shares.len()).filter(|&at| held.iter().any(|t| consumers[at].topics.contains(t))),
                );
            }
            assert!(reached.iter().all(|&at| shares[at].len() + 1 >= shares[giver].len()), "{shares:?}");
        }
    });
}

#[test]
fn uniform_moves_the_least_among_members_that_subscribe_alike() {
    for_each_seed(|rng| {
        let (topics, consumers) = random_group(rng, true);
        let all = partitions(&topics, &consumers);
        let still_in = |c: &Consumer, set: &[Partition]| c.current.iter().filter(|p| set.contains(p)).count();
        // The most stays put if the larger shares go to those that have the most.
        let mut loads: Vec<_> = consumers.iter().map(|consumer| still_in(consumer, &all)).collect();
        loads.sort_unstable_by(|a, b| b.cmp(a));
        let quota = |place| all.len() / loads.len() + usize::from(place < all.len() % loads.len());
        let most: usize = loads.iter().enumerate().map(|(place, &load)| load.min(quota(place))).sum();

        let shares = assign(Assignor::Uniform, &topics, &consumers);
        assert_eq!(consumers.iter().zip(&shares).map(|(c, share)| still_in(c, share)).sum::<usize>(), most);
    });
}

#[test]
fn uniform_moves_nothing_in_a_balanced_group() {
    for_each_seed(|rng| {
        let (topics, mut consumers) = random_group(rng, false);
        let shares = assign(Assignor::Uniform, &topics, &consumers);
        consumers.iter_mut().zip(&shares).for_each(|(consumer, share)| consumer.current = share.clone());
        assert_eq!(assign(Assignor::Uniform, &topics, &consumers), shares);
    });
}
