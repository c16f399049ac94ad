//! The consumer service. The broker runs the consumer; this checks requests and carries messages.

mod access;
mod poll;
mod requests;
mod responses;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use loglane_broker::consume::{Consumer, Exit, Request as Order};
use loglane_proto::v1::consumer_service_server::{ConsumerService, ConsumerServiceServer};
use loglane_proto::v1::{
    CommitRequest, CommitResponse, ConsumeRequest, ConsumeResponse, PollRequest, PollResponse,
};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use self::access::Permit;
use crate::error::stopping;
use crate::quota::Account;
use crate::{Shared, caller};

/// Room for a position in each of 100,000 partitions.
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// How long a node that is shutting down waits for a consumer's last commit.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) fn routes(routes: Routes, shared: &Arc<Shared>) -> Routes {
    let server = ConsumerServiceServer::new(Consumers(shared.clone()));
    routes.add_service(server.max_decoding_message_size(MAX_REQUEST_BYTES))
}

struct Consumers(Arc<Shared>);

#[tonic::async_trait]
impl ConsumerService for Consumers {
    type ConsumeStream = ReceiverStream<Result<ConsumeResponse, Status>>;

    /// Answers at once, as some clients send nothing until they have the response's headers.
    async fn consume(
        &self,
        request: Request<Streaming<ConsumeRequest>>,
    ) -> Result<Response<Self::ConsumeStream>, Status> {
        let (account, (sender, receiver)) = (self.account(&request), mpsc::channel(1));
        // It outlives its call by the time that the last commit takes.
        self.0
            .commons
            .turns
            .spawn(stream::serve(self.0.clone(), account, request.into_inner(), sender))
            .detach();
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn poll(&self, request: Request<PollRequest>) -> Result<Response<PollResponse>, Status> {
        poll::serve(&self.0, self.account(&request), request.into_inner()).await.map(Response::new)
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Result<Response<CommitResponse>, Status> {
        let caller = caller(&request);
        let CommitRequest { group, resume_token, positions } = request.into_inner();
        let group = requests::required_name("group", group)?;
        let member = requests::token(resume_token)?;
        let marks = requests::marks("positions", positions)?;
        Permit::for_group(caller, Some(group.clone()))?.check_marks(&marks)?;
        let commit = self.0.broker.commit_marks(&group, Some(&*member).filter(|it| !it.is_empty()), marks);
        let refused = self.0.stop.run_until_cancelled(commit).await.ok_or_else(stopping)?;
        Ok(Response::new(CommitResponse { refused: responses::faults(refused.map_err(responses::error)?) }))
    }
}

impl Consumers {
    fn account<T>(&self, request: &Request<T>) -> Account {
        Account::new(self.0.clone(), caller(request), request.metadata().as_ref())
    }
}

/// As Kafka writes it.
fn client_host(account: &Account) -> String {
    format!("/{}", account.caller.address.ip())
}

/// Ends a consumer, unless it has ended, and returns how that went.
async fn close(shared: &Shared, consumer: &mut Consumer, exit: Exit) -> Result<(), Status> {
    let closed = async {
        consumer.request(Order::Exit(exit)).await?;
        loop {
            match consumer.outcome() {
                Some(outcome) => return outcome.clone(),
                None => consumer.work(false).await,
            }
        }
    };
    let mut closed = std::pin::pin!(closed);
    let outcome = match shared.stop.run_until_cancelled(&mut closed).await {
        Some(outcome) => outcome,
        None => timeout(STOP_PATIENCE, closed).await.map_err(|_| stopping())?,
    };
    Ok(outcome.map_err(responses::error)?)
}
