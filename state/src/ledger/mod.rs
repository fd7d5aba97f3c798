//! One topology's transactions: prepare each worker's writes, then decide them together.

mod replicas;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::compaction::{LAYERS_MAX, Merge, Merged};
use crate::keyed::Delta;
use crate::snapshot::State;
use crate::store::Shelf;
use crate::{Error, Keyed, Peers, Result, Snapshot, StateId, Txid, Workspace};

const BACKGROUND_MERGES_MAX: usize = 3;

/// A handle on one topology's state. When the last one is dropped, its compactions end.
#[derive(Clone)]
pub struct Ledger(Arc<Owner>);

struct Owner(Arc<Book>);

struct Book {
    topology: String,
    shelf: Arc<Shelf>,
    /// Held only for moments, never across I/O.
    visible: Mutex<Visible>,
    /// Held by whoever is making the next snapshot.
    writing: Mutex<Merges>,
    merge_ended: Condvar,
    peers: OnceLock<Arc<dyn Peers>>,
}

struct Visible {
    snapshot: Arc<Snapshot>,
    prepared: BTreeMap<StateId, Vec<Delta>>,
}

#[derive(Default)]
struct Merges {
    running: Vec<Background>,
    ended: Vec<JoinHandle<()>>,
    failure: Option<Error>,
    closing: bool,
}

struct Background {
    state: StateId,
    top_rank: u64,
    reclaims: bool,
    cancelled: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Ledger {
    pub(crate) fn new(topology: String, shelf: Arc<Shelf>, snapshot: Snapshot) -> Self {
        let visible = Mutex::new(Visible { snapshot: Arc::new(snapshot), prepared: BTreeMap::new() });
        Self(Arc::new(Owner(Arc::new(Book {
            topology,
            shelf,
            visible,
            writing: Mutex::default(),
            merge_ended: Condvar::new(),
            peers: OnceLock::new(),
        }))))
    }

    fn book(&self) -> &Arc<Book> {
        &self.0.0
    }

    /// The state at the last decided txid.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.book().snapshot()
    }

    /// Opens a state for `txid`. It shows what earlier txids prepared, decided yet or not.
    pub fn begin(&self, id: StateId, txid: Txid) -> Keyed {
        let visible = self.book().visible.lock();
        let earlier = || visible.prepared.get(&id).into_iter().flatten().filter(|delta| delta.txid < txid);
        let runs = visible.snapshot.runs(id).chain(earlier().flat_map(|delta| &delta.runs));
        let horizon = earlier().map(|delta| delta.horizon).fold(visible.snapshot.horizon(id), i64::max);
        Keyed::new(self.book().shelf.clone(), id, txid, runs.cloned().collect(), horizon)
    }

    /// Hands in a worker's writes. In one txid, two workers must not write the same key.
    pub fn prepare(&self, keyed: Keyed) -> Result<()> {
        let id = keyed.id;
        keyed.seal()?.into_iter().for_each(|delta| self.book().keep(id, delta));
        Ok(())
    }

    /// Room for work on this store's disk.
    pub fn workspace(&self, bytes_max: usize) -> Workspace {
        Workspace { shelf: self.book().shelf.clone(), bytes_max }
    }

    /// Forgets everything that was prepared and not decided.
    pub fn abandon(&self) {
        self.book().visible.lock().prepared.clear();
    }

    /// Makes all that was prepared through `txid` durable in one write, and then visible.
    pub fn decide(&self, txid: Txid) -> Result<()> {
        self.decide_keeping(txid, |_| true)
    }

    /// Like [`decide`](Self::decide), and the same write drops each state that `keep` refuses.
    pub fn decide_keeping(&self, txid: Txid, keep: impl Fn(StateId) -> bool) -> Result<()> {
        let book = self.book();
        let mut merges = book.wait_for_compaction()?;
        let old = book.snapshot();
        let mut new = Snapshot { txid, states: old.states.clone() };
        for id in book.add_prepared(&mut new) {
            book.merge_inline(&merges, id, new.state_mut(id))?;
        }
        new.states.retain(|&id, _| keep(id));
        merges.running.iter().filter(|merge| !keep(merge.state)).for_each(|merge| merge.cancelled.store(true, Relaxed));
        book.publish(&old, new)?;
        book.start_merges(&mut merges);
        Ok(())
    }

    /// Removes the topology and all of its state.
    pub fn purge(&self) -> Result<()> {
        self.abandon();
        self.decide_keeping(0, |_| false)
    }

    /// Waits until no compaction is running or needed.
    pub fn settle(&self) -> Result<()> {
        let book = self.book();
        let mut merges = book.writing.lock();
        book.start_merges(&mut merges);
        while !merges.running.is_empty() {
            book.merge_ended.wait(&mut merges);
        }
        merges.failure.take().map_or(Ok(()), Err)
    }
}

impl Book {
    fn snapshot(&self) -> Arc<Snapshot> {
        self.visible.lock().snapshot.clone()
    }

    fn keep(&self, id: StateId, delta: Delta) {
        let mut visible = self.visible.lock();
        let deltas = visible.prepared.entry(id).or_default();
        deltas.insert(deltas.partition_point(|other| other.txid <= delta.txid), delta);
    }

