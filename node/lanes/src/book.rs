//! Every node that the cluster has had, as the nodes tell each other directly.
//!
//! It cannot live in the control lane, since a node needs it to reach that lane. Two books merge to the
//! same in any order: only a node itself writes its entry, with a rising version, and the sets only grow.

use std::collections::{BTreeMap, BTreeSet};

use loglane_records::NodeId;

use crate::Replica;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Book {
    pub entries: BTreeMap<NodeId, Entry>,
    /// Decommissioned. Their ids are never used again.
    pub gone: BTreeSet<NodeId>,
    /// Every incarnation that an entry has named.
    pub replicas: BTreeSet<Replica>,
    /// Given up by an unsafe recovery.
    pub written_off: BTreeSet<Replica>,
}

/// What a node says of itself. Of two entries the greater wins.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(crate) struct Entry {
    #[prost(uint64, tag = "1")]
    pub version: u64,
    #[prost(fixed32, tag = "2")]
    pub incarnation: u32,
    #[prost(string, tag = "3")]
    pub address: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct BookMsg {
    #[prost(btree_map = "int32, message", tag = "1")]
    entries: BTreeMap<i32, Entry>,
    #[prost(int32, repeated, tag = "2")]
    gone: Vec<i32>,
    #[prost(fixed64, repeated, tag = "3")]
    replicas: Vec<u64>,
    #[prost(fixed64, repeated, tag = "4")]
    written_off: Vec<u64>,
}

impl Book {
    pub fn merge(&mut self, other: Self) {
        for (node, entry) in other.entries {
            if self.entries.get(&node).is_none_or(|known| *known < entry) {
                self.entries.insert(node, entry);
            }
        }
        self.replicas.extend(other.replicas);
        self.written_off.extend(other.written_off);
        other.gone.into_iter().for_each(|node| self.forget(node));
        self.entries.retain(|node, _| !self.gone.contains(node));
    }

    pub fn forget(&mut self, node: NodeId) {
        self.gone.insert(node);
        self.entries.remove(&node);
    }

    /// Makes this node's entry true. Returns whether it had to change.
    pub fn claim(&mut self, me: Replica, address: &str) -> bool {
        let version = self.entries.get(&me.node).map_or(0, |entry| entry.version);
        let entry = Entry { version, incarnation: me.incarnation, address: address.into() };
        if self.bars(me) || self.entries.get(&me.node) == Some(&entry) {
            return false;
        }
        self.entries.insert(me.node, Entry { version: version.saturating_add(1), ..entry });
        self.replicas.insert(me);
        true
    }

    pub fn address(&self, node: NodeId) -> Option<&str> {
        self.entries.get(&node).map(|entry| &*entry.address)
    }

    /// The node's newest incarnation, unless that is out of the cluster.
    pub fn replica(&self, node: NodeId) -> Option<Replica> {
        let replica = Replica { node, incarnation: self.entries.get(&node)?.incarnation };
        (!self.bars(replica)).then_some(replica)
    }

    pub fn bars(&self, replica: Replica) -> bool {
        self.gone.contains(&replica.node) || self.written_off.contains(&replica)
    }
}

impl From<&Book> for BookMsg {
    fn from(book: &Book) -> Self {
        Self {
            entries: book.entries.iter().map(|(node, entry)| (node.0, entry.clone())).collect(),
            gone: book.gone.iter().map(|node| node.0).collect(),
            replicas: book.replicas.iter().map(|replica| replica.to_bits()).collect(),
            written_off: book.written_off.iter().map(|replica| replica.to_bits()).collect(),
        }
    }
}

impl From<&BookMsg> for Book {
    fn from(book: &BookMsg) -> Self {
        Self {
            entries: book.entries.iter().map(|(&node, entry)| (NodeId(node), entry.clone())).collect(),
            gone: book.gone.iter().copied().map(NodeId).collect(),
            replicas: book.replicas.iter().copied().map(Replica::from_bits).collect(),
            written_off: book.written_off.iter().copied().map(Replica::from_bits).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn books_merge_to_the_same_in_either_order_and_a_forgotten_node_stays_out() {
        let replica = |node, incarnation| Replica { node: NodeId(node), incarnation };
        let mut old = Book::default();
        old.claim(replica(1, 9), "a:1");
        old.claim(replica(2, 9), "b:1");
        let (mut moved, mut shrunk) = (old.clone(), old.clone());
        moved.claim(replica(1, 3), "c:1");
        moved.claim(replica(2, 3), "d:1");
        shrunk.forget(NodeId(2));

        let merged = |books: [&Book; 3]| {
            let mut all = Book::default();
            books.into_iter().for_each(|book| all.merge(book.clone()));
            all
        };
        let book = merged([&old, &moved, &shrunk]);
        assert_eq!(book, merged([&shrunk, &moved, &old]));
        assert_eq!((book.address(NodeId(1)), book.address(NodeId(2))), (Some("c:1"), None));
    }
}
