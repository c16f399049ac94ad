//! The data directory's lock, and the file that says whose directory it is.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use loglane_records::NodeId;

use crate::{Replica, StartError};

/// Covers the identity file, Raft entries, the commands in them and checkpoint rows.
const FORMAT: u32 = 1;
const FILE: &str = "identity";
const STORE: &str = "store";

/// Who this node is, and which cluster it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub me: Replica,
    pub manifest: Option<Manifest>,
    /// Every founder is known to have stored the manifest, so no second one can be made.
    pub founded: bool,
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
        Self { me: Replica { node, incarnation: fastrand::u32(1..) }, manifest: None, founded: false }
    }

    fn to_text(&self) -> String {
        let mut text = format!("format={FORMAT}\nreplica={}\nfounded={}\n", self.me, self.founded);
        if let Some(Manifest { cluster_id, founders }) = &self.manifest {
            text += &format!("cluster={cluster_id}\nfounders={}\n", list(founders));
        }
        text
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
        (manifest.is_some() || !founded).then_some(Self {
            me: replica(fields.get("replica")?)?,
            manifest,
            founded,
        })
    }
}

/// A data directory that no other process can use while this value lives.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    lock: File,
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
            Ok(()) => Ok(Self { path: path.into(), lock }),
            Err(TryLockError::WouldBlock) => Err(StartError::InUse { dir: path.into() }),
            Err(TryLockError::Error(source)) => Err(failed(source)),
        }
    }

    pub fn unlock(&self) {
        // Closing the file would do the same, only later.
        self.lock.unlock().ok();
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn store_path(&self) -> PathBuf {
        self.path.join(STORE)
    }

    /// Reads the identity, if there is one, and checks it against what the operator asked for.
    pub fn load(&self, node: NodeId, peers: &[NodeId]) -> Result<Option<Identity>, StartError> {
        let (dir, file) = (self.path.clone(), self.path.join(FILE));
        let text = match fs::read_to_string(&file) {
            Ok(text) => text,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(StartError::Io { path: file, source: error });
            }
            Err(_) if self.store_path().exists() => return Err(StartError::BadIdentity { file }),
            Err(_) => return Ok(None),
        };
        let fields: BTreeMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
        let identity = match fields.get("format").and_then(|format| format.parse().ok()) {
            Some(FORMAT) => Identity::from_fields(&fields),
            Some(found) if found > FORMAT => {
                return Err(StartError::NewerFormat { dir, found, known: FORMAT });
            }
            _ => None,
        };
        let identity = identity.ok_or(StartError::BadIdentity { file })?;
        if identity.me.node != node {
            return Err(StartError::OtherNode { dir, found: identity.me.node, expected: node });
        }
        if let Some(manifest) = &identity.manifest {
            let founders: Vec<_> = manifest.founders.iter().map(|founder| founder.node).collect();
            if founders != peers {
                return Err(StartError::OtherFounders { dir, found: list(&founders), expected: list(peers) });
            }
        }
        Ok(Some(identity))
    }

    /// Replaces the identity in one durable step. This blocks, a few times in a directory's life.
    pub fn save(&self, identity: &Identity) -> Result<(), StartError> {
        let (file, draft) = (self.path.join(FILE), self.path.join("identity.new"));
        let write = || {
            let mut out = File::create(&draft)?;
            out.write_all(identity.to_text().as_bytes())?;
            out.sync_all()?;
            fs::rename(&draft, &file)?;
            self.lock.sync_all()
        };
        write().map_err(|source| StartError::Io { path: file.clone(), source })
    }
}

fn list(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}
