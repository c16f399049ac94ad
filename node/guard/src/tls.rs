//! TLS: configurations from PEM files, and the handshakes between peers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientCertVerifierBuilder, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::Guard;
use crate::secrets::File;

/// A certificate chain and its key.
type Identity<'a> = (&'a File, &'a File);

/// For the listeners that clients use.
pub(crate) struct ClientConfigs {
    pub any: Arc<ServerConfig>,
    pub http2: Arc<ServerConfig>,
}

/// Both ends show a certificate from the peers' authority.
pub(crate) struct PeerConfigs {
    accepting: Arc<ServerConfig>,
    dialling: Arc<ClientConfig>,
}

impl ClientConfigs {
    /// With an `authority`, clients may show a certificate. They need not: most log in with a password.
    pub fn new(own: Identity<'_>, authority: Option<&File>) -> Result<Self, String> {
        let verifier = match authority {
            Some(file) => verifier(file)?.allow_unauthenticated().build().map_err(|why| file.mistake(why))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let any = server_config(own, verifier)?;
        let mut http2 = any.clone();
        http2.alpn_protocols = vec![b"h2".into()];
        Ok(Self { any: any.into(), http2: http2.into() })
    }
}

impl PeerConfigs {
    pub fn new(own: Identity<'_>, authority: &File, clients: Option<&File>) -> Result<Self, String> {
        let of_clients = clients.map(roots).transpose()?.map(|store| store.roots.clone()).unwrap_or_default();
        let trusted = roots(authority)?;
        if trusted.roots.iter().any(|root| of_clients.contains(root)) {
            return Err(
                authority.mistake("it also signs clients' certificates, so any client could pass for a node")
            );
        }
        let accepting =
            server_config(own, verifier(authority)?.build().map_err(|why| authority.mistake(why))?)?;
        let dialling = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_root_certificates(trusted)
            .with_client_auth_cert(certificates(own.0)?, key(own.1)?)
            .map_err(|why| own.1.mistake(why))?;
        Ok(Self { accepting: accepting.into(), dialling: dialling.into() })
    }
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds in seconds")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn server_config(
    (chain, own_key): Identity<'_>,
    verifier: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig, String> {
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(chain)?, key(own_key)?)
        .map_err(|why| {
            own_key.mistake(format_args!("it cannot be used as the key of {:?}: {why}", chain.path))
        })
}

fn verifier(authority: &File) -> Result<ClientCertVerifierBuilder, String> {
    Ok(WebPkiClientVerifier::builder_with_provider(roots(authority)?, provider()))
}

fn roots(file: &File) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|why| file.mistake(why))?;
    }
    Ok(roots.into())
}

fn certificates(file: &File) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(&file.bytes).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| file.mistake("expected certificates in PEM"))
}

/// The parser's own error may quote a line of the file.
fn key(file: &File) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(&file.bytes)
        .map_err(|_| file.mistake("expected a private key in PEM, not encrypted"))
}

/// Probes open a connection and close it, which is no news.
pub(crate) fn log_failure(peer: SocketAddr, error: &io::Error) {
    if error.kind() == io::ErrorKind::InvalidData {
        tracing::info!(%peer, "a TLS handshake failed: {error}");
    }
}

impl Guard {
    /// `host` must be among the names in the peer's certificate.
    pub async fn dial_peer(&self, host: &str, socket: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.peer_config(|configs| configs.dialling.clone())?).connect(name, socket).await
    }

    pub async fn accept_peer(&self, socket: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        let acceptor = TlsAcceptor::from(self.peer_config(|configs| configs.accepting.clone())?);
        let seat = self.peer_lobby.enter();
        tokio::select! {
            biased;
            stream = acceptor.accept(socket) => stream,
            () = seat.lost() => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    fn peer_config<T>(&self, choose: impl FnOnce(&PeerConfigs) -> T) -> io::Result<T> {
        self.secrets.read().peers.as_ref().map(choose).ok_or_else(|| io::Error::other("peers have no TLS"))
    }
}
