//! Users' spouts. Their metadata is the source's position, so it commits with the tuples.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::DataType;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tine_connectors::{Fault, Intake, Polled, Reach, Start};
use tine_planner::InputColumn;
use tine_runtime::Failure;

use super::BatchCollector;

/// How many batches have their bounds stored ahead, so that emitting one seldom waits for a commit.
const PLANNED_MAX: usize = 8;
/// How soon a spout that has nothing ready is asked again.
const IDLE_PAUSE: Duration = Duration::from_millis(10);
const COMMIT_PAUSE: Duration = Duration::from_micros(500);

/// A spout whose batches have the same tuples whenever they are emitted, even after a crash.
///
/// It has a thread of its own, so it may block. After an error the same call is made again, after a growing pause.
pub trait TransactionalSpout: Send + 'static {
    /// The bounds of a batch, such as a range of offsets. It is stored as JSON.
    type Metadata: Serialize + DeserializeOwned;

    /// The name and type of each field.
    fn output_fields(&self) -> Vec<(&str, DataType)>;

    /// The bounds of the batch after `previous`, or `None` if nothing is ready. Batches count from 1.
    fn initialize_transaction(
        &mut self,
        batch: u64,
        previous: Option<Self::Metadata>,
    ) -> Result<Option<Self::Metadata>, Failure>;

    /// Emits the tuples within `bounds`, which are durable by now. What it emits before an error is discarded.
    fn emit_batch(&mut self, batch: u64, bounds: Self::Metadata, collector: &mut BatchCollector)
    -> Result<(), Failure>;

    /// This batch and all before it are committed, and will not be asked for again.
    fn success(&mut self, _batch: u64) {}

    /// Whether having nothing ready is the end of its input.
    fn is_finite(&self) -> bool {
        false
    }
}

/// A spout that goes on from where its last batch ended. A batch that is emitted again may differ.
///
/// It has a thread of its own, so it may block. After an error the same call is made again, after a growing pause.
pub trait OpaqueSpout: Send + 'static {
    /// Where a batch ended, such as an offset. It is stored as JSON.
    type Metadata: Serialize + DeserializeOwned;

    /// The name and type of each field.
    fn output_fields(&self) -> Vec<(&str, DataType)>;

    /// Emits the batch after `previous` and says where it ends, or emits nothing and gives `None`. Batches count from 1.
    /// What it emits before an error is discarded.
    fn emit_batch(
        &mut self,
        batch: u64,
        previous: Option<Self::Metadata>,
        collector: &mut BatchCollector,
    ) -> Result<Option<Self::Metadata>, Failure>;

    /// This batch and all before it are committed, and will not be asked for again.
    fn success(&mut self, _batch: u64) {}

    /// Whether having nothing ready is the end of its input.
    fn is_finite(&self) -> bool {
        false
    }
}

/// A spout's stored position. Metadata stays JSON, so a spout sees the same before and after a restart.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Place {
    /// The number of the last batch that was emitted, and its metadata.
    emitted: u64,
    last: Option<String>,
    /// The bounds of the batches that follow.
    planned: VecDeque<String>,
}

impl Place {
    fn planned_through(&self) -> u64 {
        self.emitted + self.planned.len() as u64
    }
}

/// Either kind of spout.
pub(super) trait Batches: Send {
    /// Adds to the planned batches. Says if it ran out of input.
    fn plan(&mut self, place: &mut Place) -> Result<bool, Fault>;

    /// Emits the next batch, if there is one that needs no bounds beyond `durable`. Gives its metadata.
    fn emit(&mut self, place: &Place, durable: u64, collector: &mut BatchCollector) -> Result<Option<String>, Fault>;

    fn success(&mut self, batch: u64);
}

pub(super) type SharedSpout = Arc<Mutex<dyn Batches>>;
pub(super) struct Transactional<S>(pub S);
pub(super) struct Opaque<S>(pub S);

fn decode<M: DeserializeOwned>(json: &String) -> Result<M, Fault> {
    serde_json::from_str(json)
        .map_err(|error| Fault::fatal(format!("its stored metadata {json} does not fit: {error}")))
}

fn encode(metadata: impl Serialize) -> Result<String, Fault> {
    serde_json::to_string(&metadata).map_err(|error| Fault::fatal(format!("its metadata cannot be stored: {error}")))
}

