//! The lag of the groups that this node coordinates. These are the only labels that clients choose.

use std::cmp::Reverse;
use std::fmt;

use loglane_broker::insight::GroupLag;

use super::page::Page;

const MAX_GROUPS: usize = 1000;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug)]
pub struct Groups {
    shown: Vec<GroupLag>,
    count: usize,
}

impl Groups {
    /// If there are too many, those with members come first, and of those the furthest behind.
    pub fn choose(mut groups: Vec<GroupLag>) -> Self {
        let count = groups.len();
        groups.retain(|it| it.group.len() <= MAX_NAME_BYTES && !it.group.contains(char::is_control));
        if groups.len() > MAX_GROUPS {
            groups.select_nth_unstable_by_key(MAX_GROUPS, |it| Reverse((it.members > 0, it.age, it.records)));
            groups.truncate(MAX_GROUPS);
        }
        Self { shown: groups, count }
    }

    pub fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        page.one("groups", "Groups that this node coordinates and has looked at", self.count)?;
        page.one("omitted_groups", "Those of them that have no samples here", self.count - self.shown.len())?;
        let groups = || self.shown.iter().map(|it| ([&it.group], it));
        let members = groups().map(|(group, it)| (group, it.members));
        page.by(["group"], "group_members", "Members of each group", members)?;
        let records = groups().map(|(group, it)| (group, it.records));
        page.by(["group"], "group_lag_records", "Records that each group has not committed", records)?;
        let ages = groups().map(|(group, it)| (group, it.age.as_secs_f64()));
        page.by(["group"], "group_lag_seconds", "The age of the oldest of them", ages)?;
        let left = groups().filter_map(|(group, it)| Some((group, it.overtaken_in?.as_secs_f64())));
        page.by(
            ["group"],
            "group_overtaken_in_seconds",
            "How soon retention deletes one of them, if ever",
            left,
        )
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn group(name: &str, members: usize, age: u64) -> GroupLag {
        GroupLag {
            group: name.into(),
            members,
            records: 1,
            age: Duration::from_secs(age),
            overtaken_in: None,
        }
    }

    #[test]
    fn of_too_many_groups_the_running_ones_that_are_furthest_behind_are_shown() {
        let running = (0..1500).map(|age| group("running", 1, age));
        let unfit =
            [group("abandoned", 0, 9999), group("two\nlines", 1, 9999), group(&"x".repeat(256), 1, 9999)];
        let Groups { shown, count } = Groups::choose(running.chain(unfit).collect());
        assert_eq!((shown.len(), count), (1000, 1503));
        assert!(shown.iter().all(|it| &*it.group == "running" && it.age.as_secs() >= 500));
    }
}
