//! Lanes: the node's Raft groups, the link between nodes, and catch-up.
//!
//! A [`Host`] owns the data directory, the peer link and every [`Lane`] of one node. A lane replicates
//! a [`Machine`]. Its leader drafts commands, whatever is drafted while earlier entries are under way
//! becomes one Raft entry, and a [`Ticket`] tells what became of it.
//!
//! This crate does not know what the commands mean, nor anything of Kafka's or gRPC's protocol.

mod book;
mod checkpoint;
mod directory;
mod dispatch;
mod error;
mod host;
mod identity;
mod lane;
mod link;
mod machine;
mod members;
mod node;
mod proposals;
mod raft;
mod recovery;
mod replica;
mod rescue;
mod room;
pub mod sim;
mod steer;
mod tasks;
mod trace;
mod transfer;

pub use directory::Leadership;
pub use error::{Fatal, NotLeader, StartError, Unreachable};
pub use host::{Host, HostConfig, Service};
pub use lane::{Lane, Leader, Tailing};
pub use link::network::{Connection, Network, Tcp};
pub use loglane_store::Damage;
pub use machine::{Applied, BadRow, Machine};
pub use members::Members;
pub use proposals::{Failure, Ticket};
pub use recovery::Recovery;
pub use replica::Replica;
pub use transfer::{Holding, Pace};