impl<S: TransactionalSpout> Batches for Transactional<S> {
    fn plan(&mut self, place: &mut Place) -> Result<bool, Fault> {
        while place.planned.len() < PLANNED_MAX {
            let previous = place.planned.back().or(place.last.as_ref()).map(decode).transpose()?;
            match self.0.initialize_transaction(place.planned_through() + 1, previous).map_err(Fault::outage)? {
                Some(bounds) => place.planned.push_back(encode(bounds)?),
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    fn emit(&mut self, place: &Place, durable: u64, collector: &mut BatchCollector) -> Result<Option<String>, Fault> {
        let Some(bounds) = place.planned.front().filter(|_| place.emitted < durable) else { return Ok(None) };
        self.0.emit_batch(place.emitted + 1, decode(bounds)?, collector).map_err(Fault::outage)?;
        Ok(Some(bounds.clone()))
    }

    fn success(&mut self, batch: u64) {
        self.0.success(batch);
    }
}

impl<S: OpaqueSpout> Batches for Opaque<S> {
    /// Bounds that a transactional spout of the same name left mean nothing to this one.
    fn plan(&mut self, place: &mut Place) -> Result<bool, Fault> {
        place.planned.clear();
        Ok(true)
    }

    fn emit(&mut self, place: &Place, _: u64, collector: &mut BatchCollector) -> Result<Option<String>, Fault> {
        let previous = place.last.as_ref().map(decode).transpose()?;
        self.0.emit_batch(place.emitted + 1, previous, collector).map_err(Fault::outage)?.map(encode).transpose()
    }

    fn success(&mut self, batch: u64) {
        self.0.success(batch);
    }
}

#[derive(Clone)]
pub(super) struct SpoutInlet {
    spout: SharedSpout,
    fields: Arc<[InputColumn]>,
    is_finite: bool,
}

impl SpoutInlet {
    pub fn new(spout: SharedSpout, columns: &[InputColumn], is_finite: bool) -> Self {
        Self { spout, fields: columns.iter().filter(|column| column.metadata.is_none()).cloned().collect(), is_finite }
    }

    pub fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        let stored = start.positions.values().next().map(|json| serde_json::from_slice::<Place>(json));
        let place = stored.transpose().map_err(Fault::fatal)?.unwrap_or_default();
        // The last run may have stopped between a commit and this call.
        if place.emitted > 0 {
            self.spout.lock().success(place.emitted);
        }
        let stored = (place.emitted, place.planned_through());
        Ok(Box::new(Reading {
            inlet: self.clone(),
            wanted: start.wanted.clone(),
            idle_timeout: start.idle_timeout,
            last_input: Instant::now(),
            place,
            durable: stored,
            handed: stored,
            uncommitted: VecDeque::new(),
        }))
    }
}

/// The last batch that is emitted, and the last that is planned.
type Progress = (u64, u64);

/// It outlives outages, so it starts only from a committed place.
struct Reading {
    inlet: SpoutInlet,
    wanted: Vec<bool>,
    idle_timeout: Duration,
    last_input: Instant,
    place: Place,
    durable: Progress,
    handed: Progress,
    uncommitted: VecDeque<Progress>,
}

/// Neither part ever falls, so their sum tells places apart.
fn receipt((emitted, planned): Progress) -> u64 {
    emitted + planned
}

impl Intake for Reading {
    fn poll(&mut self) -> Result<Polled, Fault> {
        let (mut spout, mut collector) = (self.inlet.spout.lock(), BatchCollector::new(self.inlet.fields.clone()));
        let is_dry = spout.plan(&mut self.place)?;
        let emitted = spout.emit(&self.place, self.durable.1, &mut collector)?;
        drop(spout);
        let ((splits, bytes), mut polled) = (collector.into_splits(&self.wanted)?, Polled::default());
        match emitted {
            Some(metadata) => {
                self.place.planned.pop_front();
                (self.place.emitted, self.place.last) = (self.place.emitted + 1, Some(metadata));
                (polled.batch, polled.bytes, self.last_input) = (Some(splits), bytes, Instant::now());
            }
            None if !splits.is_empty() => return Err(Fault::fatal("emit_batch emitted tuples, but gave no metadata")),
            None if is_dry && self.place.planned.is_empty() => {
                polled.reach = if self.inlet.is_finite { Reach::Ended } else { Reach::CaughtUp };
            }
            None => {}
        }
        let progress = (self.place.emitted, self.place.planned_through());
        if std::mem::replace(&mut self.handed, progress) != progress {
            polled.positions.insert(Vec::new(), Some(encode(&self.place)?.into()));
            polled.receipt = Some(receipt(progress));
            self.uncommitted.push_back(progress);
        } else if polled.reach != Reach::Ended {
            std::thread::sleep(if polled.reach == Reach::CaughtUp { IDLE_PAUSE } else { COMMIT_PAUSE });
        }
        let is_idle = polled.reach == Reach::CaughtUp && self.last_input.elapsed() > self.idle_timeout;
        polled.holding.extend((polled.reach != Reach::Ended && !is_idle).then_some(0));
        Ok(polled)
    }

    fn outlives_outages(&self) -> bool {
        true
    }

    fn committed(&mut self, through: u64) -> Result<(), Fault> {
        while let Some(progress) = self.uncommitted.pop_front_if(|progress| receipt(*progress) <= through) {
            if std::mem::replace(&mut self.durable, progress).0 < progress.0 {
                self.inlet.spout.lock().success(progress.0);
            }
        }
        Ok(())
    }
}
