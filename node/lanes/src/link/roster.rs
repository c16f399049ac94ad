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

/// How far a peer's disk is known to have come.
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

    /// Judges a peer by its hello, which may bring the founding a step further.
    pub fn meet(&mut self, hello: &Hello) -> Verdict {
        let peer = Replica::from_bits(hello.replica);
        if hello.oldest_version > *VERSIONS.end() || hello.newest_version < *VERSIONS.start() {
            let (oldest, newest) = (hello.oldest_version, hello.newest_version);
            return Verdict::Stranger(format!(
                "it speaks peer protocol {oldest}..={newest}, not {VERSIONS:?}"
            ));
        }
        if peer.node == self.identity.me.node || !self.nodes.contains(&peer.node) {
            return Verdict::Stranger(format!("it calls itself node {}", peer.node));
        }
        if !hello.peers.iter().eq(self.nodes.iter().map(|node| &node.0)) {
            return Verdict::Stranger(format!("it was given other peers: nodes {:?}", hello.peers));
        }
        // A node probes before it has opened its store, so a probe says nothing of its progress.
        if hello.channel() == Channel::Probe {
            return Verdict::NotYet;
        }
        self.remember(hello);
        self.found();
        match &self.identity.manifest {
            Some(own) if !hello.cluster_id.is_empty() && hello.cluster_id != own.cluster_id => {
                Verdict::Stranger(format!("it belongs to cluster {:?}", hello.cluster_id))
            }
            _ if !(self.identity.founded && hello.founded) => Verdict::NotYet,
            _ => self.check_progress(peer, hello),
        }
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

    pub fn note_progress(&mut self, peer: Replica, progress: u64) {
        if let Some(mark) = self.marks.get_mut(&peer) {
            mark.progress = mark.progress.max(progress);
        }
    }

    fn check_progress(&mut self, peer: Replica, hello: &Hello) -> Verdict {
        let mark = self.marks.entry(peer).or_default();
        if mark.boot != hello.boot && hello.boot_progress < mark.progress {
            // For good: catching up through a peer that remembers less would not undo the loss.
            *mark = Mark { boot: 0, progress: u64::MAX };
            return Verdict::Behind;
        }
        *mark = Mark { boot: hello.boot, progress: mark.progress.max(hello.boot_progress) };
        Verdict::Member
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
        rosters[to].meet(&hello)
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
        let second = rosters[1].identity.me;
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
    fn a_node_of_another_cluster_is_outvoted_and_outvotes_nobody() {
        let ([first, second, _], [_, _, stranger]) = (founded(), founded());
        let mut rosters = [first, second, restarted(&stranger, 0)];
        assert!(matches!(greet(&mut rosters, 0, 2), Verdict::Stranger(_)));
        assert_eq!(rosters[2].outvoted_by(), None);

        mingle(&mut rosters);
        assert_eq!(rosters.each_ref().map(|roster| roster.outvoted_by().is_some()), [false, false, true]);
    }
}
