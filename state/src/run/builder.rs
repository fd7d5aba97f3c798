//! Builds a run in memory while it is small, and in its file once it is not.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Body, FilterRoom, Run, RunWriter, Summary};
use crate::disk::{Disk, Extent, RunFile};
use crate::error::During;
use crate::store::Shelf;
use crate::{Error, Result, Spool};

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

    pub fn open(disk: &Arc<dyn Disk>, id: u64, summary: &Summary) -> Result<Self> {
        let len = summary.len;
        let file = disk.open(id, Extent { len, hashes: summary.first_hash..=summary.last_hash })?;
        match file.size().during(|| format!("read {}", file.name()))? {
            size if size == len => Ok(Self { id, file, disk: disk.clone(), is_claimed: AtomicBool::new(true) }),
            size => Err(Error::damaged(format!("{} has {size} bytes instead of {len}", file.name()))),
        }
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        self.file.append(bytes).during(|| format!("write {}", self.file.name()))
    }

    pub fn read(&self, start: u64, len: usize) -> Result<Vec<u8>> {
        let mut buffer = vec![0; len];
        self.file.read_at(&mut buffer, start).during(|| format!("read {}", self.file.name()))?;
        Ok(buffer)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().during(|| format!("write {}", self.file.name()))
    }

    pub fn catch_up(&self) -> Result<()> {
        self.file.catch_up().during(|| format!("write {}", self.file.name()))
    }

    pub fn disown(&self) {
        self.is_claimed.store(false, Relaxed);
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
    /// A large filter waits here, in pieces, until the blocks have been written.
    early_filter: Option<(Spool, Vec<Range<u64>>)>,
    /// How many buffered bytes call for the next step.
    step_at: usize,
    filter_room: Arc<FilterRoom>,
}

impl RunBuilder {
    pub fn new(in_memory_bytes_max: usize, filter_room: Arc<FilterRoom>) -> Self {
        Self { writer: RunWriter::default(), file: None, early_filter: None, step_at: in_memory_bytes_max, filter_room }
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.writer.buffered_bytes() >= self.step_at
    }

    /// Writes out the whole blocks, and gives the file.
    pub fn step(&mut self, shelf: &Shelf) -> Result<&NamedFile> {
        if self.writer.filter_bytes() >= STEP_BYTES {
            let (spool, pieces) = match &mut self.early_filter {
                Some(early) => early,
                none => none.insert((Spool::on(&*shelf.disk)?, Vec::new())),
            };
            pieces.push(spool.write(&self.writer.take_filter())?);
        }
        let file = self.file.take().map_or_else(|| shelf.create_file(), Ok)?;
        self.step_at = STEP_BYTES;
        self.writer.drain(|bytes| file.append(bytes))?;
        Ok(self.file.insert(file))
    }

    /// `None` if it has no entries.
    pub fn finish(self) -> Result<Option<Run>> {
        let (summary, mut tail, filter) = self.writer.finish();
        let body = match self.file {
            Some(file) => {
                file.append(&tail)?;
                if let Some((spool, pieces)) = self.early_filter {
                    for piece in pieces {
                        tail.clear();
                        spool.read(&piece, &mut tail)?;
                        file.append(&tail)?;
                    }
                }
                file.append(&filter).map(|()| Body::File(file))?
            }
            None => {
                tail.extend(filter);
                Body::Memory(tail.into_boxed_slice().into())
            }
        };
        Ok((summary.entries > 0).then(|| Run::new(summary, body, self.filter_room)))
    }
}
