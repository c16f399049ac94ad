//! The rules of the handshake: founding the cluster, and deciding who is a member of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use loglane_records::NodeId;

use super::marks::Marks;
use super::message::{Channel, Hello, VERSIONS};
use crate::book::{Book, BookMsg};
use crate::identity::{Identity, Manifest};
use crate::{Fatal, Replica, StartError};

/// How often in one start a node corrects its entry in the book before it concludes that another node is
/// running with its id. The one that was there first holds out longer.
const NEWCOMER_CLAIMS: u32 = 3;
const MEMBER_CLAIMS: u32 = 8;

/// What this node knows of itself and of the peers it has met.
pub(crate) struct Roster {
    /// Whoever changes more than its book stores it before saying another hello.
    pub identity: Identity,
    /// The founders; none while a joining node does not know them.
    nodes: Vec<NodeId>,
    /// The operator's addresses, this node's among them. They go before the book's.
    given: BTreeMap<NodeId, String>,
    claims_left: u32,
    revision: u64,
    boot: u64,
    boot_progress: u64,
    met: BTreeMap<NodeId, Hello>,
    pub marks: Marks,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Member,
    /// One of the two is still waiting for the cluster to be founded.
    NotYet,
    /// Its disk has gone back in time.
    Behind,
    Stranger(String),
}

impl Roster {
    pub fn new(mut identity: Identity, given: BTreeMap<NodeId, String>, is_joining: bool) -> Self {
        let nodes = match &identity.manifest {
            Some(manifest) => manifest.founders.iter().map(|founder| founder.node).collect(),
            None if is_joining => Vec::new(),
            None => given.keys().copied().collect(),
        };
        identity.book.claim(identity.me, &given[&identity.me.node]);
        let claims_left = if identity.founded { MEMBER_CLAIMS } else { NEWCOMER_CLAIMS };
        let (boot, (met, marks)) = (fastrand::u64(1..), Default::default());
        Self { identity, nodes, given, claims_left, revision: 0, boot, boot_progress: 0, met, marks }
    }

    /// Orders the saves of the identity.
    pub fn next_revision(&mut self) -> u64 {
        self.revision += 1;
        self.revision
    }

    /// The other nodes.
    pub fn peers(&self) -> BTreeSet<NodeId> {
        let Identity { me, book, .. } = &self.identity;
        let known = self.given.keys().chain(book.entries.keys());
        known.copied().filter(|node| *node != me.node && !book.gone.contains(node)).collect()
    }

    pub fn address(&self, node: NodeId) -> Option<String> {
        self.given.get(&node).map(String::as_str).or(self.identity.book.address(node)).map(Into::into)
    }

    /// Takes in the book of a node of this cluster.
    pub fn read_book(&mut self, book: &BookMsg) {
        let Identity { me, book: own, .. } = &mut self.identity;
        own.merge(book.into());
        if self.claims_left > 0 && own.claim(*me, &self.given[&me.node]) {
            self.claims_left -= 1;
        }
    }

    /// Whether this node may still be a member.
    pub fn standing(&self) -> Result<(), Fatal> {
        let Identity { me, book, .. } = &self.identity;
        if book.gone.contains(&me.node) {
            return Err(Fatal::Decommissioned);
        }
        let reason = if book.written_off.contains(me) {
            "an unsafe recovery gave this node's disk up as lost; empty its data directory to rejoin".into()
        } else if book.replica(me.node) != Some(*me) {
            let address = book.address(me.node).unwrap_or_default();
            format!("node id {} is in use by the node at {address:?}; give each node its own", me.node)
        } else {
            return Ok(());
        };
        Err(Fatal::Failed(reason))
    }

    /// Whether this node is empty, and the hello is from a cluster that has it as a member at its address.
    /// A fellow founder's is not needed for that: this node dials those itself.
    pub fn is_recalled_by(&self, hello: &Hello) -> bool {
        let (me, caller) = (self.identity.me.node, Replica::from_bits(hello.replica).node);
        let fits = self.nodes.is_empty() || (self.has_same_founders(hello) && !self.nodes.contains(&caller));
        self.identity.manifest.is_none()
            && hello.founded
            && hello.check_version().is_ok()
            && fits
            && Book::from(&hello.book).address(me) == Some(&self.given[&me])
    }

    /// Makes an empty node a member of a founded cluster.
    pub fn adopt(&mut self, hello: &Hello) {
        let manifest = manifest_of(hello);
        self.nodes = manifest.founders.iter().map(|founder| founder.node).collect();
        (self.identity.manifest, self.identity.founded) = (Some(manifest), true);
        self.read_book(&hello.book);
    }

    pub fn is_of_this_cluster(&self, hello: &Hello) -> bool {
        self.identity.manifest.as_ref().is_some_and(|own| own.cluster_id == hello.cluster_id)
    }

    fn has_same_founders(&self, hello: &Hello) -> bool {
        hello.peers.iter().eq(self.nodes.iter().map(|node| &node.0))
    }

    /// Takes in what recovery found.
    pub fn recover(&mut self, progress: u64, marks: Marks) {
        (self.boot_progress, self.marks) = (progress, marks);
    }

    /// Whether nothing is to be had from the node any more.
    pub fn is_gone(&self, node: NodeId) -> bool {
        let book = &self.identity.book;
        book.gone.contains(&node) || (book.entries.contains_key(&node) && book.replica(node).is_none())
    }

