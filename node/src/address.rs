//! Addresses and lists of peers, as an operator writes them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use loglane_records::NodeId;

/// `HOST:PORT`, where the host is a name or an IP address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

/// `ID=HOST:PORT,...`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peers(pub BTreeMap<NodeId, Address>);

impl Address {
    /// Whether it means "every interface", which can be listened on but not dialled.
    pub fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    /// Reads an address that others are to connect to.
    pub fn dialable(text: &str) -> Result<Self, String> {
        let address: Self = text.parse()?;
        if address.is_wildcard() || address.port == 0 {
            return Err(format!("nobody can connect to {address}; name this node's own host and port"));
        }
        Ok(address)
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "expected HOST:PORT, such as 127.0.0.1:9092, [::1]:9092 or node1.example:9092";
        let (host, port) = text.trim().rsplit_once(':').ok_or(expected)?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            None if is_name(host) => host,
            _ => return Err(expected.into()),
        };
        let port =
            port.parse().map_err(|_| format!("the port must be a number up to 65535, not {port:?}"))?;
        Ok(Self { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl FromStr for Peers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut peers = BTreeMap::new();
        for peer in text.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
            let (id, address) =
                peer.split_once('=').ok_or_else(|| format!("expected ID=HOST:PORT, not {peer:?}"))?;
            let (id, address) = (node_id(id)?, Address::dialable(address)?);
            if peers.values().any(|other| *other == address) {
                return Err(format!("two nodes have the address {address}"));
            }
            if peers.insert(id, address).is_some() {
                return Err(format!("node {id} is listed twice"));
            }
        }
        if peers.is_empty() { Err("expected ID=HOST:PORT for each node".into()) } else { Ok(Self(peers)) }
    }
}

fn is_name(host: &str) -> bool {
    (1..=253).contains(&host.len()) && host.bytes().all(|c| c.is_ascii_alphanumeric() || b".-_".contains(&c))
}

/// A host's name, or `*` for any.
pub fn host_name(text: &str) -> Result<String, String> {
    match text.trim() {
        name if name == "*" || is_name(name) => Ok(name.into()),
        _ => Err("expected a name without scheme or port, such as console.example, or *".into()),
    }
}

/// `NAME=VALUE`, where the name is a listener's.
pub fn named<T>(text: &str, value: impl Fn(&str) -> Result<T, String>) -> Result<(String, T), String> {
    match text.split_once('=').map(|(name, text)| (name.trim(), text)) {
        Some((name, text)) if is_name(name) => Ok((name.to_lowercase(), value(text)?)),
        _ => Err("expected a listener's name, then = and the value".into()),
    }
}

pub fn node_id(text: &str) -> Result<NodeId, String> {
    let id = text.trim().parse().ok().filter(|id| *id >= 0);
    id.map(NodeId).ok_or_else(|| format!("a node id is a number from 0 to {}, not {text:?}", i32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_were_written() {
        for text in ["127.0.0.1:9092", "[::1]:1", "node-1.loglane.svc:65535", "0.0.0.0:0"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in
            ["", "9092", ":9092", "host", "host:", "host:65536", "::1:9092", "[x]:1", "PLAINTEXT://a:1"]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn peers_may_have_spaces_and_a_trailing_comma() {
        assert_eq!(" 2 = b:2, 1=a:1, ".parse::<Peers>(), "1=a:1,2=b:2".parse());
    }

    #[test]
    fn peers_must_be_distinct_and_dialable() {
        for text in ["", "1=a:1,1=b:2", "1=a:1,2=a:1", "1=0.0.0.0:1", "1=a:0", "-1=a:1", "a:1"] {
            assert!(text.parse::<Peers>().is_err(), "{text}");
        }
    }
}
