//! What each spout and bolt has done since its executor started.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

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

pub(crate) struct Meters {
    /// By thread, then by node.
    own: Vec<Arc<[Meter]>>,
    /// By process, then by node. The coordinator's are what it did on the others' behalf.
    remote: Mutex<BTreeMap<usize, Vec<Activity>>>,
}

impl Meters {
    pub fn new(threads: usize, nodes: usize) -> Self {
        let own = (0..threads).map(|_| (0..nodes).map(|_| Meter::default()).collect()).collect();
        Self { own, remote: Mutex::new([(0, vec![Activity::default(); nodes])].into()) }
    }

    pub fn of_thread(&self, thread: usize) -> Arc<[Meter]> {
        self.own[thread].clone()
    }

    pub fn note_remote(&self, process: usize, activity: Vec<Activity>) {
        self.remote.lock().insert(process, activity);
    }

    pub fn count_rejects(&self, node: NodeId, rejects: usize) {
        self.remote.lock().entry(0).and_modify(|own| own[node.0].failed += rejects as u64);
    }

    pub fn read(&self) -> Vec<Activity> {
        let remote = self.remote.lock();
        let activity = |node: usize| {
            let own = self.own.iter().map(|meters| meters[node].read());
            own.chain(remote.values().filter_map(|nodes| nodes.get(node).copied()))
                .fold(Activity::default(), Activity::and)
        };
        (0..self.own[0].len()).map(activity).collect()
    }
}

impl Meter {
    fn read(&self) -> Activity {
        let Self { executed, emitted, transferred, failed, busy_ns } = self;
        let [executed, emitted, transferred, failed, busy_ns] =
            [executed, emitted, transferred, failed, busy_ns].map(|counter| counter.load(Relaxed));
        Activity { executed, emitted, transferred, failed, busy_ns, busiest_ns: busy_ns }
    }
}

/// One node's counters over all workers. Time spent in the bolts after it is not its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// The rows that it received.
    pub executed: u64,
    /// The rows that it gave.
    pub emitted: u64,
    /// The rows that it sent on to others.
    pub transferred: u64,
    /// Its rejects.
    pub failed: u64,
    /// Its own work, on all workers.
    pub busy_ns: u64,
    /// The same on its busiest worker.
    pub busiest_ns: u64,
}

impl Activity {
    fn and(self, other: Self) -> Self {
        Self {
            executed: self.executed + other.executed,
            emitted: self.emitted + other.emitted,
            transferred: self.transferred + other.transferred,
            failed: self.failed + other.failed,
            busy_ns: self.busy_ns + other.busy_ns,
            busiest_ns: self.busiest_ns.max(other.busiest_ns),
        }
    }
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
