//! Loglane's broker core.
