use std::sync::Arc;

use crate::run::{Run, RunBuilder};
use crate::store::Shelf;
use crate::{Entry, Error, Key, NEVER, Reader, Result, StateId, Txid, Value};

/// One worker's handle on one state, for one txid.
///
/// Write in ascending order of (key, suffix): every step back starts another run.
pub struct Keyed {
    pub(crate) id: StateId,
    pub(crate) txid: Txid,
    /// Oldest first: those of earlier txids, then our own from `inherited` on.
    runs: Vec<Arc<Run>>,
    inherited: usize,
    builder: RunBuilder,
    shelf: Arc<Shelf>,
    /// A failed write is reported when the state is next read or prepared.
    failure: Option<Error>,
    horizon: i64,
    next_horizon: i64,
}

/// What one worker wrote to one state in one txid.
#[derive(Clone)]
pub(crate) struct Delta {
    pub txid: Txid,
    pub runs: Vec<Arc<Run>>,
    pub horizon: i64,
}

impl Keyed {
    pub(crate) fn new(shelf: Arc<Shelf>, id: StateId, txid: Txid, runs: Vec<Arc<Run>>, horizon: i64) -> Self {
        let (inherited, builder) = (runs.len(), shelf.builder());
        Self { id, txid, runs, inherited, builder, shelf, failure: None, horizon, next_horizon: horizon }
    }

    /// A reader of everything written so far. Later writes do not show in it.
    pub fn reader(&mut self) -> Result<Reader> {
        self.flush();
        self.failure.take().map_or_else(|| Ok(Reader::new(self.runs.iter(), self.horizon)), Err)
    }

    /// Entries that expire at or before this time are gone.
    pub fn horizon(&self) -> i64 {
        self.horizon
    }

    /// Frees, from the next txid on, the entries that expire at or before `time`.
    pub fn expire_through(&mut self, time: i64) {
        self.next_horizon = self.next_horizon.max(time);
    }

    /// False if no later txid could read an entry that expires at `time`.
    #[inline]
    pub fn outlives_txid(&self, time: i64) -> bool {
        time > self.next_horizon
    }

    #[inline]
    pub fn add(&mut self, key: Key, suffix: &[u8], weight: i64) {
        self.write(&Entry { key, suffix, value: Value::Add(weight), expires: NEVER });
    }

    #[inline]
    pub fn put(&mut self, key: Key, suffix: &[u8], value: &[u8]) {
        self.write(&Entry { key, suffix, value: Value::Put(value), expires: NEVER });
    }

    #[inline]
    pub fn delete(&mut self, key: Key, suffix: &[u8]) {
        self.write(&Entry { key, suffix, value: Value::Delete, expires: NEVER });
    }

    #[inline]
    pub fn write(&mut self, entry: &Entry) {
        while !self.builder.writer.push(entry) {
            self.flush();
        }
        if self.builder.is_due()
            && let Err(failure) = self.builder.step(&self.shelf)
        {
            self.failure.get_or_insert(failure);
            self.builder = self.shelf.builder();
        }
        if matches!(entry.value, Value::Delete | Value::Add(..0)) {
            self.builder.writer.note_garbage(2);
        }
    }

    /// Says that the last put replaced a value. Compaction starts when enough are replaced.
    #[inline]
    pub fn note_replaced(&mut self) {
        self.builder.writer.note_garbage(1);
    }

    fn flush(&mut self) {
        if self.builder.writer.entries() > 0 {
            match std::mem::replace(&mut self.builder, self.shelf.builder()).finish() {
                Ok(run) => self.runs.extend(run.map(Arc::new)),
                Err(failure) => _ = self.failure.get_or_insert(failure),
            }
        }
    }

    pub(crate) fn seal(mut self) -> Result<Option<Delta>> {
        self.flush();
        self.failure.take().map_or(Ok(()), Err)?;
        let mut runs = self.runs.split_off(self.inherited);
        runs.retain(|run| self.outlives_txid(run.summary.last_expiry));
        let changed = !runs.is_empty() || self.next_horizon > self.horizon;
        Ok(changed.then_some(Delta { txid: self.txid, runs, horizon: self.next_horizon }))
    }
}
