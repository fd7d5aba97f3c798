//! How much a txid may gather under backlog.
//!
//! Small txids stay in cache and keep memory flat. Large ones make fewer runs to compact, which
//! matters only as the state grows. So the target follows the state's size. Bolts also multiply
//! rows as they finish, and the next txid is cut that much sooner.

use tine_state::Snapshot;

use crate::Settings;

const TARGET_BYTES_PER_WORKER: std::ops::RangeInclusive<usize> = 8 << 20..=64 << 20;
const TARGET_BYTES_PER_STATE_BYTE: usize = 2;
/// Assumed until a txid shows otherwise, and never taken to be more than the second.
const GROWTH: std::ops::RangeInclusive<f64> = 8.0..=256.0;

pub(crate) struct Pace {
    workers: usize,
    bytes_max: usize,
    /// What a txid exchanges in all, over what it had exchanged when it was cut.
    growth: f64,
}

impl Pace {
    pub fn new(settings: &Settings, processes: usize) -> Self {
        Self {
            workers: settings.workers * processes,
            bytes_max: settings.batch_bytes_max * processes,
            growth: *GROWTH.start(),
        }
    }

    pub fn budget_bytes(&self, snapshot: &Snapshot) -> usize {
        let state_bytes: u64 = snapshot.state_ids().map(|state| snapshot.usage(state).bytes).sum();
        let per_worker = state_bytes as usize * TARGET_BYTES_PER_STATE_BYTE / self.workers;
        let target = per_worker.clamp(*TARGET_BYTES_PER_WORKER.start(), *TARGET_BYTES_PER_WORKER.end()) * self.workers;
        (target.min(self.bytes_max) as f64 / self.growth) as usize
    }

    pub fn learn(&mut self, at_cut: usize, in_all: usize) {
        // A small txid's ratio is mostly noise.
        if in_all > 1 << 20 {
            self.growth = (in_all as f64 / at_cut as f64).clamp(1.0, *GROWTH.end());
        }
    }
}
