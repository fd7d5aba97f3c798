use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::disk::{Disk, Folder, Scratch};
use crate::journal::Journal;
use crate::manifest::{self, Difference};
use crate::run::{Body, FilterRoom, NamedFile, Run, RunBuilder};
use crate::snapshot::Stored;
use crate::{Error, Ledger, Result, Snapshot};

/// sled writes each byte several times over, and runs in it are also held in memory. Past this
/// total, new runs go to files.
const RESIDENT_BYTES_MAX: u64 = 128 << 20;

/// Runs this small stay in sled regardless: a file each would cost a small commit two more syncs.
const ALWAYS_RESIDENT_BYTES: u64 = 32 << 10;

/// One state folder, or a scratch store that keeps nothing.
pub struct Store {
    shelf: Arc<Shelf>,
    ledgers: Mutex<BTreeMap<String, Ledger>>,
}

impl Store {
    /// Opens the folder, creating it if need be, and locks it until the store and its ledgers are dropped.
    pub fn open(path: &Path) -> Result<Self> {
        Self::on(Arc::new(Folder::open(path)?))
    }

    pub fn scratch() -> Self {
        Self::blank(Arc::new(Scratch))
    }

    /// Starts from nothing, whatever the disk holds, as the store of a [replica](Ledger::follow) does.
    pub fn blank(disk: Arc<dyn Disk>) -> Self {
        Self::assemble(disk.clone(), Journal::empty(disk), BTreeMap::new(), Arc::default())
    }

    /// Recovers what `disk` had committed, and removes files that no commit names.
    pub fn on(disk: Arc<dyn Disk>) -> Result<Self> {
        let (mut journal, records) = Journal::open(disk.clone())?;
        let files = disk.file_ids()?;
        if journal.is_new() {
            if !files.is_empty() {
                return Err(Error::damaged("it has run files, but sled is empty"));
            }
            // No file is written before this commit, so files without it always mean damage.
            journal.commit(Vec::new())?;
        }
        let filter_room = Arc::default();
        let topologies = manifest::load(records, &disk, &filter_room)?;
        let named: BTreeSet<u64> = stored_runs(&topologies).map(|stored| stored.id).collect();
        files.iter().filter(|id| !named.contains(id)).try_for_each(|&id| disk.remove(id))?;
        Ok(Self::assemble(disk, journal, topologies, filter_room))
    }

    fn assemble(
        disk: Arc<dyn Disk>,
        journal: Journal,
        topologies: BTreeMap<String, Snapshot>,
        filter_room: Arc<FilterRoom>,
    ) -> Self {
        let resident = stored_runs(&topologies).filter(|stored| matches!(stored.run.body, Body::Memory(_)));
        let next_id = stored_runs(&topologies).map(|stored| stored.id + 1).fold(disk.first_id(), u64::max);
        let shelf = Arc::new(Shelf {
            disk,
            journal: Mutex::new(journal),
            next_id: AtomicU64::new(next_id),
            resident_bytes: AtomicI64::new(resident.map(|stored| stored.run.summary.len as i64).sum()),
            resident_bytes_max: AtomicU64::new(RESIDENT_BYTES_MAX),
            filter_room,
        });
        let ledger = |(name, snapshot): (String, _)| (name.clone(), Ledger::new(name, shelf.clone(), snapshot));
        Self { ledgers: Mutex::new(topologies.into_iter().map(ledger).collect()), shelf }
    }

    /// Lowers how many bytes of runs are kept in memory and in sled, and as many again of other runs' filters.
    pub fn limit_resident_bytes(&self, bytes: u64) {
        self.shelf.filter_room.bytes_max.store(bytes, Relaxed);
        self.shelf.resident_bytes_max.store(bytes.min(RESIDENT_BYTES_MAX), Relaxed);
    }

    /// Lowers the first of those alone.
    pub fn limit_runs_in_memory(&self, bytes: u64) {
        self.shelf.resident_bytes_max.fetch_min(bytes, Relaxed);
    }

    /// The topologies that have committed a txid.
    pub fn topologies(&self) -> Vec<String> {
        let ledgers = self.ledgers.lock();
        ledgers.iter().filter(|(_, ledger)| ledger.snapshot().txid() > 0).map(|(name, _)| name.clone()).collect()
    }

