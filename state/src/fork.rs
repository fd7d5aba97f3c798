use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::compaction::Merge;
use crate::{Keyed, Result, Snapshot, StateId, Workspace};

/// A snapshot with private writes on top, which nobody else sees and nothing stores.
pub struct Fork {
    base: Arc<Snapshot>,
    current: Arc<Snapshot>,
    workspace: Workspace,
}

impl Fork {
    pub fn new(base: Arc<Snapshot>, workspace: Workspace) -> Self {
        Self { current: base.clone(), base, workspace }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.clone()
    }

    pub fn begin(&self, id: StateId) -> Keyed {
        let runs = self.current.runs(id).cloned().collect();
        Keyed::new(self.workspace.shelf.clone(), id, self.current.txid, runs, self.current.horizon(id))
    }

    pub fn add(&mut self, keyed: Keyed) -> Result<()> {
        let (id, shelf) = (keyed.id, &self.workspace.shelf);
        let Some(delta) = keyed.seal()? else { return Ok(()) };
        let shared_rank = self.base.states.get(&id).and_then(|state| state.top_rank());
        let state = Arc::make_mut(&mut self.current).state_mut(id);
        state.add_layers(&[delta], shelf);
        // Only the private layers are merged, so that a long transaction's reads stay cheap.
        if let Some(merge) = Merge::needed(state, shared_rank)
            && let Some(merged) = merge.run(shelf, None, &AtomicBool::new(false))?
        {
            merged.install(state);
        }
        Ok(())
    }
}
