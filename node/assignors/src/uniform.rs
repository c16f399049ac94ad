//! The sticky, balanced assignor.
//!
//! Members keep what they have, and each partition without an owner goes to its least loaded subscriber.
//! Then the most loaded member gives a partition to one that has at least two fewer, again and again. Where
//! subscriptions differ that may take a chain: A gives to B, so that B can give to C. When no chain is left,
//! no assignment is more even. When all subscribe alike, none as even moves fewer partitions.

use std::collections::{BTreeMap, BinaryHeap};

use crate::group::{Layout, Pool, Rank, Slot};
use crate::lightest::Lightest;

/// The steps that one assignment may spend on looking for chains, which bounds its time whatever the
/// subscriptions are. Beyond it partitions move only directly, and the next assignment carries on from there.
const CHAIN_STEPS: usize = 2_000_000;

/// Returns the owner of every slot.
pub(crate) fn assign(layout: &Layout, current: &[Option<Rank>]) -> Vec<Rank> {
    let mut shares = Shares::keep(layout, current);
    shares.place_unowned();
    shares.even_out();
    shares.owners
}

struct Shares<'a> {
    layout: &'a Layout,
    current: &'a [Option<Rank>],
    owners: Vec<Rank>,
    loads: Vec<u32>,
    holdings: Vec<BTreeMap<Holding, Vec<Slot>>>,
    /// By pool.
    lightest: Vec<Lightest<'a>>,
}

/// Some of a member's partitions. Those that are new to it sort first, as passing them on disturbs nobody.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Holding {
    kept: bool,
    pool: Pool,
}

/// A member that a search has reached, and the earlier link whose holding it can take from.
#[derive(Clone, Copy)]
struct Link {
    member: Rank,
    from: Option<(usize, Holding)>,
}

/// The state of the breadth-first searches for chains.
struct Search {
    links: Vec<Link>,
    /// The last round that reached each member and pool.
    members: Vec<usize>,
    pools: Vec<usize>,
    round: usize,
    steps: usize,
}

/// In place of a round: no chain leads on from here, now or later.
const SETTLED: usize = usize::MAX;

impl<'a> Shares<'a> {
    fn keep(layout: &'a Layout, current: &'a [Option<Rank>]) -> Self {
        let mut shares = Self {
            layout,
            current,
            owners: vec![0; current.len()],
            loads: vec![0; layout.members],
            holdings: vec![BTreeMap::new(); layout.members],
            lightest: layout.subscribers.iter().map(|ranks| Lightest::among(ranks)).collect(),
        };
        // By partition number first, so that a member gives up a little of each topic, not all of one.
        let mut kept = Vec::new();
        for span in &layout.topics {
            let slots = span.slots.clone().enumerate();
            kept.extend(slots.filter_map(|(index, slot)| Some((index, slot, span.pool, current[slot]?))));
        }
        kept.sort_by_key(|&(index, ..)| index);
        kept.into_iter().for_each(|(_, slot, pool, owner)| shares.give(owner, pool, slot));
        shares
    }

    /// The topics with the fewest subscribers go first, as the others can make up for them.
    fn place_unowned(&mut self) {
        let mut spans: Vec<_> = self.layout.topics.iter().collect();
        spans.sort_by_key(|span| self.layout.subscribers[span.pool].len());
        for span in spans {
            for slot in span.slots.clone().filter(|&slot| self.current[slot].is_none()) {
                let (_, member) = self.lightest[span.pool].find(&self.loads);
                self.give(member, span.pool, slot);
            }
        }
    }

    fn even_out(&mut self) {
        let mut heaviest: BinaryHeap<(u32, Rank)> = self.loads.iter().copied().zip(0..).collect();
        let mut search = Search {
            links: Vec::new(),
            members: vec![0; self.layout.members],
            pools: vec![0; self.lightest.len()],
            round: 0,
            steps: 0,
        };
        while let Some((load, giver)) = heaviest.pop() {
            if load != self.loads[giver as usize] || search.members[giver as usize] == SETTLED {
                continue;
            }
            let Some(mut link) = self.find_chain(giver, &mut search) else {
                search.links.iter().for_each(|link| search.members[link.member as usize] = SETTLED);
                continue;
            };
            let taker = link.member;
            while let Some((earlier, holding)) = link.from {
                let slot = self.take(search.links[earlier].member, holding);
                self.give(link.member, holding.pool, slot);
                link = search.links[earlier];
            }
            heaviest.extend([giver, taker].map(|member| (self.loads[member as usize], member)));
        }
    }

    /// The last link of a shortest chain from `giver` to a member with at least two partitions fewer.
    fn find_chain(&mut self, giver: Rank, search: &mut Search) -> Option<Link> {
        search.round += 1;
        search.members[giver as usize] = search.round;
        search.links.clear();
        search.links.push(Link { member: giver, from: None });
        let limit = self.loads[giver as usize].checked_sub(2)?;
        let (mut checked, mut followed) = (0, 0);
        loop {
            while let Some(link) = search.links.get(checked) {
                if let Some((member, holding)) = self.find_taker(link.member, limit) {
                    return Some(Link { member, from: Some((checked, holding)) });
                }
                if checked > 0 {
                    search.steps += self.holdings[link.member as usize].len();
                }
                checked += 1;
            }
            if followed == search.links.len() || search.steps > CHAIN_STEPS {
                return None;
            }
            self.follow(followed, search);
            followed += 1;
        }
    }

    /// Adds the members that could take a partition from the one at link `at`.
    fn follow(&self, at: usize, search: &mut Search) {
        for &holding in self.holdings[search.links[at].member as usize].keys() {
            if std::mem::replace(&mut search.pools[holding.pool], search.round) == search.round {
                continue;
            }
            search.steps += self.layout.subscribers[holding.pool].len();
            for &member in &self.layout.subscribers[holding.pool] {
                if search.members[member as usize] < search.round {
                    search.members[member as usize] = search.round;
                    search.links.push(Link { member, from: Some((at, holding)) });
                }
            }
        }
    }

    /// A member with at most `limit` partitions that can take one of `giver`'s: the first that is below the
    /// mean, or else the least loaded.
    fn find_taker(&mut self, giver: Rank, limit: u32) -> Option<(Rank, Holding)> {
        let mut best: Option<(u32, Rank, Holding)> = None;
        for &holding in self.holdings[giver as usize].keys() {
            let (load, member) = self.lightest[holding.pool].find(&self.loads);
            if load <= limit && best.is_none_or(|(least, ..)| load < least) {
                best = Some((load, member, holding));
                if load as usize * self.layout.members < self.owners.len() {
                    break;
                }
            }
        }
        best.map(|(_, member, holding)| (member, holding))
    }

    fn give(&mut self, member: Rank, pool: Pool, slot: Slot) {
        let holding = Holding { kept: self.current[slot] == Some(member), pool };
        self.holdings[member as usize].entry(holding).or_default().push(slot);
        self.loads[member as usize] += 1;
        self.owners[slot] = member;
    }

    fn take(&mut self, member: Rank, holding: Holding) -> Slot {
        let holdings = &mut self.holdings[member as usize];
        let slots = holdings.get_mut(&holding).expect("the search saw this holding");
        let slot = slots.pop().expect("an empty holding is removed");
        if slots.is_empty() {
            holdings.remove(&holding);
        }
        self.loads[member as usize] -= 1;
        slot
    }
}
