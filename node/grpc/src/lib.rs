//! Loglane's gRPC listener.
