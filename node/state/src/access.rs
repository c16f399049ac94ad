//! What the control lane keeps about clients: who they are, what they may do, and how fast.

mod acl;
mod quota;
mod terms;
mod user;

pub use self::acl::{Acl, AclFilter, Acls, Who};
pub use self::quota::{DEFAULT, Entity, Flow, Limit, Quota, QuotaChange, Quotas, Rate};
pub use self::terms::{CLUSTER_NAME, Operation, Pattern, Permission, Resource, ResourceType, Scram};
pub use self::user::{Credential, MIN_ITERATIONS, User, UserChange, Users};

/// The cluster's format from which any of this is stored.
pub const FIRST_FORMAT: u32 = 2;
/// Of a user, a client or a resource.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub users: Users,
    pub acls: Acls,
    pub quotas: Quotas,
}
