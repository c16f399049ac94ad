//! Starting nodes in this process.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use loglane_broker::Broker;
use loglane_broker::cluster::Advertised;
use loglane_io::SimDisk;
use loglane_lanes::{Host, HostConfig, Tcp};
use loglane_records::NodeId;
use loglane_state::Settings;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// Starts a cluster with one node on each disk, numbered from 1, and waits until they are ready.
pub async fn start(dir: &Path, disks: &[SimDisk]) -> Vec<(Arc<Broker>, Host)> {
    let listeners =
        join_all(disks.iter().map(|_| async { TcpListener::bind("127.0.0.1:0").await.unwrap() })).await;
    // A node on its own needs no address, and so can restart on any port.
    let address =
        |it: &TcpListener| if disks.len() > 1 { it.local_addr().unwrap().to_string() } else { String::new() };
    let peers: Vec<_> = (1..).map(NodeId).zip(listeners.iter().map(address)).collect();
    let start = async |((listener, disk), id): ((TcpListener, SimDisk), i32)| {
        let config = HostConfig {
            node: NodeId(id),
            data_dir: dir.join(id.to_string()),
            peers: peers.iter().cloned().collect(),
            network: Arc::new(Tcp(listener)),
            disk: Arc::new(disk),
            store: Default::default(),
            raft_log_retention_bytes: 1 << 30,
            width: 1,
        };
        let host = Host::start(config, CancellationToken::new()).await.unwrap();
        let me = Advertised { host: "localhost".into(), port: 9092 };
        let broker = Broker::start(host.clone(), Settings::default(), me).await.unwrap();
        broker.ready().await;
        (broker, host)
    };
    join_all(listeners.into_iter().zip(disks.iter().cloned()).zip(1..).map(start)).await
}

pub async fn start_alone(dir: &Path, disk: &SimDisk) -> (Arc<Broker>, Host) {
    start(dir, std::slice::from_ref(disk)).await.remove(0)
}
