//! Byte streams between nodes: TCP, or whatever a simulation puts in its place.

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

pub trait Network: Send + Sync {
    /// Dials `address`, resolving its name afresh.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Connection>>>;

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Connection>>>;
}

/// The real network, entered through this node's peer listener.
pub struct Tcp(pub TcpListener);

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Connection>>> {
        Box::pin(async move { prepare(TcpStream::connect(address).await?) })
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Connection>>> {
        Box::pin(async move { prepare(self.0.accept().await?.0) })
    }
}

fn prepare(stream: TcpStream) -> io::Result<Box<dyn Connection>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
