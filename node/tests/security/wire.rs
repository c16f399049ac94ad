//! TLS, SASL and HTTP as a client speaks them.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::{Arc, mpsc};

use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::rig::Rig;
use crate::support::{Client, Code, PATIENCE, error};

/// Takes one plain connection on to a node over TLS, so that tests can use clients that have none.
pub struct Tunnel {
    pub address: SocketAddr,
    /// The one that the node showed.
    pub certificate: CertificateDer<'static>,
}

impl Rig {
    pub fn certificate(&self, name: &str) -> CertificateDer<'static> {
        CertificateDer::from_pem_file(self.path(&format!("{name}.pem"))).unwrap()
    }

    /// Makes the handshake, showing the certificate of this `identity` if there is one.
    pub fn tunnel(&self, to: SocketAddr, identity: Option<&str>) -> io::Result<Tunnel> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate("ca")).unwrap();
        #[allow(deprecated, reason = "it takes the one provider that is built")]
        let config = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            Some(name) => {
                let key = PrivateKeyDer::from_pem_file(self.path(&format!("{name}.key"))).unwrap();
                config.with_client_auth_cert(vec![self.certificate(name)], key).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let (report, outcome) = mpsc::channel();
        let open = async move {
            let socket = tokio::net::TcpStream::connect(to).await?;
            socket.set_nodelay(true)?;
            let far = TlsConnector::from(Arc::new(config)).connect(to.ip().into(), socket).await?;
            io::Result::Ok((far, tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?))
        };
        let relay = async move {
            let (mut far, listener) = match open.await {
                Ok(opened) => opened,
                Err(error) => return report.send(Err(error)).unwrap(),
            };
            let certificate = far.get_ref().1.peer_certificates().unwrap()[0].clone();
            report.send(Ok(Tunnel { address: listener.local_addr().unwrap(), certificate })).unwrap();
            if let Ok(Ok((mut near, _))) = tokio::time::timeout(PATIENCE, listener.accept()).await {
                near.set_nodelay(true).ok();
                tokio::io::copy_bidirectional(&mut near, &mut far).await.ok();
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(relay)
        });
        outcome.recv().unwrap()
    }

    /// The whole answer of the first node's HTTP port. With a `body` it is a call as the console makes it.
    pub fn https(&self, path: &str, login: Option<(&str, &str)>, body: Option<&[u8]>) -> String {
        let (method, body) = body.map_or(("GET", &[][..]), |body| ("POST", body));
        let login = login.map(|(user, password)| format!("Authorization: {}\r\n", basic(user, password)));
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: node.example\r\nConnection: close\r\n{}\
             Content-Type: application/grpc\r\nContent-Length: {}\r\n\r\n",
            login.unwrap_or_default(),
            body.len()
        );
        let address = self.tunnel(self.nodes[0].http, None).unwrap().address;
        String::from_utf8_lossy(&exchange(address, &[head.as_bytes(), body].concat())).into()
    }
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Sends bytes, and gives all that comes back until the connection ends.
pub fn exchange(address: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).ok();
    if let Err(error) = socket.read_to_end(&mut answer) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    answer
}

impl Client {
    pub fn handshake(&mut self, version: i16, mechanism: &'static str) -> Option<Code> {
        error(
            self.call(version, &SaslHandshakeRequest::default().with_mechanism(mechanism.into())).error_code,
        )
    }

    pub fn authenticate(&mut self, message: String) -> Result<String, Code> {
        let answer = self.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()));
        error(answer.error_code).map_or(Ok(String::from_utf8(answer.auth_bytes.into()).unwrap()), Err)
    }

    pub fn plain(&mut self, user: &str, password: &str) -> Option<Code> {
        self.handshake(1, "PLAIN").or_else(|| self.authenticate(format!("\0{user}\0{password}")).err())
    }

    /// SCRAM-SHA-512. After version 0 of the handshake the messages travel bare.
    pub fn scram(&mut self, version: i16, user: &str, password: &str) -> Option<Code> {
        assert_eq!(self.handshake(version, "SCRAM-SHA-512"), None);
        let mut say = |message: String| {
            if version > 0 {
                return self.authenticate(message);
            }
            self.write(&[&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat());
            self.read_frame()
                .map(|frame| String::from_utf8(frame.into()).unwrap())
                .ok_or(Code::NetworkException)
        };
        let first = format!("n={user},r=nonce");
        let challenge = say(format!("n,,{first}")).unwrap();
        let [nonce, salt, rounds] = challenge.split(',').map(|field| &field[2..]).collect::<Vec<_>>()[..]
        else {
            panic!("{challenge}");
        };
        let salted = salted(password, &BASE64_STANDARD.decode(salt).unwrap(), rounds.parse().unwrap());
        let sign =
            |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, key), text.as_bytes());
        let (claim, key) = (format!("c=biws,r={nonce}"), sign(&salted, "Client Key"));
        let signature = sign(
            digest::digest(&digest::SHA512, key.as_ref()).as_ref(),
            &format!("{first},{challenge},{claim}"),
        );
        let proof: Vec<_> = key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        say(format!("{claim},p={}", BASE64_STANDARD.encode(proof))).err()
    }
}

pub fn salted(password: &str, salt: &[u8], rounds: u32) -> Vec<u8> {
    let mut salted = vec![0; digest::SHA512_OUTPUT_LEN];
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA512,
        rounds.try_into().unwrap(),
        salt,
        password.as_bytes(),
        &mut salted,
    );
    salted
}
