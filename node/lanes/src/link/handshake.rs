//! The exchange of hellos that opens a connection, and what this node does about its outcome.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use tokio::time::{timeout, timeout_at};
use tracing::{info, warn};

use super::marks::Boot;
use super::message::{Channel, Header, Hello, Message};
use super::network::Network;
use super::roster::{Roster, Verdict};
use super::wire::{Event, Wire, garbled};
use super::{Link, Peer};
use crate::book::Book;
use crate::{Fatal, Replica};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long after its start a node waits to be judged by a peer that neither answers nor refuses.
const VERDICT_PATIENCE: Duration = Duration::from_secs(1);

pub(super) async fn introduce(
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

pub(super) async fn hear(wire: &mut Wire) -> io::Result<Hello> {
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
    /// Opens a connection to the peer, if it is there and both accept each other.
    pub(super) async fn dial(&self, to: &Peer, channel: Channel, is_retry: bool) -> Option<(Wire, Boot)> {
        // Not from `self.founded`, which is written with the roster locked.
        let (was_founded, address, boots) = {
            let roster = self.roster.lock();
            (roster.identity.founded, roster.address(to.node)?, roster.marks.last_boots(to.node))
        };
        let exchange = introduce(&*self.network, &address, || self.roster.lock().hello(channel));
        let Ok(Ok((mut wire, hello))) = timeout(HANDSHAKE_TIMEOUT, exchange).await else {
            if is_retry && self.directory.is_alive(to.node) {
                to.complain(format!("it dials this node, but does not answer at its address {address:?}"));
            }
            return None;
        };
        let peer = Boot::from(&hello);
        if peer.replica.node != to.node {
            to.complain(format!("node {} answers at its address", peer.replica.node));
            return None;
        }
        // A slow answer from before a restart would be taken for that of a disk that has gone back.
        let is_overtaken = |roster: &Roster| {
            roster.marks.last_boots(to.node) != boots && roster.judge(&hello) == Verdict::Behind
        };
        let verdict =
            self.change_identity(|roster| (!is_overtaken(roster)).then(|| roster.learn(&hello)))??;
        match &verdict {
            Verdict::Stranger(reason) => to.complain(reason.clone()),
            Verdict::Behind => to.complain("its disk has lost writes that it had acknowledged".into()),
            Verdict::Member | Verdict::NotYet => {}
        }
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
            let your_id_is_at = self.rival_of(&hello);
            let (verdict, is_news, own) = self.change_identity(|roster| {
                if roster.is_recalled_by(&hello) {
                    roster.adopt(&hello);
                } else if roster.is_of_this_cluster(&hello) && hello.channel() != Channel::Probe {
                    roster.read_book(&hello.book);
                }
                (roster.judge(&hello), roster.is_news(&hello), roster.hello(hello.channel()))
            })?;
            if let Some(known) = self.peers.read().get(&peer.replica.node)
                && (is_news || verdict == Verdict::Member)
            {
                known.redial.notify_waiters();
            }
            say(wire, Hello { you_are_behind: verdict == Verdict::Behind, your_id_is_at, ..own });
            wire.flush().await.ok()?;
            wire.trust();
            (verdict == Verdict::Member).then(|| (peer, hello.channel()))
        };
        timeout(HANDSHAKE_TIMEOUT, exchange).await.ok()?
    }

    /// Waits until every peer that can be reached has seen this node's hello, and says whether it may go on.
    /// A disk that has gone back must not vote with one peer before another has had the time to expose it.
    pub(super) async fn is_cleared(&self) -> bool {
        let mut unasked = self.unasked.subscribe();
        timeout_at(self.started + VERDICT_PATIENCE, unasked.wait_for(BTreeSet::is_empty)).await.ok();
        !self.tasks.has_failed()
    }

    /// The address of a running node that has the caller's id, but neither its disk nor its address.
    fn rival_of(&self, hello: &Hello) -> Option<String> {
        let caller = Replica::from_bits(hello.replica);
        let running =
            if caller.node == self.me.node { self.me } else { self.directory.presence(caller.node)?.replica };
        let address = self.roster.lock().identity.book.address(caller.node)?.to_owned();
        (running != caller && Book::from(&hello.book).address(caller.node) != Some(&address))
            .then_some(address)
    }

    /// Stores any step of the founding before a hello can tell of it. `None` if that fails.
    fn change_identity<T>(&self, change: impl FnOnce(&mut Roster) -> T) -> Option<T> {
        let mut roster = self.roster.lock();
        let before = roster.identity.clone();
        let outcome = change(&mut roster);
        if (&roster.identity.manifest, roster.identity.founded) != (&before.manifest, before.founded) {
            let revision = roster.next_revision();
            if let Err(error) = self.dir.save(&roster.identity, revision) {
                roster.identity = before;
                self.tasks.fail(Fatal::Failed(error.to_string()));
                return None;
            }
            self.founded.send_replace(roster.identity.founded);
        }
        if roster.identity != before {
            self.book_changed.notify_one();
            self.peers.read().values().for_each(|peer| peer.redial.notify_waiters());
        }
        if let Err(error) = roster.check_cluster(self.dir.path()) {
            self.tasks.fail(Fatal::Failed(error.to_string()));
        }
        Some(outcome)
    }

    /// Stores a new incarnation for the next start. The log stays: it is old, but not wrong.
    pub fn be_reborn(&self) {
        let roster = self.roster.lock();
        if self.tasks.has_failed() {
            return;
        }
        let reborn = roster.identity.reborn();
        info!(old = %self.me, new = %reborn.me, "taking a new incarnation");
        let saved = self.dir.save(&reborn, u64::MAX);
        self.tasks.fail(saved.map_or_else(|error| Fatal::Failed(error.to_string()), |()| Fatal::Reborn));
    }
}

impl Peer {
    fn complain(&self, reason: String) {
        if std::mem::replace(&mut *self.complaint.lock(), reason.clone()) != reason {
            warn!(node = %self.node, "refusing a peer: {reason}");
        }
    }
}
