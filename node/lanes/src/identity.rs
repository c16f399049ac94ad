//! The data directory's lock, and the file that says whose directory it is.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use loglane_records::NodeId;
use parking_lot::Mutex;
use prost::Message;
use tracing::warn;

use crate::book::{Book, BookMsg};
use crate::{HostConfig, Replica, StartError};

/// The newest format that this build reads. It covers the identity file, Raft entries, the commands in them
/// and checkpoint rows.
const FORMAT: u32 = 2;
const FILE: &str = "identity";
/// Stands in for the other when that is damaged.
const COPY: &str = "identity.copy";
const STORE: &str = "store";

/// Who this node is, and which cluster it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    /// The format that the cluster writes. It keeps an older build away from the directory.
    pub format: u32,
    pub me: Replica,
    pub manifest: Option<Manifest>,
    /// Every founder is known to have stored the manifest, so no second one can be made.
    pub founded: bool,
    pub book: Book,
}

/// What the founders agree on before any lane starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Manifest {
    pub cluster_id: String,
    /// In order of node id.
    pub founders: Vec<Replica>,
}

impl Manifest {
    pub fn new(mut founders: Vec<Replica>) -> Self {
        founders.sort();
        // Kafka's tools take an id that starts with a dash for a flag.
        let cluster_id = std::iter::repeat_with(|| URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4()))
            .find(|id| !id.starts_with('-'))
            .expect("the iterator is endless");
        Self { cluster_id, founders }
    }
}

impl Identity {
    pub fn fresh(node: NodeId) -> Self {
        let me = Replica { node, incarnation: fastrand::u32(1..) };
        Self { format: 1, me, manifest: None, founded: false, book: Book::default() }
    }

    /// The same node, without the promises that it has made.
    pub fn reborn(&self) -> Self {
        let mut reborn = Self { me: Self::fresh(self.me.node).me, ..self.clone() };
        reborn.book.claim(reborn.me, self.book.address(self.me.node).unwrap_or_default());
        reborn
    }

    /// Checks it against what the operator asked for.
    pub fn check(&self, config: &HostConfig, is_joining: bool) -> Result<(), StartError> {
        let dir = config.data_dir.clone();
        if self.me.node != config.node {
            return Err(StartError::OtherNode { dir, found: self.me.node, expected: config.node });
        }
        let Some(manifest) = &self.manifest else { return Ok(()) };
        let founders = || manifest.founders.iter().map(|founder| &founder.node);
        let has_joined = is_joining || founders().all(|founder| *founder != config.node);
        if founders().eq(config.peers.keys()) || (has_joined && config.peers.len() == 1) {
            return Ok(());
        }
        Err(StartError::OtherFounders { dir, found: list(founders()), expected: list(config.peers.keys()) })
    }

    pub fn to_text(&self) -> String {
        let mut text = format!("format={}\nreplica={}\nfounded={}\n", self.format, self.me, self.founded);
        if let Some(Manifest { cluster_id, founders }) = &self.manifest {
            text += &format!("cluster={cluster_id}\nfounders={}\n", list(founders));
        }
        text += &format!("book={}\n", URL_SAFE_NO_PAD.encode(BookMsg::from(&self.book).encode_to_vec()));
        let checksum = crc_fast::crc32_iscsi(text.as_bytes());
        text + &format!("checksum={checksum:08x}\n")
    }

    /// Ignores the checksum. The error is a format newer than this build's.
    pub fn parse(text: &str) -> Result<Option<Self>, u32> {
        let fields: BTreeMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
        match fields.get("format").and_then(|format| format.parse().ok()) {
            Some(found) if found > FORMAT => Err(found),
            _ => Ok(Self::from_fields(&fields)),
        }
    }

    fn from_fields(fields: &BTreeMap<&str, &str>) -> Option<Self> {
        let replica = |text: &str| {
            let (node, incarnation) = text.split_once('.')?;
            Some(Replica { node: NodeId(node.parse().ok()?), incarnation: incarnation.parse().ok()? })
        };
        let manifest = match fields.get("cluster") {
            Some(cluster_id) => Some(Manifest {
                cluster_id: cluster_id.to_string(),
                founders: fields.get("founders")?.split(',').map(replica).collect::<Option<_>>()?,
            }),
            None => None,
        };
        let founded: bool = fields.get("founded")?.parse().ok()?;
        let book = BookMsg::decode(&URL_SAFE_NO_PAD.decode(fields.get("book")?).ok()?[..]).ok()?;
        let format = fields.get("format")?.parse().ok()?;
        Some(Self { format, me: replica(fields.get("replica")?)?, manifest, founded, book: (&book).into() })
    }
}

