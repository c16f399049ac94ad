//! Coordinators: the leader of a partition of `__consumer_offsets` runs the groups that hash to it.
//!
//! The rules are in `loglane_groups`. This module runs them under their lane's lock, drafts the records
//! they return, and holds their replies back until those are committed. `seat` is the part that does not
//! depend on what is coordinated.

mod groups;
mod seat;
mod shards;
mod step;
mod timers;

pub use groups::OffsetQuery;
pub use seat::Pending;
pub(crate) use shards::Shards;
pub(crate) use timers::Runtime;
