//! Committing, fetching and deleting offsets. Groups of every protocol share these rules and one table.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use loglane_coordination::Producer;
use loglane_coordination::codec::MAX_STRING_BYTES;
use loglane_records::{LeaderEpoch, Offset, TopicId};

use crate::classic::Identity;
use crate::coordinator::{Coordinator, check_group_id};
use crate::error::Error;
use crate::expiry::millis;
use crate::group::Group;
use crate::record::{MAX_WRITE_BYTES, OffsetValue, offset_record_bytes};

/// Who commits, and how.
#[derive(Clone, Copy, Debug)]
pub struct Committer<'a> {
    /// In a consumer group, the generation is the member's epoch.
    pub who: Identity<'a>,
    /// Whether the client understands [`Error::StaleEpoch`].
    pub knows_epochs: bool,
    /// How long to keep these offsets, in place of the broker's setting.
    pub retention: Option<Duration>,
}

/// An offset to commit.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    pub topic: &'a str,
    /// If given, the topic of that name must have this id.
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: &'a str,
}

/// An offset that was committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
    pub committed_at_ms: i64,
}

/// A group's offsets in one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicOffsets {
    pub topic: Arc<str>,
    pub partitions: Vec<(i32, Option<Committed>)>,
    /// Those of them whose offset an open transaction may yet change.
    pub unstable: BTreeSet<i32>,
}