/// A data directory that no other process can use while this value lives.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    lock: File,
    /// The revision last saved.
    saved: Mutex<u64>,
}

impl DataDir {
    pub fn lock(path: &Path) -> Result<Self, StartError> {
        let failed = |source| StartError::Io { path: path.into(), source };
        if !path.exists() {
            fs::create_dir_all(path).map_err(failed)?;
            File::open(path.join("..")).and_then(|parent| parent.sync_all()).map_err(failed)?;
        }
        // Locking the directory itself leaves one that is then refused exactly as it was.
        let lock = File::open(path).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), lock, saved: Mutex::new(0) }),
            Err(TryLockError::WouldBlock) => Err(StartError::InUse { dir: path.into() }),
            Err(TryLockError::Error(source)) => Err(failed(source)),
        }
    }

    pub fn unlock(&self) {
        *self.saved.lock() = u64::MAX;
        // Closing the file would do the same, only later.
        self.lock.unlock().ok();
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn store_path(&self) -> PathBuf {
        self.path.join(STORE)
    }

    /// Reads the identity, if there is one.
    pub fn load(&self) -> Result<Option<Identity>, StartError> {
        if let Some(identity) = self.read(FILE)? {
            return Ok(Some(identity));
        }
        let file = self.path.join(FILE);
        match self.read(COPY)? {
            Some(identity) => {
                warn!("{file:?} is missing or damaged; using its copy");
                Ok(Some(identity))
            }
            None if self.store_path().exists() => Err(StartError::BadIdentity { file }),
            None => Ok(None),
        }
    }

    /// `None` if the file is missing or damaged.
    fn read(&self, name: &str) -> Result<Option<Identity>, StartError> {
        let path = self.path.join(name);
        let text = match fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(source) => return Err(StartError::Io { path, source }),
        };
        let newer = |found| StartError::NewerFormat { dir: self.path.clone(), found, known: FORMAT };
        Ok(Identity::parse(&text).map_err(newer)?.filter(|identity| identity.to_text() == text))
    }

    /// Whether both files say exactly this.
    pub fn holds(&self, identity: &Identity) -> bool {
        [FILE, COPY].iter().all(|name| self.read(name).is_ok_and(|stored| stored.as_ref() == Some(identity)))
    }

    /// Replaces the identity, unless a later revision has. This blocks.
    pub fn save(&self, identity: &Identity, revision: u64) -> Result<(), StartError> {
        let mut saved = self.saved.lock();
        if revision < *saved {
            return Ok(());
        }
        *saved = revision;
        let (text, draft) = (identity.to_text(), self.path.join("identity.new"));
        let write = |name| {
            let mut out = File::create(&draft)?;
            out.write_all(text.as_bytes())?;
            out.sync_all()?;
            fs::rename(&draft, self.path.join(name))
        };
        let written = write(COPY).and_then(|()| write(FILE)).and_then(|()| self.lock.sync_all());
        written.map_err(|source| StartError::Io { path: self.path.join(FILE), source })
    }
}

pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_or_cut_in_one_file_is_made_good_by_the_other() {
        let root = tempfile::tempdir().unwrap();
        let (dir, file) = (DataDir::lock(root.path()).unwrap(), root.path().join(FILE));
        let identity = Identity::fresh(NodeId(7)).reborn();
        dir.save(&identity, 0).unwrap();
        let good = fs::read(&file).unwrap();
        // A higher format is what a newer version would write, whatever else the file holds.
        for at in "format=1".len()..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 1 << (at % 8);
            for damaged in [&flipped[..], &good[..at]] {
                fs::write(&file, damaged).unwrap();
                assert_eq!(dir.load().unwrap().as_ref(), Some(&identity), "byte {at}");
                assert!(!dir.holds(&identity));
            }
        }
    }
}
