//! Users and their SCRAM credentials. No password is stored.

use std::collections::BTreeMap;
use std::fmt;

use prost::Message;

use super::{MAX_NAME_BYTES, Scram};
use crate::config::excerpt;
use crate::metadata::Refusal;
use crate::metadata::RefusalKind::{OverLimit, UnacceptableCredential, UnknownUser};

/// Kafka's range.
pub const MIN_ITERATIONS: u32 = 4096;
const MAX_ITERATIONS: u32 = 16_384;
const MAX_SALT_BYTES: usize = 1024;
const MAX_USERS: usize = 50_000;

/// What a server keeps of a password (RFC 5802).
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Credential {
    #[prost(enumeration = "Scram", tag = "1")]
    pub mechanism: i32,
    #[prost(uint32, tag = "2")]
    pub iterations: u32,
    #[prost(bytes = "vec", tag = "3")]
    pub salt: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub stored_key: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    pub server_key: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct User {
    #[prost(string, tag = "1")]
    pub name: String,
    /// In the order of their mechanisms. Without any, the user is gone.
    #[prost(message, repeated, tag = "2")]
    pub credentials: Vec<Credential>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UserChange {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub set: Vec<Credential>,
    /// Mechanisms that the user must have.
    #[prost(enumeration = "Scram", repeated, tag = "3")]
    pub remove: Vec<i32>,
}

/// Each with the metadata version that last changed it.
#[derive(Clone, Debug, Default)]
pub struct Users(BTreeMap<String, (u64, User)>);

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.mechanism().name())
    }
}

impl User {
    pub fn check_name(name: &str) -> Result<(), String> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name == "*" || name.contains(char::is_control) {
            return Err(format!(
                "a user's name has 1 to {MAX_NAME_BYTES} bytes and no control characters, and is not *"
            ));
        }
        Ok(())
    }
}

impl Users {
    pub fn get(&self, name: &str) -> Option<&User> {
        self.0.get(name).map(|(_, user)| user)
    }

    /// By name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &User> {
        self.0.values().map(|(_, user)| user)
    }

    /// The user after `change`.
    pub(crate) fn plan(&self, UserChange { name, set, remove }: &UserChange) -> Result<User, Refusal> {
        User::check_name(name).map_err(|why| UnacceptableCredential.because(why))?;
        let mut credentials = self.get(name).map(|user| user.credentials.clone()).unwrap_or_default();
        if !remove.iter().all(|&gone| credentials.iter().any(|it| it.mechanism == gone)) {
            return Err(UnknownUser.because(format!("user {} has no such credential", excerpt(name))));
        }
        credentials.retain(|it| !remove.contains(&it.mechanism));
        for new in set {
            if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&new.iterations)
                || !(1..=MAX_SALT_BYTES).contains(&new.salt.len())
            {
                return Err(UnacceptableCredential.because(format!(
                    "a credential has {MIN_ITERATIONS} to {MAX_ITERATIONS} iterations, and 1 to {MAX_SALT_BYTES} bytes of salt"
                )));
            }
            credentials.retain(|it| it.mechanism != new.mechanism);
            credentials.push(new.clone());
        }
        if !self.0.contains_key(name) && self.0.len() >= MAX_USERS {
            return Err(OverLimit.because(format!("a cluster has at most {MAX_USERS} users")));
        }
        credentials.sort_unstable_by_key(|it| it.mechanism);
        Ok(User { name: name.clone(), credentials })
    }

    /// Gives the version of the user that it replaces.
    pub(crate) fn put(&mut self, version: u64, user: User) -> Option<u64> {
        let old = match user.credentials.is_empty() {
            true => self.0.remove(&user.name),
            false => self.0.insert(user.name.clone(), (version, user)),
        };
        old.map(|(version, _)| version)
    }
}