impl Coordinator<'_> {
    /// Commits offsets, with an outcome for each.
    pub fn commit(
        &mut self,
        group: &str,
        by: Committer<'_>,
        commits: &[Commit<'_>],
    ) -> Vec<Result<(), Error>> {
        let admitted = self.admit_commit(group, by, commits, false);
        self.write_commits(group, by, commits, admitted, false)
    }

    /// The same for offsets that count only if the producer's transaction commits. It must be the step's last
    /// request.
    pub fn commit_in_transaction(
        &mut self,
        group: &str,
        producer: Producer,
        who: Identity<'_>,
        commits: &[Commit<'_>],
    ) -> Vec<Result<(), Error>> {
        let by = Committer { who, knows_epochs: true, retention: None };
        let admitted = check_group_id(group).and_then(|()| self.admit_commit(group, by, commits, true));
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::OffsetsOutsideTransaction.is_on() {
            return self.write_commits(group, by, commits, admitted, false);
        }
        self.transaction = Some(producer);
        self.write_commits(group, by, commits, admitted, true)
    }

    fn write_commits(
        &mut self,
        group: &str,
        by: Committer<'_>,
        commits: &[Commit<'_>],
        mut admitted: Result<(), Error>,
        is_pending: bool,
    ) -> Vec<Result<(), Error>> {
        let bytes: usize = commits.iter().map(|it| offset_record_bytes(group, it.topic, it.metadata)).sum();
        if bytes > MAX_WRITE_BYTES {
            admitted = admitted.and(Err(Error::TooManyOffsets));
        }
        let max_len = self.cx.config.max_metadata_len;
        let mut found = None;
        let outcomes = commits.iter().map(|commit| {
            let Commit { topic, topic_id, partition, offset, leader_epoch, metadata } = *commit;
            // Neighbours are mostly of one topic.
            found.take_if(|(name, _)| *name != topic);
            let (_, info) = *found.get_or_insert_with(|| (topic, self.cx.catalog.find(topic)));
            if topic_id.is_some() && topic_id != info.map(|info| info.id) {
                return Err(Error::UnknownTopicId);
            }
            let info = info.filter(|info| info.has_partition(partition)).ok_or(Error::UnknownPartition)?;
            admitted?;
            if metadata.len() > MAX_STRING_BYTES
                || (metadata.len() > max_len && metadata.encode_utf16().count() > max_len)
            {
                return Err(Error::MetadataTooLarge);
            }
            let (committed_at_ms, serial) = (self.cx.now.unix_ms, info.serial);
            let expires_at_ms = by.retention.map(|it| committed_at_ms.saturating_add(millis(it)));
            let value =
                OffsetValue { offset, leader_epoch, metadata, committed_at_ms, serial, expires_at_ms };
            self.working.unapplied.write_offset(group, topic, partition, &value, info.id, is_pending);
            Ok(())
        });
        let outcomes: Vec<_> = outcomes.collect();
        if by.who.generation < 0 && outcomes.contains(&Ok(())) {
            self.expire_within(group, by.retention.unwrap_or(self.cx.config.offsets_retention));
        }
        outcomes
    }

    fn admit_commit(
        &mut self,
        group: &str,
        by: Committer<'_>,
        commits: &[Commit<'_>],
        is_pending: bool,
    ) -> Result<(), Error> {
        // Unlike membership, offsets may be kept under the empty id: old clients default to it.
        if !group.is_empty() {
            check_group_id(group)?;
        }
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::NoFencing.is_on() {
            return Ok(());
        }
        // Before KIP-447 a producer did not say for which member it commits, and many still do not.
        let is_anonymous = is_pending && by.who.member_id.is_empty() && by.who.instance_id.is_none();
        if by.who.generation < 0 && !is_anonymous {
            self.drop_overdue_members(group);
        }
        if by.who.generation < 0 && (is_anonymous || !self.is_occupied(group)) {
            return if self.is_fenced(group) { Err(Error::UnknownMember) } else { Ok(()) };
        }
        self.with_existing(group, |group, step| match group {
            Group::Classic(group) => group.admit_commit(by.who, is_pending, step),
            Group::Consumer(group) => group.admit_commit(by, commits, step),
        })?
    }

    /// Whether a member with this epoch may read the group's offsets. Only consumer groups mind.
    pub fn admit_fetch(&mut self, group: &str, member_id: &str, epoch: i32) -> Result<(), Error> {
        self.with_group(group, |group, _| match group {
            Group::Classic(_) => Ok(()),
            Group::Consumer(group) => group.admit_fetch(member_id, epoch),
        })
    }

    /// The applied offsets of the given partitions, in the order given.
    pub fn offsets(&self, group: &str, topic: &str, partitions: &[i32]) -> TopicOffsets {
        let committed = |partition| self.visible(self.stored.offsets.get(group, topic, partition)?);
        let is_unstable = |partition: &i32| self.stored.pending.contains(group, topic, *partition);
        TopicOffsets {
            topic: topic.into(),
            partitions: partitions.iter().map(|&it| (it, committed(it))).collect(),
            unstable: partitions.iter().copied().filter(is_unstable).collect(),
        }
    }

    /// All of a group's applied offsets, sorted by topic and partition.
    pub fn all_offsets(&self, group: &str) -> Vec<TopicOffsets> {
        let mut topics: Vec<TopicOffsets> = Vec::new();
        for stored in self.stored.offsets.of_group(group) {
            let Some(committed) = self.visible(stored.value) else { continue };
            let entry = (stored.partition, Some(committed));
            match topics.last_mut() {
                Some(last) if last.topic == *stored.topic => last.partitions.push(entry),
                _ => topics.push(TopicOffsets {
                    topic: stored.topic.clone(),
                    partitions: vec![entry],
                    unstable: BTreeSet::new(),
                }),
            }
        }
        topics.sort_unstable_by(|a, b| a.topic.cmp(&b.topic));
        for (topic, partition) in self.stored.pending.of_group(group) {
            if let Ok(at) = topics.binary_search_by(|it| it.topic.cmp(topic))
                && topics[at].partitions.binary_search_by_key(&partition, |(index, _)| *index).is_ok()
            {
                topics[at].unstable.insert(partition);
            }
        }
        topics
    }

    fn visible(&self, value: OffsetValue<'_>) -> Option<Committed> {
        let OffsetValue { offset, leader_epoch, metadata, serial, committed_at_ms, .. } = value;
        (!self.cx.catalog.is_deleted(serial)).then(|| Committed {
            offset,
            leader_epoch,
            metadata: metadata.into(),
            committed_at_ms,
        })
    }

    /// Deletes the offsets of partitions that the group does not read, with an outcome for each.
    pub fn delete_offsets(
        &mut self,
        group: &str,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<Result<(), Error>>, Error> {
        check_group_id(group)?;
        self.drop_overdue_members(group);
        let on_their_way = self.working.unapplied.commits_of(group, self.stored);
        if !self.exists(group) && on_their_way.is_empty() {
            return Err(Error::GroupNotFound);
        }
        let subscribed = self.with_group(group, |group, _| match group {
            Group::Classic(group) => group.topics_in_use(),
            Group::Consumer(group) => Ok(Some(group.topics_in_use())),
        })?;

        let mut doomed = BTreeSet::new();
        let outcomes = partitions.iter().map(|&(topic, partition)| {
            if !self.cx.catalog.find(topic).is_some_and(|info| info.has_partition(partition)) {
                return Err(Error::UnknownPartition);
            }
            if subscribed.as_ref().is_none_or(|topics| topics.contains(topic)) {
                return Err(Error::SubscribedToTopic);
            }
            if self.stored.offsets.get(group, topic, partition).is_some()
                || on_their_way.contains(&(topic.into(), partition))
            {
                doomed.insert((topic, partition));
            }
            Ok(())
        });
        let outcomes = outcomes.collect();
        if doomed.iter().map(|(topic, _)| offset_record_bytes(group, topic, "")).sum::<usize>()
            > MAX_WRITE_BYTES
        {
            return Err(Error::TooManyOffsets);
        }
        for (topic, partition) in doomed {
            self.working.unapplied.delete_offset(group, topic, partition);
        }
        Ok(outcomes)
    }
}
