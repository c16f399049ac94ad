//! The rules of the handshake: founding the cluster, and deciding who is a member of it.

use std::collections::BTreeMap;

use bytes::Buf;
use loglane_records::NodeId;
use loglane_store::Row;

use super::message::{Channel, Hello, VERSIONS};
use crate::identity::{Identity, Manifest};
use crate::{BadRow, Replica};

/// What this node knows of itself and of the peers it has met.
pub(crate) struct Roster {
    /// Whoever changes it stores it before saying another hello.
    pub identity: Identity,
    nodes: Vec<NodeId>,
    boot: u64,
    boot_progress: u64,
    met: BTreeMap<NodeId, Hello>,
    marks: BTreeMap<Replica, Mark>,
}

/// One start of one peer.
#[derive(Clone, Copy)]
pub(crate) struct Boot {
    pub replica: Replica,
    number: u64,
}

impl From<&Hello> for Boot {
    fn from(hello: &Hello) -> Self {
        Self { replica: Replica::from_bits(hello.replica), number: hello.boot }
    }
}

/// How far a peer's disk is known to have come, and which start of it said so.
#[derive(Clone, Copy, Default)]
struct Mark {
    boot: u64,
    progress: u64,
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
    pub fn new(identity: Identity, nodes: Vec<NodeId>) -> Self {
        let (met, marks) = Default::default();
        let mut roster = Self { identity, nodes, boot: fastrand::u64(1..), boot_progress: 0, met, marks };
        roster.found();
        roster
    }

    /// Takes in what recovery found.
    pub fn recover(&mut self, progress: u64, rows: Vec<Row>) -> Result<(), BadRow> {
        self.boot_progress = progress;
        for (key, value) in rows {
            let replica = Replica::from_bits((&key[..]).try_get_u64().map_err(BadRow::new)?);
            let mut value = &value[..];
            let mut field = || value.try_get_u64().map_err(BadRow::new);
            self.marks.insert(replica, Mark { progress: field()?, boot: field()? });
        }
        Ok(())
    }

    pub fn is_gone(&self, node: NodeId) -> bool {
        !self.nodes.contains(&node)
    }

    /// The peers' marks, for a checkpoint.
    pub fn rows(&self) -> Vec<Row> {
        let row = |(replica, mark): (&Replica, &Mark)| {
            (
                replica.to_bits().to_be_bytes().to_vec(),
                [mark.progress, mark.boot].map(u64::to_be_bytes).concat(),
            )
        };
        self.marks.iter().map(row).collect()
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
        let verdict = self.judge(answer);
        if verdict == Verdict::Behind {
            // For good: catching up through a peer that remembers less would not undo the loss.
            self.note_progress(Boot { number: 0, ..answer.into() }, u64::MAX);
        }
        verdict
    }

