//! The files that hold certificates, keys and super users. They are read again while the node runs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use loglane_state::access::{Credential, User};
use tracing::{info, warn};

use crate::tls::{ClientConfigs, PeerConfigs};
use crate::{Guard, scram};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Their paths, or what they hold. All but the last are PEM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files<T = PathBuf> {
    /// For clients, and for peers unless those have their own.
    pub cert: Option<T>,
    pub key: Option<T>,
    pub client_ca: Option<T>,
    pub peer_cert: Option<T>,
    pub peer_key: Option<T>,
    pub peer_ca: Option<T>,
    /// `NAME:PASSWORD` or `NAME` on each line.
    pub super_users: Option<T>,
}

#[derive(PartialEq)]
pub(crate) struct File {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

pub(crate) struct Secrets {
    pub clients: Option<ClientConfigs>,
    pub peers: Option<PeerConfigs>,
    pub super_users: HashMap<String, Vec<Credential>>,
    pub source: Files<File>,
}

impl Files {
    pub(crate) fn read(&self) -> Result<Files<File>, String> {
        let read = |path: &Option<PathBuf>| {
            let file = |path: &PathBuf| match std::fs::read(path) {
                Ok(bytes) => Ok(File { path: path.clone(), bytes }),
                Err(error) => Err(format!("cannot read {path:?}: {error}")),
            };
            path.as_ref().map(file).transpose()
        };
        Ok(Files {
            cert: read(&self.cert)?,
            key: read(&self.key)?,
            client_ca: read(&self.client_ca)?,
            peer_cert: read(&self.peer_cert)?,
            peer_key: read(&self.peer_key)?,
            peer_ca: read(&self.peer_ca)?,
            super_users: read(&self.super_users)?,
        })
    }
}

impl File {
    /// `why` must not quote the file.
    pub fn mistake(&self, why: impl std::fmt::Display) -> String {
        format!("{:?}: {why}", self.path)
    }
}

impl Secrets {
    pub fn load(source: Files<File>) -> Result<Self, String> {
        let Files { cert, key, client_ca, peer_cert, peer_key, peer_ca, super_users } = &source;
        let own = cert.as_ref().zip(key.as_ref());
        let clients = own.map(|own| ClientConfigs::new(own, client_ca.as_ref())).transpose()?;
        let peers = peer_ca.as_ref().zip(peer_cert.as_ref().zip(peer_key.as_ref()).or(own));
        let peers = peers.map(|(ca, own)| PeerConfigs::new(own, ca, client_ca.as_ref())).transpose()?;
        let super_users = super_users.as_ref().map(read_super_users).transpose()?.unwrap_or_default();
        Ok(Self { clients, peers, super_users, source })
    }
}

fn read_super_users(file: &File) -> Result<HashMap<String, Vec<Credential>>, String> {
    let text = str::from_utf8(&file.bytes).map_err(|_| file.mistake("it is not UTF-8"))?;
    // A line ends in LF, CRLF or CR.
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    let lines = (1..).zip(lines.map(str::trim));
    let mut users = HashMap::new();
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let mistake = |why: &str| file.mistake(format_args!("line {number}: {why}"));
        let (name, credentials) = match line.split_once(':') {
            Some((_, "")) => return Err(mistake("the password is empty")),
            Some(("User", _)) => return Err(mistake("expected NAME:PASSWORD or NAME, without User:")),
            Some((name, password)) => (name.trim(), scram::credentials(password.trim())),
            None if line.contains('=') => return Err(mistake("expected NAME:PASSWORD or NAME")),
            None => (line, Vec::new()),
        };
        User::check_name(name).map_err(|why| mistake(&why))?;
        if users.insert(name.to_owned(), credentials).is_some() {
            return Err(mistake("the user is listed twice"));
        }
    }
    if users.is_empty() {
        Err(file.mistake("it names no user; write NAME:PASSWORD on a line"))
    } else {
        Ok(users)
    }
}

impl Guard {
    /// Takes up changes to the files, for new connections. Files that do not work together, as in the middle of a
    /// renewal, leave the last that did in use.
    pub async fn keep_reloading(self: Arc<Self>) {
        let mut complaint = None;
        while self.files != Files::default() {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let guard = self.clone();
            let Ok(outcome) = tokio::task::spawn_blocking(move || guard.reload()).await else { return };
            let earlier = std::mem::replace(&mut complaint, outcome.err());
            if let Some(why) = complaint.as_ref().filter(|_| complaint != earlier) {
                warn!("keeping the certificates and super users that are in use: {why}");
            }
        }
    }

    fn reload(&self) -> Result<(), String> {
        let source = self.files.read()?;
        if source != self.secrets.read().source {
            let secrets = Secrets::load(source)?;
            *self.secrets.write() = secrets;
            info!("reloaded the certificates and super users");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<HashMap<String, Vec<Credential>>, String> {
        read_super_users(&File { path: "users".into(), bytes: text.into() })
    }

    #[test]
    fn super_users_are_read_as_people_write_them() {
        let users = read("\u{feff}# operators\r\n\r\n root : a:b c \r\nrobot\r\n").unwrap();
        assert!(
            scram::is_password(&users["root"][0], "a:b c") && !scram::is_password(&users["root"][0], "a")
        );
        assert!(users["robot"].is_empty() && users.len() == 2);
    }

    #[test]
    fn a_carriage_return_alone_ends_a_line() {
        let users = read("# operators\rroot:first\rother:second\r").unwrap();
        assert!(scram::is_password(&users["root"][0], "first") && users.len() == 2);
        assert!(read("root:a\r\rother:").unwrap_err().contains("line 3"));
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_never_quoted() {
        for text in ["\nhunter2:", "\nroot=hunter2", "hunter2\nhunter2", "\n:hunter2", "\nUser:hunter2"] {
            let why = read(text).unwrap_err();
            assert!(why.contains("line 2") && !why.contains("hunter2"), "{why}");
        }
        assert!(read("# nobody\n").is_err());
    }
}
