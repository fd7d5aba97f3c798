use std::sync::atomic::AtomicIsize;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::ArrayRef;
use tine_state::{Snapshot, Txid};

use crate::NodeId;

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
    pub(crate) spouts: OnceLock<Vec<SpoutBatch>>,
    /// The bytes that bolts hold for this txid, or that are on their way between workers.
    pub(crate) held_bytes: AtomicIsize,
}

/// One spout's part in a txid.
pub struct SpoutBatch {
    pub spout: NodeId,
    pub had_input: bool,
    /// See [`Cut::holding`](crate::Cut::holding).
    pub holding: Vec<u64>,
    /// Its input has ended.
    pub ended: bool,
}

impl Transaction {
    pub fn new(txid: Txid, clock_us: i64, snapshot: Arc<Snapshot>, arguments: Vec<ArrayRef>) -> Self {
        Self { txid, clock_us, snapshot, arguments, spouts: OnceLock::new(), held_bytes: AtomicIsize::new(0) }
    }

    /// Known by the time that a bolt finishes. A call has no spouts.
    pub fn spout(&self, spout: NodeId) -> Option<&SpoutBatch> {
        self.spouts.get()?.iter().find(|batch| batch.spout == spout)
    }
}
