//! Keeps the connections, the identity file and the peers in step with this node's book.

use std::sync::Arc;

use loglane_io::offload;

use super::roster::Roster;
use super::{Link, Peer, dial};
use crate::Fatal;

pub(super) async fn follow_book(link: Arc<Link>) {
    let mut saved = link.roster.lock().identity.clone();
    loop {
        let (identity, revision, nodes, standing) = {
            let mut roster = link.roster.lock();
            (roster.identity.clone(), roster.next_revision(), roster.peers(), roster.standing())
        };
        {
            let mut peers = link.peers.write();
            peers.extract_if(.., |node, _| !nodes.contains(node)).for_each(|(_, peer)| peer.dropped.cancel());
            for node in nodes {
                peers.entry(node).or_insert_with(|| {
                    let peer = Arc::new(Peer::new(node, link.width));
                    for (channel, socket) in peer.sockets() {
                        link.tasks.spawn(dial::keep_open(
                            link.clone(),
                            peer.clone(),
                            channel,
                            socket.clone(),
                        ));
                    }
                    peer
                });
            }
        }
        link.directory.announce_book((&identity.book).into());
        if identity != saved {
            saved = identity.clone();
            let link = link.clone();
            let save = move || {
                if let Err(error) = link.dir.save(&identity, revision) {
                    link.tasks.fail(Fatal::Failed(error.to_string()));
                }
            };
            offload(save).await.ok();
        }
        if let Err(fatal) = standing {
            link.tasks.fail(fatal);
        }
        link.book_changed.notified().await;
    }
}

impl Link {
    /// For changes that may be told to peers before they are stored.
    pub fn change_book(&self, change: impl FnOnce(&mut Roster)) {
        let mut roster = self.roster.lock();
        let before = roster.identity.clone();
        change(&mut roster);
        if roster.identity != before {
            self.book_changed.notify_one();
        }
    }
}