    pub fn hello(&self, channel: Channel) -> Hello {
        let manifest = self.identity.manifest.as_ref();
        Hello {
            oldest_version: *VERSIONS.start(),
            newest_version: *VERSIONS.end(),
            replica: self.identity.me.to_bits(),
            channel: channel.into(),
            peers: self.nodes.iter().map(|node| node.0).collect(),
            cluster_id: manifest.map(|manifest| manifest.cluster_id.clone()).unwrap_or_default(),
            founders: manifest.iter().flat_map(|m| &m.founders).map(|founder| founder.to_bits()).collect(),
            founded: self.identity.founded,
            boot: self.boot,
            boot_progress: self.boot_progress,
            you_are_behind: false,
            book: (&self.identity.book).into(),
            your_id_is_at: None,
        }
    }

    /// Takes in the answer to this node's own hello, which may bring the founding a step further. Only
    /// answers are learned from: an unasked hello may have waited long in the listen queue, or come from
    /// another cluster's node that dials an address which has changed hands.
    pub fn learn(&mut self, answer: &Hello) -> Verdict {
        if self.check_terms(answer).is_ok() {
            self.remember(answer);
            self.found();
        }
        if self.is_of_this_cluster(answer) {
            self.read_book(&answer.book);
        }
        let verdict = self.judge(answer);
        if verdict == Verdict::Behind {
            self.marks.condemn(Replica::from_bits(answer.replica));
        }
        verdict
    }

    pub fn judge(&self, hello: &Hello) -> Verdict {
        if let Err(reason) = self.check_terms(hello) {
            return Verdict::Stranger(reason);
        }
        let has_cluster = hello.founded || !hello.cluster_id.is_empty();
        match &self.identity.manifest {
            // A node probes before it has opened its store, so a probe says nothing of its progress.
            _ if hello.channel() == Channel::Probe => Verdict::NotYet,
            Some(own) if has_cluster && hello.cluster_id != own.cluster_id => {
                Verdict::Stranger(format!("it belongs to cluster {:?}", hello.cluster_id))
            }
            _ if !(self.identity.founded && hello.founded) => Verdict::NotYet,
            _ if self.marks.is_behind(hello) => Verdict::Behind,
            _ => Verdict::Member,
        }
    }

    /// Whether dialling the peer now would tell this node something.
    pub fn is_news(&self, hello: &Hello) -> bool {
        let gist = |hello: &Hello| (hello.replica, hello.boot, hello.founded, hello.cluster_id.is_empty());
        self.check_terms(hello).is_ok()
            && self.met.get(&Replica::from_bits(hello.replica).node).map(gist) != Some(gist(hello))
    }

    fn check_terms(&self, hello: &Hello) -> Result<(), String> {
        let peer = Replica::from_bits(hello.replica);
        hello.check_version()?;
        let is_of_this_cluster = self.is_of_this_cluster(hello);
        if peer.node == self.identity.me.node || !(is_of_this_cluster || self.nodes.contains(&peer.node)) {
            return Err(format!("it calls itself node {}", peer.node));
        }
        if self.identity.book.bars(peer) {
            return Err("it has been decommissioned, or given up as lost".into());
        }
        if !is_of_this_cluster && !self.has_same_founders(hello) {
            return Err(format!("it was given other peers: nodes {:?}", hello.peers));
        }
        Ok(())
    }

    pub fn remember(&mut self, hello: &Hello) {
        self.met.insert(Replica::from_bits(hello.replica).node, hello.clone());
    }

    pub fn check_cluster(&self, dir: &Path) -> Result<(), StartError> {
        match (self.outvoted_by(), &self.identity.manifest) {
            (Some(expected), Some(own)) => Err(StartError::OtherCluster {
                dir: dir.into(),
                found: own.cluster_id.clone(),
                expected: expected.into(),
            }),
            _ => Ok(()),
        }
    }

    /// The other cluster that a majority of the nodes is in, if this node is the odd one out.
    fn outvoted_by(&self) -> Option<&str> {
        let own = &self.identity.manifest.as_ref()?.cluster_id;
        let others =
            || self.met.values().map(|hello| &hello.cluster_id).filter(|id| !id.is_empty() && *id != own);
        others()
            .find(|id| others().filter(|other| other == id).count() > self.peers().len().div_ceil(2))
            .map(String::as_str)
    }

    /// The lowest node makes a manifest once it has found every founder empty; the others take it from
    /// anyone who has it. Nobody starts a lane before all have stored it, so founders that come back
    /// empty always find a peer that remembers, or wait for it.
    pub fn found(&mut self) {
        let (identity, met) = (&mut self.identity, &self.met);
        let everyone = self.nodes.iter().all(|node| *node == identity.me.node || met.contains_key(node));
        if identity.manifest.is_none() {
            identity.manifest =
                match met.values().filter(|h| !h.cluster_id.is_empty()).max_by_key(|h| h.founded) {
                    Some(hello) => Some(manifest_of(hello)),
                    None if everyone && self.nodes.first() == Some(&identity.me.node) => {
                        let others = met.values().map(|hello| Replica::from_bits(hello.replica));
                        Some(Manifest::new(others.chain([identity.me]).collect()))
                    }
                    None => None,
                };
        }
        if let Some(manifest) = &identity.manifest {
            let agrees = |hello: &Hello| hello.cluster_id == manifest.cluster_id;
            identity.founded |= everyone && met.values().all(agrees);
            identity.founded |= met.values().any(|hello| agrees(hello) && hello.founded);
        }
    }
}

fn manifest_of(hello: &Hello) -> Manifest {
    let founders = hello.founders.iter().copied().map(Replica::from_bits).collect();
    Manifest { cluster_id: hello.cluster_id.clone(), founders }
}

#[cfg(test)]
mod tests;
