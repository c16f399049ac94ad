//! A group's members by member id and by instance id, in either protocol, and counting what they have in common.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use crate::error::Error;

pub(crate) trait Named {
    fn id(&self) -> &Arc<str>;

    fn instance_id(&self) -> Option<&Arc<str>>;
}

/// To change a member's ids, remove it and insert it again.
pub(crate) struct Roster<M> {
    by_id: BTreeMap<Arc<str>, M>,
    by_instance: HashMap<Arc<str>, Arc<str>>,
}

impl<M> Default for Roster<M> {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), by_instance: HashMap::new() }
    }
}

impl<M: Named> Roster<M> {
    pub fn insert(&mut self, member: M) {
        self.by_instance.extend(member.instance_id().map(|it| (it.clone(), member.id().clone())));
        let displaced = self.by_id.insert(member.id().clone(), member);
        assert!(displaced.is_none(), "member ids are unique");
    }

    pub fn remove(&mut self, id: &str) -> Option<M> {
        let member = self.by_id.remove(id)?;
        if let Some(instance) = member.instance_id() {
            self.by_instance.remove(instance);
        }
        Some(member)
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &M> + Clone {
        self.by_id.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut M> {
        self.by_id.values_mut()
    }

    pub fn get(&self, id: &str) -> Option<&M> {
        self.by_id.get(id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut M> {
        self.by_id.get_mut(id)
    }

    pub fn by_instance(&self, instance: &str) -> Option<&M> {
        self.get(self.by_instance.get(instance)?)
    }

    /// The member with this id, unless another has since taken over its instance id.
    pub fn identify(&self, id: &str, instance: Option<&str>) -> Result<&M, Error> {
        let member = instance.map_or_else(|| self.get(id), |instance| self.by_instance(instance));
        let member = member.ok_or(Error::UnknownMember)?;
        if **member.id() == *id { Ok(member) } else { Err(Error::FencedInstance) }
    }
}

/// Counts one less. Returns whether that was the last.
pub(crate) fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: &K) -> bool {
    let count = counts.get_mut(key).expect("it was counted");
    *count -= 1;
    *count == 0 && counts.remove(key).is_some()
}
