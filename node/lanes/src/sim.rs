//! A network in memory, for whole clusters on tokio's paused clock.
//!
//! It behaves as TCP does: bytes arrive in order or not yet, so a cut is silence and a lost packet is a delay.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::{mpsc, watch};

use crate::{Connection, Network};

const BUFFER_BYTES: usize = 64 << 10;
/// Linux's shortest.
const RETRANSMISSION: Duration = Duration::from_millis(200);

/// Connects nodes, whose addresses are their numbers in decimal.
#[derive(Clone)]
pub struct Switch {
    state: Arc<Mutex<State>>,
    /// From which node to which nothing flows.
    cuts: watch::Sender<BTreeSet<(usize, usize)>>,
}

struct State {
    listeners: BTreeMap<usize, mpsc::UnboundedSender<DuplexStream>>,
    rng: fastrand::Rng,
    max_delay: Duration,
    loss: f64,
}

impl Switch {
    pub fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let state = State { listeners: BTreeMap::new(), rng, max_delay: Duration::ZERO, loss: 0.0 };
        Self { state: Arc::new(state.into()), cuts: watch::Sender::default() }
    }

    /// The network as one start of a node sees it. Dialling the node is refused once this is dropped.
    pub fn plug(&self, node: usize) -> Arc<dyn Network> {
        let (listener, backlog) = mpsc::unbounded_channel();
        self.state.lock().listeners.insert(node, listener);
        Arc::new(Port { node, switch: self.clone(), backlog: backlog.into() })
    }

    /// Bytes between the two stop flowing. Nobody is told.
    pub fn cut(&self, a: usize, b: usize) {
        self.cuts.send_modify(|cuts| cuts.extend([(a, b), (b, a)]));
    }

    pub fn cut_one_way(&self, from: usize, to: usize) {
        self.cuts.send_modify(|cuts| cuts.extend([(from, to)]));
    }

    /// Cuts the nodes of one side from those of the other.
    pub fn partition(&self, side: &[usize], other: &[usize]) {
        side.iter().for_each(|&a| other.iter().for_each(|&b| self.cut(a, b)));
    }

    /// Mends every cut. Delay and loss stay.
    pub fn heal(&self) {
        self.cuts.send_modify(BTreeSet::clear);
    }

    /// Each send takes a random time up to this.
    pub fn set_delay(&self, max_delay: Duration) {
        self.state.lock().max_delay = max_delay;
    }

    /// The share of sends, below 1, that wait for a retransmission.
    pub fn set_loss(&self, loss: f64) {
        assert!((0.0..1.0).contains(&loss), "total loss is a cut");
        self.state.lock().loss = loss;
    }

    fn next_delay(&self) -> Duration {
        let State { rng, max_delay, loss, .. } = &mut *self.state.lock();
        let losses = std::iter::repeat_with(|| rng.f64()).take_while(|draw| draw < loss).count();
        max_delay.mul_f64(rng.f64()) + RETRANSMISSION * losses as u32
    }

    async fn await_open(&self, way: (usize, usize)) {
        self.cuts.subscribe().wait_for(|cuts| !cuts.contains(&way)).await.ok();
    }

    /// Carries one direction of a connection, its end included.
    async fn carry(
        self,
        way: (usize, usize),
        mut from: ReadHalf<DuplexStream>,
        mut to: WriteHalf<DuplexStream>,
    ) {
        let mut bytes = Vec::with_capacity(BUFFER_BYTES);
        loop {
            bytes.clear();
            from.read_buf(&mut bytes).await.ok();
            let delay = self.next_delay();
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            self.await_open(way).await;
            if bytes.is_empty() || to.write_all(&bytes).await.is_err() {
                to.shutdown().await.ok();
                return;
            }
        }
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
            let (switch, me, peer) = (&self.switch, self.node, address.parse().map_err(io::Error::other)?);
            switch.await_open((me, peer)).await;
            switch.await_open((peer, me)).await;
            let ((near, near_wire), (far, far_wire)) = (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
            let listener = switch.state.lock().listeners.get(&peer).cloned();
            listener.and_then(|listener| listener.send(far).ok()).ok_or(io::ErrorKind::ConnectionRefused)?;

            let ((from_near, to_near), (from_far, to_far)) = (split(near_wire), split(far_wire));
            tokio::spawn(switch.clone().carry((me, peer), from_near, to_far));
            tokio::spawn(switch.clone().carry((peer, me), from_far, to_near));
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
