//! A connection whose every call says who makes it.

use base64::prelude::{BASE64_STANDARD, Engine};
use loglane_proto::CLIENT_ID_HEADER;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use crate::cluster::Settings;

pub(crate) type Channel = InterceptedService<tonic::transport::Channel, Identity>;

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// `None` for an id that has control characters.
    client_id: Option<MetadataValue<Ascii>>,
    login: Option<Login>,
}

/// The value of the `authorization` metadata. It is marked as sensitive, so it is never printed.
#[derive(Clone, Debug)]
pub(crate) struct Login(MetadataValue<Ascii>);

impl Login {
    pub fn new(user: &str, password: &str) -> Self {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let mut value: MetadataValue<Ascii> = basic.parse().expect("base64 is ASCII");
        value.set_sensitive(true);
        Self(value)
    }
}

impl Identity {
    pub fn new(settings: &Settings) -> Self {
        Self { client_id: settings.client_id.as_bytes().try_into().ok(), login: settings.login.clone() }
    }
}

impl Interceptor for Identity {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(client_id) = &self.client_id {
            request.metadata_mut().insert(CLIENT_ID_HEADER, client_id.clone());
        }
        if let Some(Login(login)) = &self.login {
            request.metadata_mut().insert("authorization", login.clone());
        }
        Ok(request)
    }
}
