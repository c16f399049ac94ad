//! The exchange of hellos that opens a connection, and what this node does about its outcome.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_records::NodeId;
use tokio::time::timeout;
use tracing::{info, warn};

use super::Link;
use super::message::{Channel, Header, Hello, Message};
use super::network::Network;
use super::roster::{Boot, Roster, Verdict};
use super::wire::{Event, Wire, garbled};
use crate::identity::{DataDir, Identity};
use crate::{Fatal, Replica, StartError};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_millis(300);

/// Asks the peers which cluster they are in, so that a directory of another is refused untouched.
pub(crate) async fn probe(
    roster: &mut Roster,
    dir: &DataDir,
    network: &dyn Network,
    addresses: &BTreeMap<NodeId, String>,
) -> Result<(), StartError> {
    let others = addresses.iter().filter(|(node, _)| **node != roster.identity.me.node);
    let ask = |address| timeout(PROBE_TIMEOUT, introduce(network, address, || roster.hello(Channel::Probe)));
    let answers = join_all(others.map(|(_, address)| ask(address.as_str()))).await;
    answers.into_iter().flatten().flatten().for_each(|(_, hello)| roster.remember(&hello));
    check_cluster(roster, dir)
}

fn check_cluster(roster: &Roster, dir: &DataDir) -> Result<(), StartError> {
    match (roster.outvoted_by(), &roster.identity.manifest) {
        (Some(expected), Some(own)) => Err(StartError::OtherCluster {
            dir: dir.path().into(),
            found: own.cluster_id.clone(),
            expected: expected.into(),
        }),
        _ => Ok(()),
    }
}

async fn introduce(
    network: &dyn Network,
    address: &str,
    own: impl Fn() -> Hello,
) -> io::Result<(Wire, Hello)> {
    let mut wire = Wire::new(network.connect(address).await?);
    say(&mut wire, own());
    let hello = hear(&mut wire).await?;
    Ok((wire, hello))
}

fn say(wire: &mut Wire, hello: Hello) {
    wire.queue(&Header { message: Some(Message::Hello(hello)), ..Header::default() }, vec![]);
}

async fn hear(wire: &mut Wire) -> io::Result<Hello> {
    loop {
        if let Event::Frame(frame) = wire.next().await? {
            return match frame.header.message {
                Some(Message::Hello(hello)) => Ok(hello),
                _ => Err(garbled("the first frame is not a hello")),
            };
        }
    }
}

impl Link {
    /// Opens a connection to `node`, if it is there and both accept each other.
    pub(super) async fn dial(&self, node: NodeId, channel: Channel) -> Option<(Wire, Boot)> {
        let was_founded = *self.founded.borrow();
        let exchange =
            introduce(&*self.network, &self.peers[&node].address, || self.roster.lock().hello(channel));
        let (mut wire, hello) = timeout(HANDSHAKE_TIMEOUT, exchange).await.ok()?.ok()?;
        let peer = Boot::from(&hello);
        if peer.replica.node != node {
            self.complain(node, format!("node {} answers at its address", peer.replica.node));
            return None;
        }
        let verdict = self.learn(&hello);
        if hello.you_are_behind && !matches!(verdict, Verdict::Stranger(_)) {
            self.be_reborn();
            return None;
        }
        wire.trust();
        (verdict == Verdict::Member && was_founded).then_some((wire, peer))
    }

    /// Answers the hello of whoever has dialled this node.
    pub(super) async fn greet(&self, wire: &mut Wire) -> Option<(Boot, Channel)> {
        let exchange = async {
            let hello = hear(wire).await.ok()?;
            let peer = Boot::from(&hello);
            let (verdict, is_news, own) = {
                let roster = self.roster.lock();
                (roster.judge(&hello), roster.is_news(&hello), roster.hello(hello.channel()))
            };
            if is_news || verdict == Verdict::Member {
                self.peers[&peer.replica.node].redial.notify_waiters();
            }
            say(wire, Hello { you_are_behind: verdict == Verdict::Behind, ..own });
            wire.flush().await.ok()?;
            wire.trust();
            (verdict == Verdict::Member).then(|| (peer, hello.channel()))
        };
        timeout(HANDSHAKE_TIMEOUT, exchange).await.ok()?
    }

    fn learn(&self, hello: &Hello) -> Verdict {
        let node = Replica::from_bits(hello.replica).node;
        let mut roster = self.roster.lock();
        let before = roster.identity.clone();
        let verdict = roster.learn(hello);
        if roster.identity != before {
            if let Err(error) = self.dir.save(&roster.identity) {
                roster.identity = before;
                self.tasks.fail(Fatal::Failed(error.to_string()));
                return Verdict::NotYet;
            }
            self.founded.send_replace(roster.identity.founded);
            self.peers.values().for_each(|peer| peer.redial.notify_waiters());
        }
        if let Err(error) = check_cluster(&roster, &self.dir) {
            self.tasks.fail(Fatal::Failed(error.to_string()));
        }
        match &verdict {
            Verdict::Stranger(reason) => self.complain(node, reason.clone()),
            Verdict::Behind => {
                self.complain(node, "its disk has lost writes that it had acknowledged".into())
            }
            Verdict::Member | Verdict::NotYet => {}
        }
        verdict
    }

    fn complain(&self, node: NodeId, reason: String) {
        if let Some(peer) = self.peers.get(&node)
            && std::mem::replace(&mut *peer.complaint.lock(), reason.clone()) != reason
        {
            warn!(%node, "refusing a peer: {reason}");
        }
    }

    /// Stores a new incarnation for the next start. The log stays: it is old, but not wrong.
    fn be_reborn(&self) {
        let roster = self.roster.lock();
        if self.tasks.has_failed() {
            return;
        }
        let reborn = Identity { me: Identity::fresh(self.me.node).me, ..roster.identity.clone() };
        info!(old = %self.me, new = %reborn.me, "taking a new incarnation");
        let saved = self.dir.save(&reborn);
        self.tasks.fail(saved.map_or_else(|error| Fatal::Failed(error.to_string()), |()| Fatal::Reborn));
    }
}
