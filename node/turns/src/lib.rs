//! What the clients of a node share, whichever listener they use: turns on its threads, its memory, its
//! file descriptors and their quotas. It knows no protocol.

mod accept;
mod budget;
mod quota;
mod turns;

use loglane_state::Settings;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::accept::LINGER;
pub use self::budget::{ALLOWANCE_BYTES, Budget, Charge, Pool};
use self::quota::Buckets;
pub use self::quota::{ANONYMOUS, Meter};
pub use self::turns::{Task, Turns};

/// One for each node.
pub struct Commons {
    pub turns: Turns,
    /// It is never freed, so that a charge can go wherever its bytes go.
    pub budget: &'static Budget,
    connections: watch::Sender<usize>,
    buckets: Mutex<Buckets>,
}

impl Commons {
    pub fn start(settings: &Settings) -> Self {
        let budget = Box::leak(Box::new(Budget::new(settings)));
        Self { turns: Turns::start(), budget, connections: watch::Sender::new(0), buckets: Mutex::default() }
    }
}
