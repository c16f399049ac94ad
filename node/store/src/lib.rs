//! Loglane's store: one log shared by all lanes, which is both their Raft log and the home of their
//! records, with an index and checkpoints in RocksDB. It knows neither openraft nor the network.
//!
//! Locks are taken in this order: a lane's index, then the log. `docs/storage.md` has the formats.

mod checkpoint;
mod cold;
mod cursor;
mod db;
mod error;
mod extent;
mod files;
mod frame;
mod group;
mod index;
mod lane;
mod lane_log;
mod log;
mod position;
mod read;
mod recovery;
mod segments;
mod store;
mod tail;
mod writer;
mod zeros;

pub use checkpoint::{Checkpoint, Row, RowChange};
pub use error::Error;
pub use frame::MAX_PAYLOAD_BYTES;
pub use index::IndexWriter;
pub use lane::{Entry, EntryId, LaneStore};
pub use position::Position;
pub use read::{Read, Records};
pub use store::{Options, Store};
