//! Loglane's client commands.
