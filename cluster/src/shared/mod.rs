//! A topology's state in shared storage, as a [`Disk`].
//!
//! ```text
//! topologies/ID/log/GENERATION-NUMBER    the edits of one commit, or all the records
//! topologies/ID/runs/RUN                 a run too large for the log; its id begins with the generation
//! ```
//!
//! A generation is one coordinator's time. No two write the same name, so one that has been replaced can spoil nothing.

mod collector;
mod log;
mod runs;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tine_state::disk::{Disk, Edit, Extent, Record, RunFile, Scratch};

use collector::Collector;
use log::Log;
pub(crate) use log::head_path;
use runs::Runs;

use crate::{Cluster, Error, Result, Warn, patiently};

/// A commit's small runs travel through the coordinator, and in its one object.
const BATCH_BYTES_MAX: u64 = 1 << 20;
/// A run's id is its generation, a flag for those of hands, and then the hand's number, or else more of the count.
const GENERATION_SHIFT: u32 = 42;
const HAND_SHIFT: u32 = 31;

/// One topology's corner of the cluster.
#[derive(Clone)]
pub(crate) struct Home {
    pub cluster: Cluster,
    pub topology: String,
    pub warn: Warn,
}

impl Home {
    fn folder(&self, kind: &str) -> String {
        format!("topologies/{}/{kind}", self.topology)
    }

    fn patiently<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        patiently("the state", &self.warn, attempt)
    }
}

/// Why a disk takes no more commits. Only a new generation can go on, since the last may have been decided even so.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stop {
    #[error("another worker has taken the topology over")]
    Fenced,
    #[error("a commit was refused: {0}")]
    Refused(Error),
}

pub struct SharedDisk {
    /// A hand has none.
    log: Option<Mutex<Log>>,
    pub(crate) runs: Arc<Runs>,
    first_id: u64,
    on_stop: Box<dyn Fn(&Stop) + Send + Sync>,
}

impl SharedDisk {
    /// Fences any earlier writer, and begins the next generation. `None` if one of a later epoch has done so.
    pub(crate) fn claim(
        home: Home,
        epoch: u64,
        cache: &Path,
        on_stop: impl Fn(&Stop) + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        let collector = Collector::start(home.clone());
        let Some(log) = Log::claim(home.clone(), epoch, collector.clone())? else { return Ok(None) };
        let (first_id, runs) = (log.generation() << GENERATION_SHIFT, Runs::new(home, cache, Some(collector))?);
        Ok(Some(Self { log: Some(Mutex::new(log)), runs, first_id, on_stop: Box::new(on_stop) }))
    }

    /// The state at its last commit, to read.
    pub(crate) fn peek(home: Home, cache: &Path) -> Result<Option<Self>> {
        let Some(log) = Log::peek(home.clone())? else { return Ok(None) };
        let runs = Runs::new(home, cache, None)?;
        Ok(Some(Self { log: Some(Mutex::new(log)), runs, first_id: 0, on_stop: Box::new(|_| {}) }))
    }

    pub(crate) fn of_hand(home: Home, generation: u64, index: usize, cache: &Path) -> Result<Self> {
        let first_id = generation << GENERATION_SHIFT | 1 << (GENERATION_SHIFT - 1) | (index as u64) << HAND_SHIFT;
        Ok(Self { log: None, runs: Runs::new(home, cache, None)?, first_id, on_stop: Box::new(|_| {}) })
    }

    /// Removes the copies that earlier generations left on this node, but for those that are open.
    pub(crate) fn prune(&self) {
        self.runs.prune(self.generation() << GENERATION_SHIFT)
    }

    pub(crate) fn generation(&self) -> u64 {
        self.first_id >> GENERATION_SHIFT
    }
}

impl From<Error> for tine_state::Error {
    fn from(error: Error) -> Self {
        Self::io("use the cluster's state".into(), std::io::Error::other(error))
    }
}

impl From<tine_state::Error> for Error {
    fn from(error: tine_state::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

impl Disk for SharedDisk {
    fn records(&self) -> tine_state::Result<Vec<Record>> {
        Ok(self.log.iter().flat_map(|log| log.lock().records()).collect())
    }

    fn apply(&self, edits: Vec<Edit>) -> tine_state::Result<()> {
        let stop = match self.log.as_ref().map_or(Ok(false), |log| log.lock().append(edits)) {
            Ok(true) => return Ok(()),
            Ok(false) => Stop::Fenced,
            Err(refusal) => Stop::Refused(refusal),
        };
        (self.on_stop)(&stop);
        Err(Error::Refused(stop.to_string()).into())
    }

    fn batch_bytes_max(&self) -> u64 {
        BATCH_BYTES_MAX
    }

    /// The head in ZooKeeper names each object of the log, so none can be lost unnoticed.
    fn witness(&self) -> tine_state::Result<u64> {
        Ok(0)
    }

    fn set_witness(&self, _: u64) -> tine_state::Result<()> {
        Ok(())
    }

    fn first_id(&self) -> u64 {
        self.first_id
    }

    fn create(&self, id: u64) -> tine_state::Result<Arc<dyn RunFile>> {
        self.runs.create(id)
    }

    fn open(&self, id: u64, extent: Extent) -> tine_state::Result<Arc<dyn RunFile>> {
        self.runs.open(id, extent)
    }

    fn sync_all(&self, files: &[&dyn RunFile]) -> tine_state::Result<()> {
        let sync = |file: &dyn RunFile| {
            file.sync().map_err(|error| tine_state::Error::io(format!("write {}", file.name()), error))
        };
        // Uploads mostly wait, so they go side by side.
        std::thread::scope(|scope| {
            let others: Vec<_> = files.iter().skip(1).map(|file| scope.spawn(|| sync(*file))).collect();
            files.first().map_or(Ok(()), |file| sync(*file))?;
            others.into_iter().try_for_each(|upload| upload.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
        })
    }

    fn temporary(&self) -> tine_state::Result<Arc<dyn RunFile>> {
        Scratch::temporary_in(&self.runs.cache)
    }

    fn remove(&self, id: u64) -> tine_state::Result<()> {
        self.runs.remove(id);
        Ok(())
    }

    /// Only those of earlier generations, which no later commit can name unless the last one did.
    fn file_ids(&self) -> tine_state::Result<Vec<u64>> {
        Ok(self.runs.stored_below(self.first_id)?)
    }

    fn sync_names(&self) -> tine_state::Result<()> {
        Ok(())
    }
}
