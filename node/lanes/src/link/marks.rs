//! How far each peer's disk is known to have come, which exposes one that has gone back in time.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use loglane_records::NodeId;
use loglane_store::Row;

use super::message::Hello;
use crate::{BadRow, Replica};

const MEMO_VERSION: u8 = 1;
/// A replica, its progress and its boot.
const MARK_BYTES: usize = 24;

#[derive(Default)]
pub(crate) struct Marks(BTreeMap<Replica, Mark>);

/// The most that a peer has said it had synced, and which start of it said so.
#[derive(Clone, Copy, Default)]
struct Mark {
    boot: u64,
    progress: u64,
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

impl Marks {
    /// Either of the checkpoint's rows and the log's memo may be the newer.
    pub fn recover(rows: Vec<Row>, memo: Option<&[u8]>) -> Result<Self, BadRow> {
        let memo = match memo {
            None => &[],
            Some([MEMO_VERSION, marks @ ..]) => marks,
            Some(_) => return Err(BadRow::new("the peers' marks have an unknown version")),
        };
        let rows: Vec<_> = rows.into_iter().map(|(key, value)| [key, value].concat()).collect();
        let mut marks = Self::default();
        for mut stored in rows.iter().map(Vec::as_slice).chain(memo.chunks(MARK_BYTES)) {
            let mut field = || stored.try_get_u64().map_err(BadRow::new);
            let (replica, progress, number) = (Replica::from_bits(field()?), field()?, field()?);
            marks.advance(Boot { replica, number }, progress);
        }
        Ok(marks)
    }

    /// For a checkpoint.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        self.fields().map(|[replica, progress, boot]| (replica.into(), [progress, boot].concat()))
    }

    /// For the log.
    pub fn memo(&self) -> Bytes {
        let mut memo = Vec::with_capacity(1 + self.0.len() * MARK_BYTES);
        memo.put_u8(MEMO_VERSION);
        self.fields().for_each(|fields| memo.put_slice(fields.as_flattened()));
        memo.into()
    }

    fn fields(&self) -> impl Iterator<Item = [[u8; 8]; 3]> {
        self.0
            .iter()
            .map(|(replica, mark)| [replica.to_bits(), mark.progress, mark.boot].map(u64::to_be_bytes))
    }

    /// Returns whether that is further than before.
    pub fn advance(&mut self, peer: Boot, progress: u64) -> bool {
        let mark = self.0.entry(peer.replica).or_default();
        let is_further = progress > mark.progress;
        if is_further {
            *mark = Mark { boot: peer.number, progress };
        }
        is_further
    }

    /// Holds a replica to be behind for good: catching up through a peer that remembers less would not
    /// undo its loss.
    pub fn condemn(&mut self, replica: Replica) {
        self.advance(Boot { replica, number: 0 }, u64::MAX);
    }

    /// Whether the sender has started with less than it had synced before.
    pub fn is_behind(&self, hello: &Hello) -> bool {
        let mark = self.0.get(&Replica::from_bits(hello.replica));
        mark.is_some_and(|mark| mark.boot != hello.boot && hello.boot_progress < mark.progress)
    }

    /// For each incarnation of the node, the start that was last heard to make progress.
    pub fn last_boots(&self, node: NodeId) -> Vec<u64> {
        self.0.iter().filter(|(replica, _)| replica.node == node).map(|(_, mark)| mark.boot).collect()
    }
}
