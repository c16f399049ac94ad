//! Times `uniform` on 10,000 partitions and 1,000 members: `cargo bench -p loglane-assignors`.

use std::time::Instant;

use fastrand::Rng;
use loglane_assignors::{Assignor, Member};

const PARTITIONS: u32 = 10_000;
const MEMBERS: usize = 1_000;
const RUNS: usize = 15;

type Shares = Vec<Vec<(u32, u32)>>;

fn main() {
    let mut rng = Rng::with_seed(1);
    println!(
        "{:<34} {:<18} {:>9} {:>9} {:>6}  loads",
        "subscriptions", "change", "best ms", "median ms", "moved"
    );
    measure("1 topic", 1, |_, _| true);
    measure("1,000 topics, all alike", 1_000, |_, _| true);
    measure("100 topics, two overlapping sets", 100, |member, topic| topic < 60 || member % 2 == 0);
    measure("100 topics, a random tenth each", 100, |_, _| rng.u8(..10) == 0);
    measure("1,000 topics, 10 neighbours each", 1_000, |member, topic| (topic + 1_000 - member) % 1_000 < 10);
    measure("1,000 topics, a random half each", 1_000, |_, _| rng.bool());
}

fn measure(name: &str, topic_count: u32, mut subscribes: impl FnMut(u32, u32) -> bool) {
    let topics: Vec<_> = (0..topic_count).map(|topic| (topic, PARTITIONS / topic_count)).collect();
    let ids: Vec<_> = (0..MEMBERS).map(|member| format!("member-{member:04}")).collect();
    let subscriptions: Vec<Vec<u32>> = (0..MEMBERS as u32)
        .map(|member| (0..topic_count).filter(|&topic| subscribes(member, topic)).collect())
        .collect();
    let assign = |count: usize, before: &Shares| {
        let member = |at: usize| Member {
            id: &ids[at],
            instance_id: None,
            topics: &subscriptions[at],
            current: before.get(at).map_or(&[], Vec::as_slice),
        };
        Assignor::Uniform.assign(&topics, &(0..count).map(member).collect::<Vec<_>>())
    };

    let changes = [
        ("from scratch", 0, MEMBERS),
        ("one joins", MEMBERS - 1, MEMBERS),
        ("one leaves", MEMBERS, MEMBERS - 1),
        ("500 join 500", MEMBERS / 2, MEMBERS),
        ("999 join one", 1, MEMBERS),
    ];
    for (change, from, to) in changes {
        let before = assign(from, &Shares::new());
        let mut after = Shares::new();
        let mut millis = [0.0; RUNS].map(|_: f64| {
            let start = Instant::now();
            after = assign(to, &before);
            start.elapsed().as_secs_f64() * 1e3
        });
        millis.sort_by(f64::total_cmp);
        let moved: usize =
            before.iter().zip(&after).map(|(old, new)| old.iter().filter(|p| !new.contains(p)).count()).sum();
        let loads = || after.iter().map(Vec::len);
        let (least, most) = (loads().min().unwrap_or(0), loads().max().unwrap_or(0));
        println!(
            "{name:<34} {change:<18} {:>9.2} {:>9.2} {moved:>6}  {least}-{most}",
            millis[0],
            millis[RUNS / 2]
        );
    }
}