    pub fn judge(&self, hello: &Hello) -> Verdict {
        if let Err(reason) = self.check_terms(hello) {
            return Verdict::Stranger(reason);
        }
        let has_cluster = hello.founded || !hello.cluster_id.is_empty();
        let mark = self.marks.get(&Replica::from_bits(hello.replica)).copied().unwrap_or_default();
        match &self.identity.manifest {
            // A node probes before it has opened its store, so a probe says nothing of its progress.
            _ if hello.channel() == Channel::Probe => Verdict::NotYet,
            Some(own) if has_cluster && hello.cluster_id != own.cluster_id => {
                Verdict::Stranger(format!("it belongs to cluster {:?}", hello.cluster_id))
            }
            _ if !(self.identity.founded && hello.founded) => Verdict::NotYet,
            _ if mark.boot != hello.boot && hello.boot_progress < mark.progress => Verdict::Behind,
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
        if hello.oldest_version > *VERSIONS.end() || hello.newest_version < *VERSIONS.start() {
            let (oldest, newest) = (hello.oldest_version, hello.newest_version);
            return Err(format!("it speaks peer protocol {oldest}..={newest}, not {VERSIONS:?}"));
        }
        if peer.node == self.identity.me.node || !self.nodes.contains(&peer.node) {
            return Err(format!("it calls itself node {}", peer.node));
        }
        if !hello.peers.iter().eq(self.nodes.iter().map(|node| &node.0)) {
            return Err(format!("it was given other peers: nodes {:?}", hello.peers));
        }
        Ok(())
    }

    pub fn remember(&mut self, hello: &Hello) {
        self.met.insert(Replica::from_bits(hello.replica).node, hello.clone());
    }

    /// The other cluster that a majority of the nodes is in, if this node is the odd one out.
    pub fn outvoted_by(&self) -> Option<&str> {
        let own = &self.identity.manifest.as_ref()?.cluster_id;
        let others =
            || self.met.values().map(|hello| &hello.cluster_id).filter(|id| !id.is_empty() && *id != own);
        others()
            .find(|id| others().filter(|other| other == id).count() > self.nodes.len() / 2)
            .map(String::as_str)
    }

    pub fn note_progress(&mut self, peer: Boot, progress: u64) {
        let mark = self.marks.entry(peer.replica).or_default();
        if progress > mark.progress {
            *mark = Mark { boot: peer.number, progress };
        }
    }

    /// The lowest node makes a manifest once it has found every founder empty; the others take it from
    /// anyone who has it. Nobody starts a lane before all have stored it, so founders that come back
    /// empty always find a peer that remembers, or wait for it.
    fn found(&mut self) {
        let (identity, met) = (&mut self.identity, &self.met);
        let everyone = met.len() + 1 == self.nodes.len();
        if identity.manifest.is_none() {
            identity.manifest =
                match met.values().filter(|h| !h.cluster_id.is_empty()).max_by_key(|h| h.founded) {
                    Some(hello) => Some(Manifest {
                        cluster_id: hello.cluster_id.clone(),
                        founders: hello.founders.iter().copied().map(Replica::from_bits).collect(),
                    }),
                    None if everyone && self.nodes[0] == identity.me.node => {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn empty(node: i32) -> Roster {
        Roster::new(Identity::fresh(NodeId(node)), (1..=3).map(NodeId).collect())
    }

    fn restarted(roster: &Roster, progress: u64) -> Roster {
        let mut next = Roster::new(roster.identity.clone(), roster.nodes.clone());
        next.recover(progress, roster.rows()).unwrap();
        next
    }

    fn greet(rosters: &mut [Roster], from: usize, to: usize) -> Verdict {
        let hello = rosters[from].hello(Channel::Heartbeats);
        rosters[to].learn(&hello)
    }

    fn mingle(rosters: &mut [Roster]) {
        for round in 0..4 * rosters.len().pow(2) {
            let (from, to) = (round % rosters.len(), round / rosters.len() % rosters.len());
            if from != to {
                greet(rosters, from, to);
            }
        }
    }

    fn founded() -> [Roster; 3] {
        let mut rosters = [1, 2, 3].map(empty);
        mingle(&mut rosters);
        rosters
    }

    #[test]
    fn founders_agree_on_one_manifest_in_any_order() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut rosters = [1, 2, 3].map(empty);
            while !rosters.iter().all(|roster| roster.identity.founded) {
                let from = rng.usize(..3);
                greet(&mut rosters, from, (from + rng.usize(1..3)) % 3);
                let stored = |roster: &Roster| roster.identity.manifest == rosters[0].identity.manifest;
                let started = rosters.iter().any(|roster| roster.identity.founded);
                assert!(!started || rosters.iter().all(stored), "seed {seed}");
            }
        }
    }

    #[test]
    fn two_empty_founders_wait_for_the_third_and_join_its_cluster() {
        let [_, _, third] = founded();
        let manifest = third.identity.manifest.clone().unwrap();
        let mut rosters = [empty(1), empty(2), third];
        mingle(&mut rosters[..2]);
        assert!(rosters[..2].iter().all(|roster| roster.identity.manifest.is_none()));

        mingle(&mut rosters);
        for roster in &rosters[..2] {
            assert_eq!(roster.identity.manifest.as_ref(), Some(&manifest));
            assert!(!manifest.founders.contains(&roster.identity.me), "an empty disk is a new replica");
        }
    }

    #[test]
    fn a_disk_that_went_back_is_refused_for_good_and_a_plain_restart_is_not() {
        let mut rosters = founded();
        let second = Boot::from(&rosters[1].hello(Channel::Heartbeats));
        rosters[0].note_progress(second, 100);
        assert_eq!(greet(&mut rosters, 1, 0), Verdict::Member, "a reconnect within one boot");

        rosters[0] = restarted(&rosters[0], 0);
        assert_eq!(greet(&mut rosters, 1, 0), Verdict::Member, "the one who remembers has restarted");
        rosters[1] = restarted(&rosters[1], 100);
        assert_eq!(greet(&mut rosters, 1, 0), Verdict::Member);
        rosters[1] = restarted(&rosters[1], 99);
        assert_eq!(greet(&mut rosters, 1, 0), Verdict::Behind);
        rosters[1] = restarted(&rosters[1], 500);
        assert_eq!(greet(&mut rosters, 1, 0), Verdict::Behind);
    }

    #[test]
    fn a_hello_from_before_a_restart_is_not_held_against_the_peer() {
        let mut rosters = founded();
        let stale = rosters[1].hello(Channel::Heartbeats);
        rosters[1] = restarted(&rosters[1], 500);
        let fresh = rosters[1].hello(Channel::Heartbeats);
        rosters[0].note_progress((&fresh).into(), 600);
        assert_eq!(rosters[0].judge(&stale), Verdict::Behind);
        rosters[0].note_progress((&stale).into(), 10);
        assert_eq!(rosters[0].learn(&fresh), Verdict::Member);
    }

    #[test]
    fn a_hello_without_a_cluster_id_is_no_members() {
        let rosters = founded();
        let hello = Hello { cluster_id: String::new(), ..rosters[1].hello(Channel::Entries) };
        assert!(matches!(rosters[0].judge(&hello), Verdict::Stranger(_)));
    }

    #[test]
    fn a_node_of_another_cluster_is_outvoted_and_outvotes_nobody() {
        let ([first, second, _], [_, _, stranger]) = (founded(), founded());
        let mut rosters = [first, second, restarted(&stranger, 0)];
        assert!(matches!(greet(&mut rosters, 0, 2), Verdict::Stranger(_)));
        assert_eq!(rosters[2].outvoted_by(), None);

        mingle(&mut rosters);
        assert_eq!(rosters.each_ref().map(|roster| roster.outvoted_by().is_some()), [false, false, true]);
    }
}
