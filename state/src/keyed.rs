use std::sync::Arc;

use crate::run::{Run, RunWriter};
use crate::{Entry, Key, NEVER, Reader, StateId, Txid, Value};

/// One worker's handle on one state, for one txid.
///
/// Write in ascending order of (key, suffix): every step back starts another run.
pub struct Keyed {
    pub(crate) id: StateId,
    pub(crate) txid: Txid,
    /// Oldest first: those of earlier txids, then our own from `inherited` on.
    runs: Vec<Arc<Run>>,
    inherited: usize,
    writer: RunWriter,
    horizon: i64,
    next_horizon: i64,
}

/// What one worker wrote to one state in one txid.
pub(crate) struct Delta {
    pub txid: Txid,
    pub runs: Vec<Arc<Run>>,
    pub horizon: i64,
}

impl Keyed {
    pub(crate) fn new(id: StateId, txid: Txid, runs: Vec<Arc<Run>>, horizon: i64) -> Self {
        let (inherited, writer) = (runs.len(), RunWriter::default());
        Self { id, txid, runs, inherited, writer, horizon, next_horizon: horizon }
    }

    /// An empty state that belongs to no ledger, for work that lasts one batch. Nothing in it outlives the txid.
    pub fn scratch() -> Self {
        Self { next_horizon: NEVER, ..Self::new(StateId(0), 0, Vec::new(), i64::MIN) }
    }

    /// A reader of everything written so far. Later writes do not show in it.
    pub fn reader(&mut self) -> Reader {
        self.flush();
        Reader::new(self.runs.iter(), self.horizon)
    }

    /// Entries that expire at or before this time are gone.
    pub fn horizon(&self) -> i64 {
        self.horizon
    }

    /// Frees, from the next txid on, the entries that expire at or before `time`.
    pub fn expire_through(&mut self, time: i64) {
        self.next_horizon = self.next_horizon.max(time.min(NEVER - 1));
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
        while !self.writer.push(entry) {
            self.flush();
        }
        if matches!(entry.value, Value::Delete | Value::Add(..0)) {
            self.writer.note_garbage(2);
        }
    }

    /// Says that the last put replaced a value. Compaction starts when enough are replaced.
    #[inline]
    pub fn note_replaced(&mut self) {
        self.writer.note_garbage(1);
    }

    fn flush(&mut self) {
        if self.writer.entries() > 0 {
            self.runs.push(Arc::new(std::mem::take(&mut self.writer).finish_in_memory()));
        }
    }

    pub(crate) fn seal(mut self) -> Option<Delta> {
        self.flush();
        let mut runs = self.runs.split_off(self.inherited);
        runs.retain(|run| self.outlives_txid(run.summary.last_expiry));
        let changed = !runs.is_empty() || self.next_horizon > self.horizon;
        changed.then_some(Delta { txid: self.txid, runs, horizon: self.next_horizon })
    }
}
