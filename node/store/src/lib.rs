//! Loglane's store: one log shared by all lanes, which is both their Raft log and the home of their
//! records, with an index and checkpoints in RocksDB. It knows neither openraft nor the network.
//!
//! Locks are taken in this order: the next pack's number, the ledger, a lane's index, the log.
//! `docs/storage.md` has the formats.

mod checkpoint;
mod cold;
mod compact;
mod cursor;
mod damage;
mod db;
mod direct;
mod error;
mod extent;
mod files;
mod frame;
mod group;
mod index;
mod lane;
mod lane_log;
mod ledger;
mod log;
mod pack;
mod position;
mod read;
mod reclaim;
mod recovery;
mod residents;
mod retention;
mod room;
mod salvage;
mod segments;
mod stand_in;
mod store;
mod tail;
mod tally;
mod upkeep;
mod writer;
mod zeros;

pub use checkpoint::{Checkpoint, Row, RowChange};
pub use compact::Compaction;
pub use damage::Damage;
pub use error::Error;
pub use frame::MAX_PAYLOAD_BYTES;
pub use index::IndexWriter;
pub use lane::{Entry, EntryId, LaneStore};
pub use position::Position;
pub use read::{Read, Records};
pub use reclaim::Reclaim;
pub use retention::Keep;
pub use stand_in::Outline;
pub use store::{Options, Store, Usage};
pub use upkeep::Cleaned;
