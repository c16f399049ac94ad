//! What the control lane keeps about clients.

mod quota;

pub use self::quota::{DEFAULT, Entity, Flow, Limit, Quota, QuotaChange, Quotas, Rate};

/// The cluster's format from which any of this is stored.
pub const FIRST_FORMAT: u32 = 2;
/// Of a user, a client or a resource.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub quotas: Quotas,
}
