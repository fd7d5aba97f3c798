//! Starts, watches and stops a topology's executor.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tine_runtime::{Backlog, Cut, Executor, Failure, Goal, Next, Settings, Spout, Stop, Waker};
use tine_state::{Snapshot, StateId, Txid};

use super::observer::{Live, Watched};
use super::queue::Queue;
use super::subscription::{change_columns, change_rows, subscribed, watchable};
use super::{Status, Topology};
use crate::catalog::{Catalog, Entry};
use crate::change_log::LogWriter;
use crate::wiring::{Purpose, Step, Wiring};
use crate::{Error, Event, Options, Result, sources};

/// How often a wait looks up to report progress and to notice an interrupt.
const GLANCE: Duration = Duration::from_millis(50);

/// Whoever starts or stops the executor holds this.
#[derive(Default)]
pub(super) struct Dataflow {
    /// Connectors are opened only once this is set, so that writes come first, and need no input to be there.
    is_reading: bool,
    /// The views that scripts have subscribed to.
    printed: Vec<String>,
}

/// What anyone may see of the executor, without waiting for a start or a stop.
#[derive(Default)]
pub(super) enum Current {
    #[default]
    Stopped,
    Running(Arc<Running>),
    CannotStart(String),
}

pub(crate) struct Running {
    pub executor: Executor,
    pub queue: Arc<Queue>,
    /// The relations that take rows from the queue.
    pub tables: HashSet<String>,
    pub steps: Vec<Step>,
    pub started_us: i64,
}

impl Dataflow {
    pub fn running(&mut self, topology: &Topology) -> Result<Arc<Running>> {
        if let Some(running) = topology.running() {
            return running.executor.failure().map_or(Ok(running), |failure| Err(failure.into()));
        }
        if topology.status() == Status::Killed {
            let error = tine_planner::Error::new(format!("topology \"{}\" was killed", topology.name));
            return Err(error.hint("submit its script again, or activate it").into());
        }
        let started = self.start(topology).map(Arc::new);
        *topology.current.write() = match &started {
            Ok(running) => Current::Running(running.clone()),
            Err(error) => Current::CannotStart(error.to_string()),
        };
        started.inspect_err(|error| (topology.options().listener)(Event::Stopped { topology: &topology.name, error }))
    }

    fn start(&mut self, topology: &Topology) -> Result<Running> {
        let ((published, snapshot), options) = (topology.view(), topology.options());
        let (catalog, queue, mut tables) = (&published.catalog, Arc::<Queue>::default(), HashSet::new());
        let watched = self.watched(catalog, &snapshot)?;
        let open = &mut |entry: &Entry, wanted: &[bool]| -> Result<(Box<dyn Spout>, Option<StateId>)> {
            match entry.connector()?.filter(|source| !source.is_pushed()).zip(entry.positions) {
                None => {
                    tables.insert(entry.name().to_string());
                    Ok((Box::new(queue.spout(entry.name())), entry.positions))
                }
                Some(_) if !self.is_reading => Ok((Box::new(Unopened), None)),
                Some((source, state)) => {
                    let spout = source.open(wanted, sources::read_positions(&snapshot, state)?);
                    Ok((spout.map_err(|cause| Error::Source { name: entry.name().into(), cause })?, Some(state)))
                }
            }
        };
        let mut wiring = Wiring::new(catalog, &options, Purpose::Live, open);
        wiring.relations(&watched.iter().map(|watched| watched.entry.name()).collect::<Vec<_>>())?;
        for Watched { entry, changes, .. } in &watched {
            let changes = changes.clone();
            wiring.watch(entry.name(), move |txid, batch| changes.lock().entry(txid).or_default().push(batch))?;
        }
        let (nodes, steps) = (wiring.topology, wiring.steps);
        let follows_time = catalog
            .entries()
            .filter_map(|entry| entry.definition.relation())
            .any(|relation| relation.plan.nodes.iter().any(|node| node.mark.is_some()));
        let settings = Settings { starts_with_txid: follows_time, announces_end: follows_time, ..options.settings() };
        let (name, commits, listener) = (topology.name.clone(), topology.commits.clone(), options.listener.clone());
        let observer = Box::new(Live { name, watched, queue: queue.clone(), commits, listener });
        let executor = Executor::start(nodes, topology.ledger.clone(), observer, settings)?;
        Ok(Running { executor, queue, tables, steps, started_us: (options.clock)() })
    }

    fn watched(&self, catalog: &Catalog, snapshot: &Snapshot) -> Result<Vec<Watched>> {
        let logged: HashSet<u64> = subscribed(catalog, snapshot).map(|entry| entry.id).collect();
        let mut watched = Vec::new();
        for entry in catalog.entries().filter(|entry| entry.definition.relation().is_some()) {
            let log = logged.contains(&entry.id).then(|| LogWriter::open(snapshot, entry.log())).transpose()?;
            let tells_listener = self.printed.iter().any(|view| view == entry.name());
            if log.is_some() || tells_listener {
                watched.push(Watched { entry: entry.clone(), changes: Arc::default(), log, tells_listener });
            }
        }
        Ok(watched)
    }

    fn stop(&mut self, topology: &Topology) -> Result<()> {
        let running = topology.running();
        let stopped = running.as_ref().map_or(Ok(()), |running| running.executor.stop());
        running.inspect(|running| running.queue.close(None));
        *topology.current.write() = Current::Stopped;
        Ok(stopped?)
    }

