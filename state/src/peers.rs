//! One ledger across several processes, which share a disk.
//!
//! The first process has the ledger proper. Each other one has a replica: the runs that reach into its range of
//! hashes. It hands over what it prepares, hears of each new snapshot, and merges its range when it is asked to.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::compaction::Merge;
use crate::keyed::Delta;
use crate::run::{Body, NamedFile, Run, Summary};
use crate::snapshot::{State, Stored};
use crate::store::Shelf;
use crate::{Error, Result, Snapshot, StateId, Txid};

/// The other processes, which are numbered from 1.
pub trait Peers: Send + Sync {
    /// The first included.
    fn processes(&self) -> usize;

    /// Has the process [`follow`](crate::Ledger::follow) this, after all that it was sent before. It must not block.
    fn inform(&self, process: usize, news: News);

    /// Has the process [`merge`](crate::Ledger::merge), and waits for it.
    fn merge(&self, process: usize, order: MergeOrder) -> Result<Option<RunNote>>;
}

/// The hashes that [`owner`](crate::owner) gives to one of several.
pub fn hashes_of(owner: usize, owners: usize) -> RangeInclusive<u64> {
    let start = |owner: usize| ((owner as u128) << 64).div_ceil(owners as u128);
    start(owner) as u64..=(start(owner + 1) - 1) as u64
}

/// A run, for another process.
#[derive(Serialize, Deserialize)]
pub struct RunNote {
    summary: Summary,
    place: Place,
}

#[derive(Serialize, Deserialize)]
enum Place {
    Here(Bytes),
    File(u64),
}

/// What a replica prepared in one state.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    state: StateId,
    horizon: i64,
    runs: Vec<RunNote>,
}

/// Takes a replica from one snapshot to the next.
#[derive(Serialize, Deserialize)]
pub struct News {
    txid: Txid,
    changed: Vec<StateNews>,
    dropped: Vec<StateId>,
}

#[derive(Serialize, Deserialize)]
struct StateNews {
    state: StateId,
    horizon: i64,
    /// By id and rank.
    added: Vec<(u64, u64, RunNote)>,
    removed: Vec<u64>,
}

/// One process's share of a merge.
#[derive(Serialize, Deserialize)]
pub struct MergeOrder {
    /// Oldest first.
    inputs: Vec<RunNote>,
    hashes: RangeInclusive<u64>,
    horizon: i64,
    reaches_oldest: bool,
}

impl RunNote {
    fn of(run: &Run) -> Self {
        let place = match &run.body {
            Body::Memory(bytes) => Place::Here(bytes.clone()),
            Body::File(file) => Place::File(file.id),
        };
        Self { summary: run.summary.clone(), place }
    }

    /// The receiver answers for its file from now on.
    fn giving(run: &Run) -> Self {
        run.file().into_iter().for_each(NamedFile::claim);
        Self::of(run)
    }

    fn borrowed(self, shelf: &Shelf) -> Result<Arc<Run>> {
        let body = match self.place {
            Place::Here(bytes) => Body::Memory(bytes),
            Place::File(id) => Body::File(NamedFile::open(&shelf.disk, id, &self.summary)?),
        };
        Ok(Arc::new(Run::new(self.summary, body, shelf.filter_room.clone())))
    }

    /// Its file is removed with it, unless a commit claims that.
    pub(crate) fn taken(self, shelf: &Shelf) -> Result<Arc<Run>> {
        self.borrowed(shelf).inspect(|run| run.file().into_iter().for_each(NamedFile::disown))
    }
}

impl Handover {
    pub(crate) fn of(state: StateId, delta: &Delta) -> Self {
        Self { state, horizon: delta.horizon, runs: delta.runs.iter().map(|run| RunNote::giving(run)).collect() }
    }

    pub(crate) fn into_delta(self, txid: Txid, shelf: &Shelf) -> Result<(StateId, Delta)> {
        let runs = self.runs.into_iter().map(|run| run.taken(shelf)).collect::<Result<_>>()?;
        Ok((self.state, Delta { txid, runs, horizon: self.horizon }))
    }
}

