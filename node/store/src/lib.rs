//! Loglane's shared log, index and checkpoints.
