//! Loglane's Kafka listener.
