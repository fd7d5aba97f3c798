//! What a source on another system implements.

use std::collections::BTreeMap;
use std::time::Duration;

use tine_runtime::crew::Unpack;
use tine_runtime::{Positions, Split};

use super::{Fault, Warn};
use crate::SourceColumn;
use crate::format::Messages;

/// A checked definition.
pub trait Inlet: Send + Sync {
    /// It is called again after each outage, with the positions of all that has been handed out by then.
    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault>;

    /// Canonical text of the options that change which rows the same input gives.
    fn signature(&self) -> String;

    /// Whether it comes to [`Reach::Ended`].
    fn is_finite(&self) -> bool;

    /// Why what it has read cannot be read again, if it cannot.
    fn forgets(&self) -> Option<&'static str>;

    /// Whether reading it uses up or holds on to something at the far side, which a run without state must not do.
    fn consumes(&self) -> bool;

    /// For a definition that leaves out its columns. It must consume nothing.
    fn sample(&self) -> Result<Sample, Fault> {
        Err(Fault::fatal("this connector cannot be sampled"))
    }

    /// What decodes the records that its splits leave to [another process](tine_runtime::Elsewhere), if they leave any.
    fn unpacker(&self, _wanted: &[bool]) -> Option<Unpack> {
        None
    }

    /// Removes what it made at the far side, once the source is dropped.
    fn release(&self, _identity: &str) -> Result<(), Fault> {
        Ok(())
    }
}

/// What columns are inferred from.
pub enum Sample {
    /// Up to a few thousand, for a format of messages.
    Messages(Messages),
    /// The columns themselves, and the primary key among them.
    Columns(Vec<SourceColumn>, Vec<usize>),
    /// The first MiB or so of a file, as it is stored.
    Bytes(Vec<u8>),
}

pub struct Start {
    /// The columns to build. The others are checked, but come as `NullArray`s.
    pub wanted: Vec<bool>,
    pub positions: Positions,
    /// For a replay: read exactly what these positions had consumed, and end.
    pub until: Option<Positions>,
    /// Sixteen hexadecimal digits that last as long as the source's positions, to name things at the far side.
    pub identity: String,
    /// How long a partition may be quiet and still hold the watermark back.
    pub idle_timeout: Duration,
    /// Tells the user, under the source's name and without its secrets.
    pub log: Warn,
}

/// One connection.
pub trait Intake {
    /// Gives what has arrived, at once if there is any. Otherwise it waits, for about a tenth of a second at most.
    fn poll(&mut self) -> Result<Polled, Fault>;

    /// Whether it is polled again after an outage, in place of being connected again.
    fn outlives_outages(&self) -> bool {
        false
    }

    /// Someone waits for [`Reach::CaughtUp`], so one that looks at the far side only now and then should look now.
    fn look_again(&mut self) {}

    /// All that this connection gave, through the poll with this receipt, is durable.
    fn committed(&mut self, _receipt: u64) -> Result<(), Fault> {
        Ok(())
    }
}

/// It commits whole, in one txid.
#[derive(Default)]
pub struct Polled {
    /// About a megabyte at most. It is decoded on a worker.
    pub split: Option<Box<dyn Split>>,
    /// In place of `split`: the pieces of a batch that shares its txid with no other batch of this source.
    pub batch: Option<Vec<Box<dyn Split>>>,
    pub bytes: u64,
    /// The positions that change; `None` removes one. Any change costs a commit.
    pub positions: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    pub receipt: Option<u64>,
    /// See [`Cut::holding`](tine_runtime::Cut::holding).
    pub holding: Vec<u64>,
    pub reach: Reach,
    pub lag_records: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Behind,
    /// With this, it has given all that the far side held when this poll began.
    CaughtUp,
    Ended,
}
