//! openraft's types and settings, and its three adapters: log, state machine and network.

pub(crate) mod apply;
pub(crate) mod codec;
pub(crate) mod log;
pub(crate) mod network;
#[cfg(test)]
mod suite;

use std::sync::Arc;
use std::time::Duration;

use openraft::impls::{OneshotResponder, leader_id_std};
use openraft::{EmptyNode, SnapshotPolicy, type_config::alias};

use self::apply::Applier;
use self::codec::Proposal;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = (),
        Node = EmptyNode,
        // One leader per term, so that a term can serve as Kafka's leader epoch.
        LeaderId = leader_id_std::LeaderId<u64, u64>,
        Responder<T> = OneshotResponder<Self, T>,
);

pub(crate) type Raft = openraft::Raft<Types, Applier>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, EmptyNode>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

pub(crate) const HEARTBEAT: Duration = Duration::from_millis(50);
/// A follower gives no vote for this long after hearing from its leader.
pub(crate) const LEASE: Duration = Duration::from_millis(400);
/// After the lease a follower waits between this and `LEASE` more before it campaigns, unless it has
/// seen the leader's connection close.
const ELECTION_TIMEOUT_MIN: Duration = Duration::from_millis(150);

pub(crate) fn config() -> Arc<openraft::Config> {
    let config = openraft::Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: ELECTION_TIMEOUT_MIN.as_millis() as u64,
        election_timeout_max: LEASE.as_millis() as u64,
        enable_pre_vote: Some(true),
        // Purging follows checkpoints and bytes, of which openraft knows nothing.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        backoff: Some("10ms 20ms ...100ms".into()),
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: 4096,
        ..Default::default()
    };
    Arc::new(config.validate().expect("the Raft settings are constants"))
}
