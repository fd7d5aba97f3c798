//! Builds a run in memory while it is small, and in its file once it is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Body, Run, RunWriter};
use crate::Result;
use crate::disk::{Disk, RunFile};
use crate::error::During;

/// A run streams to its file in steps of this size.
const STEP_BYTES: usize = 512 << 10;

/// A run's file. Unless a commit has claimed it, it is removed with its last handle.
pub(crate) struct NamedFile {
    pub id: u64,
    pub file: Arc<dyn RunFile>,
    disk: Arc<dyn Disk>,
    is_claimed: AtomicBool,
}

impl NamedFile {
    pub fn create(disk: &Arc<dyn Disk>, id: u64) -> Result<Self> {
        Ok(Self { id, file: disk.create(id)?, disk: disk.clone(), is_claimed: AtomicBool::new(false) })
    }

    pub fn open(disk: &Arc<dyn Disk>, id: u64) -> Result<Self> {
        Ok(Self { id, file: disk.open(id)?, disk: disk.clone(), is_claimed: AtomicBool::new(true) })
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        self.file.append(bytes).during(|| format!("write {}", self.file.name()))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().during(|| format!("write {}", self.file.name()))
    }

    pub fn claim(&self) {
        self.is_claimed.store(true, Relaxed);
    }
}

impl Drop for NamedFile {
    fn drop(&mut self) {
        if !self.is_claimed.load(Relaxed) {
            // The next open removes it otherwise.
            let _ = self.disk.remove(self.id);
        }
    }
}

pub(crate) struct RunBuilder {
    pub writer: RunWriter,
    file: Option<NamedFile>,
    /// How many buffered bytes call for the next step.
    step_at: usize,
}

impl RunBuilder {
    pub fn new(in_memory_bytes_max: usize) -> Self {
        Self { writer: RunWriter::default(), file: None, step_at: in_memory_bytes_max }
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.writer.buffered_bytes() >= self.step_at
    }

    /// Writes out the whole blocks, and gives the file.
    pub fn step(&mut self, create: impl FnOnce() -> Result<NamedFile>) -> Result<&NamedFile> {
        let file = self.file.take().map_or_else(create, Ok)?;
        self.step_at = STEP_BYTES;
        self.writer.drain(|bytes| file.append(bytes))?;
        Ok(self.file.insert(file))
    }

    /// `None` if it has no entries.
    pub fn finish(self) -> Result<Option<Run>> {
        let (summary, tail) = self.writer.finish();
        let body = match self.file {
            Some(file) => file.append(&tail).map(|()| Body::File(file))?,
            None => Body::Memory(tail.into_boxed_slice().into()),
        };
        Ok((summary.entries > 0).then(|| Run::new(summary, body)))
    }
}
