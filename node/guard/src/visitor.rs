//! A client's connection, from its first byte until it is known who makes its calls.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::subject::common_name;
use crate::{ANONYMOUS, Caller, FAILURE_DELAY, Guard, LoginError, Seat};

pub type Encrypted = Box<TlsStream<TcpStream>>;
pub type Stream = Either<TcpStream, Encrypted>;

/// What a listener's connections begin with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Plain,
    /// TLS, if the node has a certificate.
    Tls,
    /// The same, agreeing on HTTP/2.
    TlsHttp2,
}

pub struct Visitor {
    pub(crate) guard: Arc<Guard>,
    pub(crate) is_encrypted: bool,
    address: SocketAddr,
    /// The user that its certificate names.
    certified: Option<Arc<str>>,
    /// `None` if the connection has nothing to prove.
    seat: Option<Seat>,
}

impl Guard {
    /// Makes the TLS handshake, if there is one. A visitor who `must_log_in` stays in the lobby until it has.
    pub async fn receive(
        self: &Arc<Self>,
        socket: TcpStream,
        address: SocketAddr,
        transport: Transport,
        must_log_in: bool,
    ) -> Option<(Stream, Visitor)> {
        let config = self.secrets.read().clients.as_ref().and_then(|configs| match transport {
            Transport::Plain => None,
            Transport::Tls => Some(configs.any.clone()),
            Transport::TlsHttp2 => Some(configs.http2.clone()),
        });
        let is_encrypted = config.is_some();
        let seat = (is_encrypted || must_log_in).then(|| self.lobby.enter());
        let mut visitor = Visitor { guard: self.clone(), is_encrypted, address, certified: None, seat };
        let Some(config) = config else { return Some((Either::Left(socket), visitor)) };

        // In a box, or every plain connection's task would have room for it too.
        let handshake = Box::pin(async { TlsAcceptor::from(config).accept(socket).await.map(Box::new) });
        let stream = tokio::select! {
            biased;
            stream = handshake => stream.inspect_err(|error| crate::tls::log_failure(address, error)).ok()?,
            () = visitor.overstayed() => return None,
        };
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        visitor.certified = certificate.and_then(|certificate| common_name(certificate)).map(Arc::from);
        visitor.seat.take_if(|_| !must_log_in);
        Some((Either::Right(stream), visitor))
    }
}

impl Visitor {
    /// Resolves if the connection must be closed for want of a login.
    pub async fn overstayed(&self) {
        match &self.seat {
            Some(seat) => seat.lost().await,
            None => std::future::pending().await,
        }
    }

    /// Who makes the calls that need no login. It stays in the lobby.
    pub fn stranger(&self) -> Caller {
        Caller { guard: self.guard.clone(), user: ANONYMOUS.into(), address: self.address }
    }

    /// Who it is without a password: the user of its certificate, or else nobody if it `must_log_in`.
    pub async fn without_password(&self, must_log_in: bool) -> Result<Caller, LoginError> {
        let user = self.certified.clone().or_else(|| (!must_log_in).then(|| ANONYMOUS.into()));
        let user = user.ok_or(LoginError::Missing)?;
        self.guard.caught_up().await;
        Ok(self.admit(user))
    }

    /// Who makes a gRPC call or an HTTP request with this `authorization` header.
    pub async fn by_header(&self, authorization: Option<&[u8]>) -> Result<Caller, LoginError> {
        let Some(header) = authorization.filter(|_| self.guard.needs_login()) else {
            return self.without_password(self.guard.needs_login()).await;
        };
        self.guard.caught_up().await;
        let outcome = match basic(header) {
            Some((user, password)) => self.with_password(&user, &password).await,
            None => Err(LoginError::Malformed),
        };
        match outcome {
            Ok(caller) => Ok(caller),
            Err(error) => Err(self.fail(error).await),
        }
    }

    pub(crate) async fn with_password(&self, user: &str, password: &str) -> Result<Caller, LoginError> {
        self.guard.check_password(user, password, self.address.ip()).await.map(|()| self.admit(user.into()))
    }

    pub(crate) fn admit(&self, user: Arc<str>) -> Caller {
        self.seat.iter().for_each(Seat::leave);
        Caller { guard: self.guard.clone(), user, address: self.address }
    }

    /// The log leaves out the user's name, which may be a password that was typed in the wrong place.
    pub(crate) async fn fail(&self, error: LoginError) -> LoginError {
        self.guard.failed_logins.fetch_add(1, Relaxed);
        tracing::info!(peer = %self.address, "a login failed: {error}");
        tokio::time::sleep(FAILURE_DELAY).await;
        error
    }
}

/// The user and the password of HTTP's Basic scheme (RFC 7617).
fn basic(header: &[u8]) -> Option<(String, String)> {
    let (scheme, encoded) = str::from_utf8(header).ok()?.trim().split_once(' ')?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| (user.into(), password.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_basic_password_may_have_colons() {
        let header =
            |scheme: &str, pair: &str| format!("{scheme} {}", BASE64_STANDARD.encode(pair)).into_bytes();
        assert_eq!(basic(&header("bAsic ", "ann:a:b")), Some(("ann".into(), "a:b".into())));
        for bad in [header("Bearer", "ann:a"), header("Basic", "ann"), b"Basic !".into(), Vec::new()] {
            assert_eq!(basic(&bad), None);
        }
    }
}
