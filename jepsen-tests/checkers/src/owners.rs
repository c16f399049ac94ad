//! A partition has one owner in an epoch, and an owner that has been replaced commits no more.

use std::collections::BTreeMap;

use crate::{Action, Anomaly, History, Kind};

pub(crate) fn check(history: &History, found: &mut Vec<Anomaly>) {
    let mut grants = Vec::new();
    let mut owners = BTreeMap::new();
    for (index, op) in history.ops.iter().enumerate().filter(|(_, op)| op.is_ok()) {
        let Action::Assign { key, group: Some(group), epoch: Some(epoch), .. } = &op.action else { continue };
        grants.push((op.end, (group, *key), *epoch, index));
        let first = *owners.entry((group, key, epoch)).or_insert(index);
        if history.ops[first].process != op.process {
            let summary =
                format!("group {group} gave {} to two members in epoch {epoch}", history.partitions[*key]);
            found.push(Anomaly::new(Kind::TwoOwners, summary, [first, index]));
        }
    }
    grants.sort_unstable();
    let mut grants = grants.into_iter().peekable();

    // The grant with the highest epoch that any member had received when the commit began.
    let mut newest = BTreeMap::new();
    for (index, op) in history.by_start().into_iter().filter(|(_, op)| op.is_ok()) {
        let Action::Commit { group, key, epoch: Some(epoch), .. } = &op.action else { continue };
        while let Some((_, place, epoch, grant)) = grants.next_if(|grant| grant.0 < op.start) {
            let known = newest.entry(place).or_insert((epoch, grant));
            *known = (epoch, grant).max(*known);
        }
        if let Some(&(later, grant)) = newest.get(&(group, *key))
            && later > *epoch
            && history.ops[grant].process != op.process
        {
            let summary = format!(
                "group {group} took a commit for {} from epoch {epoch}, after another member got it in epoch {later}",
                history.partitions[*key]
            );
            found.push(Anomaly::new(Kind::FencedCommit, summary, [grant, index]));
        }
    }
}
