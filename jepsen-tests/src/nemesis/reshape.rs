//! Changes that an operator makes. Each is asked for until it is taken, and must then finish in spite of other faults.

use anyhow::{Result, ensure};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest};

use super::{Fault, Strike};
use crate::cluster::{NodeId, OFFSETS_PARTITIONS, TRANSACTION_PARTITIONS};
use crate::run::Run;
use crate::wire::{Wire, check, only, topic_name};
use crate::{shell, workload};

/// How far the cluster may grow beyond its founders.
const MOST_ADDED: usize = 1;

impl Strike<'_> {
    pub(super) async fn reshape(&mut self) -> Result<()> {
        let (run, members) = (self.run, self.run.cluster.members());
        match self.fault {
            Fault::Join if members.len() < run.plan.nodes as usize + MOST_ADDED => self.join().await?,
            Fault::Join | Fault::Decommission if members.len() > run.plan.replicas => {
                // Clients know only the founders' addresses, so the last of those stays.
                let is_founder = |node: &&NodeId| **node <= run.plan.nodes;
                let may_lose_one = members.iter().filter(is_founder).count() > 1;
                let spare = Vec::from_iter(members.iter().filter(|node| may_lose_one || !is_founder(node)));
                let node = *spare[self.random.usize(..spare.len())];
                self.decommission(node).await;
            }
            Fault::Decommission => self.join().await?,
            _ => self.move_partitions(members).await,
        }
        Ok(())
    }

    async fn join(&mut self) -> Result<()> {
        let node = self.run.cluster.add().await?;
        (self.fault, self.victims) = (Fault::Join, vec![node]);
        self.await_ready(node).await;
        Ok(())
    }

    async fn decommission(&mut self, node: NodeId) {
        (self.fault, self.victims) = (Fault::Decommission, vec![node]);
        let run = self.run;
        // Once it has left the cluster, it has nothing to run for.
        run.cluster.allow_exit(node, true);
        let drained = shell::retry(run.plan.patience(), || async {
            let drain = run.cluster.grpc()?.admin().decommission(node).await?;
            ensure!(drain.done, "{} partitions are left on node {node}", drain.partitions_left);
            Ok(())
        });
        if run.expect("a decommission did not finish", drained.await) {
            run.cluster.retire(node);
        } else {
            self.sound = false;
        }
    }

    async fn move_partitions(&mut self, mut members: Vec<NodeId>) {
        let run = self.run;
        let standing = workload::standing_partitions(run);
        let chosen = (0..3).map(|_| standing[self.random.usize(..standing.len())]);
        let mut partitions: Vec<_> = chosen.map(|(topic, index)| (topic.name, index)).collect();
        // These exist once a copier has committed.
        if run.plan.has_transactions() {
            partitions.push(("__consumer_offsets", self.random.i32(0..OFFSETS_PARTITIONS)));
            partitions.push(("__transaction_state", self.random.i32(0..TRANSACTION_PARTITIONS)));
        }
        for (topic, index) in partitions {
            self.random.shuffle(&mut members);
            let replicas = &members[..run.plan.replicas];
            self.detail += &format!("{topic}-{index} to {replicas:?} ");
            let asked = shell::retry(run.plan.patience(), || reassign(run, topic, index, replicas)).await;
            self.sound &= run.expect("a move was not taken", asked);
        }
        self.sound &=
            run.expect("moves did not finish", shell::retry(run.plan.patience(), || no_moves(run)).await);
    }
}

async fn reassign(run: &Run, topic: &str, index: i32, replicas: &[NodeId]) -> Result<()> {
    let partition = ReassignablePartition::default()
        .with_partition_index(index)
        .with_replicas(Some(replicas.iter().map(|&replica| replica.into()).collect()));
    let topic = ReassignableTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
    let request =
        AlterPartitionReassignmentsRequest::default().with_timeout_ms(5000).with_topics(vec![topic]);
    let answer = Wire::default().call(run.cluster.anyone(), 0, &request).await?;
    check(answer.error_code)?;
    check(only(only(answer.responses)?.partitions)?.error_code)
}

async fn no_moves(run: &Run) -> Result<()> {
    let request = ListPartitionReassignmentsRequest::default().with_timeout_ms(5000).with_topics(None);
    let answer = Wire::default().call(run.cluster.anyone(), 0, &request).await?;
    check(answer.error_code)?;
    ensure!(answer.topics.is_empty(), "{:?}", answer.topics);
    Ok(())
}
