//! Names kept once each, so that a table of offsets can refer to them in four bytes.

use std::collections::HashMap;
use std::sync::Arc;

/// Stands for a name while that name is in use. It means nothing on another replica.
pub(crate) type Slot = u32;

#[derive(Default)]
pub(crate) struct Names {
    slots: HashMap<Arc<str>, Slot>,
    entries: Vec<Entry>,
    free: Vec<Slot>,
}

#[derive(Default)]
struct Entry {
    name: Arc<str>,
    uses: usize,
}

impl Names {
    pub fn find(&self, name: &str) -> Option<Slot> {
        self.slots.get(name).copied()
    }

    pub fn name(&self, slot: Slot) -> &Arc<str> {
        &self.entries[slot as usize].name
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<str>> {
        self.slots.keys()
    }

    /// Counts one more use of the name.
    pub fn acquire(&mut self, name: &str) -> Slot {
        let slot = self.find(name).unwrap_or_else(|| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.entries.push(Entry::default());
                (self.entries.len() - 1) as Slot
            });
            let name = Arc::<str>::from(name);
            self.slots.insert(name.clone(), slot);
            self.entries[slot as usize].name = name;
            slot
        });
        self.entries[slot as usize].uses += 1;
        slot
    }

    /// Counts one use less, and forgets the name after the last.
    pub fn release(&mut self, slot: Slot) {
        let entry = &mut self.entries[slot as usize];
        entry.uses -= 1;
        if entry.uses == 0 {
            self.slots.remove(&std::mem::take(&mut entry.name));
            self.free.push(slot);
        }
    }
}
