//! Room on disk for work that does not fit in memory.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Disk, RunFile};
use crate::error::During;
use crate::store::Shelf;
use crate::{Keyed, Result, StateId};

/// What one holder of rows may keep in memory, and where the rest goes.
#[derive(Clone)]
pub struct Workspace {
    pub(crate) shelf: Arc<Shelf>,
    pub bytes_max: usize,
}

impl Workspace {
    /// An empty state that belongs to no txid, and is gone when it and its readers are dropped.
    pub fn keyed(&self) -> Keyed {
        Keyed::new(self.shelf.clone(), StateId(0), 0, Vec::new(), i64::MIN)
    }

    pub fn spool(&self) -> Result<Spool> {
        Spool::on(&*self.shelf.disk)
    }
}

/// A file without a name, for pieces of bytes that are read back later.
pub struct Spool {
    file: Arc<dyn RunFile>,
    len: Mutex<u64>,
}

impl Spool {
    pub(crate) fn on(disk: &dyn Disk) -> Result<Self> {
        Ok(Self { file: disk.temporary()?, len: Mutex::new(0) })
    }

    pub fn write(&self, piece: &[u8]) -> Result<Range<u64>> {
        let mut len = self.len.lock();
        self.file.append(piece).during(|| format!("write {}", self.file.name()))?;
        *len += piece.len() as u64;
        Ok(*len - piece.len() as u64..*len)
    }

    /// Appends the piece to `out`.
    pub fn read(&self, piece: &Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + (piece.end - piece.start) as usize, 0);
        self.file.read_at(&mut out[start..], piece.start).during(|| format!("read {}", self.file.name()))
    }
}
