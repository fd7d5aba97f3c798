//! Where changes leave a topology.
//!
//! A sink's changes commit with their txid, to a log. They are then published, a range of txids at a
//! time. Where the far side has transactions, a marker of the last txid goes into the same one, and so
//! each change arrives exactly once, whichever side is killed.

mod bookmark;
mod upserts;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tine_state::Txid;

use crate::encode::Encoding;
use crate::options::{Options, choose, missing};
use crate::service::{SERVICES, Secrets};
use crate::{Fault, SpecError};
pub(crate) use bookmark::{Bookmark, Place};
pub(crate) use upserts::{Upserts, upserts};

#[derive(Clone, Debug)]
pub struct SinkSpec {
    pub name: String,
    /// Keys are in lower case, and include `connector`.
    pub options: BTreeMap<String, String>,
    pub secrets: Secrets,
    pub schema: SchemaRef,
    /// Columns in which no two rows agree, if any are known. No columns means that there is at most one row.
    pub key: Option<Vec<usize>>,
    pub is_append_only: bool,
}

impl SinkSpec {
    /// For a sink that cannot take deletes. `remedy` says what else would.
    pub(crate) fn require_append_only(&self, what: &str, remedy: &str) -> Result<(), SpecError> {
        let refusal =
            SpecError::new("connector", format!("this query changes and removes rows, and {what} can only add them"));
        self.is_append_only.then_some(()).ok_or_else(|| refusal.hint(remedy))
    }

    /// For a sink that sends a record for each change.
    pub(crate) fn require_fit(&self, encoding: &Encoding) -> Result<(), SpecError> {
        match encoding.takes_deletes() {
            true => Ok(()),
            false => {
                self.require_append_only("this format", "add format = 'debezium-json', which says what is removed")
            }
        }
    }
}

/// A few thousand rows at most. Within a txid, retractions come first. A piece is the same each time that it is sent.
pub struct Piece {
    pub txid: Txid,
    /// Its place in its txid, from 0.
    pub number: u32,
    pub is_retraction: bool,
    pub rows: RecordBatch,
}

pub type Pieces<'a> = &'a mut dyn Iterator<Item = Result<Piece, Fault>>;

/// What the far side says it has of this sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// It keeps none, so after a failure it may get the same pieces again.
    NotKept,
    Absent,
    Through(Txid),
}

/// A checked definition.
pub trait Outlet: Send + Sync {
    /// `identity` is sixteen hexadecimal digits that name this sink of this state, and so its marker.
    fn connect(&self, identity: &str) -> Result<Box<dyn Publisher>, Fault>;

    fn gathering(&self) -> Option<Gathering> {
        None
    }
}

/// Changes wait until there are this many bytes of them, or the first is this old, or the topology flushes or stops.
#[derive(Clone, Copy, Debug)]
pub struct Gathering {
    pub bytes: usize,
    pub patience: Duration,
}

/// One connection. After any fault it is dropped, and another is made.
pub trait Publisher {
    /// Reads the marker, once whatever an earlier connection left unfinished is settled.
    fn marker(&mut self) -> Result<Marker, Fault>;

    /// Sends all the pieces and moves the marker to `through`, together, and only if it is still at `from`.
    fn publish(&mut self, from: Marker, through: Txid, pieces: Pieces) -> Result<(), Fault>;
}

/// A valid definition. Making one touches no network.
#[derive(Clone)]
pub struct Sink {
    outlet: Arc<dyn Outlet>,
    pub secrets: Secrets,
}

impl Sink {
    /// `None` for a blackhole, which has nothing to publish.
    pub fn new(spec: SinkSpec) -> Result<Option<Self>, SpecError> {
        let connector = spec.options.get("connector").ok_or_else(|| missing("connector", "stdout"))?;
        let services = SERVICES.iter().filter_map(|service| Some((service, service.outlet?)));
        let choices =
            services.flat_map(|(service, new)| service.names.iter().map(move |name| (*name, Some((service, new)))));
        let choices: Vec<_> = choices.chain([("blackhole", None)]).collect();
        let Some((service, new)) = choose("connector", "sink connector", connector, &choices)? else {
            return match spec.options.keys().find(|key| *key != "connector") {
                Some(key) => Err(SpecError::new(key, format!("connector 'blackhole' takes no option '{key}'"))),
                None => Ok(None),
            };
        };
        let options = Options::with(&spec.options, service.options)?;
        let outlet = new(&spec, &options)?;
        options.refuse_unread(&format!("a '{}' sink as it is defined here", service.names[0]))?;
        Ok(Some(Self { outlet, secrets: spec.secrets }))
    }

    /// Has it publish through `outlet`, in place of its own connector.
    pub fn supplied_by(self, outlet: Arc<dyn Outlet>) -> Self {
        Self { outlet, ..self }
    }

    pub fn connect(&self, identity: &str) -> Result<Box<dyn Publisher>, Fault> {
        self.outlet.connect(identity)
    }

    pub fn gathering(&self) -> Option<Gathering> {
        self.outlet.gathering()
    }
}
