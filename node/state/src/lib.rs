//! Loglane's metadata, settings and partition rules.
