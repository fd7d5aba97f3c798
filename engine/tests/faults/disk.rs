//! A disk in memory that fails at a chosen step, and forgets what was not synced when the power is cut.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tine_state::disk::{Disk, Edit, Extent, Record, RunFile};
use tine_state::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// This one step fails. It may or may not have taken effect.
    Hiccup,
    /// It and every later step that needs room fail.
    Full,
    /// Nothing after it reaches the disk.
    PowerCut,
}

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    synced_len: usize,
}

type Files = BTreeMap<u64, Arc<Mutex<Contents>>>;

#[derive(Default)]
struct Platter {
    records: BTreeMap<Vec<u8>, Bytes>,
    files: Files,
    /// The names as of the last sync of the folder.
    synced_files: Files,
    /// Any of these may be the one that survives.
    witnesses: Vec<u64>,
    steps: usize,
    fault: Option<(usize, Fault)>,
    rng: fastrand::Rng,
}

#[derive(Clone, Default)]
pub struct FaultyDisk(Arc<Mutex<Platter>>);

impl FaultyDisk {
    pub fn new(seed: u64, fault: Option<(usize, Fault)>) -> Self {
        Self(Arc::new(Mutex::new(Platter { fault, rng: fastrand::Rng::with_seed(seed), ..Platter::default() })))
    }

    /// How many writes, syncs and changes of name there have been.
    pub fn steps(&self) -> usize {
        self.0.lock().steps
    }

    /// What is found after a restart of the machine.
    pub fn after_reboot(&self, fault: Option<(usize, Fault)>) -> Self {
        let Platter { records, files, synced_files, witnesses, rng, .. } = &mut *self.0.lock();
        let mut found = Files::new();
        for (id, contents) in synced_files.iter().chain(&*files) {
            if (synced_files.contains_key(id) && files.contains_key(id)) || rng.bool() {
                let Contents { bytes, synced_len } = &*contents.lock();
                let bytes = bytes[..rng.usize(*synced_len..=bytes.len())].to_vec();
                found.insert(*id, Arc::new(Mutex::new(Contents { synced_len: bytes.len(), bytes })));
            }
        }
        let witnesses = rng.choice(witnesses.iter().copied()).into_iter().collect();
        Self(Arc::new(Mutex::new(Platter {
            records: records.clone(),
            synced_files: found.clone(),
            files: found,
            witnesses,
            steps: 0,
            fault,
            rng: rng.fork(),
        })))
    }

    fn step(&self, effect: impl FnOnce(&mut Platter)) -> io::Result<()> {
        let platter = &mut *self.0.lock();
        platter.steps += 1;
        let Some((at, fault)) =
            platter.fault.filter(|&(at, fault)| platter.steps == at || (platter.steps > at && fault != Fault::Hiccup))
        else {
            effect(platter);
            return Ok(());
        };
        if platter.steps == at && platter.rng.bool() {
            effect(platter);
        }
        Err(if fault == Fault::Full { io::ErrorKind::StorageFull.into() } else { io::Error::other("the disk failed") })
    }

    fn checked(&self, effect: impl FnOnce(&mut Platter)) -> Result<()> {
        self.step(effect).map_err(|source| Error::io("use the disk".into(), source))
    }
}

struct FaultyFile(FaultyDisk, Arc<Mutex<Contents>>);

impl RunFile for FaultyFile {
    fn name(&self) -> String {
        "a file".into()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.1.lock().bytes.len() as u64)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.step(|_| self.1.lock().bytes.extend_from_slice(bytes))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.step(|_| {
            let contents = &mut *self.1.lock();
            contents.synced_len = contents.bytes.len();
        })
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.1.lock().bytes.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

impl Disk for FaultyDisk {
    fn records(&self) -> Result<Vec<Record>> {
        Ok(self.0.lock().records.clone().into_iter().collect())
    }

    fn apply(&self, edits: Vec<Edit>) -> Result<()> {
        self.checked(|platter| {
            for (key, value) in edits {
                match value {
                    Some(value) => platter.records.insert(key, value),
                    None => platter.records.remove(&key),
                };
            }
        })
    }

    /// So small that most commits have both records and files.
    fn batch_bytes_max(&self) -> u64 {
        300
    }

    fn witness(&self) -> Result<u64> {
        Ok(self.0.lock().witnesses.last().copied().unwrap_or(0))
    }

    fn set_witness(&self, commit: u64) -> Result<()> {
        self.checked(|platter| platter.witnesses.push(commit))
    }

    fn create(&self, id: u64) -> Result<Arc<dyn RunFile>> {
        self.checked(|platter| assert!(platter.files.insert(id, Arc::default()).is_none(), "run {id} exists"))?;
        self.open(id, Extent { len: 0, hashes: 0..=u64::MAX })
    }

    fn open(&self, id: u64, _: Extent) -> Result<Arc<dyn RunFile>> {
        let contents =
            self.0.lock().files.get(&id).cloned().ok_or_else(|| Error::Damaged(format!("run {id} is missing")))?;
        Ok(Arc::new(FaultyFile(self.clone(), contents)))
    }

    fn temporary(&self) -> Result<Arc<dyn RunFile>> {
        self.checked(|_| {}).map(|()| Arc::new(FaultyFile(self.clone(), Arc::default())) as _)
    }

    fn remove(&self, id: u64) -> Result<()> {
        self.checked(|platter| drop(platter.files.remove(&id)))
    }

    fn file_ids(&self) -> Result<Vec<u64>> {
        Ok(self.0.lock().files.keys().copied().collect())
    }

    fn sync_names(&self) -> Result<()> {
        self.checked(|platter| platter.synced_files = platter.files.clone())
    }
}