    pub fn ledger(&self, topology: &str) -> Ledger {
        let fresh = || Ledger::new(topology.into(), self.shelf.clone(), Snapshot::default());
        self.ledgers.lock().entry(topology.into()).or_insert_with(fresh).clone()
    }
}

fn stored_runs(topologies: &BTreeMap<String, Snapshot>) -> impl Iterator<Item = &Stored> {
    topologies.values().flat_map(|snapshot| snapshot.states.values()).flat_map(|state| &state.runs)
}

/// What the ledgers of a store share: the disk, and the choice of where each run lives.
pub(crate) struct Shelf {
    pub disk: Arc<dyn Disk>,
    journal: Mutex<Journal>,
    next_id: AtomicU64,
    resident_bytes: AtomicI64,
    resident_bytes_max: AtomicU64,
    pub filter_room: Arc<FilterRoom>,
}

impl Shelf {
    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn create_file(&self) -> Result<NamedFile> {
        NamedFile::create(&self.disk, self.new_id())
    }

    /// A run that could not go in sled anyway goes to its file as it is built.
    pub fn builder(&self) -> RunBuilder {
        RunBuilder::new(
            (self.disk.batch_bytes_max() / 2).min(self.resident_bytes_max.load(Relaxed) / 8).max(ALWAYS_RESIDENT_BYTES)
                as usize,
            self.filter_room.clone(),
        )
    }

    pub fn stored(&self, run: Arc<Run>, rank: u64) -> Stored {
        Stored { id: run.file().map_or_else(|| self.new_id(), |file| file.id), rank, run }
    }

    /// Durably replaces `old` by `new`, first moving the new runs that do not fit in sled to files.
    pub fn commit(&self, topology: &str, old: &Snapshot, new: &mut Snapshot) -> Result<()> {
        self.overflow(old, new)?;
        let difference = Difference::between(topology, old, new);
        self.journal.lock().commit(difference.edits)?;
        self.resident_bytes.fetch_add(difference.resident_growth, Relaxed);
        for id in difference.freed_files {
            // The commit stands either way, and the next open removes what is left.
            let _ = self.disk.remove(id);
        }
        Ok(())
    }

    pub fn sync(&self, files: &[&NamedFile]) -> Result<()> {
        self.disk.sync_all(&files.iter().map(|named| &*named.file).collect::<Vec<_>>())
    }

    fn overflow(&self, old: &Snapshot, new: &mut Snapshot) -> Result<()> {
        let mut fresh: Vec<&mut Stored> = Vec::new();
        for (id, state) in &mut new.states {
            let before = old.states.get(id);
            if before.is_none_or(|before| !Arc::ptr_eq(before, state)) {
                let is_fresh = |id: u64| before.is_none_or(|before| before.runs.iter().all(|run| run.id != id));
                fresh.extend(Arc::make_mut(state).runs.iter_mut().filter(|stored| is_fresh(stored.id)));
            }
        }
        fresh.sort_by_key(|stored| stored.run.summary.len);
        let room = self.resident_bytes_max.load(Relaxed).saturating_sub(self.resident_bytes.load(Relaxed) as u64);
        let mut batch_bytes = 0;
        let mut files = Vec::new();
        for stored in fresh {
            if let Body::Memory(bytes) = &stored.run.body {
                let len = bytes.len() as u64;
                batch_bytes += len;
                if batch_bytes <= self.disk.batch_bytes_max() && (batch_bytes <= room || len <= ALWAYS_RESIDENT_BYTES) {
                    continue;
                }
                let file = NamedFile::create(&self.disk, stored.id)?;
                file.append(bytes)?;
                stored.run = Arc::new(Run::new(stored.run.summary.clone(), Body::File(file), self.filter_room.clone()));
            }
            let stored: &Stored = stored;
            files.extend(stored.run.file());
        }
        if files.is_empty() {
            return Ok(());
        }
        self.sync(&files)?;
        // From here on a commit that seems to fail may yet have named them.
        files.iter().for_each(|file| file.claim());
        self.disk.sync_names()
    }
}
