//! The topics: finding them, and applying the commands that make, change and delete them.

use std::iter::repeat;
use std::sync::Arc;

use loglane_records::{LaneId, TopicId, TopicSerial};

use super::Metadata;
use super::format::{self, BadFormat, TopicRecord};
use super::rows::Key;
use crate::config::{Overrides, TopicConfig};
use crate::topic::{Mark, Topic, is_internal};

impl Metadata {
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_by_serial(*self.by_name.get(name)?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topic_by_serial(*self.by_id.get(&id)?)
    }

    pub fn topic_by_serial(&self, serial: TopicSerial) -> Option<&Arc<Topic>> {
        self.topics.get(&serial)
    }

    /// In order of serial, so users' topics come oldest first.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// Whether the topic existed and is gone. One that this node has not heard of yet is not deleted.
    pub fn is_deleted(&self, serial: TopicSerial) -> bool {
        !is_internal(serial) && serial < self.next_serial && !self.topics.contains_key(&serial)
    }

    pub(super) fn change_topic(&mut self, mut record: TopicRecord) -> Result<(), BadFormat> {
        let serial = TopicSerial(record.serial);
        if !record.lanes.is_empty() {
            record.version = self.version;
        }
        self.put_topic(&record)?;
        if !is_internal(serial) {
            self.next_serial = self.next_serial.max(TopicSerial(serial.0 + 1));
        }
        if record.unpin {
            let marks = &mut self.topic_mut(serial)?.marks;
            marks.iter_mut().for_each(|mark| mark.pinned = false);
            let runs = Key::runs(serial, 0..marks.len() as u32);
            self.dirty.extend(runs);
        }
        if record.lanes.is_empty() {
            return Ok(());
        }
        self.add_partitions(serial, &record.lanes, repeat(Mark { epoch_base: 0, pinned: record.pinned }))?;
        // A lane that has yet to create the older partitions now finds the topic under this version.
        self.topics[&serial].clone().lanes.iter().try_for_each(|lane| self.touch_lane(*lane))
    }

    /// Makes or replaces all of a topic but its partitions.
    pub(super) fn put_topic(&mut self, record: &TopicRecord) -> Result<(), BadFormat> {
        let serial = TopicSerial(record.serial);
        let configs = record.configs.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let overrides = Overrides::parse(configs).map_err(BadFormat::new)?;
        let mut topic = Topic {
            name: record.name.as_str().into(),
            id: TopicId(format::uuid(&record.id)?),
            serial,
            lanes: Vec::new(),
            marks: Vec::new(),
            replication: record.replication.map(u16::try_from).transpose().map_err(BadFormat::new)?,
            config: TopicConfig::new(&overrides, &self.settings),
            overrides,
            internal: is_internal(serial),
            version: record.version,
        };
        if let Some(old) = self.topics.remove(&serial).map(Arc::unwrap_or_clone) {
            self.changes.remove(&old.version);
            (topic.lanes, topic.marks) = (old.lanes, old.marks);
        }
        self.by_name.insert(topic.name.clone(), serial);
        self.by_id.insert(topic.id, serial);
        self.by_metric_name.insert(metric_name(&topic.name), serial);
        self.changes.insert(topic.version, serial);
        self.topics.insert(serial, Arc::new(topic));
        self.dirty.insert(Key::Topic(serial));
        Ok(())
    }

    pub(super) fn add_partitions(
        &mut self,
        serial: TopicSerial,
        lanes: &[u32],
        marks: impl Iterator<Item = Mark>,
    ) -> Result<(), BadFormat> {
        for lane in lanes {
            self.lane_mut(LaneId(*lane))?.partitions += 1;
        }
        let topic = self.topic_mut(serial)?;
        let added = topic.lanes.len() as u32..(topic.lanes.len() + lanes.len()) as u32;
        topic.lanes.extend(lanes.iter().copied().map(LaneId));
        topic.marks.extend(marks.take(lanes.len()));
        if topic.marks.len() != topic.lanes.len() {
            return Err(BadFormat::new("a partition without its epoch"));
        }
        self.partitions += if topic.internal { 0 } else { lanes.len() };
        self.dirty.extend(Key::runs(serial, added));
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, serial: TopicSerial) -> Result<(), BadFormat> {
        let moving: Vec<_> = self.moves_of(serial).map(|(partition, _)| partition).collect();
        moving.into_iter().try_for_each(|partition| self.end_move(partition))?;
        let topic = self.topics.remove(&serial).ok_or_else(unknown_topic)?;
        self.by_name.remove(&topic.name);
        self.by_id.remove(&topic.id);
        self.by_metric_name.remove(&metric_name(&topic.name));
        self.changes.remove(&topic.version);
        self.changes.insert(self.version, serial);
        self.partitions -= if topic.internal { 0 } else { topic.lanes.len() };
        self.dirty.extend([Key::Topic(serial), Key::Deletion(self.version)]);
        self.dirty.extend(Key::runs(serial, 0..topic.lanes.len() as u32));
        for &lane in &topic.lanes {
            self.lane_mut(lane)?.partitions -= 1;
            self.touch_lane(lane)?;
        }
        Ok(())
    }

    /// The topic is copied only if a request still holds it, and so at most once for a command.
    pub(super) fn topic_mut(&mut self, serial: TopicSerial) -> Result<&mut Topic, BadFormat> {
        self.topics.get_mut(&serial).map(Arc::make_mut).ok_or_else(unknown_topic)
    }
}

/// Kafka's metrics write '.' as '_', so it refuses two topics that differ only in those.
pub(super) fn metric_name(name: &str) -> String {
    name.replace('.', "_")
}

fn unknown_topic() -> BadFormat {
    BadFormat::new("an unknown topic")
}
