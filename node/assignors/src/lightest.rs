//! Finds the least loaded of some members, again and again, without being told when their loads change.
//!
//! It relies on loads only rising. A load does fall when its member is the most loaded of all, but such a
//! member never has to take more, so overlooking it is harmless.

use crate::group::Rank;

pub(crate) struct Lightest<'a> {
    members: &'a [Rank],
    /// Those that had the least load when all were last looked at.
    front: Vec<Rank>,
    /// No member outside the front has less.
    rest: u32,
    /// No member has less, and those of the front before `cursor` have more.
    floor: u32,
    cursor: usize,
}

impl<'a> Lightest<'a> {
    pub fn among(members: &'a [Rank]) -> Self {
        assert!(!members.is_empty(), "a pool has a subscriber");
        Self { members, front: Vec::new(), rest: 0, floor: 0, cursor: 0 }
    }

    /// The least load, and a member that has it.
    pub fn find(&mut self, loads: &[u32]) -> (u32, Rank) {
        let load = |&member: &Rank| loads[member as usize];
        let least = |members: &[Rank]| members.iter().map(load).min().unwrap_or(u32::MAX);
        loop {
            while let Some(member) = self.front.get(self.cursor) {
                if load(member) <= self.floor {
                    return (load(member), *member);
                }
                self.cursor += 1;
            }
            (self.floor, self.cursor) = (least(&self.front), 0);
            if self.floor >= self.rest {
                (self.floor, self.rest) = (least(self.members), u32::MAX);
                self.front.clear();
                for member in self.members {
                    if load(member) == self.floor {
                        self.front.push(*member);
                    } else {
                        self.rest = self.rest.min(load(member));
                    }
                }
            }
        }
    }
}
