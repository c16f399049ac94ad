//! Who is alive and who leads each lane, as the nodes tell each other directly.

use std::collections::BTreeMap;
use std::time::Duration;

use loglane_records::{LaneId, NodeId, Term};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Replica;
use crate::book::BookMsg;
use crate::link::message::{Claim, Status};

/// A lane's established leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub leader: NodeId,
    pub term: Term,
    /// The voters that are keeping up, the leader among them.
    pub in_sync: Vec<NodeId>,
}

pub(crate) struct Directory {
    view: RwLock<View>,
    /// What this node tells its peers.
    own: watch::Sender<Status>,
    changes: watch::Sender<()>,
    me: NodeId,
    started: Instant,
}

#[derive(Default)]
struct View {
    peers: BTreeMap<NodeId, Presence>,
    /// When each peer was last lost. `None` if it had said that it was stopping.
    lost: BTreeMap<NodeId, Option<Instant>>,
    /// The lanes in which each peer waits for records.
    waiting: BTreeMap<NodeId, Vec<u32>>,
    /// Whom each connected peer is connected to.
    reaches: BTreeMap<NodeId, Vec<i32>>,
    leaders: FxHashMap<LaneId, Leadership>,
    /// Outlives the claims, so that a deposed leader's late claim cannot take an epoch back.
    terms: FxHashMap<LaneId, Term>,
}

/// A peer whose heartbeat connection to this node is open.
#[derive(Clone, Copy)]
pub(crate) struct Presence {
    pub replica: Replica,
    pub stopping: bool,
    pub lacks_room: bool,
    pub width: usize,
    connection: u64,
}

impl Directory {
    pub fn new(me: NodeId) -> Self {
        let (view, own) = Default::default();
        Self { view, own, changes: watch::Sender::new(()), me, started: Instant::now() }
    }

    pub fn leadership(&self, lane: LaneId) -> Option<Leadership> {
        self.view.read().leaders.get(&lane).cloned()
    }

    /// The highest term that any node has claimed.
    pub fn last_term(&self, lane: LaneId) -> Term {
        self.view.read().terms.get(&lane).copied().unwrap_or_default()
    }

    pub fn presence(&self, node: NodeId) -> Option<Presence> {
        self.view.read().peers.get(&node).copied()
    }

    pub fn is_alive(&self, node: NodeId) -> bool {
        node == self.me || self.presence(node).is_some()
    }

    pub fn may_be_alive(&self, node: NodeId, patience: Duration) -> bool {
        let lost = self.view.read().lost.get(&node).copied().unwrap_or(Some(self.started));
        self.is_alive(node) || lost.is_some_and(|at| at.elapsed() < patience)
    }

    /// A peer that is connected to `node`, unless this node is.
    pub fn go_between(&self, node: NodeId) -> Option<NodeId> {
        let view = self.view.read();
        if view.peers.contains_key(&node) {
            return None;
        }
        view.reaches.iter().find(|(_, reached)| reached.contains(&node.0)).map(|(&peer, _)| peer)
    }

