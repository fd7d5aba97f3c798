use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::sled_records::{BATCH_BYTES_MAX, SledRecords};
use super::witness::{self, Witness};
use super::{Disk, Edit, Extent, OsFile, Record, RunFile};
use crate::error::During;
use crate::{Error, Result};

/// A state folder: `sled/` for records, `runs/` for what overflows them, and `tine.head`.
pub struct Folder {
    records: SledRecords,
    runs: PathBuf,
    /// Last, so that the lock outlasts sled.
    witness: Witness,
}

impl Folder {
    pub fn holds_state(path: &Path) -> bool {
        path.join(witness::FILE_NAME).exists() || SledRecords::exists(&path.join("sled"))
    }

    /// Opens and locks the folder, creating it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let runs = path.join("runs");
        fs::create_dir_all(&runs).during(|| format!("create the state folder {}", path.display()))?;
        let witness = Witness::lock(path)?;
        let sled = path.join("sled");
        let is_new = !SledRecords::exists(&sled);
        if is_new && witness.commit > 0 {
            return Err(Error::damaged(format!("{} is missing", sled.join("db").display())));
        }
        let records = SledRecords::open(sled)?;
        if witness.commit == 0 {
            sync_folder(path)?;
            sync_folder(&path.join(".."))?;
        }
        Ok(Self { records, runs, witness })
    }

    fn path_of(&self, id: u64) -> PathBuf {
        self.runs.join(format!("{id:016x}.run"))
    }
}

pub(crate) fn sync_folder(path: &Path) -> Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).during(|| format!("sync {}", path.display()))
}

impl Disk for Folder {
    fn records(&self) -> Result<Vec<Record>> {
        self.records.records()
    }

    fn apply(&self, edits: Vec<Edit>) -> Result<()> {
        self.records.apply(edits)
    }

    fn batch_bytes_max(&self) -> u64 {
        BATCH_BYTES_MAX
    }

    fn witness(&self) -> Result<u64> {
        Ok(self.witness.commit)
    }

    fn set_witness(&self, commit: u64) -> Result<()> {
        self.witness.note(commit)
    }

    fn create(&self, id: u64) -> Result<Arc<dyn RunFile>> {
        let path = self.path_of(id);
        let name = path.display().to_string();
        let file = File::create_new(path).during(|| format!("create {name}"))?;
        Ok(Arc::new(OsFile { file, name, durable: true }))
    }

    fn open(&self, id: u64, _: Extent) -> Result<Arc<dyn RunFile>> {
        let path = self.path_of(id);
        let name = path.display().to_string();
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::damaged(format!("{name} is missing"))),
            opened => Ok(Arc::new(OsFile { file: opened.during(|| format!("open {name}"))?, name, durable: true })),
        }
    }

    fn temporary(&self) -> Result<Arc<dyn RunFile>> {
        OsFile::temporary_in(&self.runs)
    }

    fn remove(&self, id: u64) -> Result<()> {
        let path = self.path_of(id);
        fs::remove_file(&path).during(|| format!("remove {}", path.display()))
    }

    fn file_ids(&self) -> Result<Vec<u64>> {
        let names = fs::read_dir(&self.runs).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let names: Vec<_> = names.during(|| format!("list {}", self.runs.display()))?;
        Ok(names.iter().filter_map(|name| u64::from_str_radix(name.to_str()?.strip_suffix(".run")?, 16).ok()).collect())
    }

    fn sync_names(&self) -> Result<()> {
        sync_folder(&self.runs)
    }
}
