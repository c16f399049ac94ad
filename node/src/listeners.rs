//! A node's sockets, and the addresses under which others know them.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;

use loglane_guard::Guard;
use loglane_records::NodeId;
use loglane_state::metadata::Endpoint;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

use crate::address::Address;
use crate::cli::Serve;
use crate::error::Error;
use crate::security::choose_protocol;

/// Clients come all at once when a node returns. The kernel caps this at `net.core.somaxconn`.
const BACKLOG: u32 = 4096;
/// The name of the listener at `--kafka-listen`.
const MAIN: &str = "main";
const LOGIN_FLAGS: &str = "--tls-cert, --tls-key and --super-users";

pub struct Listeners {
    /// The main one first.
    pub kafka: Vec<KafkaListener>,
    pub grpc: Listener,
    pub peer: Listener,
    pub http: Listener,
}

pub struct Listener {
    pub socket: TcpListener,
    /// As given, but with the port that the kernel chose for port 0.
    pub address: Address,
}

pub struct KafkaListener {
    pub bound: Listener,
    pub kind: loglane_kafka::Listener,
}

impl Listeners {
    /// Binds none unless all are allowed.
    pub async fn bind(options: &Serve, guard: &Guard) -> Result<Self, Error> {
        let permit = async |flag, address, is_guarded: bool, remedy| {
            Permit::check(flag, address, (!is_guarded && !options.insecure).then_some(remedy)).await
        };
        let mut kafka = Vec::new();
        for (name, address) in kafka_listeners(options)? {
            let protocol = choose_protocol(find(&options.kafka_protocols, name).copied(), guard)?;
            let flag = if name == MAIN { "--kafka-listen" } else { "--kafka-listeners" };
            let remedy = if guard.needs_login() { "it SASL_SSL in --kafka-protocols" } else { LOGIN_FLAGS };
            let kind = loglane_kafka::Listener { name: name.into(), protocol };
            kafka.push((permit(flag, address, protocol.needs_login(guard), remedy).await?, kind));
        }
        let grpc = permit("--grpc-listen", &options.grpc_listen, guard.needs_login(), LOGIN_FLAGS).await?;
        let peer =
            permit("--peer-listen", &options.peer_listen, guard.has_peer_tls(), "--peer-tls-ca").await?;
        let http = permit("--http-listen", &options.http_listen, guard.needs_login(), LOGIN_FLAGS).await?;
        let kafka = kafka.into_iter().map(|(permit, kind)| Ok(KafkaListener { bound: permit.bind()?, kind }));
        Ok(Self {
            kafka: kafka.collect::<Result<_, Error>>()?,
            grpc: grpc.bind()?,
            peer: peer.bind()?,
            http: http.bind()?,
        })
    }

    /// What the clients of the main Kafka listener are told to dial.
    pub fn kafka_address(&self, options: &Serve) -> Result<Address, Error> {
        dialled(&self.kafka[0].bound.address, options.kafka_advertise.as_ref(), options)
    }

    /// The same for the others, by name.
    pub fn named_addresses(&self, options: &Serve) -> Result<BTreeMap<String, Endpoint>, Error> {
        let endpoint = |KafkaListener { bound, kind }: &KafkaListener| {
            let advertised = find(&options.kafka_advertised_listeners, &kind.name);
            let Address { host, port } = dialled(&bound.address, advertised, options)?;
            Ok((kind.name.clone(), Endpoint { host, port: port.into() }))
        };
        self.kafka[1..].iter().map(endpoint).collect()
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

/// Their names and addresses, once the three flags that name them agree.
fn kafka_listeners(options: &Serve) -> Result<Vec<(&str, &Address)>, Error> {
    fn names<T>(pairs: &[(String, T)]) -> Vec<&str> {
        pairs.iter().map(|(name, _)| name.as_str()).collect()
    }
    let named = options.kafka_listeners.iter().map(|(name, address)| (name.as_str(), address));
    let listeners: Vec<_> = [(MAIN, &options.kafka_listen)].into_iter().chain(named).collect();
    let all: Vec<_> = listeners.iter().map(|(name, _)| *name).collect();
    for (flag, given, known) in [
        ("--kafka-listeners", &all, &all[..]),
        ("--kafka-advertised-listeners", &names(&options.kafka_advertised_listeners), &all[1..]),
        ("--kafka-protocols", &names(&options.kafka_protocols), &all[..]),
    ] {
        for (at, name) in given.iter().enumerate() {
            if given[..at].contains(name) {
                return Err(Error::Usage(format!("{flag}: the name {name} is taken")));
            }
            if !known.contains(name) {
                return Err(Error::Usage(format!("{flag}: --kafka-listeners has no {name}")));
            }
        }
    }
    Ok(listeners)
}

fn find<'a, T>(pairs: &'a [(String, T)], name: &str) -> Option<&'a T> {
    pairs.iter().find(|(other, _)| other == name).map(|(_, value)| value)
}

/// What the clients of a Kafka listener are told to dial.
fn dialled(listening: &Address, advertised: Option<&Address>, options: &Serve) -> Result<Address, Error> {
    if let Some(address) = advertised.or(Some(listening).filter(|it| !it.is_wildcard())) {
        return Ok(address.clone());
    }
    let host = match own_peer_address(options) {
        Some(address) => address.host.clone(),
        None => std::fs::read_to_string("/proc/sys/kernel/hostname")
            .map_err(Error::cannot("tell this host's name; give --kafka-advertise"))?,
    };
    Ok(Address { host: host.trim().into(), port: listening.port })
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
    /// With a `remedy`, which says what would secure it, only loopback is allowed.
    async fn check(flag: &'static str, given: &'a Address, remedy: Option<&str>) -> Result<Self, Error> {
        // IPv4 first: `localhost` often names ::1 as well on hosts that have no IPv6.
        let found = lookup_host((given.host.as_str(), given.port)).await;
        let resolved = found
            .and_then(|all| all.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into()))
            .map_err(Error::cannot(format!("resolve {flag} {given}")))?;
        if let Some(remedy) = remedy.filter(|_| !resolved.ip().to_canonical().is_loopback()) {
            return Err(Error::Usage(format!(
                "{flag} {given} is not on loopback, and has no authentication: whoever reaches it can use it. \
                 Give {remedy}, or add --insecure if that network is trusted"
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
