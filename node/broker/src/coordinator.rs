//! Coordinators: the leader of a partition of `__consumer_offsets` runs the groups that hash to it, and the
//! leader of a partition of `__transaction_state` the transactional ids.
//!
//! The rules are in `loglane_groups` and `loglane_transactions`. This module runs them under their lane's
//! lock, drafts the records they return, and holds their replies back until those are committed. `seat`,
//! `shards` and `timers` serve both kinds.

mod endings;
mod enlist;
mod groups;
mod rebalances;
mod seat;
mod shards;
mod step;
mod timers;
mod transactions;

pub use groups::OffsetQuery;
pub use seat::Pending;
pub(crate) use shards::Shards;
pub(crate) use timers::Runtime;
pub use transactions::Transactor;
