//! Reflection, health, limits and shutdown.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::body::{Body, Frame};
use loglane_proto::MAX_REQUEST_BYTES;
use loglane_proto::v1::*;
use rustix::process::Signal;
use tonic::Status;
use tonic::client::GrpcService;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus};

use crate::stubs::*;

#[tokio::test]
async fn both_versions_of_reflection_list_the_services() {
    let cluster = Cluster::shared();
    macro_rules! services {
        ($version:ident) => {{
            use tonic_reflection::pb::$version::server_reflection_client::ServerReflectionClient;
            use tonic_reflection::pb::$version::*;
            let list = Some(server_reflection_request::MessageRequest::ListServices(String::new()));
            let request =
                stream::iter([ServerReflectionRequest { host: String::new(), message_request: list }]);
            let mut answers =
                answer(ServerReflectionClient::new(cluster.channel(1)).server_reflection_info(request).await);
            match answers.message().await.unwrap().unwrap().message_response.unwrap() {
                server_reflection_response::MessageResponse::ListServicesResponse(list) => {
                    list.service.into_iter().map(|service| service.name).collect::<Vec<_>>()
                }
                other => panic!("{other:?}"),
            }
        }};
    }
    for listed in [services!(v1), services!(v1alpha)] {
        for name in ["loglane.v1.AdminService", "loglane.v1.ConsumerService", "loglane.v1.ProducerService"] {
            assert!(listed.iter().any(|service| service == name), "{listed:?}");
        }
    }
}

#[tokio::test]
async fn stopping_node_fails_its_health_check_and_tells_streams_to_retry() {
    let mut cluster = Cluster::start(1, &[]);
    let mut health = answer(HealthClient::new(cluster.channel(1)).watch(HealthCheckRequest::default()).await);
    while health.message().await.unwrap().unwrap().status() != ServingStatus::Serving {}
    let mut open = answer(cluster.producer(1).produce_batches(stream::pending()).await);

    cluster.signal(1, Signal::TERM);
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert_eq!(refusal(open.next().await.unwrap()).0, ErrorReason::Unavailable);
    drop(health);
    assert!(tokio::task::spawn_blocking(move || cluster.await_exit(1)).await.unwrap().success());
}

#[tokio::test]
async fn health_check_needs_no_login_and_so_must_be_small() {
    let cluster = Cluster::start(1, &[]);
    let large = HealthCheckRequest { service: "x".repeat(2000) };
    assert_eq!(refusal(HealthClient::new(cluster.channel(1)).check(large).await).0, ErrorReason::OverLimit);
}

/// The start of a message of this size, and then nothing.
struct Announcement(Option<usize>);

impl Body for Announcement {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let prefix = |bytes: usize| [&[0][..], &(bytes as u32).to_be_bytes()].concat();
        self.0.take().map_or(Poll::Pending, |bytes| Poll::Ready(Some(Ok(Frame::data(prefix(bytes).into())))))
    }
}

/// Starts a Produce that never arrives. The future gives the reason for which the node ends it.
fn announce(cluster: &Cluster, bytes: usize) -> impl Future<Output = ErrorReason> + use<> {
    let request = hyper::Request::post("/loglane.v1.ProducerService/Produce")
        .header("content-type", "application/grpc");
    let (request, mut channel) =
        (request.body(tonic::body::Body::new(Announcement(Some(bytes)))), cluster.channel(1));
    async move {
        std::future::poll_fn(|cx| channel.poll_ready(cx)).await.unwrap();
        let response = channel.call(request.unwrap()).await.unwrap();
        refusal(Err::<(), _>(Status::from_header_map(response.headers()).unwrap())).0
    }
}

#[tokio::test]
async fn request_that_is_too_large_or_too_crowded_is_refused_at_once() {
    let cluster = Cluster::shared();
    assert_eq!(announce(&cluster, MAX_REQUEST_BYTES + 1).await, ErrorReason::OverLimit);
    let crowded = produce(&cluster.topic(1), vec![NewRecord::default(); 300_000]);
    assert_eq!(refusal(cluster.producer(1).produce(crowded).await).0, ErrorReason::OverLimit);
}

#[tokio::test]
async fn upload_that_stalls_loses_the_memory_that_others_wait_for() {
    let cluster = Cluster::start(1, &["memory.budget.bytes=67108864"]);
    let request = produce(&cluster.topic(1), [record(vec![7; 500_000])]);
    let stalled = tokio::spawn(announce(&cluster, 8 << 20));
    until("a write has waited for the stalled one", async || {
        (cluster.producer(1).produce(request.clone()).await.is_ok() && stalled.is_finished()).then_some(())
    })
    .await;
    assert_eq!(stalled.await.unwrap(), ErrorReason::Overloaded);
}
