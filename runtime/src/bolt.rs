use serde::{Deserialize, Serialize};
use tine_state::Keyed;

use crate::{Batch, Collector, Failure};

/// One step of a topology, on one worker.
///
/// A bolt sees txids in order: any number of calls to `execute`, then one to `finish`, whether or
/// not it had input. Whatever must outlast a txid belongs in the states that `finish` is given.
pub trait Bolt: Send {
    /// Takes a batch from the input with this number.
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure>;

    /// Every input of the txid has arrived. `states` are those of the bolt's [`BoltSpec`](crate::BoltSpec).
    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure>;

    /// The memory held until `finish`. A txid is cut short when the bolts together hold too much.
    fn held_bytes(&self) -> usize;
}

/// A record or row that was set aside. It commits with its txid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    /// The source or view that refused it.
    pub origin: String,
    /// Where a source read it, such as `visits.csv:12`.
    pub position: Option<String>,
    pub reason: String,
    pub raw: String,
}

impl Reject {
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.reason.len() + self.raw.len()
    }
}
