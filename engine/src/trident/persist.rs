//! Gives each txid's tuples to a user's own state.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tine_connectors::{Fault, Marker, Pieces, Publisher};
use tine_runtime::Failure;
use tine_state::Txid;

use super::supplied::{Connect, Reached};
use crate::Rows;

/// Something outside that takes batches in order. After an error or a crash, the txid after
/// [`last_commit`](Self::last_commit) is begun again, with the same tuples.
pub trait State: Send + 'static {
    /// The last txid that it has committed, if any. It must be as durable as what the updater writes.
    fn last_commit(&mut self) -> Result<Option<u64>, Failure>;

    /// Comes before the updater. Txids rise, and those without tuples are left out.
    fn begin_commit(&mut self, txid: u64) -> Result<(), Failure>;

    /// Comes after the updater.
    fn commit(&mut self, txid: u64) -> Result<(), Failure>;
}

/// Writes a batch to a [`State`]. A closure will do.
pub trait StateUpdater<S>: Send + 'static {
    /// It gets all of a txid's tuples at once.
    fn update_state(&mut self, state: &mut S, tuples: &Rows) -> Result<(), Failure>;
}

impl<S, F: FnMut(&mut S, &Rows) -> Result<(), Failure> + Send + 'static> StateUpdater<S> for F {
    fn update_state(&mut self, state: &mut S, tuples: &Rows) -> Result<(), Failure> {
        self(state, tuples)
    }
}

pub(super) fn connect<S: State>(state: S, updater: impl StateUpdater<S>) -> Connect {
    let shared = Arc::new(Mutex::new((state, updater)));
    Arc::new(move |reached| Box::new(Updating { shared: shared.clone(), reached }))
}

struct Updating<S, U> {
    shared: Arc<Mutex<(S, U)>>,
    reached: Reached,
}

impl<S: State, U: StateUpdater<S>> Publisher for Updating<S, U> {
    fn marker(&mut self) -> Result<Marker, Fault> {
        match self.shared.lock().0.last_commit().map_err(Fault::outage)? {
            Some(txid) if txid > self.reached.load(Relaxed) => Err(Fault::fatal(format!(
                "its state has committed txid {txid}, which this topology never sent; \
                 empty it, or use the state folder that filled it"
            ))),
            last => Ok(last.map_or(Marker::Absent, Marker::Through)),
        }
    }

    fn publish(&mut self, _: Marker, through: Txid, pieces: Pieces) -> Result<(), Fault> {
        self.reached.fetch_max(through, Relaxed);
        let mut pieces = pieces.peekable();
        while let Some(first) = pieces.next().transpose()? {
            let mut rest = Vec::new();
            while let Some(piece) = pieces.next_if(|next| !next.as_ref().is_ok_and(|next| next.txid != first.txid)) {
                rest.push(Rows::from_record_batch(&piece?.rows));
            }
            let tuples = Rows::from_record_batch(&first.rows).followed_by(rest).map_err(Fault::fatal)?;
            let (state, updater) = &mut *self.shared.lock();
            let updated = state.begin_commit(first.txid).and_then(|()| updater.update_state(state, &tuples));
            updated.and_then(|()| state.commit(first.txid)).map_err(Fault::outage)?;
        }
        Ok(())
    }
}
