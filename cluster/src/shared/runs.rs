//! Run files. Each is written to the node's own disk, and copied to the storage before a commit names it.
//!
//! A run that was written elsewhere is read through the worker that owns its keys. That worker, or the coordinator if
//! it has several owners, fetches it from the storage a piece at a time, and keeps the pieces.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tine_runtime::crew::Crew;
use tine_state::disk::{Extent, RunFile};

use super::{Collector, Home};
use crate::{Error, Result};

const PIECE_BYTES: u64 = 1 << 20;

pub(crate) struct Runs {
    home: Home,
    pub cache: PathBuf,
    /// Only the one who decides commits deletes from the storage.
    collector: Option<Collector>,
    pub crew: OnceLock<Arc<Crew>>,
    open: Mutex<HashMap<u64, Weak<Copy>>>,
}

/// What this node has of a run.
struct Copy {
    id: u64,
    runs: Arc<Runs>,
    file: Arc<File>,
    /// If it was written elsewhere: which of its pieces are here.
    partial: Option<(Extent, Mutex<Vec<bool>>)>,
    is_stored: AtomicBool,
    is_freed: AtomicBool,
}

impl Runs {
    /// Copies are never synced, so those from before the machine last started are thrown away.
    pub fn new(home: Home, cache: &Path, collector: Option<Collector>) -> Result<Arc<Self>> {
        let prepare = || -> io::Result<PathBuf> {
            let own = cache.join(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim());
            fs::create_dir_all(&own)?;
            let is_stale = |entry: &fs::DirEntry| entry.path() != own && entry.path().is_dir();
            fs::read_dir(cache)?.flatten().filter(is_stale).try_for_each(|stale| fs::remove_dir_all(stale.path()))?;
            Ok(own)
        };
        let cache = prepare().map_err(|error| Error::Refused(format!("cannot use {}: {error}", cache.display())))?;
        Ok(Arc::new(Self { home, cache, collector, crew: OnceLock::new(), open: Mutex::default() }))
    }

    fn path(&self, id: u64) -> PathBuf {
        self.cache.join(format!("{id:016x}"))
    }

    fn object(&self, id: u64) -> String {
        format!("{}/{id:016x}", self.home.folder("runs"))
    }

    fn copy(self: &Arc<Self>, id: u64, file: File, extent: Option<Extent>, is_stored: bool) -> Arc<Copy> {
        let absent = |extent: Extent| (Mutex::new(vec![false; extent.len.div_ceil(PIECE_BYTES) as usize]), extent);
        let partial = extent.map(absent).map(|(pieces, extent)| (extent, pieces));
        Arc::new(Copy {
            id,
            runs: self.clone(),
            file: file.into(),
            partial,
            is_stored: is_stored.into(),
            is_freed: false.into(),
        })
    }

    pub fn create(self: &Arc<Self>, id: u64) -> tine_state::Result<Arc<dyn RunFile>> {
        let copy = self.copy(id, File::create_new(self.path(id)).map_err(|error| self.failed(error))?, None, false);
        self.open.lock().insert(id, Arc::downgrade(&copy));
        Ok(copy)
    }

    pub fn open(self: &Arc<Self>, id: u64, extent: Extent) -> tine_state::Result<Arc<dyn RunFile>> {
        let mut open = self.open.lock();
        if let Some(copy) = open.get(&id).and_then(Weak::upgrade) {
            return Ok(copy);
        }
        let copy = match File::open(self.path(id)) {
            Ok(file) if file.metadata().is_ok_and(|found| found.len() == extent.len) => self.copy(id, file, None, true),
            _ => self.copy(
                id,
                tempfile::tempfile_in(&self.cache).map_err(|error| self.failed(error))?,
                Some(extent),
                true,
            ),
        };
        open.insert(id, Arc::downgrade(&copy));
        Ok(copy)
    }

    fn failed(&self, error: io::Error) -> tine_state::Error {
        tine_state::Error::io(format!("create a file in {}", self.cache.display()), error)
    }

    /// Its object goes once nothing here has it open.
    pub fn remove(&self, id: u64) {
        _ = fs::remove_file(self.path(id));
        let copy = self.open.lock().get(&id).and_then(Weak::upgrade);
        copy.map_or_else(|| self.free(id), |copy| copy.is_freed.store(true, SeqCst))
    }

    fn free(&self, id: u64) {
        self.collector.iter().for_each(|collector| collector.free([self.object(id)]));
    }

    pub fn stored_below(&self, first_id: u64) -> Result<Vec<u64>> {
        let objects = self.home.patiently(|| self.home.cluster.storage.list(&self.home.folder("runs")))?;
        Ok(objects.iter().filter_map(|name| id_of(Path::new(name))).filter(|id| *id < first_id).collect())
    }

    /// Removes the copies that an earlier worker left, but for those that are open.
    pub fn prune(&self, first_id: u64) {
        let open = self.open.lock();
        let paths = fs::read_dir(&self.cache).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_unused = |path: &PathBuf| id_of(path).is_some_and(|id| id < first_id && !open.contains_key(&id));
        paths.filter(is_unused).for_each(|path| _ = fs::remove_file(path));
    }
}

fn id_of(path: &Path) -> Option<u64> {
    u64::from_str_radix(path.file_name()?.to_str()?, 16).ok()
}

impl Copy {
    fn fetch(&self, extent: &Extent, pieces: &Mutex<Vec<bool>>, range: std::ops::Range<u64>) -> io::Result<()> {
        let (home, mut pieces) = (&self.runs.home, pieces.lock());
        for piece in range.start / PIECE_BYTES..range.end.min(extent.len).div_ceil(PIECE_BYTES) {
            if !pieces[piece as usize] {
                let range = piece * PIECE_BYTES..extent.len.min((piece + 1) * PIECE_BYTES);
                let bytes = home.patiently(|| home.cluster.storage.read(&self.runs.object(self.id), range.clone()));
                self.file.write_all_at(&bytes.map_err(io::Error::other)?, range.start)?;
                pieces[piece as usize] = true;
            }
        }
        Ok(())
    }
}

impl RunFile for Copy {
    fn name(&self) -> String {
        format!("{}/{}", self.runs.home.cluster.storage.url(), self.runs.object(self.id))
    }

    fn size(&self) -> io::Result<u64> {
        self.partial.as_ref().map_or_else(|| Ok(self.file.metadata()?.len()), |(extent, _)| Ok(extent.len))
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&*self.file).write_all(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        if self.is_stored.load(SeqCst) {
            return Ok(());
        }
        let (home, len) = (&self.runs.home, self.size()?);
        let upload = || home.cluster.storage.upload(&self.runs.object(self.id), self.file.clone(), 0..len);
        home.patiently(upload).map(|()| self.is_stored.store(true, SeqCst)).map_err(io::Error::other)
    }

    fn catch_up(&self) -> io::Result<()> {
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if let Some((extent, pieces)) = &self.partial {
            let range = offset..offset + buffer.len() as u64;
            match self.runs.crew.get().and_then(|crew| crew.read(self.id, extent, range.clone())) {
                Some(bytes) => return io::Read::read_exact(&mut &bytes?[..], buffer),
                None => self.fetch(extent, pieces, range)?,
            }
        }
        self.file.read_exact_at(buffer, offset)
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        let mut open = self.runs.open.lock();
        if open.get(&self.id).is_some_and(|copy| copy.strong_count() == 0) {
            open.remove(&self.id);
        }
        if self.is_freed.load(SeqCst) && self.is_stored.load(SeqCst) {
            self.runs.free(self.id);
        }
    }
}
