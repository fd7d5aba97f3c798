//! What the store needs from the machine. Tests pass in disks that fail.

mod folder;
mod scratch;
mod sled_records;
mod witness;

use std::fs::File;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

pub use folder::Folder;
pub(crate) use folder::sync_folder;
pub use scratch::Scratch;

use crate::Result;
use crate::error::During;

/// A key and its value.
pub type Record = (Vec<u8>, Bytes);

/// A record's key, and its new value or `None` to remove it.
pub type Edit = (Vec<u8>, Option<Bytes>);

/// What is known of a run's file before it is opened.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Extent {
    pub len: u64,
    pub hashes: RangeInclusive<u64>,
}

pub trait Disk: Send + Sync {
    /// Every record, by key.
    fn records(&self) -> Result<Vec<Record>>;

    /// Applies all of the edits or none, and returns once they are durable.
    fn apply(&self, edits: Vec<Edit>) -> Result<()>;

    /// How many bytes of runs one `apply` may carry.
    fn batch_bytes_max(&self) -> u64;

    /// The number of the last commit that was noted apart from the records, or 0.
    fn witness(&self) -> Result<u64>;

    /// Notes a durable commit, so that records rolled back by damage are noticed.
    fn set_witness(&self, commit: u64) -> Result<()>;

    /// Where this process's ids begin, on a disk that others write to as well.
    fn first_id(&self) -> u64 {
        0
    }

    fn create(&self, id: u64) -> Result<Arc<dyn RunFile>>;

    fn open(&self, id: u64, extent: Extent) -> Result<Arc<dyn RunFile>>;

    /// Syncs finished files.
    fn sync_all(&self, files: &[&dyn RunFile]) -> Result<()> {
        files.iter().try_for_each(|file| file.sync().during(|| format!("write {}", file.name())))
    }

    /// A file without a name, which no crash leaves behind.
    fn temporary(&self) -> Result<Arc<dyn RunFile>>;

    /// Removes a file's name. Whoever has it open can go on reading.
    fn remove(&self, id: u64) -> Result<()>;

    fn file_ids(&self) -> Result<Vec<u64>>;

    /// Makes the names of new files durable.
    fn sync_names(&self) -> Result<()>;
}

/// A file that holds one run: written once from start to end, then only read.
pub trait RunFile: Send + Sync {
    fn name(&self) -> String;
    fn size(&self) -> io::Result<u64>;
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    /// Makes it durable. Nothing is appended afterwards.
    fn sync(&self) -> io::Result<()>;
    /// Writes out what has been appended so far, if that would otherwise hold up other files' syncs.
    fn catch_up(&self) -> io::Result<()> {
        self.sync()
    }
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

struct OsFile {
    file: File,
    name: String,
    durable: bool,
}

impl OsFile {
    fn temporary_in(folder: &std::path::Path) -> Result<Arc<dyn RunFile>> {
        let name = format!("a temporary file in {}", folder.display());
        let file = tempfile::tempfile_in(folder).during(|| format!("create {name}"))?;
        Ok(Arc::new(Self { file, name, durable: false }))
    }
}

impl RunFile for OsFile {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes)?;
        // The disk starts on these bytes now, while the next are computed, so that the sync finds little left.
        #[cfg(target_os = "linux")]
        if self.durable {
            // SAFETY: the descriptor is open. This is only a hint, and the sync reports any failure.
            unsafe {
                libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(&self.file), 0, 0, libc::SYNC_FILE_RANGE_WRITE)
            };
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.durable { self.file.sync_data() } else { Ok(()) }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }
}
