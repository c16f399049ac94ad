//! Checks passwords against credentials. Hashing takes milliseconds, so it runs on other threads, and gRPC and
//! HTTP, which bring the password with every call, pay for it once.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use loglane_state::access::{Credential, MIN_ITERATIONS, Scram};
use parking_lot::Mutex;
use ring::hmac;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Guard, LoginError, scram};

const MAX_HASHING: usize = 2;
const MAX_WAITING: usize = 2048;
const MAX_REMEMBERED: usize = 1 << 16;

pub(crate) struct Passwords {
    /// Drawn for this process.
    key: hmac::Key,
    /// For each user and address, a signature of the credential and the password that last matched it. From
    /// elsewhere a quick answer would confirm a guess that has cost no hashing.
    proven: Mutex<HashMap<(String, IpAddr), hmac::Tag>>,
    hashers: Arc<Semaphore>,
    waiting: Semaphore,
}

impl Passwords {
    pub fn new() -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &scram::random());
        Self {
            key,
            proven: Mutex::default(),
            hashers: Arc::new(Semaphore::new(MAX_HASHING)),
            waiting: Semaphore::new(MAX_WAITING),
        }
    }

    async fn turn(&self) -> OwnedSemaphorePermit {
        self.hashers.clone().acquire_owned().await.expect("the semaphore is never closed")
    }
}

/// The turn lasts until the work is done, also if its caller has gone.
async fn hashed<T: Send + 'static>(
    turn: OwnedSemaphorePermit,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    tokio::task::spawn_blocking(move || (work(), turn).0).await.ok()
}

impl Guard {
    /// A credential for each mechanism. `None` if the node is shutting down.
    pub async fn hash_password(&self, password: String) -> Option<Vec<Credential>> {
        hashed(self.passwords.turn().await, move || scram::credentials(&password)).await
    }

    pub(crate) async fn check_password(
        &self,
        user: &str,
        password: &str,
        from: IpAddr,
    ) -> Result<(), LoginError> {
        let Passwords { key, proven, waiting, .. } = &self.passwords;
        let credential = self.credential(user, None);
        let pair = [&credential.stored_key, password.as_bytes()].concat();
        let who = (user.to_owned(), from);
        let is_proven =
            || proven.lock().get(&who).is_some_and(|tag| hmac::verify(key, &pair, tag.as_ref()).is_ok());
        if is_proven() {
            return Ok(());
        }
        let _place = waiting.try_acquire().or(Err(LoginError::Busy))?;
        let (turn, password) = (self.passwords.turn().await, password.to_owned());
        // Another call of the same client may have had its turn meanwhile.
        if !is_proven()
            && hashed(turn, move || scram::is_password(&credential, &password)).await != Some(true)
        {
            return Err(LoginError::Wrong);
        }
        let mut proven = proven.lock();
        if proven.len() >= MAX_REMEMBERED {
            proven.clear();
        }
        proven.insert(who, hmac::sign(key, &pair));
        Ok(())
    }

    /// The user's credential for this mechanism, or for any. One who has none gets a credential that no password
    /// matches, so that a login fails as it does with a wrong password.
    pub(crate) fn credential(&self, user: &str, mechanism: Option<Scram>) -> Credential {
        let choose = |all: &[Credential]| {
            all.iter().find(|it| mechanism.is_none_or(|one| one == it.mechanism())).cloned()
        };
        let from_file = self.secrets.read().super_users.get(user).and_then(|all| choose(all));
        let stored = || choose(&self.broker.get()?.access().users.get(user)?.credentials);
        from_file.or_else(stored).unwrap_or_else(|| {
            let mechanism = mechanism.unwrap_or_default();
            let salt = hmac::sign(&self.passwords.key, [mechanism.name(), user].concat().as_bytes());
            scram::credential(mechanism, MIN_ITERATIONS, salt.as_ref(), &scram::random())
        })
    }
}
