//! Who a node's clients are, and what they may do. It knows TLS, SASL and HTTP's Basic scheme, but no listener.
//!
//! A new connection is a [`Visitor`], which waits in the `lobby` until it has logged in. That makes a [`Caller`],
//! the one authorizer that every listener asks. Certificates and super users come from files (`secrets`); other
//! users and the ACLs come from the control lane.

mod caller;
mod expiry;
mod lobby;
mod password;
mod sasl;
mod scram;
mod secrets;
mod subject;
mod tls;
mod visitor;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use loglane_broker::{Broker, Error};
use loglane_state::Settings;
use loglane_state::metadata::RefusalKind;
use parking_lot::RwLock;

pub use self::caller::Caller;
use self::lobby::{Lobby, Seat};
use self::password::Passwords;
pub use self::sasl::{Exchange, Mechanism, Step};
pub use self::scram::credential;
pub use self::secrets::Files;
use self::secrets::Secrets;
pub use self::visitor::{Encrypted, Stream, Transport, Visitor};

/// The user of a client that has not logged in.
const ANONYMOUS: &str = "ANONYMOUS";
/// Slows down guessing.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

/// One for each node.
pub struct Guard {
    files: Files,
    secrets: RwLock<Secrets>,
    enforces_acls: bool,
    allows_without_acls: bool,
    /// Until the node is in a cluster, only super users get in.
    broker: OnceLock<Arc<Broker>>,
    lobby: Arc<Lobby>,
    /// Apart, so that no number of clients can keep a peer out.
    peer_lobby: Arc<Lobby>,
    passwords: Passwords,
    failed_logins: AtomicU64,
    denials: AtomicU64,
}

/// It says nothing of which part was wrong.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("this node needs a login: a user and password, or a client certificate")]
    Missing,
    #[error("the user or the password is wrong")]
    Wrong,
    #[error("the login is malformed")]
    Malformed,
    /// The only one that a client should try again after.
    #[error("the node has too many passwords to check at the moment")]
    Busy,
}

impl Guard {
    /// Reads the files, and blocks meanwhile. The error is for the operator.
    pub fn open(files: Files, settings: &Settings) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self {
            secrets: RwLock::new(Secrets::load(files.read()?)?),
            enforces_acls: files.super_users.is_some() || settings.authorizer.is_some(),
            allows_without_acls: settings.allow_everyone_if_no_acl_found,
            files,
            broker: OnceLock::new(),
            lobby: Arc::new(Lobby::new(settings.login_timeout)),
            peer_lobby: Arc::new(Lobby::new(settings.login_timeout)),
            passwords: Passwords::new(),
            failed_logins: AtomicU64::new(0),
            denials: AtomicU64::new(0),
        }))
    }

    /// From now on the cluster's users and ACLs count.
    pub fn attach(&self, broker: Arc<Broker>) {
        self.broker.get_or_init(|| broker);
    }

    pub fn has_tls(&self) -> bool {
        self.files.cert.is_some()
    }

    pub fn has_peer_tls(&self) -> bool {
        self.files.peer_ca.is_some()
    }

    /// Whether gRPC and HTTP clients must log in.
    pub fn needs_login(&self) -> bool {
        self.files.super_users.is_some()
    }

    pub fn takes_client_certificates(&self) -> bool {
        self.files.client_ca.is_some()
    }

    /// ACLs can be managed only where they have an effect.
    pub fn check_enforces_acls(&self) -> Result<(), Error> {
        let why = "ACLs are not enforced here; start the nodes with --super-users";
        if self.enforces_acls { Ok(()) } else { Err(RefusalKind::SecurityDisabled.because(why).into()) }
    }

    pub fn failed_logins(&self) -> u64 {
        self.failed_logins.load(Relaxed)
    }

    pub fn denials(&self) -> u64 {
        self.denials.load(Relaxed)
    }

    /// Clients give up when they are refused, so a node that has just started waits for its users and ACLs.
    async fn caught_up(&self) {
        if let Some(broker) = self.broker.get().filter(|_| self.enforces_acls) {
            broker.caught_up().await;
        }
    }
}
