//! Loglane's consumer group rules.
