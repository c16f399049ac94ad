//! The transaction coordinator. Its rules are tested in `loglane-transactions`; here it is the wire formats,
//! and what depends on real lanes.

mod admin;
mod offsets;
mod own;
mod states;
mod transactor;

pub use transactor::{Protocol, Transactor};
