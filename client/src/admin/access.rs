//! Users and ACLs.

use loglane_proto::v1;

use super::{Acl, Admin, PAGE_SIZE, User, removed};
use crate::{ErrorReason, Result};

impl Admin {
    /// By name. Those of the nodes' super-user files are not among them.
    pub async fn users(&self) -> Result<Vec<User>> {
        Ok(read_pages!(self.list_users(v1::ListUsersRequest { page_size: 0, ..<_>::default() }).users).users)
    }

    /// Creates a user, or changes the password of one.
    pub async fn set_user(&self, name: &str, password: &str) -> Result<()> {
        call!(self.set_user(v1::SetUserRequest { name: name.into(), password: password.into() }))
            .await
            .map(drop)
    }

    /// Ends the user's new logins. ACLs that name the user stay.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        removed(
            call!(self.delete_user(v1::DeleteUserRequest { name: name.into() })).await,
            ErrorReason::UnknownUser,
        )
    }

    /// Those that are like `filter` in each of its fields that is not empty.
    pub async fn acls(&self, filter: Acl) -> Result<Vec<Acl>> {
        Ok(read_pages!(self.list_acls(v1::ListAclsRequest { filter: Some(filter), ..<_>::default() }).acls)
            .acls)
    }

    /// One that exists already is left as it is.
    pub async fn create_acls(&self, acls: &[Acl]) -> Result<()> {
        call!(self.create_acls(v1::CreateAclsRequest { acls: acls.into() })).await.map(drop)
    }

    /// Deletes exactly these, where they exist.
    pub async fn delete_acls(&self, acls: &[Acl]) -> Result<()> {
        for acls in acls.chunks(PAGE_SIZE as usize) {
            call!(self.delete_acls(v1::DeleteAclsRequest { acls: acls.into() })).await?;
        }
        Ok(())
    }
}
