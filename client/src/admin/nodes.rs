//! Nodes, and the partitions that move between them.

use loglane_proto::v1;

use super::{Admin, ClusterStatus, Drain, Election, PAGE_SIZE, PartitionMove, Safety};
use crate::Result;

impl Admin {
    /// The nodes, and how healthy the partitions are.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        read!(self.describe_cluster(v1::DescribeClusterRequest {}))
    }

    /// Starts to move a partition to these nodes, the preferred leader first.
    pub async fn move_partition(&self, topic: &str, partition: i32, replicas: &[i32]) -> Result<()> {
        let request = v1::MovePartitionRequest {
            topic: topic.into(),
            partition,
            replicas: replicas.into(),
            cancel: false,
        };
        call!(self.move_partition(request)).await.map(drop)
    }

    /// Stops a move that is still copying.
    pub async fn cancel_move(&self, topic: &str, partition: i32) -> Result<()> {
        let request =
            v1::MovePartitionRequest { topic: topic.into(), partition, replicas: Vec::new(), cancel: true };
        call!(self.move_partition(request)).await.map(drop)
    }

    /// The moves under way, of one topic or of all.
    pub async fn moves(&self, topic: Option<&str>) -> Result<Vec<PartitionMove>> {
        let request = v1::ListMovesRequest { topic: topic.unwrap_or_default().into(), ..<_>::default() };
        Ok(read_pages!(self.list_moves(request).moves).moves)
    }

    /// Hands each partition to its preferred leader, where that is in sync.
    pub async fn elect_leaders(&self) -> Result<Election> {
        call!(self.elect_leaders(v1::ElectLeadersRequest {})).await
    }

    /// Starts to drain a node, which then leaves the cluster.
    pub async fn decommission(&self, node_id: i32) -> Result<Drain> {
        call!(self.decommission(v1::DecommissionRequest { node_id, ..<_>::default() })).await
    }

    /// How far a [`decommission`](Self::decommission) has come.
    pub async fn decommission_progress(&self, node_id: i32) -> Result<Drain> {
        read!(self.decommission(v1::DecommissionRequest { node_id, progress_only: true, cancel: false }))
    }

    /// Keeps a node that is being drained.
    pub async fn cancel_decommission(&self, node_id: i32) -> Result<()> {
        call!(self.decommission(v1::DecommissionRequest { node_id, cancel: true, progress_only: false }))
            .await
            .map(drop)
    }

    /// Whether every partition keeps a majority without this node.
    pub async fn safe_to_stop(&self, node_id: i32) -> Result<Safety> {
        read!(self.check_safe_to_stop(v1::CheckSafeToStopRequest { node_id }))
    }
}
