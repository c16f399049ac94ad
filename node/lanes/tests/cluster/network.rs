//! A network in memory whose links can be cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use loglane_lanes::{Connection, Network};
use parking_lot::Mutex;
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::sync::{mpsc, watch};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct Switch {
    listeners: Arc<Mutex<BTreeMap<usize, mpsc::UnboundedSender<DuplexStream>>>>,
    cuts: watch::Sender<BTreeSet<(usize, usize)>>,
}

impl Switch {
    /// A node's address is its number.
    pub fn plug(&self, node: usize) -> Arc<dyn Network> {
        let (listener, backlog) = mpsc::unbounded_channel();
        self.listeners.lock().insert(node, listener);
        Arc::new(Port { node, switch: self.clone(), backlog: backlog.into() })
    }

    /// Bytes between the two stop flowing. Nobody is told.
    pub fn cut(&self, a: usize, b: usize) {
        self.cuts.send_modify(|cuts| cuts.extend([(a, b), (b, a)]));
    }

    pub fn heal(&self) {
        self.cuts.send_modify(BTreeSet::clear);
    }
}

struct Port {
    node: usize,
    switch: Switch,
    backlog: tokio::sync::Mutex<mpsc::UnboundedReceiver<DuplexStream>>,
}

impl Network for Port {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Connection>>> {
        Box::pin(async move {
            let link = (self.node, address.parse().unwrap());
            let ((near, mut near_wire), (far, mut far_wire)) = (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
            let listener = self.switch.listeners.lock().get(&link.1).cloned();
            listener.and_then(|listener| listener.send(far).ok()).ok_or(io::ErrorKind::ConnectionRefused)?;

            let mut cuts = self.switch.cuts.subscribe();
            tokio::spawn(async move {
                let mut copy = std::pin::pin!(copy_bidirectional(&mut near_wire, &mut far_wire));
                while cuts.wait_for(|cuts| !cuts.contains(&link)).await.is_ok() {
                    tokio::select! {
                        biased;
                        _ = cuts.changed() => {}
                        _ = &mut copy => return,
                    }
                }
            });
            Ok(Box::new(near) as _)
        })
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Connection>>> {
        Box::pin(async {
            let connection = self.backlog.lock().await.recv().await.ok_or(io::ErrorKind::NotConnected)?;
            Ok(Box::new(connection) as _)
        })
    }
}
