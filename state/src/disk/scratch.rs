use std::sync::Arc;

use super::{Disk, Edit, Extent, OsFile, Record, RunFile};
use crate::{Error, Result};

/// A disk that keeps nothing. Runs too large for memory go to temporary files without names.
pub struct Scratch;

impl Scratch {
    pub fn temporary_in(folder: &std::path::Path) -> Result<Arc<dyn RunFile>> {
        OsFile::temporary_in(folder)
    }
}

impl Disk for Scratch {
    fn records(&self) -> Result<Vec<Record>> {
        Ok(Vec::new())
    }

    fn apply(&self, _: Vec<Edit>) -> Result<()> {
        Ok(())
    }

    fn batch_bytes_max(&self) -> u64 {
        u64::MAX
    }

    fn witness(&self) -> Result<u64> {
        Ok(0)
    }

    fn set_witness(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn create(&self, _: u64) -> Result<Arc<dyn RunFile>> {
        self.temporary()
    }

    fn temporary(&self) -> Result<Arc<dyn RunFile>> {
        OsFile::temporary_in(&std::env::temp_dir())
    }

    fn open(&self, id: u64, _: Extent) -> Result<Arc<dyn RunFile>> {
        Err(Error::damaged(format!("run {id} was temporary")))
    }

    fn remove(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn file_ids(&self) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    fn sync_names(&self) -> Result<()> {
        Ok(())
    }
}
