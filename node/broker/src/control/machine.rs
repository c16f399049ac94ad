//! The control lane's state machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Bytes, BytesMut};
use loglane_lanes::{Applied, BadRow, Machine};
use loglane_state::Metadata;
use loglane_state::metadata::{Outcome, Refusal, Request, Roster};
use loglane_store::{Row, RowChange};
use parking_lot::RwLock;
use tokio::sync::watch;

pub(super) struct ControlMachine {
    published: Arc<Published>,
    /// The leader's: the applied metadata plus all that it has drafted in this run. Made on first use.
    working: Option<Metadata>,
}

/// The applied metadata, which requests read without the lane's lock.
pub(super) struct Published {
    pub metadata: RwLock<Metadata>,
    /// Taking the lock, even to read, writes to memory that all cores share. Looking here does not.
    pub has_quotas: AtomicBool,
    pub changed: watch::Sender<()>,
}

impl Published {
    pub fn new(metadata: Metadata) -> Self {
        let has_quotas = AtomicBool::new(!metadata.access().quotas.is_empty());
        Self { metadata: RwLock::new(metadata), has_quotas, changed: watch::Sender::new(()) }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Metadata) -> T) -> T {
        let mut metadata = self.metadata.write();
        let result = change(&mut metadata);
        self.has_quotas.store(!metadata.access().quotas.is_empty(), Ordering::Relaxed);
        drop(metadata);
        self.changed.send_replace(());
        result
    }
}

impl ControlMachine {
    pub fn new(published: Arc<Published>) -> Self {
        Self { published, working: None }
    }

    /// Decides requests in turn, each on what the earlier ones left. Also gives the version after them.
    pub fn decide(
        &mut self,
        requests: &[Request],
        roster: impl Fn(&Metadata) -> Roster,
        draft: &mut BytesMut,
    ) -> (Vec<Result<Outcome, Refusal>>, u64) {
        let working = self.working.get_or_insert_with(|| self.published.metadata.read().clone());
        let answers =
            requests.iter().map(|request| working.decide(request, &roster(working), draft)).collect();
        (answers, working.version())
    }
}

impl Machine for ControlMachine {
    fn apply(&mut self, body: &Bytes, at: Applied) {
        if let Err(error) = self.published.change(|metadata| metadata.apply(body)) {
            panic!("entry {} of the control lane needs a newer version of Loglane: {error}", at.index);
        }
    }

    fn follow(&mut self) {
        self.working = None;
    }

    fn changed_rows(&mut self) -> Vec<RowChange> {
        self.published.metadata.write().changed_rows()
    }

    fn rows(&self) -> Vec<Row> {
        self.published.metadata.read().rows()
    }

    fn restore(&mut self, rows: Vec<Row>) -> Result<(), BadRow> {
        self.working = None;
        self.published.change(|metadata| metadata.restore(rows)).map_err(BadRow::new)
    }
}
