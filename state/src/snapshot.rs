use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::keyed::Delta;
use crate::run::Run;
use crate::store::Shelf;
use crate::{Reader, Result};

/// A transaction's number. A topology's first is 1.
pub type Txid = u64;

/// Names one keyed state within a topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StateId(pub u64);

/// A committed run, and its place in its state.
#[derive(Clone)]
pub(crate) struct Stored {
    pub id: u64,
    /// Higher is newer. Runs of equal rank form a layer, and share no key.
    pub rank: u64,
    pub run: Arc<Run>,
}

#[derive(Clone)]
pub(crate) struct State {
    /// By rank.
    pub runs: Vec<Stored>,
    pub horizon: i64,
}

impl Default for State {
    fn default() -> Self {
        Self { runs: Vec::new(), horizon: i64::MIN }
    }
}

impl State {
    pub fn layers(&self) -> impl DoubleEndedIterator<Item = &[Stored]> {
        self.runs.chunk_by(|a, b| a.rank == b.rank)
    }

    /// Its runs that `other` lacks.
    pub fn beyond(&self, other: &Self) -> impl Iterator<Item = &Stored> {
        self.runs.iter().filter(|stored| other.runs.iter().all(|theirs| theirs.id != stored.id))
    }

    pub fn top_rank(&self) -> Option<u64> {
        self.runs.last().map(|stored| stored.rank)
    }

    /// Puts one txid's writes on top. Its workers share no key, so their runs share layers.
    pub fn add_layers(&mut self, deltas: &[Delta], shelf: &Shelf) {
        let base = self.top_rank().map_or(0, |rank| rank + 1);
        for delta in deltas {
            self.runs.extend(delta.runs.iter().zip(base..).map(|(run, rank)| shelf.stored(run.clone(), rank)));
            self.horizon = self.horizon.max(delta.horizon);
        }
        self.runs.sort_by_key(|stored| stored.rank);
    }
}

/// What a state takes up, including entries that compaction has yet to remove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub runs: usize,
}

/// Every state of one topology at one committed txid. It never changes, and blocks no writer.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub(crate) txid: Txid,
    pub(crate) states: BTreeMap<StateId, Arc<State>>,
}

impl Snapshot {
    pub fn txid(&self) -> Txid {
        self.txid
    }

    pub fn state_ids(&self) -> impl Iterator<Item = StateId> {
        self.states.keys().copied()
    }

    pub fn reader(&self, id: StateId) -> Reader {
        Reader::new(self.runs(id), self.horizon(id))
    }

    pub fn horizon(&self, id: StateId) -> i64 {
        self.states.get(&id).map_or(i64::MIN, |state| state.horizon)
    }

    /// True only if the state is certainly the same in both. A compaction makes it false, too.
    pub fn shares(&self, other: &Self, id: StateId) -> bool {
        self.states.get(&id).map(Arc::as_ptr) == other.states.get(&id).map(Arc::as_ptr)
    }

    pub fn usage(&self, id: StateId) -> Usage {
        Usage { bytes: self.runs(id).map(|run| run.summary.len).sum(), runs: self.runs(id).count() }
    }

    /// Counts a state's live entries, by their weights.
    pub fn count(&self, id: StateId) -> Result<i64> {
        let (mut reader, mut count) = (self.reader(id), 0);
        reader.scan(0..=u64::MAX)?;
        while let Some(entry) = reader.next_entry()? {
            count += entry.weight();
        }
        Ok(count)
    }

    /// Reads every stored byte, and checks it.
    pub fn verify(&self) -> Result<()> {
        self.state_ids().flat_map(|id| self.runs(id)).try_for_each(Run::verify)
    }

    pub(crate) fn state_mut(&mut self, id: StateId) -> &mut State {
        Arc::make_mut(self.states.entry(id).or_default())
    }

    pub(crate) fn runs(&self, id: StateId) -> impl DoubleEndedIterator<Item = &Arc<Run>> {
        self.states.get(&id).into_iter().flat_map(|state| &state.runs).map(|stored| &stored.run)
    }
}
