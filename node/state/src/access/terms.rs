//! The words of ACLs and credentials. They are stored, and sent, as Kafka's numbers.

use std::fmt;

use prost::Enumeration;

use crate::config::excerpt;

/// The one resource of the type `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";

macro_rules! terms {
    ($($(#[$doc:meta])* $type:ident { $($variant:ident = $code:literal $name:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
        pub enum $type {
            $($variant = $code,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Case, spaces, `-` and `_` do not matter.
            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|term| letters(term.name()).eq(letters(name)))
            }
        }
    )*};
}

terms! {
    /// In this and the next three, `Any` is only for filters.
    ResourceType {
        Any = 1 "any",
        Topic = 2 "topic",
        Group = 3 "group",
        Cluster = 4 "cluster",
        TransactionalId = 5 "transactional-id",
        DelegationToken = 6 "delegation-token",
        User = 7 "user",
    }
    /// A filter with `Match` finds every ACL that applies to the resource that it names.
    Pattern {
        Any = 1 "any",
        Match = 2 "match",
        Literal = 3 "literal",
        Prefixed = 4 "prefixed",
    }
    Operation {
        Any = 1 "any",
        All = 2 "all",
        Read = 3 "read",
        Write = 4 "write",
        Create = 5 "create",
        Delete = 6 "delete",
        Alter = 7 "alter",
        Describe = 8 "describe",
        ClusterAction = 9 "cluster-action",
        DescribeConfigs = 10 "describe-configs",
        AlterConfigs = 11 "alter-configs",
        IdempotentWrite = 12 "idempotent-write",
        CreateTokens = 13 "create-tokens",
        DescribeTokens = 14 "describe-tokens",
        TwoPhaseCommit = 15 "two-phase-commit",
    }
    Permission {
        Any = 1 "any",
        Deny = 2 "deny",
        Allow = 3 "allow",
    }
    Scram {
        Sha256 = 1 "SCRAM-SHA-256",
        Sha512 = 2 "SCRAM-SHA-512",
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !" -_".contains(*c)).map(|c| c.to_ascii_lowercase())
}

/// What a request acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
}

impl<'a> Resource<'a> {
    pub fn kind(self) -> ResourceType {
        match self {
            Self::Topic(_) => ResourceType::Topic,
            Self::Group(_) => ResourceType::Group,
            Self::TransactionalId(_) => ResourceType::TransactionalId,
            Self::Cluster => ResourceType::Cluster,
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Topic(name) | Self::Group(name) | Self::TransactionalId(name) => name,
            Self::Cluster => CLUSTER_NAME,
        }
    }

    /// All that can be done to it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId(_) => &[Write, Describe],
            Self::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
        }
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            _ => write!(f, "{} {}", self.kind().name(), excerpt(self.name())),
        }
    }
}
