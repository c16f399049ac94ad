//! One address in front of several nodes, which deals connections out in turn.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub address: SocketAddr,
    cut: Arc<Notify>,
    mute: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(nodes: Vec<SocketAddr>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, cut, mute) =
            (listener.local_addr().unwrap(), Arc::new(Notify::new()), Arc::new(Notify::new()));
        let signals = (cut.clone(), mute.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            for node in nodes.into_iter().cycle() {
                let (mut client, (cut, mute)) = (listener.accept().await.unwrap().0, signals.clone());
                connections.spawn(async move {
                    let Ok(mut node) = TcpStream::connect(node).await else { return };
                    client.set_nodelay(true).and(node.set_nodelay(true)).ok();
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut client, &mut node) => {}
                        () = cut.notified() => {}
                        () = mute.notified() => std::future::pending().await,
                    }
                });
            }
        });
        Self { address, cut, mute, _task: AbortOnDropHandle::new(task) }
    }

    /// Closes the present connections.
    pub fn cut(&self) {
        self.cut.notify_waiters();
    }

    /// Leaves the present connections open, and passes nothing more on them.
    pub fn mute(&self) {
        self.mute.notify_waiters();
    }
}
