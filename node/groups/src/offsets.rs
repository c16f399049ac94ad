//! Committing, fetching and deleting offsets. Groups of every protocol share these rules and one table.

use std::collections::BTreeSet;
use std::sync::Arc;

use loglane_records::{LeaderEpoch, Offset, TopicId};

use crate::classic::Identity;
use crate::codec::MAX_STRING_BYTES;
use crate::coordinator::{Coordinator, check_group_id};
use crate::error::Error;
use crate::record::{Key, MAX_WRITE_BYTES, OffsetValue, offset_record_bytes};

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
}

/// A group's offsets in one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicOffsets {
    pub topic: Arc<str>,
    pub partitions: Vec<(i32, Option<Committed>)>,
}

impl Coordinator<'_> {
    /// Commits offsets, with an outcome for each.
    pub fn commit(
        &mut self,
        group: &str,
        who: Identity<'_>,
        commits: &[Commit<'_>],
    ) -> Vec<Result<(), Error>> {
        let bytes: usize = commits.iter().map(|it| offset_record_bytes(group, it.topic, it.metadata)).sum();
        let mut admitted = self.admit_commit(group, who);
        if bytes > MAX_WRITE_BYTES {
            admitted = admitted.and(Err(Error::TooManyOffsets));
        }
        let max_len = self.cx.config.max_metadata_len;
        let mut found = None;
        let outcomes = commits.iter().map(|commit| {
            let Commit { topic, topic_id, partition, offset, leader_epoch, metadata } = *commit;
            // Neighbours are mostly of one topic.
            found.take_if(|(name, _)| *name != topic);
            let (_, info) = *found.get_or_insert_with(|| (topic, self.cx.topics.find(topic)));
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
            let committed_at_ms = self.cx.now.unix_ms;
            let value = OffsetValue { offset, leader_epoch, metadata, committed_at_ms, serial: info.serial };
            self.working.unapplied.write_offset(Key::Offset { group, topic, partition }, &value, info.id);
            Ok(())
        });
        outcomes.collect()
    }

    fn admit_commit(&mut self, group: &str, who: Identity<'_>) -> Result<(), Error> {
        // Unlike membership, offsets may be kept under the empty id: old clients default to it.
        if !group.is_empty() {
            check_group_id(group)?;
        }
        if who.generation >= 0 && !self.exists(group) {
            return Err(Error::GroupNotFound);
        }
        self.with_group(group, |group, step| group.admit_commit(who, step))
    }

    /// The applied offsets of the given partitions, in the order given.
    pub fn offsets(&self, group: &str, topic: &str, partitions: &[i32]) -> TopicOffsets {
        let committed = |partition| self.visible(self.stored.offset(group, topic, partition)?);
        TopicOffsets {
            topic: topic.into(),
            partitions: partitions.iter().map(|&it| (it, committed(it))).collect(),
        }
    }

    /// All of a group's applied offsets, sorted by topic and partition.
    pub fn all_offsets(&self, group: &str) -> Vec<TopicOffsets> {
        let mut topics: Vec<TopicOffsets> = Vec::new();
        for stored in self.stored.offsets_of(group) {
            let Some(committed) = self.visible(stored.value) else { continue };
            let entry = (stored.partition, Some(committed));
            match topics.last_mut() {
                Some(last) if last.topic == *stored.topic => last.partitions.push(entry),
                _ => topics.push(TopicOffsets { topic: stored.topic.clone(), partitions: vec![entry] }),
            }
        }
        topics.sort_unstable_by(|a, b| a.topic.cmp(&b.topic));
        topics
    }

    fn visible(&self, value: OffsetValue<'_>) -> Option<Committed> {
        let OffsetValue { offset, leader_epoch, metadata, serial, .. } = value;
        (!self.cx.topics.is_deleted(serial)).then(|| Committed {
            offset,
            leader_epoch,
            metadata: metadata.into(),
        })
    }

    /// Deletes the offsets of partitions that the group does not read, with an outcome for each.
    pub fn delete_offsets(
        &mut self,
        group: &str,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<Result<(), Error>>, Error> {
        check_group_id(group)?;
        let on_their_way = self.unapplied_offsets(group);
        if !self.exists(group) && on_their_way.is_empty() {
            return Err(Error::GroupNotFound);
        }
        let subscribed = self.with_group(group, |group, _| group.topics_in_use())?;

        let mut doomed = BTreeSet::new();
        let outcomes = partitions.iter().map(|&(topic, partition)| {
            if !self.cx.topics.find(topic).is_some_and(|info| info.has_partition(partition)) {
                return Err(Error::UnknownPartition);
            }
            if subscribed.as_ref().is_none_or(|topics| topics.contains(topic)) {
                return Err(Error::SubscribedToTopic);
            }
            if self.stored.offset(group, topic, partition).is_some()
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

    /// The partitions for which the group has a commit on its way.
    pub(crate) fn unapplied_offsets(&self, group: &str) -> BTreeSet<(Arc<str>, i32)> {
        let offsets = self.working.unapplied.offsets().into_iter();
        offsets
            .filter(|&((of, ..), is_commit)| is_commit && of == group)
            .map(|((_, topic, partition), _)| (topic.into(), partition))
            .collect()
    }
}
