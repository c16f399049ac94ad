//! A group's members, with the tallies that keep one member's request from looking at all the others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Protocol;
use super::record::MemberValue;
use crate::effects::Waiter;
use crate::roster::{Named, Roster, count_down};

/// What a member or a protocol is taken to occupy besides its names and bytes.
const OVERHEAD_BYTES: usize = 64;

#[derive(Clone)]
pub(super) struct Member {
    pub id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// No name occurs twice.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub awaits_sync: Option<Waiter>,
    /// It has not yet asked for this generation's assignment.
    pub owes_sync: bool,
}

impl Member {
    /// A record holds only the protocol that was chosen.
    pub fn resume(value: MemberValue, protocol: Arc<str>) -> Self {
        Self {
            id: value.id,
            instance_id: value.instance_id,
            client_id: value.client_id,
            client_host: value.client_host,
            session_timeout: value.session_timeout,
            rebalance_timeout: value.rebalance_timeout,
            protocols: vec![Protocol { name: protocol, metadata: value.subscription }],
            assignment: value.assignment,
            awaits_sync: None,
            owes_sync: false,
        }
    }

    pub fn value(&self, protocol: Option<&str>) -> MemberValue {
        MemberValue {
            id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout: self.rebalance_timeout,
            session_timeout: self.session_timeout,
            subscription: self.subscription(protocol),
            assignment: self.assignment.clone(),
        }
    }

    pub fn subscription(&self, protocol: Option<&str>) -> Bytes {
        Protocol::metadata_of(&self.protocols, protocol)
    }

    /// No less than the member takes in the group's record, its assignment aside.
    pub fn bytes(&self) -> usize {
        let names = self.id.len() + self.client_id.len() + self.client_host.len();
        let protocols = self.protocols.iter().map(|it| OVERHEAD_BYTES + it.name.len() + it.metadata.len());
        OVERHEAD_BYTES + names + self.instance_id.as_deref().map_or(0, str::len) + protocols.sum::<usize>()
    }
}

impl Named for Member {
    fn id(&self) -> &Arc<str> {
        &self.id
    }

    fn instance_id(&self) -> Option<&Arc<str>> {
        self.instance_id.as_ref()
    }
}

/// To change a member's ids or protocols, remove it and insert it again.
#[derive(Default)]
pub(super) struct Members {
    roster: Roster<Member>,
    /// How many members support each protocol.
    support: HashMap<Arc<str>, usize>,
    bytes: usize,
}

impl Deref for Members {
    type Target = Roster<Member>;

    fn deref(&self) -> &Self::Target {
        &self.roster
    }
}

impl Members {
    pub fn insert(&mut self, member: Member) {
        for protocol in &member.protocols {
            *self.support.entry(protocol.name.clone()).or_default() += 1;
        }
        self.bytes += member.bytes();
        self.roster.insert(member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.roster.remove(id)?;
        for protocol in &member.protocols {
            count_down(&mut self.support, &protocol.name);
        }
        self.bytes -= member.bytes();
        Some(member)
    }

    /// The sum of [`Member::bytes`].
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.roster.iter_mut()
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.roster.get_mut(id)
    }

    pub fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for the first of its protocols that all support. A tie goes by name.
    pub fn vote(&self) -> Option<Arc<str>> {
        let mut votes = BTreeMap::<&Arc<str>, usize>::new();
        for member in self.iter() {
            if let Some(choice) = member.protocols.iter().find(|it| self.all_support(&it.name)) {
                *votes.entry(&choice.name).or_default() += 1;
            }
        }
        votes.into_iter().min_by_key(|&(_, count)| Reverse(count)).map(|(name, _)| name.clone())
    }

    /// The group waits as long as its most patient member.
    pub fn rebalance_timeout(&self) -> Duration {
        self.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}
