//! Sources of files that are written once and never grow: objects on S3, and Parquet anywhere.
//!
//! `store` lists and fetches them, `survey` works out which are unread, and `text` or `parquet` cuts each into splits.

mod parquet;
mod parquet_types;
mod store;
mod survey;
mod text;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tine_runtime::Split;
use tine_runtime::crew::Unpack;

use super::listing::Listing;
use super::s3::{self, Address};
use crate::format::{Format, Origin, Plan, Sequence, Table, implied_by_path};
use crate::options::{Options, own};
use crate::service::{Inlet, Intake, Polled, Reach, Sample, Service, Start};
use crate::{Error, Fault, SourceSpec, SpecError};
use parquet::{Footer, RowGroups};
use store::{Object, Store};
use survey::{Catalog, Progress, Task};
use text::Chunks;

/// Each listing of a bucket is paid for.
const S3_POLL_INTERVAL: Duration = Duration::from_secs(5);
const SAMPLE_BYTES: u64 = 1 << 20;
const RECENT_MAX: usize = 1024;
const GLANCE: Duration = Duration::from_millis(50);

pub(crate) const SERVICE: Service = Service {
    names: &["file"],
    options: &s3::with_options![own(&["path"]), own(&["format"]), own(&["follow"]),],
    inlet: Some(|spec, options| Ok(Arc::new(Objects::new(spec, options)?))),
    outlet: None,
};

/// Whether a `file` source is of this kind.
pub(crate) fn covers(spec: &SourceSpec) -> bool {
    let path = spec.options.get("path").map_or("", String::as_str);
    let format = spec.options.get("format").map(String::as_str).or(implied_by_path(path));
    s3::in_bucket(path).is_some() || format.is_some_and(|format| format.eq_ignore_ascii_case("parquet"))
}

#[derive(Clone)]
struct Objects {
    path: String,
    address: Option<Address>,
    format: Arc<Format>,
    /// Present if it is followed.
    poll_interval: Option<Duration>,
    /// It outlives a connection, so that `sequence` goes on rising after an outage.
    sequence: Arc<Mutex<Sequence>>,
}

impl Objects {
    fn new(spec: &SourceSpec, options: &Options) -> Result<Self, SpecError> {
        let path = options.required("path", "data/events.parquet")?;
        let address = Address::new(path, options)?;
        let (path, poll_interval) = match address {
            Some(_) => (path.into(), super::poll_interval(options, S3_POLL_INTERVAL)?),
            None => super::FileOptions::new(options).map(|file| (file.path, file.poll_interval))?,
        };
        let format = Arc::new(Format::new(spec, options, "file", implied_by_path(&path))?);
        let is_given = |name: &&str| format.is_parquet() && options.text(name).is_some();
        if let Some(name) = ["encoding", "line_ending", "skip_rows"].into_iter().find(is_given) {
            return Err(options.error(name, format!("option '{name}' does not apply to format 'parquet'")));
        }
        Ok(Self { path, address, format, poll_interval, sequence: Arc::default() })
    }

    fn store(&self) -> Result<Store, Fault> {
        Store::connect(&self.path, self.address.as_ref(), self.format.is_parquet())
    }
}

impl Inlet for Objects {
    fn unpacker(&self, wanted: &[bool]) -> Option<Unpack> {
        Some(Plan::new(self.format.clone(), wanted).unpacker())
    }

    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        let mut reading = Reading {
            source: self.clone(),
            store: self.store()?,
            plan: Plan::new(self.format.clone(), &start.wanted),
            catalog: Catalog::load(start.until.as_ref().unwrap_or(&start.positions), &self.format.disguise)?,
            is_replay: start.until.is_some(),
            queue: VecDeque::new(),
            current: None,
            next_survey: self.poll_interval.filter(|_| start.until.is_none()).map(|_| Instant::now()),
            recent: VecDeque::new(),
            idle_timeout: start.idle_timeout,
        };
        if reading.is_replay {
            reading.queue = reading.catalog.history(&reading.store)?;
        } else if reading.next_survey.is_none() {
            let objects = reading.store.list()?;
            if objects.is_empty() && start.positions.is_empty() {
                return Err(Fault::Fatal(format!(
                    "no file matches {}; to wait for some, set follow = true",
                    self.path
                )));
            }
            reading.queue = reading.catalog.survey(&reading.store, objects, false)?;
        } else if self.address.is_none()
            && start.positions.is_empty()
            && let Ok(Listing::Missing(error)) = Listing::of(&self.path)
        {
            return Err(Fault::fatal(Error::io(&self.path, error)));
        }
        Ok(Box::new(reading))
    }

    fn sample(&self) -> Result<Sample, Fault> {
        let store = self.store()?;
        for object in store.list()? {
            if !self.format.is_parquet() {
                return Ok(Sample::Bytes(store.open(&object)?.read(0..object.size.min(SAMPLE_BYTES))?.into()));
            } else if store.print(&object)?.is_some() {
                let columns = Table::columns(&Footer::read(&store, &object)?.schema(), &object.name);
                return Ok(Sample::Columns(columns, Vec::new()));
            }
        }
        Err(Fault::fatal(Error::NoFiles(self.path.clone())))
    }

    fn signature(&self) -> String {
        self.format.signature()
    }

    fn is_finite(&self) -> bool {
        self.poll_interval.is_none()
    }

    fn forgets(&self) -> Option<&'static str> {
        None
    }

    fn consumes(&self) -> bool {
        false
    }
}

