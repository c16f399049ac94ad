//! A connection whose every call says who makes it.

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
}

impl Identity {
    pub fn new(settings: &Settings) -> Self {
        Self { client_id: settings.client_id.as_bytes().try_into().ok() }
    }
}

impl Interceptor for Identity {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(client_id) = &self.client_id {
            request.metadata_mut().insert(CLIENT_ID_HEADER, client_id.clone());
        }
        Ok(request)
    }
}
