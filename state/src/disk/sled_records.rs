//! The only module that sees sled. Each setting and step here avoids a fault of sled 0.34.7.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;

use super::{Edit, Record};
use crate::error::During;
use crate::{Error, Result};

/// A record above a quarter of a segment becomes a blob file, which sled never syncs. Values of at
/// most 32 KiB keep even a rewritten leaf of 16 below that.
const SEGMENT_BYTES: usize = 8 << 20;

/// sled reuses segments without a real sync between them, so a batch stays well within one.
pub(super) const BATCH_BYTES_MAX: u64 = SEGMENT_BYTES as u64 / 2;

pub(super) struct SledRecords {
    db: sled::Db,
    log: File,
    path: PathBuf,
}

impl SledRecords {
    pub fn exists(path: &Path) -> bool {
        path.join("db").exists()
    }

    /// The caller must hold the folder's lock.
    pub fn open(path: PathBuf) -> Result<Self> {
        let action = || format!("open {}", path.display());
        remove_leftovers(&path).during(action)?;
        let config = sled::Config::new()
            .path(&path)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(4 << 20)
            // The background flusher can free segments before they are synced.
            .flush_every_ms(None);
        let mut attempts = 0;
        let db = loop {
            match guarded(|| config.open()) {
                // A store that this process just closed keeps sled's own lock for a moment.
                Err(Failure::Io(error)) if error.to_string().contains("lock") && attempts < 400 => {
                    attempts += 1;
                    std::thread::sleep(Duration::from_millis(5));
                }
                opened => break opened.map_err(|failure| failure.during(action))?,
            }
        };
        for name in ["conf", "."] {
            File::open(path.join(name)).and_then(|file| file.sync_all()).during(action)?;
        }
        Ok(Self { db, log: File::open(path.join("db")).during(action)?, path })
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        let copy = |(key, value): (sled::IVec, sled::IVec)| (key.to_vec(), Bytes::copy_from_slice(&value));
        guarded(|| self.db.iter().map(|record| record.map(copy)).collect())
            .map_err(|failure| failure.during(|| format!("read {}", self.path.display())))
    }

    pub fn apply(&self, edits: Vec<Edit>) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in edits {
            match value {
                Some(value) => batch.insert(key, &*value),
                None => batch.remove(key),
            }
        }
        let action = || format!("commit to {}", self.path.display());
        guarded(|| self.db.apply_batch(batch).and_then(|()| self.db.flush()))
            .map_err(|failure| failure.during(action))?;
        // sled's flush only starts the write-back.
        self.log.sync_data().during(action)
    }
}

/// A kill during an earlier open leaves files that sled would misread.
fn remove_leftovers(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    let unborn = !SledRecords::exists(path);
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name();
        if name.to_string_lossy().ends_with(".generating") || (unborn && name == "conf") {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

enum Failure {
    Io(io::Error),
    Damage(String),
}

impl Failure {
    fn during(self, action: impl FnOnce() -> String) -> Error {
        match self {
            Self::Io(error) => Error::io(action(), error),
            Self::Damage(detail) => Error::damaged(format!("cannot {}: {detail}", action())),
        }
    }
}

/// sled meets some damage with a panic.
fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, Failure> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => Err(Failure::Io(error)),
        Ok(Err(error)) => Err(Failure::Damage(error.to_string())),
        Err(_) => Err(Failure::Damage("sled found its files inconsistent".into())),
    }
}