/// Cuts one object into splits.
trait Cutter {
    fn next(&mut self, sequence: &mut Sequence) -> Result<Slice, Fault>;
}

/// An object, and the part of it to cut.
struct Opening<'a> {
    store: &'a Store,
    object: &'a Object,
    plan: &'a Arc<Plan>,
    origin: Arc<Origin>,
    from: &'a Progress,
    until: &'a Progress,
}

struct Slice {
    split: Option<Box<dyn Split>>,
    bytes: u64,
    /// How far the object is read, with this.
    progress: Progress,
    is_last: bool,
}

struct Reading {
    source: Objects,
    store: Store,
    plan: Arc<Plan>,
    catalog: Catalog,
    is_replay: bool,
    queue: VecDeque<Task>,
    /// That of the first in the queue.
    current: Option<Box<dyn Cutter>>,
    /// Present if it follows.
    next_survey: Option<Instant>,
    /// When each was finished. They hold the watermark for a while, since their siblings may be about to appear.
    recent: VecDeque<(u64, Instant)>,
    idle_timeout: Duration,
}

impl Reading {
    fn read_on(&mut self) -> Result<Polled, Fault> {
        let Some(Task { id, object, entry }) = self.queue.front() else { return Ok(Polled::default()) };
        let cutter = match &mut self.current {
            Some(cutter) => cutter,
            None => {
                let (file_name, file_path) = (entry.file_name.clone(), entry.file_path.clone());
                let origin = Arc::new(Origin { partition: *id, label: entry.label.clone(), file_name, file_path });
                let (from, until) = if self.is_replay {
                    (&Progress::Unread, &entry.progress)
                } else {
                    (&entry.progress, &Progress::Done)
                };
                let opening = Opening { store: &self.store, object, plan: &self.plan, origin, from, until };
                self.current.insert(match self.plan.format.is_parquet() {
                    true => Box::new(RowGroups::open(opening)?),
                    false => Box::new(Chunks::open(opening)?),
                })
            }
        };
        let mut sequence = self.source.sequence.lock().reserve();
        let Slice { split, bytes, progress, is_last } = cutter.next(&mut sequence)?;
        if !self.is_replay {
            self.catalog.advance(*id, entry, progress);
        }
        if is_last {
            self.recent.extend(self.next_survey.map(|_| (*id, Instant::now())));
            self.current = None;
            self.queue.pop_front();
            self.look_again();
        }
        Ok(Polled { split, bytes, ..Polled::default() })
    }

    /// Looks for new objects when it is time to.
    fn watch(&mut self) -> Result<Reach, Fault> {
        let Some((due, interval)) = self.next_survey.zip(self.source.poll_interval) else { return Ok(Reach::Ended) };
        std::thread::sleep(due.saturating_duration_since(Instant::now()).min(GLANCE));
        let began = Instant::now();
        if began < due {
            return Ok(Reach::Behind);
        }
        self.queue = self.catalog.survey(&self.store, self.store.list()?, true)?;
        // A long listing takes no more than a tenth of the time.
        self.next_survey = Some(began + interval.max(began.elapsed().min(Duration::from_secs(1)) * 10));
        Ok(if self.queue.is_empty() && !self.catalog.is_postponing() { Reach::CaughtUp } else { Reach::Behind })
    }

    fn holding(&mut self) -> Vec<u64> {
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_MAX));
        self.recent.retain(|(_, finished)| finished.elapsed() < self.idle_timeout);
        // One object that has delivered no rows holds the watermark as firmly as all of them, and those come last.
        let unfinished = self.queue.front().into_iter().chain(self.queue.back()).map(|task| task.id);
        unfinished.chain(self.recent.iter().map(|(id, _)| *id)).collect()
    }
}

impl Intake for Reading {
    fn poll(&mut self) -> Result<Polled, Fault> {
        let reach = if self.queue.is_empty() { self.watch()? } else { Reach::Behind };
        let polled = self.read_on()?;
        Ok(Polled { positions: self.catalog.take_changes(), holding: self.holding(), reach, ..polled })
    }

    fn look_again(&mut self) {
        self.next_survey = self.next_survey.map(|_| Instant::now());
    }
}
