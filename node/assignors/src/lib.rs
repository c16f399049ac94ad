//! Loglane's server-side assignors, which share out a group's partitions among its members.
//!
//! They are pure functions: the result depends on neither the order of the members nor that of the topics.
//! A topic is named by whatever key `T` the caller uses.

mod group;
mod lightest;
mod ordered;
mod uniform;

use std::hash::Hash;

use group::Group;

/// A way to share out partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Assignor {
    /// As even as the subscriptions allow, and leaves partitions where they are unless that needs a move.
    Uniform,
    /// Cuts each topic into one range for each subscriber, so that topics of one size are co-partitioned.
    Range,
    /// Deals the partitions of all topics out in turn.
    RoundRobin,
}

/// What an assignor needs to know of one member.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a, T> {
    pub id: &'a str,
    /// Orders a static member in place of its id, so that it keeps its place when it restarts.
    pub instance_id: Option<&'a str>,
    /// The subscribed topics. Unknown and repeated ones are ignored.
    pub topics: &'a [T],
    /// The previous assignment. Partitions that are gone or no longer subscribed are ignored.
    pub current: &'a [(T, u32)],
}

impl Assignor {
    pub const ALL: [Self; 3] = [Self::Uniform, Self::Range, Self::RoundRobin];

    /// The name that clients give in `group.remote.assignor`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|assignor| assignor.name() == name)
    }

    /// Gives every partition of every subscribed topic to one subscriber. `topics` holds each topic's
    /// partition count. Returns a sorted list for each of `members`, in their order.
    pub fn assign<T: Copy + Ord + Hash>(
        self,
        topics: &[(T, u32)],
        members: &[Member<'_, T>],
    ) -> Vec<Vec<(T, u32)>> {
        let group = Group::new(topics, members);
        let owners = match self {
            Self::Uniform => uniform::assign(&group.layout, &group.current_owners()),
            Self::Range => ordered::range(&group.layout),
            Self::RoundRobin => ordered::round_robin(&group.layout),
        };
        group.assignments(&owners)
    }
}
