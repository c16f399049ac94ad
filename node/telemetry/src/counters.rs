//! Process-wide counts and timings. Each is a metric under its name here.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::Histogram;

/// A number that only grows. Each has a cache line to itself, so cores that add to different ones never meet.
#[derive(Debug)]
#[repr(align(64))]
pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

macro_rules! figures {
    ($(#[$doc:meta])* $instance:ident: $all:ident of $figure:ident; $($name:ident: $help:literal,)*) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $all {
            $(#[doc = $help] pub $name: $figure,)*
        }

        $(#[$doc])*
        pub static $instance: $all = $all { $($name: $figure::new(),)* };

        impl $all {
            /// Each with its name and description.
            pub fn all(&self) -> Vec<(&'static str, &'static str, &$figure)> {
                vec![$((stringify!($name), $help, &self.$name),)*]
            }
        }
    };
}

figures! {
    /// This process's counters.
    COUNTERS: Counters of Counter;
    uring_writes: "Log writes made through io_uring",
    plain_writes: "Log writes made with pwritev",
    written_bytes: "Bytes written to the log, padding included",
    syncs: "Syncs of the log",
    read_bytes: "Bytes copied from log files into memory",
    mapped_bytes: "Bytes of log files examined in the page cache, without a copy",
    direct_bytes: "Bytes of large batches that the disk has put straight into memory",
    lent_bytes: "Bytes sent from memory to socket by vmsplice, without a copy",
    spliced_bytes: "Bytes sent from file to socket by io_uring splice",
    sendfile_bytes: "Bytes sent from file to socket by sendfile",
    produced_bytes: "Bytes that producers have sent to this node",
    produced_records: "Producers' records that this node has taken as their leader",
    fetched_bytes: "Bytes of records that consumers have got from this node",
    throttled_requests: "Requests and answers that put their client over its quota",
    elections_won: "Times that this node has come to lead a lane, by election or by handover",
    exported_spans: "Spans that the collector has taken",
    dropped_spans: "Spans lost because the collector was slow, away or refused them",
}

figures! {
    /// This process's histograms, apart from those of requests.
    TIMINGS: Timings of Histogram;
    sync_seconds: "How long a write to the log takes, with its sync",
    commit_seconds: "How long an entry takes from its proposal until a majority has synced it and it is applied",
    rebalance_seconds: "How long a group's rebalance takes, from its cause until the group has settled",
}
