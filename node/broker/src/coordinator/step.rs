//! One step of the group rules: tell them the time and the topics, and carry out what they decide.

use std::sync::Arc;

use loglane_coordination::Now;
use loglane_groups::{Catalog, Config, Context, Coordinator, Timing, TopicInfo};
use loglane_lanes::Leader;
use loglane_records::TopicSerial;
use loglane_state::config::{GroupConfig, MigrationPolicy};
use loglane_state::{Metadata, Settings};
use tokio::time::Instant;

use super::Pending;
use super::seat::Seat;
use crate::Broker;
use crate::data::DataMachine;

impl Broker {
    pub(super) fn step<T>(
        &self,
        seat: &Seat,
        leader: &mut Leader<'_, DataMachine>,
        rule: impl FnOnce(&mut Coordinator<'_>) -> T,
    ) -> Pending<T> {
        let shard = leader.shards.groups(seat.partition);
        let (outcome, effects, deadline, now) = self.with_context(|cx| {
            let mut coordinator = shard.coordinate(cx);
            (rule(&mut coordinator), coordinator.finish(), shard.next_deadline(cx), cx.now)
        });

        seat.append(leader, &effects.records, None, now.unix_ms);
        if let Some((producer, records)) = &effects.pending {
            seat.append(leader, records, Some(*producer), now.unix_ms);
        }
        let ticket = leader.ticket();
        for (waiter, reply) in effects.replies {
            leader.shards.answer(waiter, reply, ticket.clone());
        }
        leader.shards.rebalances.note(seat.partition, effects.phases, &effects.rebalances);
        if let Some(deadline) = deadline {
            self.coordinator.wake_by(deadline, &mut leader.shards);
        }
        Pending { outcome, ticket }
    }

    pub(super) fn group_settings(&self) -> &Config {
        self.coordinator.config.get_or_init(|| config(self.settings()))
    }

    pub(super) fn with_context<T>(&self, run: impl FnOnce(Context<'_>) -> T) -> T {
        run(Context { now: now(), config: self.group_settings(), catalog: &LocalCatalog(&self.metadata()) })
    }
}

pub(super) fn now() -> Now {
    Now { instant: Instant::now().into_std(), unix_ms: crate::now_ms() }
}

fn config(settings: &Settings) -> Config {
    let policy = settings.group_consumer_migration_policy;
    Config {
        min_session_timeout: settings.group_min_session_timeout,
        max_session_timeout: settings.group_max_session_timeout,
        initial_rebalance_delay: settings.group_initial_rebalance_delay,
        max_members: settings.group_max_size,
        max_consumer_members: settings.group_consumer_max_size,
        assignors: settings.group_consumer_assignors.clone(),
        may_upgrade: matches!(policy, MigrationPolicy::Bidirectional | MigrationPolicy::Upgrade),
        may_downgrade: matches!(policy, MigrationPolicy::Bidirectional | MigrationPolicy::Downgrade),
        offsets_retention: settings.offsets_retention(),
        max_metadata_len: settings.offset_metadata_max_bytes,
    }
}

struct LocalCatalog<'a>(&'a Metadata);

impl Catalog for LocalCatalog<'_> {
    fn version(&self) -> u64 {
        self.0.version()
    }

    fn find(&self, name: &str) -> Option<TopicInfo> {
        let topic = self.0.topic(name)?;
        Some(TopicInfo { id: topic.id, serial: topic.serial, partitions: topic.lanes.len() as u32 })
    }

    fn name(&self, serial: TopicSerial) -> Option<&Arc<str>> {
        self.0.topic_by_serial(serial).map(|topic| &topic.name)
    }

    fn is_deleted(&self, serial: TopicSerial) -> bool {
        self.0.is_deleted(serial)
    }

    fn timing(&self, group: &str) -> Timing {
        let GroupConfig { session_timeout, heartbeat_interval } = self.0.group_config(group);
        Timing { session_timeout, heartbeat_interval }
    }
}
