//! A node's sockets, and the addresses under which others know them.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;

use loglane_records::NodeId;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

use crate::address::Address;
use crate::cli::Serve;
use crate::error::Error;

/// Clients come all at once when a node returns. The kernel caps this at `net.core.somaxconn`.
const BACKLOG: u32 = 4096;

pub struct Listeners {
    pub kafka: Listener,
    pub grpc: Listener,
    pub peer: Listener,
    pub http: Listener,
}

pub struct Listener {
    pub socket: TcpListener,
    /// As given, but with the port that the kernel chose for port 0.
    pub address: Address,
}

impl Listeners {
    /// Binds none unless all are allowed.
    pub async fn bind(options: &Serve) -> Result<Self, Error> {
        let kafka = Permit::check("--kafka-listen", &options.kafka_listen, options.insecure).await?;
        let grpc = Permit::check("--grpc-listen", &options.grpc_listen, options.insecure).await?;
        let peer = Permit::check("--peer-listen", &options.peer_listen, options.insecure).await?;
        let http = Permit::check("--http-listen", &options.http_listen, options.insecure).await?;
        Ok(Self { kafka: kafka.bind()?, grpc: grpc.bind()?, peer: peer.bind()?, http: http.bind()? })
    }

    /// What Kafka clients are told to dial.
    pub fn kafka_address(&self, options: &Serve) -> Result<Address, Error> {
        let listening = &self.kafka.address;
        if let Some(advertised) = &options.kafka_advertise {
            return Ok(advertised.clone());
        }
        if !listening.is_wildcard() {
            return Ok(listening.clone());
        }
        let host = match own_peer_address(options) {
            Some(address) => address.host.clone(),
            None => std::fs::read_to_string("/proc/sys/kernel/hostname")
                .map_err(Error::cannot("tell this host's name; give --kafka-advertise"))?,
        };
        Ok(Address { host: host.trim().into(), port: listening.port })
    }

    /// What gRPC clients are told to dial. A wildcard goes by the host that Kafka clients are told.
    pub fn grpc_address(&self, options: &Serve) -> Result<Address, Error> {
        let listening = &self.grpc.address;
        Ok(match &options.grpc_advertise {
            Some(advertised) => advertised.clone(),
            None if listening.is_wildcard() => {
                Address { port: listening.port, ..self.kafka_address(options)? }
            }
            None => listening.clone(),
        })
    }

    /// Every founder's peer address, or this node's alone if it joins.
    pub fn peers(&self, options: &Serve) -> Result<BTreeMap<NodeId, String>, Error> {
        let me = options.node_id;
        let Some(peers) = &options.peers else {
            let address = options.peer_advertise.as_ref().unwrap_or(&self.peer.address);
            if address.is_wildcard() && options.join.is_some() {
                return Err(Error::Usage(format!(
                    "other nodes cannot dial {address}; give --peer-advertise"
                )));
            }
            return Ok([(me, address.to_string())].into());
        };
        let listed = own_peer_address(options).ok_or_else(|| {
            Error::Usage(format!("--peers has no entry for this node, whose --node-id is {me}"))
        })?;
        match &options.peer_advertise {
            Some(advertised) if advertised != listed => {
                let why =
                    format!("--peer-advertise is {advertised}, but --peers tells others to dial {listed}");
                return Err(Error::Usage(why));
            }
            None if listed.port != self.peer.address.port => {
                tracing::warn!(
                    "--peers tells others to dial {listed}, but --peer-listen is {}",
                    self.peer.address
                );
            }
            _ => {}
        }
        Ok(peers.0.iter().map(|(id, address)| (*id, address.to_string())).collect())
    }
}

fn own_peer_address(options: &Serve) -> Option<&Address> {
    match &options.peers {
        Some(peers) => peers.0.get(&options.node_id),
        None => options.peer_advertise.as_ref(),
    }
}

/// An address that the node may listen on.
struct Permit<'a> {
    flag: &'static str,
    given: &'a Address,
    resolved: SocketAddr,
}

impl<'a> Permit<'a> {
    async fn check(flag: &'static str, given: &'a Address, insecure: bool) -> Result<Self, Error> {
        // IPv4 first: `localhost` often names ::1 as well on hosts that have no IPv6.
        let found = lookup_host((given.host.as_str(), given.port)).await;
        let resolved = found
            .and_then(|all| all.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into()))
            .map_err(Error::cannot(format!("resolve {flag} {given}")))?;
        if !insecure && !resolved.ip().to_canonical().is_loopback() {
            return Err(Error::Usage(format!(
                "{flag} {given} is not on loopback, and Loglane has no authentication: whoever reaches it can \
                 use it. Add --insecure if that network is trusted"
            )));
        }
        Ok(Self { flag, given, resolved })
    }

    fn bind(self) -> Result<Listener, Error> {
        let listen = || {
            let socket = if self.resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(self.resolved)?;
            let address = Address { host: self.given.host.clone(), port: socket.local_addr()?.port() };
            Ok(Listener { socket: socket.listen(BACKLOG)?, address })
        };
        listen().map_err(Error::cannot(format!("listen on {} ({})", self.given, self.flag)))
    }
}