impl News {
    pub(crate) fn between(old: &Snapshot, new: &Snapshot, hashes: &RangeInclusive<u64>) -> Self {
        let nothing = Arc::new(State::default());
        let compare = |(&state, new): (&StateId, &Arc<State>)| {
            let old = Some(old.states.get(&state).unwrap_or(&nothing)).filter(|old| !Arc::ptr_eq(old, new))?;
            let reaches = |stored: &&Stored| stored.run.summary.reaches(hashes);
            let added = new.beyond(old).filter(reaches).map(|it| (it.id, it.rank, RunNote::of(&it.run))).collect();
            let removed = old.beyond(new).filter(reaches).map(|stored| stored.id).collect();
            Some(StateNews { state, horizon: new.horizon, added, removed })
        };
        let dropped = old.state_ids().filter(|id| !new.states.contains_key(id)).collect();
        Self { txid: new.txid, changed: new.states.iter().filter_map(compare).collect(), dropped }
    }

    pub(crate) fn apply(self, old: &Snapshot, shelf: &Shelf) -> Result<Snapshot> {
        let (mut new, mut freed) = (Snapshot { txid: self.txid, states: old.states.clone() }, Vec::new());
        for StateNews { state, horizon, added, removed } in self.changed {
            let state = new.state_mut(state);
            freed.extend(state.runs.extract_if(.., |stored| removed.contains(&stored.id)));
            for (id, rank, run) in added {
                state.runs.push(Stored { id, rank, run: run.borrowed(shelf)? });
            }
            state.runs.sort_by_key(|stored| stored.rank);
            state.horizon = horizon;
        }
        freed.extend(self.dropped.iter().filter_map(|id| new.states.remove(id)).flat_map(|state| state.runs.clone()));
        freed.iter().filter_map(|stored| stored.run.file()).try_for_each(|file| shelf.disk.remove(file.id))?;
        Ok(new)
    }
}

impl MergeOrder {
    pub(crate) fn run(self, shelf: &Shelf) -> Result<Option<RunNote>> {
        let stored = |note: RunNote| Ok(Stored { id: 0, rank: 0, run: note.borrowed(shelf)? });
        let inputs = self.inputs.into_iter().map(stored).collect::<Result<_>>()?;
        let merge = Merge { inputs, horizon: self.horizon, reaches_oldest: self.reaches_oldest, reclaims: false };
        Ok(merge.write(self.hashes, shelf, &AtomicBool::new(false))?.map(|run| RunNote::giving(&run)))
    }
}

impl Merge {
    /// Has each process merge its own range, and gives their runs.
    pub(crate) fn share(&self, peers: &dyn Peers, shelf: &Shelf, cancelled: &AtomicBool) -> Result<Vec<Arc<Run>>> {
        let share = |process: usize| {
            let hashes = hashes_of(process, peers.processes());
            let inputs = self.inputs.iter().filter(|stored| stored.run.summary.reaches(&hashes));
            let inputs: Vec<_> = inputs.map(|stored| RunNote::of(&stored.run)).collect();
            match process {
                _ if inputs.is_empty() => Ok(None),
                0 => self.write(hashes, shelf, cancelled),
                _ => {
                    let order =
                        MergeOrder { inputs, hashes, horizon: self.horizon, reaches_oldest: self.reaches_oldest };
                    peers.merge(process, order)?.map(|note| note.taken(shelf)).transpose()
                }
            }
        };
        std::thread::scope(|scope| {
            let shares: Vec<_> = (0..peers.processes()).map(|process| scope.spawn(move || share(process))).collect();
            let panicked = |_| Err(Error::Stopped("a merge met a bug".into()));
            shares.into_iter().filter_map(|share| share.join().unwrap_or_else(panicked).transpose()).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_owners_at_any_number_of_threads() {
        for (processes, threads) in [(1, 1), (2, 1), (3, 5), (7, 3), (100, 16)] {
            for process in 0..processes {
                let (first, last) = hashes_of(process, processes).into_inner();
                let process_of = |hash| crate::owner(hash, processes * threads) / threads;
                assert_eq!([first, last].map(process_of), [process; 2]);
                assert_eq!(process_of(last.wrapping_add(1)), (process + 1) % processes);
            }
        }
    }
}
