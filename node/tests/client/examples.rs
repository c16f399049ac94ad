//! The examples that the library's documentation shows, which check their own results.
#![allow(dead_code, reason = "each has a main of its own")]

#[path = "../../../client/examples/assignor.rs"]
pub mod assignor;
#[path = "../../../client/examples/group.rs"]
mod group;
#[path = "../../../client/examples/pipeline.rs"]
mod pipeline;
#[path = "../../../client/examples/quickstart.rs"]
mod quickstart;

use crate::{Cluster, soon};

#[tokio::test]
async fn the_documented_examples_run() {
    let cluster = Cluster::start(1, &[]);
    let server = cluster.grpc(1).to_string();
    soon("quickstart has run", quickstart::run(&server)).await.unwrap();
    soon("pipeline has run", pipeline::run(&server)).await.unwrap();
    soon("group has run", group::run(&server)).await.unwrap();
    soon("assignor has run", assignor::run(&server)).await.unwrap();
}
