//! Loglane's Raft groups and peer link.
