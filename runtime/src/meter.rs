//! What each spout and bolt has done since its executor started.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::{Backlog, Health, NodeId};

/// One node's counters on one worker.
#[derive(Default)]
pub(crate) struct Meter {
    pub executed: AtomicU64,
    pub emitted: AtomicU64,
    pub transferred: AtomicU64,
    pub failed: AtomicU64,
    pub busy_ns: AtomicU64,
}

/// Only its own worker writes a counter, so adding needs no atomic instruction.
#[inline]
pub(crate) fn add(counter: &AtomicU64, amount: usize) {
    counter.store(counter.load(Relaxed) + amount as u64, Relaxed);
}

/// By worker, then by node.
pub(crate) struct Meters(Vec<Arc<[Meter]>>);

impl Meters {
    pub fn new(workers: usize, nodes: usize) -> Self {
        Self((0..workers).map(|_| (0..nodes).map(|_| Meter::default()).collect()).collect())
    }

    pub fn of_worker(&self, worker: usize) -> Arc<[Meter]> {
        self.0[worker].clone()
    }

    pub fn read(&self) -> Vec<Activity> {
        let activity = |node: usize| {
            let each =
                |counter: fn(&Meter) -> &AtomicU64| self.0.iter().map(move |own| counter(&own[node]).load(Relaxed));
            Activity {
                executed: each(|meter| &meter.executed).sum(),
                emitted: each(|meter| &meter.emitted).sum(),
                transferred: each(|meter| &meter.transferred).sum(),
                failed: each(|meter| &meter.failed).sum(),
                busy_ns: each(|meter| &meter.busy_ns).sum(),
                busiest_ns: each(|meter| &meter.busy_ns).max().unwrap_or(0),
            }
        };
        (0..self.0[0].len()).map(activity).collect()
    }
}

/// One node's counters over all workers. Time spent in the bolts after it is not its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub executed: u64,
    pub emitted: u64,
    pub transferred: u64,
    pub failed: u64,
    pub busy_ns: u64,
    pub busiest_ns: u64,
}

pub struct Readings {
    pub(crate) nodes: Vec<Activity>,
    pub(crate) spouts: Vec<(NodeId, Backlog, Health)>,
    pub commits: u64,
    /// The sum over those txids, from opening to being visible.
    pub commit_time: Duration,
}

impl Readings {
    pub fn of(&self, node: NodeId) -> Activity {
        self.nodes[node.0]
    }

    pub fn spout(&self, node: NodeId) -> Option<(Backlog, &Health)> {
        self.spouts.iter().find(|(id, ..)| *id == node).map(|(_, backlog, health)| (*backlog, health))
    }
}
