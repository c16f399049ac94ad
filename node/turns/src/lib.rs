//! What the clients of a node share, whichever listener they use: turns on its threads, its memory, its
//! file descriptors and their quotas. It knows no protocol.

mod accept;
mod budget;
mod quota;
mod turns;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use loglane_guard::Guard;
use loglane_state::Settings;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::accept::LINGER;
pub use self::budget::{ALLOWANCE_BYTES, Budget, Charge, Pool};
use self::quota::Buckets;
pub use self::quota::Meter;
pub use self::turns::{Task, Turns};

/// One for each node.
pub struct Commons {
    pub turns: Turns,
    pub guard: Arc<Guard>,
    /// It is never freed, so that a charge can go wherever its bytes go.
    pub budget: &'static Budget,
    connections: watch::Sender<usize>,
    by_address: Mutex<HashMap<IpAddr, usize>>,
    max_connections: usize,
    max_connections_per_ip: usize,
    buckets: Mutex<Buckets>,
}

impl Commons {
    pub fn start(settings: &Settings, guard: Arc<Guard>) -> Self {
        let budget = Box::leak(Box::new(Budget::new(settings)));
        Self {
            turns: Turns::start(),
            budget,
            connections: watch::Sender::new(0),
            guard,
            by_address: Mutex::default(),
            max_connections: settings.max_connections,
            max_connections_per_ip: settings.max_connections_per_ip,
            buckets: Mutex::default(),
        }
    }
}
