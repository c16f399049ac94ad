//! What classic members ask and are told.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

/// Who a request claims to come from.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// Negative for a commit from outside the group.
    pub generation: i32,
}

#[derive(Debug)]
pub struct Join<'a> {
    /// Empty for a client that has none yet.
    pub member_id: &'a str,
    /// Makes the member static: it keeps its place across a restart.
    pub instance_id: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: &'a str,
    /// The most preferred first.
    pub protocols: Vec<Protocol>,
    /// Whether the client understands [`Reply::MemberIdRequired`](crate::Reply::MemberIdRequired).
    pub can_retry_with_id: bool,
    /// Whether the client understands [`Joined::skip_assignment`].
    pub can_skip_assignment: bool,
    /// Random. It makes the member's id unique, should it need a new one.
    pub nonce: Uuid,
}

/// A way to assign that a member supports. For a consumer, an assignor and the subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Arc<str>,
    pub metadata: Bytes,
}

impl Protocol {
    /// Empty if no protocol has this name.
    pub(crate) fn metadata_of(protocols: &[Self], name: Option<&str>) -> Bytes {
        protocols.iter().find(|it| Some(&*it.name) == name).map(|it| it.metadata.clone()).unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct Joined {
    pub member_id: Arc<str>,
    pub generation: i32,
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub leader: Arc<str>,
    /// The member leads, but the assignment stands: it need only watch the members' topics.
    pub skip_assignment: bool,
    /// Given to the leader only.
    pub members: Vec<JoinedMember>,
}

#[derive(Debug)]
pub struct JoinedMember {
    pub id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub metadata: Bytes,
}

#[derive(Debug)]
pub struct Sync<'a> {
    pub who: Identity<'a>,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member id. Only the leader's count.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

#[derive(Debug)]
pub struct Synced {
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub assignment: Bytes,
}

/// A member to remove. An operator names a static member by its instance id alone.
#[derive(Clone, Copy, Debug)]
pub struct Leaver<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
}
