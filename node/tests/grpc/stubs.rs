//! Connections to a cluster's nodes, and the requests that most tests need.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use bytes::Bytes;
use loglane_proto::v1::admin_service_client::AdminServiceClient;
use loglane_proto::v1::producer_service_client::ProducerServiceClient;
use loglane_proto::v1::{Error, ErrorReason, NewRecord, Place, ProduceRequest, place};
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

pub use crate::support::{Cluster, PATIENCE, eventually, unique};

impl Cluster {
    pub fn channel(&self, id: i32) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.grpc(id))).unwrap().timeout(PATIENCE).connect_lazy()
    }

    pub fn admin(&self, id: i32) -> AdminServiceClient<Channel> {
        AdminServiceClient::new(self.channel(id))
    }

    pub fn producer(&self, id: i32) -> ProducerServiceClient<Channel> {
        ProducerServiceClient::new(self.channel(id))
    }

    /// The name of a new topic.
    pub fn topic(&self, partitions: i32) -> String {
        self.create_topic(partitions, &[]).name.to_string()
    }
}

/// Tries `probe` until it gives a value.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[track_caller]
pub fn answer<T>(outcome: Result<Response<T>, Status>) -> T {
    outcome.unwrap().into_inner()
}

/// The reason for which a call failed, and the field that it names.
#[track_caller]
pub fn refusal<T: Debug>(outcome: Result<T, Status>) -> (ErrorReason, String) {
    let status = outcome.unwrap_err();
    let error = Error::from_status(&status).unwrap_or_else(|| panic!("{status:?} has no details"));
    assert_eq!(status.code(), error.reason().code());
    assert!(status.message().starts_with(&error.field));
    (error.reason(), error.field)
}

pub fn invalid(field: &str) -> (ErrorReason, String) {
    (ErrorReason::InvalidArgument, field.into())
}

pub fn record(value: impl Into<Bytes>) -> NewRecord {
    NewRecord { value: Some(value.into()), ..NewRecord::default() }
}

pub fn produce(topic: &str, records: impl IntoIterator<Item = NewRecord>) -> ProduceRequest {
    ProduceRequest {
        topic: topic.into(),
        records: records.into_iter().collect(),
        ..ProduceRequest::default()
    }
}

pub fn at(place: place::Place) -> Option<Place> {
    Some(Place { place: Some(place) })
}