    pub fn stop_reading(&mut self, topology: &Topology) -> Result<()> {
        self.is_reading = false;
        self.stop(topology)
    }
}

impl Topology {
    pub(super) fn running(&self) -> Option<Arc<Running>> {
        if let Current::Running(running) = &*self.current.read() { Some(running.clone()) } else { None }
    }

    /// Does `work` with the executor stopped, and starts it again if it was reading. The caller must be alone.
    pub(super) fn rewire<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut dataflow = self.dataflow.lock();
        // An earlier failure has been reported, and the work may be what mends it.
        let had_failed = self.failure().is_some();
        dataflow.stop(self).or_else(|failure| if had_failed { Ok(()) } else { Err(failure) })?;
        let done = work();
        let restarted = dataflow.is_reading.then(|| dataflow.running(self)).transpose();
        done.and_then(|done| restarted.map(|_| done))
    }

    /// Starts reading the sources, from where the last commit left them.
    pub fn start(&self) -> Result<()> {
        self.reading().map(drop)
    }

    fn reading(&self) -> Result<Arc<Running>> {
        let _alone = self.alone();
        let mut dataflow = self.dataflow.lock();
        if !dataflow.is_reading && self.status() == Status::Active {
            dataflow.stop(self)?;
            dataflow.is_reading = true;
        }
        let running = dataflow.running(self).inspect_err(|_| dataflow.is_reading = false)?;
        running.executor.look_again();
        Ok(running)
    }

    /// Commits what has been read and written, and stops.
    pub fn stop(&self) -> Result<()> {
        let _alone = self.alone();
        self.dataflow.lock().stop_reading(self)
    }

    /// Why the topology stopped by itself or could not start, if so.
    pub fn failure(&self) -> Option<Error> {
        match &*self.current.read() {
            Current::Stopped => None,
            Current::Running(running) => running.executor.failure().map(Error::from),
            Current::CannotStart(why) => Some(Error::Other(why.clone().into())),
        }
    }

    /// Waits until the input that is available now is committed.
    pub fn flush(&self) -> Result<()> {
        self.reach(Goal::CaughtUp, &Stop::NEVER)
    }

    /// Waits for at most `patience` until every finite source has ended, and says if they have.
    pub fn settle(&self, patience: Duration) -> Result<bool> {
        Ok(self.reading()?.executor.wait(Goal::InputEnded, patience)?.is_none())
    }

    /// Waits until every finite source has ended; or with `for_ever`, until the interrupt.
    pub(crate) fn await_input(&self, for_ever: bool) -> Result<()> {
        self.reach(if for_ever { Goal::Committed(Txid::MAX) } else { Goal::InputEnded }, &Stop::NEVER)
    }

    /// Another client may rewire the topology meanwhile, and then the wait goes on with the new executor.
    pub(crate) fn reach(&self, goal: Goal, stop: &Stop) -> Result<()> {
        loop {
            let running = self.reading()?;
            wait(&running.executor, goal, &self.options(), stop)?;
            if !running.executor.has_stopped() || !self.dataflow.lock().is_reading {
                return Ok(());
            }
        }
    }

    /// Sends the listener the view's rows, and from then on each txid's changes. The topology waits for the listener.
    pub fn subscribe(&self, view: &str) -> Result<()> {
        let _alone = self.alone();
        let entry = watchable(&self.view().0.catalog, view)?.clone();
        self.dataflow.lock().printed.push(view.into());
        self.rewire(|| {
            let (snapshot, mut batches) = (self.ledger.snapshot(), Vec::new());
            super::query::stored_rows(&entry, &snapshot, &mut |batch| {
                batches.push(batch);
                Ok(())
            })?;
            let rows = change_rows(change_columns(entry.definition.columns()), snapshot.txid(), batches)?;
            (self.options().listener)(Event::Changes { view, rows: &rows, is_snapshot: true });
            Ok(())
        })
    }
}

pub(super) fn wait(executor: &Executor, mut goal: Goal, options: &Options, stop: &Stop) -> Result<()> {
    let outcome = loop {
        match executor.wait(goal, GLANCE) {
            Ok(Some(_)) if options.interrupt.load(Relaxed) => break Err(Error::Interrupted),
            Ok(Some(_)) if let Err(stopped) = stop.check() => break Err(stopped.into()),
            Ok(Some(narrower)) => goal = narrower,
            ended => break ended.map(drop).map_err(Error::from),
        }
        (options.listener)(Event::Progress(Some(executor.progress())));
    };
    (options.listener)(Event::Progress(None));
    outcome
}

/// Stands in for a connector that is not being read. It gives nothing, and holds its watermark.
struct Unopened;

impl Spout for Unopened {
    fn next_split(&mut self, _: &Waker) -> Result<Next, Failure> {
        Ok(Next::Dry(None))
    }

    fn cut(&mut self, _: Txid) -> Result<Cut, Failure> {
        Ok(Cut { holding: vec![u64::MAX], ..Cut::default() })
    }

    fn ack(&mut self, _: Txid) {}

    fn is_finite(&self) -> bool {
        false
    }

    fn backlog(&self) -> Backlog {
        Backlog::NONE
    }
}
