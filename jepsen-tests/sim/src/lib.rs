//! A whole Loglane cluster on simulated time, disk and network.
