//! Process-wide counts of what went through which path.

use std::sync::atomic::{AtomicU64, Ordering};

/// A number that only grows.
#[derive(Debug)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

macro_rules! counters {
    ($($name:ident: $help:literal,)*) => {
        /// The type of [`COUNTERS`].
        #[derive(Debug)]
        pub struct Counters {
            $(#[doc = $help] pub $name: Counter,)*
        }

        /// This process's counters.
        pub static COUNTERS: Counters = Counters { $($name: Counter(AtomicU64::new(0)),)* };

        impl Counters {
            /// Each counter's name, description and value.
            pub fn all(&self) -> Vec<(&'static str, &'static str, u64)> {
                vec![$((stringify!($name), $help, self.$name.get()),)*]
            }
        }
    };
}

counters! {
    uring_writes: "Log writes made through io_uring",
    plain_writes: "Log writes made with pwritev",
    written_bytes: "Bytes written to the log, padding included",
    syncs: "Syncs of the log",
    read_bytes: "Bytes copied from log files into memory",
    mapped_bytes: "Bytes of log files examined in the page cache, without a copy",
    spliced_bytes: "Bytes sent from file to socket by io_uring splice",
    sendfile_bytes: "Bytes sent from file to socket by sendfile",
}
