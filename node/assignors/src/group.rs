//! Turns a group into dense numbers for the assignors, and their result back.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::Member;

/// A member's place when static members come first, by instance id, and then the others by id.
pub(crate) type Rank = u32;
/// A partition's place when those of all subscribed topics are lined up in order.
pub(crate) type Slot = usize;
/// Stands for all topics that have the same subscribers. Most groups have a single pool.
pub(crate) type Pool = usize;

/// Who may own what.
pub(crate) struct Layout {
    pub members: usize,
    /// The topics that have a subscriber, in order.
    pub topics: Vec<Span>,
    /// Each pool's subscribers, in order. There is at least one.
    pub subscribers: Vec<Vec<Rank>>,
}

/// One topic's partitions.
pub(crate) struct Span {
    pub slots: Range<Slot>,
    pub pool: Pool,
}

pub(crate) struct Group<'a, T> {
    pub layout: Layout,
    /// The key of each topic in the layout.
    keys: Vec<T>,
    members: &'a [Member<'a, T>],
    /// By rank, the member's position in `members`.
    positions: Vec<usize>,
}

impl<'a, T: Copy + Ord + Hash> Group<'a, T> {
    pub fn new(topics: &[(T, u32)], members: &'a [Member<'a, T>]) -> Self {
        let mut topics = topics.to_vec();
        topics.sort_unstable();
        topics.dedup_by_key(|&mut (key, _)| key);
        let mut positions: Vec<usize> = (0..members.len()).collect();
        positions
            .sort_by_key(|&at| (members[at].instance_id.is_none(), members[at].instance_id, members[at].id));

        // Members with the same subscription form a class, so that each subscription is looked up once.
        let numbers: FxHashMap<T, usize> = topics.iter().map(|&(key, _)| key).zip(0..).collect();
        let mut classes: FxHashMap<&[T], u32> = FxHashMap::default();
        let mut classes_of_topic = vec![Vec::new(); topics.len()];
        let mut class_of_rank = Vec::with_capacity(members.len());
        for &at in &positions {
            let next = classes.len() as u32;
            let class = *classes.entry(members[at].topics).or_insert(next);
            class_of_rank.push(class);
            if class == next {
                for &number in members[at].topics.iter().filter_map(|key| numbers.get(key)) {
                    if classes_of_topic[number].last() != Some(&class) {
                        classes_of_topic[number].push(class);
                    }
                }
            }
        }

        let mut pools: FxHashMap<&[u32], Pool> = FxHashMap::default();
        let mut pools_of_class = vec![Vec::new(); classes.len()];
        let (mut keys, mut spans, mut end) = (Vec::new(), Vec::new(), 0);
        for (&(key, partitions), classes) in topics.iter().zip(&classes_of_topic) {
            if classes.is_empty() {
                continue;
            }
            let next = pools.len();
            let pool = *pools.entry(classes).or_insert(next);
            if pool == next {
                classes.iter().for_each(|&class| pools_of_class[class as usize].push(pool as u32));
            }
            keys.push(key);
            spans.push(Span { slots: end..end + partitions as usize, pool });
            end += partitions as usize;
        }

        let mut subscribers = vec![Vec::new(); pools.len()];
        for (class, rank) in class_of_rank.into_iter().zip(0..) {
            pools_of_class[class as usize].iter().for_each(|&pool| subscribers[pool as usize].push(rank));
        }
        Self {
            layout: Layout { members: members.len(), topics: spans, subscribers },
            keys,
            members,
            positions,
        }
    }

    /// By slot, the subscriber that has the partition now.
    pub fn current_owners(&self) -> Vec<Option<Rank>> {
        let mut owners = vec![None; self.layout.slots()];
        for (&at, rank) in self.positions.iter().zip(0..) {
            for &(key, index) in self.members[at].current {
                let Ok(number) = self.keys.binary_search(&key) else { continue };
                let Span { slots, pool } = &self.layout.topics[number];
                if let Some(owner) = owners[slots.clone()].get_mut(index as usize)
                    && self.layout.subscribers[*pool].binary_search(&rank).is_ok()
                {
                    owner.get_or_insert(rank);
                }
            }
        }
        owners
    }

    /// Turns each slot's owner into each member's partitions.
    pub fn assignments(&self, owners: &[Rank]) -> Vec<Vec<(T, u32)>> {
        let mut assignments = vec![Vec::new(); self.members.len()];
        for (&key, span) in self.keys.iter().zip(&self.layout.topics) {
            for (&rank, index) in owners[span.slots.clone()].iter().zip(0..) {
                assignments[self.positions[rank as usize]].push((key, index));
            }
        }
        assignments
    }
}

impl Layout {
    pub fn slots(&self) -> usize {
        self.topics.last().map_or(0, |span| span.slots.end)
    }
}