    fn wait_for_compaction(self: &Arc<Self>) -> Result<MutexGuard<'_, Merges>> {
        let mut merges = self.writing.lock();
        loop {
            if let Some(failure) = merges.failure.take() {
                return Err(failure);
            }
            let too_deep = |state: &Arc<State>| state.runs.len() > LAYERS_MAX && state.layers().count() > LAYERS_MAX;
            if !self.snapshot().states.values().any(too_deep) {
                return Ok(merges);
            }
            self.start_merges(&mut merges);
            self.merge_ended.wait(&mut merges);
        }
    }

    /// Adds the deltas up to the snapshot's txid to it, and lists the states that they touch.
    fn add_prepared(&self, snapshot: &mut Snapshot) -> Vec<StateId> {
        let visible = self.visible.lock();
        let mut touched = Vec::new();
        for (&id, deltas) in &visible.prepared {
            let decided = &deltas[..deltas.partition_point(|delta| delta.txid <= snapshot.txid)];
            if decided.is_empty() {
                continue;
            }
            let state = snapshot.state_mut(id);
            decided
                .chunk_by(|a, b| a.txid == b.txid)
                .for_each(|of_one_txid| state.add_layers(of_one_txid, &self.shelf));
            let horizon = state.horizon;
            state.runs.retain(|stored| stored.run.summary.last_expiry > horizon);
            touched.push(id);
        }
        touched
    }

    fn merge_inline(&self, merges: &Merges, id: StateId, state: &mut State) -> Result<()> {
        if let Some(merge) = Merge::needed(state, merges.busy_rank(id)).filter(Merge::is_small)
            && let Some(merged) = merge.run(&self.shelf, None, &AtomicBool::new(false))?
        {
            merged.install(state);
        }
        Ok(())
    }

    fn publish(&self, old: &Snapshot, mut new: Snapshot) -> Result<()> {
        self.shelf.commit(&self.topology, old, &mut new)?;
        self.inform_peers(old, &new);
        self.show(new);
        Ok(())
    }

    fn show(&self, new: Snapshot) {
        let mut visible = self.visible.lock();
        visible.prepared.retain(|_, deltas| {
            deltas.retain(|delta| delta.txid > new.txid);
            !deltas.is_empty()
        });
        visible.snapshot = Arc::new(new);
    }

    fn start_merges(self: &Arc<Self>, merges: &mut Merges) {
        merges.ended.retain(|thread| !thread.is_finished());
        for (&state, runs) in &self.snapshot().states {
            if merges.running.len() >= BACKGROUND_MERGES_MAX || merges.failure.is_some() {
                return;
            }
            let wanted = |merge: &Merge| merge.reclaims || !merges.closing;
            let Some(merge) = Merge::needed(runs, merges.busy_rank(state)).filter(wanted) else { continue };
            let (top_rank, reclaims) = (merge.top_rank(), merge.reclaims);
            let (book, cancelled) = (self.clone(), Arc::new(AtomicBool::new(false)));
            let flag = cancelled.clone();
            let thread = std::thread::spawn(move || {
                book.end_merge(state, &flag, merge.run(&book.shelf, book.peers.get().map(Arc::as_ref), &flag))
            });
            merges.running.push(Background { state, top_rank, reclaims, cancelled, thread });
        }
    }

    fn end_merge(self: &Arc<Self>, state: StateId, flag: &Arc<AtomicBool>, outcome: Result<Option<Merged>>) {
        let mut merges = self.writing.lock();
        if let Some(position) = merges.running.iter().position(|merge| Arc::ptr_eq(&merge.cancelled, flag)) {
            let thread = merges.running.remove(position).thread;
            merges.ended.push(thread);
        }
        if let Err(failure) = outcome.and_then(|merged| merged.map_or(Ok(()), |merged| self.install(state, &merged))) {
            merges.failure = Some(failure);
        }
        self.start_merges(&mut merges);
        self.merge_ended.notify_all();
    }

    fn install(&self, id: StateId, merged: &Merged) -> Result<()> {
        let old = self.snapshot();
        let mut new = Snapshot::clone(&old);
        if old.states.contains_key(&id) && merged.install(new.state_mut(id)) {
            return self.publish(&old, new);
        }
        Ok(())
    }
}

impl Merges {
    fn busy_rank(&self, state: StateId) -> Option<u64> {
        self.running.iter().filter(|merge| merge.state == state).map(|merge| merge.top_rank).max()
    }
}

impl Drop for Owner {
    /// Merges that give space back are finished, or short runs of Tine would never reclaim any.
    fn drop(&mut self) {
        let mut merges = self.0.writing.lock();
        merges.closing = true;
        merges.running.iter().filter(|merge| !merge.reclaims).for_each(|merge| merge.cancelled.store(true, Relaxed));
        while !merges.running.is_empty() {
            self.0.merge_ended.wait(&mut merges);
        }
        let ended = std::mem::take(&mut merges.ended);
        drop(merges);
        for thread in ended {
            let _ = thread.join();
        }
    }
}
