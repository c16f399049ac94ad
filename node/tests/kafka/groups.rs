//! Consumer groups. Their rules are tested in `loglane-groups`; here it is the wire formats,
//! and what depends on real lanes.

mod admin;
mod consumer;
mod epochs;
pub mod member;
mod membership;
mod migration;
mod offsets;
mod own;
mod settings;
