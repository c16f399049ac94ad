//! Topics end as their acknowledged creation, growth and deletion left them.

use std::collections::BTreeMap;

use crate::{Action, Anomaly, History, Kind};

/// All that was asked of one topic.
#[derive(Default)]
struct Fate {
    /// The highest partition count that was acknowledged, and by which op.
    at_least: Option<(i32, usize)>,
    /// The highest that may have taken effect.
    at_most: Option<(i32, usize)>,
    deleted: Option<usize>,
    maybe_deleted: bool,
    /// A creation that timed out can still take effect after the deletion.
    creation_pending: bool,
}

pub(crate) fn check(history: &History, found: &mut Vec<Anomaly>) {
    let mut fates = BTreeMap::<&str, Fate>::new();
    for (index, op) in history.ops.iter().enumerate() {
        match &op.action {
            Action::CreateTopic { topic, partitions } | Action::GrowTopic { topic, partitions } => {
                let fate = fates.entry(topic).or_default();
                let count = Some((*partitions, index));
                if !op.failed() {
                    fate.at_most = fate.at_most.max(count);
                    fate.creation_pending |= !op.is_ok() && matches!(op.action, Action::CreateTopic { .. });
                }
                if op.is_ok() {
                    fate.at_least = fate.at_least.max(count);
                }
            }
            Action::DeleteTopic { topic } if !op.failed() => {
                let fate = fates.entry(topic).or_default();
                fate.maybe_deleted = true;
                fate.deleted = fate.deleted.or(op.is_ok().then_some(index));
            }
            _ => {}
        }
    }

    for (index, op) in history.ops.iter().enumerate().filter(|(_, op)| op.is_ok()) {
        let Action::ListTopics { node, topics } = &op.action else { continue };
        for (topic, fate) in &fates {
            if let Some((what, cause)) = fate.contradicted_by(topics.get(*topic).copied()) {
                let summary = format!("on node {node}, topic {topic} {what}");
                found.push(Anomaly::new(Kind::WrongTopic, summary, cause.into_iter().chain([index])));
            }
        }
    }
}

impl Fate {
    fn contradicted_by(&self, listed: Option<i32>) -> Option<(String, Option<usize>)> {
        let Some(count) = listed else {
            let (_, op) = self.at_least.filter(|_| !self.maybe_deleted)?;
            return Some(("is missing".to_owned(), Some(op)));
        };
        let Some((most, asked)) = self.at_most else {
            return Some(("exists although its creation was refused".to_owned(), None));
        };
        if self.maybe_deleted && self.creation_pending {
            return None;
        }
        match self.at_least {
            _ if self.deleted.is_some() => Some(("exists after its deletion".to_owned(), self.deleted)),
            _ if count > most => Some((format!("has {count} partitions, not {most}"), Some(asked))),
            Some((least, op)) if count < least => {
                Some((format!("has {count} partitions, not {least}"), Some(op)))
            }
            _ => None,
        }
    }
}
