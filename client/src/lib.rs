//! The Rust client for Loglane.
