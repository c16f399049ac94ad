//! Loglane's disk access and zero-copy send.
