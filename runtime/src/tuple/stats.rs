//! What tasks count, exactly rather than by sampling.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

const ERRORS_KEPT: usize = 10;

/// Each component's figures, by its id.
pub type Stats = BTreeMap<String, ComponentStats>;

/// The sums over a component's tasks, since the topology started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ComponentStats {
    /// Tuples that it emitted, however many tasks got each.
    pub emitted: u64,
    /// Tuples that a bolt was given, without ticks.
    pub executed: u64,
    /// A spout's complete trees, or the tuples that a bolt acked.
    pub acked: u64,
    /// A spout's failed or timed-out trees, or the tuples that a bolt failed.
    pub failed: u64,
    /// A spout's unfinished trees.
    pub pending: usize,
    /// Tuples that wait for a bolt.
    pub queued: usize,
    /// The memory in which a spout's ackers track its trees.
    pub acker_bytes: usize,
    /// Instances that were replaced after a panic.
    pub restarts: u64,
    /// The last ten errors of each task.
    pub errors: Vec<String>,
}

/// One task's figures, which it publishes each time it sends.
#[derive(Default)]
pub(super) struct Meter {
    pub counts: Mutex<ComponentStats>,
    errors: Mutex<VecDeque<String>>,
}

impl Meter {
    pub fn keep_error(&self, error: String) {
        let mut errors = self.errors.lock();
        if errors.len() == ERRORS_KEPT {
            errors.pop_front();
        }
        errors.push_back(error);
    }

    pub fn add_to(&self, sum: &mut ComponentStats) {
        let counts = self.counts.lock();
        sum.emitted += counts.emitted;
        sum.executed += counts.executed;
        sum.acked += counts.acked;
        sum.failed += counts.failed;
        sum.pending += counts.pending;
        sum.acker_bytes += counts.acker_bytes;
        sum.restarts += counts.restarts;
        sum.errors.extend(self.errors.lock().iter().cloned());
    }
}
