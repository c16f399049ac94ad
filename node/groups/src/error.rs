//! Why a group request is refused.

/// A refusal. Each has a Kafka error code of the same meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the group id is empty or too long")]
    InvalidGroupId,
    #[error("an instance id, protocol type or protocol name is too long")]
    NameTooLong,
    #[error("the session timeout is outside the range that the broker allows")]
    InvalidSessionTimeout,
    #[error("the group does not exist")]
    GroupNotFound,
    #[error("the group has members")]
    NonEmptyGroup,
    #[error("the group is full")]
    GroupFull,
    #[error("the member's protocols do not match the group's")]
    InconsistentProtocol,
    #[error("the member is not in the group")]
    UnknownMember,
    #[error("another member has taken over this instance id")]
    FencedInstance,
    #[error("the generation is not the group's current one")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    RebalanceInProgress,
    #[error("the members' subscriptions and assignments are too large to store")]
    GroupTooLarge,
    #[error("the topic or partition does not exist")]
    UnknownPartition,
    #[error("no topic has this id")]
    UnknownTopicId,
    #[error("the offset's metadata is too large")]
    MetadataTooLarge,
    #[error("the request changes too many offsets to store at once")]
    TooManyOffsets,
    #[error("the group is subscribed to the topic")]
    SubscribedToTopic,
    #[error("{0}")]
    InvalidHeartbeat(&'static str),
    #[error("the broker does not offer this assignor")]
    UnsupportedAssignor,
    #[error("the subscription is not a valid regular expression, or is too large")]
    InvalidRegex,
    #[error("the member's epoch is not its current one; it must give up its partitions and join again")]
    FencedEpoch,
    #[error("the member's epoch is not its current one")]
    StaleEpoch,
    #[error("another member still uses this instance id")]
    UnreleasedInstance,
    /// The group is not of the kind that the request is for, and cannot become one.
    #[error("{0}")]
    OtherKind(&'static str),
    #[error("a member of a consumer group must commit with version 9 or later")]
    CommitTooOld,
}