    /// How many more peers `peer` is connected to than this node is. 0 if it does not say.
    pub fn lead_in_reach(&self, peer: NodeId) -> isize {
        let view = self.view.read();
        let reached = view.reaches.get(&peer).filter(|reached| !reached.is_empty());
        reached.map_or(0, |reached| reached.len() as isize - view.peers.len() as isize)
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn own_status(&self) -> watch::Receiver<Status> {
        self.own.subscribe()
    }

    pub fn is_stopping(&self) -> bool {
        self.own.borrow().stopping
    }

    pub fn announce_book(&self, book: BookMsg) {
        self.own.send_modify(|status| status.book = book);
        self.touch();
    }

    pub fn announce_room(&self, has_room: bool) {
        self.own.send_if_modified(|status| std::mem::replace(&mut status.lacks_room, !has_room) == has_room);
    }

    pub fn announce_width(&self, width: usize) {
        self.own.send_modify(|status| status.width = width as u32);
    }

    pub fn announce_stopping(&self) {
        self.own.send_modify(|status| status.stopping = true);
    }

    /// States whether this node waits for records in `lane`, which makes it unfit to lead there.
    pub fn announce_waiting(&self, lane: LaneId, is_waiting: bool) {
        self.own.send_if_modified(|status| {
            let was_waiting = status.waiting.contains(&lane.0);
            status.waiting.retain(|&other| other != lane.0);
            status.waiting.extend(is_waiting.then_some(lane.0));
            was_waiting != is_waiting
        });
    }

    pub fn is_waiting(&self, peer: NodeId, lane: LaneId) -> bool {
        self.view.read().waiting.get(&peer).is_some_and(|lanes| lanes.contains(&lane.0))
    }

    /// States whether this node leads `lane`.
    pub fn announce(&self, lane: LaneId, led: Option<(Term, Vec<NodeId>)>) {
        let claim = led.map(|(term, in_sync)| Claim {
            term: term.0,
            in_sync: in_sync.into_iter().map(|node| node.0).collect(),
        });
        let changed = self.own.send_if_modified(|status| {
            let changed = status.claims.get(&lane.0) != claim.as_ref();
            match claim {
                Some(claim) => status.claims.insert(lane.0, claim),
                None => status.claims.remove(&lane.0),
            };
            changed
        });
        if changed {
            self.update(|view| view.replace_claims(self.me, &self.own.borrow()));
        }
    }

    /// Takes in what a peer said over its heartbeat connection. Connections are numbered as they open.
    pub fn hear(&self, replica: Replica, connection: u64, status: &Status) {
        self.update(|view| {
            if view.peers.get(&replica.node).is_none_or(|known| known.connection <= connection) {
                let Status { stopping, lacks_room, .. } = *status;
                let width = status.width.max(1) as usize;
                view.peers
                    .insert(replica.node, Presence { replica, stopping, lacks_room, width, connection });
                view.waiting.insert(replica.node, status.waiting.clone());
                view.reaches.insert(replica.node, status.reaches.clone());
                view.replace_claims(replica.node, status);
                self.announce_reach(view);
            }
        });
    }

    /// The connection has closed; unless a newer one took its place, the peer is gone.
    pub fn lose(&self, node: NodeId, connection: u64) {
        self.update(|view| {
            if let Some(known) = view.peers.get(&node).filter(|known| known.connection == connection) {
                view.lost.insert(node, (!known.stopping).then(Instant::now));
                view.peers.remove(&node);
                view.reaches.remove(&node);
                view.replace_claims(node, &Status::default());
                self.announce_reach(view);
            }
        });
    }

    fn announce_reach(&self, view: &View) {
        let reaches: Vec<_> = view.peers.keys().map(|node| node.0).collect();
        self.own.send_if_modified(|status| std::mem::replace(&mut status.reaches, reaches) != status.reaches);
    }

    /// Tells those who wait for changes to look again.
    pub fn touch(&self) {
        self.changes.send_replace(());
    }

    fn update(&self, change: impl FnOnce(&mut View)) {
        change(&mut self.view.write());
        self.touch();
    }
}

impl View {
    fn replace_claims(&mut self, leader: NodeId, status: &Status) {
        self.leaders.retain(|_, known| known.leader != leader);
        for (&lane, claim) in &status.claims {
            let (lane, term) = (LaneId(lane), Term(claim.term));
            let newest = self.terms.entry(lane).or_default();
            if term >= *newest {
                *newest = term;
                let in_sync = claim.in_sync.iter().copied().map(NodeId).collect();
                self.leaders.insert(lane, Leadership { leader, term, in_sync });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LANE: LaneId = LaneId(1);

    fn replica(node: i32) -> Replica {
        Replica { node: NodeId(node), incarnation: 1 }
    }

    fn leading(term: u64) -> Status {
        Status { claims: [(LANE.0, Claim { term, in_sync: vec![] })].into(), ..Status::default() }
    }

    #[test]
    fn a_deposed_leaders_claim_never_takes_the_epoch_back() {
        let directory = Directory::new(NodeId(1));
        directory.hear(replica(3), 1, &leading(5));
        directory.hear(replica(2), 2, &leading(4));
        assert_eq!(directory.leadership(LANE).unwrap().leader, NodeId(3));

        directory.lose(NodeId(3), 1);
        directory.hear(replica(2), 2, &leading(4));
        assert_eq!(directory.leadership(LANE), None);
    }

    #[test]
    fn a_peer_that_tells_no_width_has_one() {
        let directory = Directory::new(NodeId(1));
        directory.hear(replica(2), 1, &Status::default());
        directory.hear(replica(3), 2, &Status { width: 4, ..Status::default() });
        assert_eq!([2, 3].map(|node| directory.presence(NodeId(node)).unwrap().width), [1, 4]);
    }

    #[test]
    fn a_peer_that_does_not_say_whom_it_reaches_is_neither_a_way_round_nor_better_or_worse_connected() {
        let directory = Directory::new(NodeId(1));
        directory.hear(replica(2), 1, &Status::default());
        directory.hear(replica(3), 2, &Status { reaches: vec![1, 2, 4], ..Status::default() });
        assert_eq!(directory.own_status().borrow().reaches, [2, 3]);
        assert_eq!([2, 3].map(|node| directory.lead_in_reach(NodeId(node))), [0, 1]);
        assert_eq!([2, 4, 5].map(|node| directory.go_between(NodeId(node))), [None, Some(NodeId(3)), None]);

        directory.lose(NodeId(3), 2);
        assert_eq!(directory.go_between(NodeId(4)), None);
    }

    #[test]
    fn the_end_of_a_replaced_connection_does_not_bury_the_peer() {
        let directory = Directory::new(NodeId(1));
        directory.hear(replica(2), 1, &leading(4));
        directory.hear(replica(2), 2, &leading(4));
        directory.lose(NodeId(2), 1);
        assert!(directory.is_alive(NodeId(2)));
        assert_eq!(directory.leadership(LANE).unwrap().term, Term(4));
    }
}
