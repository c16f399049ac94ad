//! Classic consumer groups. Their rules are tested in `loglane-groups`; here it is the wire formats,
//! and what depends on real lanes.

mod admin;
mod member;
mod membership;
mod offsets;
mod own;
