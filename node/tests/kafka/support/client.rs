//! One blocking connection that speaks any version of any API.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::PATIENCE;

pub struct Client {
    pub socket: TcpStream,
    last_id: i32,
    /// The correlation id and version of each request whose answer has not been read.
    awaited: VecDeque<(i32, i16)>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { socket, last_id: 0, awaited: VecDeque::new() }
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>()
    }

    /// Sends a request whose answer a later [`Self::receive`] reads.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        let frame = self.prepare(version, request);
        self.write(&frame);
    }

    /// Encodes a request for the caller to write, and expects its answer.
    pub fn prepare<R: Request>(&mut self, version: i16, request: &R) -> Vec<u8> {
        self.last_id += 1;
        self.awaited.push_back((self.last_id, version));
        Self::frame(self.last_id, version, request)
    }

    /// A request with its size and header.
    pub fn frame<R: Request>(correlation_id: i32, version: i16, request: &R) -> Vec<u8> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some("test".into()));
        let mut frame = BytesMut::new();
        frame.put_i32(0);
        header.encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        let size = frame.len() as i32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        frame.into()
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    /// Reads the answer to the oldest unanswered request, which must be an `R`.
    #[track_caller]
    pub fn receive<R: Request>(&mut self) -> R::Response {
        self.try_receive::<R>().expect("the connection was closed without an answer")
    }

    /// `None` if the connection is closed instead.
    #[track_caller]
    pub fn try_receive<R: Request>(&mut self) -> Option<R::Response> {
        let (id, version) = self.awaited.pop_front().expect("a request was sent");
        let mut frame = self.read_frame()?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        assert_eq!(header.correlation_id, id, "answers come in request order");
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty(), "{} bytes follow the answer at version {version}", frame.len());
        Some(response)
    }

    /// The next frame without its size, or `None` if the connection is closed.
    #[track_caller]
    pub fn read_frame(&mut self) -> Option<Bytes> {
        let mut size = [0; 4];
        let mut frame = Vec::new();
        let read = self.socket.read_exact(&mut size).and_then(|()| {
            frame.resize(i32::from_be_bytes(size) as usize, 0);
            self.socket.read_exact(&mut frame)
        });
        match read {
            Ok(()) => Some(frame.into()),
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                None
            }
            Err(error) => panic!("neither an answer nor a close: {error}"),
        }
    }
}
