//! The flags that secure a node, and how they must go together.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use loglane_guard::{Files, Guard};
use loglane_kafka::Protocol;
use loglane_state::Settings;

use crate::error::Error;

#[derive(Debug, Args)]
#[command(next_help_heading = "Security (the files are read again when they change)")]
pub struct Security {
    /// The certificate chain that turns TLS on for Kafka, gRPC and HTTP, in PEM
    #[arg(long, env = "LOGLANE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, env = "LOGLANE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Makes clients log in, and denies what no ACL allows; these users, NAME:PASSWORD on each line, may do anything
    #[arg(long, env = "LOGLANE_SUPER_USERS", value_name = "FILE")]
    super_users: Option<PathBuf>,

    /// Lets a client log in as the common name of a certificate from this authority
    #[arg(long, env = "LOGLANE_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Turns mutual TLS on between nodes; whoever has a certificate from this authority is a node
    #[arg(long, env = "LOGLANE_PEER_TLS_CA", value_name = "FILE")]
    peer_tls_ca: Option<PathBuf>,

    /// The certificate chain for other nodes [default: --tls-cert]
    #[arg(long, env = "LOGLANE_PEER_TLS_CERT", value_name = "FILE")]
    peer_tls_cert: Option<PathBuf>,

    /// Its private key
    #[arg(long, env = "LOGLANE_PEER_TLS_KEY", value_name = "FILE")]
    peer_tls_key: Option<PathBuf>,
}

impl Security {
    pub fn open(&self, settings: &Settings) -> Result<Arc<Guard>, Error> {
        let Self { tls_cert, tls_key, super_users, tls_client_ca, peer_tls_ca, peer_tls_cert, peer_tls_key } =
            self;
        let any_cert = if tls_cert.is_some() { tls_cert } else { peer_tls_cert };
        let needs = [
            (tls_cert, tls_key, "--tls-cert needs --tls-key"),
            (tls_key, tls_cert, "--tls-key needs --tls-cert"),
            (
                super_users,
                tls_cert,
                "--super-users needs --tls-cert, since gRPC and HTTP clients send their passwords",
            ),
            (tls_client_ca, super_users, "--tls-client-ca needs --super-users, which turns logins on"),
            (peer_tls_ca, any_cert, "--peer-tls-ca needs --tls-cert or --peer-tls-cert"),
            (peer_tls_cert, peer_tls_key, "--peer-tls-cert needs --peer-tls-key"),
            (peer_tls_key, peer_tls_cert, "--peer-tls-key needs --peer-tls-cert"),
            (peer_tls_cert, peer_tls_ca, "--peer-tls-cert needs --peer-tls-ca"),
        ];
        if let Some((.., why)) = needs.iter().find(|(given, needed, _)| given.is_some() && needed.is_none()) {
            return Err(Error::Usage(why.to_string()));
        }
        if super_users.is_some() && peer_tls_ca.is_none() {
            tracing::warn!(
                "clients must log in, but whoever reaches the peer port need not; give --peer-tls-ca"
            );
        }
        let files = Files {
            cert: tls_cert.clone(),
            key: tls_key.clone(),
            client_ca: tls_client_ca.clone(),
            peer_cert: peer_tls_cert.clone(),
            peer_key: peer_tls_key.clone(),
            peer_ca: peer_tls_ca.clone(),
            super_users: super_users.clone(),
        };
        Guard::open(files, settings).map_err(Error::Usage)
    }
}

pub fn protocol(text: &str) -> Result<Protocol, String> {
    let named = Protocol::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(text.trim()));
    named.ok_or_else(|| format!("a protocol is one of {}", Protocol::ALL.map(Protocol::name).join(", ")))
}

/// A Kafka listener's protocol: the one that is `asked` for, or else the safest that the node can speak.
pub fn choose_protocol(asked: Option<Protocol>, guard: &Guard) -> Result<Protocol, Error> {
    let lacks = |protocol: Protocol, flag| {
        Err(Error::Usage(format!("a listener with {} needs {flag}", protocol.name())))
    };
    match asked {
        Some(asked) if asked.has_tls() && !guard.has_tls() => lacks(asked, "--tls-cert"),
        Some(asked) if asked.has_sasl() && !guard.needs_login() => lacks(asked, "--super-users"),
        Some(asked) => Ok(asked),
        None if guard.needs_login() => Ok(Protocol::SaslSsl),
        None if guard.has_tls() => Ok(Protocol::Ssl),
        None => Ok(Protocol::Plaintext),
    }
}
