use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tine_state::{Snapshot, Txid, Workspace};

use crate::{NodeId, Stop};

/// Gives the time in microseconds since 1970. Tests pass in their own.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

pub fn system_clock() -> Clock {
    Arc::new(|| SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64))
}

/// What every bolt knows of the batch that it is working on.
pub struct Transaction {
    pub txid: Txid,
    /// The one value of "now" for the whole batch.
    pub clock_us: i64,
    /// What was committed when the batch began.
    pub snapshot: Arc<Snapshot>,
    /// A call's arguments, each an array of one value.
    pub arguments: Vec<ArrayRef>,
    /// What one bolt may hold in memory, and where the rest goes.
    pub workspace: Workspace,
    /// Checked each time that a bolt emits.
    pub stop: Stop,
    /// (spout, partition, time), on their way to [`Spout::observe`](crate::Spout::observe).
    pub(crate) observations: Mutex<Vec<(NodeId, u64, i64)>>,
    pub(crate) spouts: OnceLock<Vec<SpoutBatch>>,
    /// The bytes that bolts hold for this txid, and those on their way between stages.
    pub(crate) held_bytes: AtomicIsize,
    pub(crate) travelling_bytes: AtomicUsize,
    /// All that has been sent to stateful bolts so far.
    pub(crate) exchanged_bytes: AtomicUsize,
    /// Another process holds as much as it may for it.
    pub(crate) is_full_elsewhere: AtomicBool,
}

/// One spout's part in a txid.
#[derive(Clone, Serialize, Deserialize)]
pub struct SpoutBatch {
    pub spout: NodeId,
    pub had_input: bool,
    /// See [`Cut::holding`](crate::Cut::holding).
    pub holding: Vec<u64>,
    /// Its input has ended.
    pub ended: bool,
}

impl Transaction {
    pub fn new(
        txid: Txid,
        clock_us: i64,
        snapshot: Arc<Snapshot>,
        arguments: Vec<ArrayRef>,
        workspace: Workspace,
    ) -> Self {
        Self {
            txid,
            clock_us,
            snapshot,
            arguments,
            workspace,
            stop: Stop::NEVER,
            observations: Mutex::default(),
            spouts: OnceLock::new(),
            held_bytes: 0.into(),
            travelling_bytes: 0.into(),
            exchanged_bytes: 0.into(),
            is_full_elsewhere: false.into(),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.travelling_bytes.load(Relaxed).saturating_add_signed(self.held_bytes.load(Relaxed))
    }

    /// Tells a spout how far in event time one of its partitions has come.
    pub fn observe(&self, spout: NodeId, partition: u64, time: i64) {
        self.observations.lock().push((spout, partition, time));
    }

    /// Known by the time that a bolt finishes. A call has no spouts.
    pub fn spout(&self, spout: NodeId) -> Option<&SpoutBatch> {
        self.spouts.get()?.iter().find(|batch| batch.spout == spout)
    }
}
