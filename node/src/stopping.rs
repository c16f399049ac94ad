//! When a node that has been told to stop begins to.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use loglane_broker::Broker;
use tokio::signal::unix::SignalKind;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::error::Error;
use crate::process;

const RECHECK: Duration = Duration::from_millis(200);

pub struct Stopping {
    /// Cancelled by SIGINT at once, and by SIGTERM once the cluster can spare the node.
    pub begun: CancellationToken,
    broker: Arc<OnceLock<Arc<Broker>>>,
}

impl Stopping {
    /// SIGTERM takes effect after `patience` at the latest.
    pub fn on_signals(patience: Duration) -> Result<Self, Error> {
        let begun = process::on_signals(&[SignalKind::interrupt()])?;
        let asked = process::on_signals(&[SignalKind::terminate()])?;
        let broker = Arc::<OnceLock<Arc<Broker>>>::default();
        let stopping = Self { begun: begun.clone(), broker: broker.clone() };
        tokio::spawn(async move {
            asked.cancelled().await;
            if let Some(broker) = broker.get().filter(|_| !patience.is_zero())
                && timeout(patience, until_spared(broker)).await.is_err()
            {
                warn!("--stop-wait is over; stopping although the cluster needs this node");
            }
            begun.cancel();
        });
        Ok(stopping)
    }

    /// From now on the cluster counts on this node.
    pub fn consult(&self, broker: &Arc<Broker>) {
        self.broker.get_or_init(|| broker.clone());
    }
}

async fn until_spared(broker: &Broker) {
    let Some(reason) = broker.reason_to_stay().await else { return };
    warn!("not stopping until the other nodes can do without this one: {reason}");
    while broker.reason_to_stay().await.is_some() {
        sleep(RECHECK).await;
    }
}
