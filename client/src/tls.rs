//! Whom a client trusts, and how it connects over TLS.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::codegen::Service;
use tonic::transport::Uri;

use crate::{Error, Result};

/// The TLS settings of a [`Client`](crate::Client). By default it trusts the system's authorities, and shows no
/// certificate. A node's certificate must have the host under which the node is dialled.
///
/// ```no_run
/// use loglane_client::{Client, Tls};
///
/// let tls = Tls::default().authority(std::fs::read("ca.pem")?);
/// let client = Client::builder("node1:9093").tls(tls).login("billing", "a password").connect_lazy()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Tls {
    authority: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    /// Trusts these PEM certificates, in place of the system's.
    pub fn authority(self, certificates: impl Into<Vec<u8>>) -> Self {
        Self { authority: Some(certificates.into()), ..self }
    }

    /// Logs in as the common name of this certificate. Both are PEM.
    pub fn identity(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { identity: Some((chain.into(), key.into())), ..self }
    }

    /// For the node, which reaches its trace collector by the same rules.
    #[doc(hidden)]
    pub fn connector(&self) -> Result<Connector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authority {
            Some(pem) => certificates(pem, "the authority")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(Error::invalid(
                "there is no authority to trust; give the one that signed the nodes' certificates",
            ));
        }
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds in seconds")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_root_certificates(roots);
        let mut config = match &self.identity {
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| Error::invalid("the client's key must be in PEM, and not encrypted"))?;
                builder.with_client_auth_cert(certificates(chain, "the client's certificate")?, key).map_err(
                    |why| {
                        Error::invalid(format!("the client's key cannot be used with its certificate: {why}"))
                    },
                )?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Connector(config.into()))
    }
}

/// It leaves out the key.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| Error::invalid(format!("{what} must be in PEM")))
}

#[derive(Clone, Debug)]
pub struct Connector(Arc<ClientConfig>);

impl Service<Uri> for Connector {
    type Response = TokioIo<TlsStream<TcpStream>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = TlsConnector::from(self.0.clone());
        Box::pin(async move {
            let (host, port) = uri.host().zip(uri.port_u16()).ok_or(io::ErrorKind::InvalidInput)?;
            let host = host.trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            let socket = TcpStream::connect((host, port)).await?;
            socket.set_nodelay(true)?;
            connector.connect(name, socket).await.map(TokioIo::new)
        })
    }
}
