//! A connection's beginning: TLS, then SaslHandshake and SaslAuthenticate.
//!
//! Until it has logged in, a client sends one small request at a time, and reaches none of the broker.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{
    ApiVersionsRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::Request;
use loglane_guard::{Caller, Exchange, LoginError, Transport, Visitor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::api::{Api, decode};
use crate::body::{Envelope, IntoReply, Reply};
use crate::context::{Context, Origin, Session, Shared};
use crate::error::{Code, Fault};
use crate::inbox::LEAST_FRAME_BYTES;
use crate::listener::Listener;
use crate::metered::Metered;
use crate::socket::{self, Reader, Writer};

const MAX_FRAME_BYTES: usize = 16 << 10;
const MAX_DECODED_BYTES: usize = 1 << 20;

/// A connection whose user is known.
pub(crate) struct Admitted {
    pub session: Session,
    pub reader: Reader,
    pub writer: Writer,
    /// The start of its first request, if that has been read.
    pub unread: BytesMut,
}

pub(crate) async fn admit(
    shared: &Shared,
    listener: Arc<Listener>,
    socket: TcpStream,
    peer: SocketAddr,
    stop: CancellationToken,
) -> Result<Admitted, Fault> {
    let (guard, protocol) = (&shared.commons.guard, listener.protocol);
    let transport = if protocol.has_tls() { Transport::Tls } else { Transport::Plain };
    let must_log_in = protocol.needs_login(guard);
    let (stream, visitor) = guard.receive(socket, peer, transport, must_log_in).await.ok_or(Fault::Closed)?;
    let (reader, writer) = socket::split(stream);
    let session = Session::new(visitor.stranger(), listener, stop);
    let mut admitted = Admitted { session, reader, writer, unread: BytesMut::new() };
    let caller = if protocol.has_sasl() {
        let mut login = Login { shared, visitor: &visitor, connection: &mut admitted };
        tokio::select! {
            biased;
            caller = login.converse() => caller?,
            () = visitor.overstayed() => return Err(Fault::LateLogin),
        }
    } else {
        visitor.without_password(must_log_in).await?
    };
    admitted.session.caller = caller;
    Ok(admitted)
}

struct Login<'a> {
    shared: &'a Shared,
    visitor: &'a Visitor,
    connection: &'a mut Admitted,
}

impl Login<'_> {
    async fn converse(&mut self) -> Result<Caller, Fault> {
        let visitor = self.visitor;
        let frame = loop {
            let mut start = [0; 6];
            self.connection.reader.read_exact(&mut start).await?;
            let (size, key) = ((&start[..]).get_i32(), (&start[4..]).get_i16());
            if key != ApiVersionsRequest::KEY && key != SaslHandshakeRequest::KEY {
                self.connection.unread.extend_from_slice(&start);
                return Ok(visitor.without_password(true).await?);
            }
            let frame = self.read(size, &start[4..]).await?;
            if key == SaslHandshakeRequest::KEY {
                break frame;
            }
            let reply = Api::find(key, 0)?.prepare(self.origin(), &frame)?.work.await;
            self.send(reply).await?;
        };

        let (envelope, request) = self.decode::<SaslHandshakeRequest>(frame)?;
        let exchange = visitor.exchange(&request.mechanism);
        let response = SaslHandshakeResponse::default()
            .with_error_code(if exchange.is_some() { 0 } else { Code::UnsupportedSaslMechanism.code() })
            .with_mechanisms(visitor.mechanisms().map(|mechanism| mechanism.name().into()).collect());
        self.send(response.into_reply(envelope)).await?;
        let mut exchange = exchange.ok_or(Fault::Mechanism)?;
        loop {
            let size = self.connection.reader.read_i32().await?;
            let frame = self.read(size, &[]).await?;
            let caller = match envelope.version {
                0 => self.bare_step(&mut exchange, frame).await?,
                _ => self.step(&mut exchange, frame).await?,
            };
            if let Some(caller) = caller {
                return Ok(caller);
            }
        }
    }

    async fn step(&mut self, exchange: &mut Exchange<'_>, frame: Bytes) -> Result<Option<Caller>, Fault> {
        let (envelope, request) = self.decode::<SaslAuthenticateRequest>(frame)?;
        let (response, outcome) =
            (SaslAuthenticateResponse::default(), exchange.step(&request.auth_bytes).await);
        let response = match &outcome {
            Ok(step) => response.with_error_message(None).with_auth_bytes(step.reply.clone().into()),
            // Clients connect again after a close, and give up after a refusal.
            Err(LoginError::Busy) => return Err(Fault::Closed),
            Err(error) => response
                .with_error_code(Code::SaslAuthenticationFailed.code())
                .with_error_message(Some(format!("Authentication failed: {error}").into())),
        };
        self.send(response.into_reply(envelope)).await?;
        Ok(outcome.or(Err(Fault::Closed))?.caller)
    }

    /// After version 0 of the handshake the messages travel bare, and a failure only closes the connection.
    async fn bare_step(
        &mut self,
        exchange: &mut Exchange<'_>,
        message: Bytes,
    ) -> Result<Option<Caller>, Fault> {
        let step = exchange.step(&message).await.or(Err(Fault::Closed))?;
        let frame = [&(step.reply.len() as u32).to_be_bytes(), step.reply.as_bytes()].concat();
        self.connection.writer.write_all(&frame).await?;
        self.connection.writer.flush().await?;
        Ok(step.caller)
    }

    /// The frame of this size, which begins with `start`.
    async fn read(&mut self, size: i32, start: &[u8]) -> Result<Bytes, Fault> {
        let least = if start.is_empty() { 0 } else { LEAST_FRAME_BYTES };
        let length = usize::try_from(size).ok().filter(|size| (least..=MAX_FRAME_BYTES).contains(size));
        let mut frame = start.to_vec();
        frame.resize(length.ok_or(Fault::FrameSize(size))?, 0);
        self.connection.reader.read_exact(&mut frame[start.len()..]).await?;
        Ok(frame.into())
    }

    fn decode<R: Request>(&self, frame: Bytes) -> Result<(Envelope, R), Fault> {
        let mut start = &frame[..];
        match (start.try_get_i16(), start.try_get_i16()) {
            (Ok(key), Ok(version)) if key == R::KEY => {
                Api::find(key, version)?;
                let (_, envelope, request) =
                    decode(self.origin(), &mut Metered::new(frame, MAX_DECODED_BYTES), version)?;
                Ok((envelope, request))
            }
            _ => Err(LoginError::Malformed.into()),
        }
    }

    fn origin(&self) -> Origin<'_> {
        Origin { shared: self.shared, session: &self.connection.session, serial: 1 }
    }

    async fn send(&mut self, reply: Reply) -> Result<(), Fault> {
        let mut chunks = Vec::new();
        match reply {
            Reply::Send(body) => body.finish(&mut chunks),
            Reply::Nothing => {}
            Reply::Close(fault) => return Err(fault),
        }
        Ok(socket::send(&self.shared.sender, &mut self.connection.writer, &chunks).await?)
    }
}

/// On a listener without SASL, or after the login.
pub(crate) async fn late_handshake(_: Context<'_>, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(Code::IllegalSaslState.code())
}

pub(crate) async fn late_authenticate(
    _: Context<'_>,
    _: SaslAuthenticateRequest,
) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(Code::IllegalSaslState.code())
        .with_error_message(Some("this connection has logged in already, or its listener has no SASL".into()))
}
