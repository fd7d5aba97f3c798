//! Starts, watches and stops a topology's executor.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use tine_runtime::{Backlog, Cut, Executor, Failure, Goal, Next, Settings, Spout, Stop, Waker};
use tine_state::{StateId, Txid};

use super::observer::{Live, Watched};
use super::queue::Queue;
use super::sinks::{self, Sinks};
use super::subscription::{change_columns, change_rows, subscribed, watchable};
use super::{Status, Topology};
use crate::catalog::Entry;
use crate::crew::Recipe;
use crate::wiring::{Purpose, Step, Wiring};
use crate::{Error, Event, Options, Result, sources};

/// How often a wait looks up to report progress and to notice an interrupt.
pub(super) const GLANCE: Duration = Duration::from_millis(50);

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
    /// Before the executor, so that a full log has let go of its commits by the time that it is dropped.
    pub sinks: Sinks,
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
        topology.commits.send_replace(());
        started.inspect_err(|error| (topology.options().listener)(Event::Stopped { topology: &topology.name, error }))
    }

    fn start(&mut self, topology: &Topology) -> Result<Running> {
        let ((published, snapshot), options) = (topology.view(), topology.options());
        let (catalog, queue, mut tables) = (&published.catalog, Arc::<Queue>::default(), HashSet::new());
        let printed =
            self.printed.iter().collect::<HashSet<_>>().into_iter().filter_map(|view| watchable(catalog, view).ok());
        let watched: Vec<_> = printed.map(|entry| Watched { entry: entry.clone(), changes: Arc::default() }).collect();
        let (logged, outboxes) = (
            subscribed(catalog, &snapshot).map(|entry| &**entry).collect::<Vec<_>>(),
            sinks::open(catalog, &snapshot, &topology.supplied)?,
        );
        let open = &mut |entry: &Entry, wanted: &[bool]| -> Result<(Box<dyn Spout>, Option<StateId>)> {
            match entry.connector()?.filter(|source| !source.is_pushed()).zip(entry.positions) {
                None => {
                    tables.insert(entry.name().to_string());
                    Ok((Box::new(queue.spout(entry.name())), entry.positions))
                }
                Some(_) if !self.is_reading => Ok((Box::new(Unopened), None)),
                Some((source, _)) if source.needs_state() && !topology.is_durable => {
                    let error = format!(
                        "source \"{}\" uses up what it reads, and this run would keep none of it",
                        entry.name()
                    );
                    Err(tine_planner::Error::new(error).hint("give it a folder with --state").into())
                }
                Some((source, state)) => {
                    let source = topology.supplied.source(entry, source).known_as(&entry.identity, options.warn());
                    let spout = source.open(wanted, sources::read_positions(&snapshot, state)?);
                    Ok((spout.map_err(|cause| entry.source_error(cause))?, Some(state)))
                }
            }
        };
        let mut wiring = Wiring::new(catalog, &options, Purpose::Live, open);
        wiring.outboxes = outboxes.iter().map(|(outbox, _)| outbox.clone()).collect();
        let (heard, changes): (Vec<_>, Vec<_>) = watched.iter().map(|it| (&*it.entry, it.changes.clone())).unzip();
        wiring.live(&heard, &logged, move |place, txid, batch| {
            changes[place].lock().entry(txid).or_default().push(batch)
        })?;
        let recipe = options.crew.as_ref().map(|_| Recipe::encode(&snapshot, &heard, &logged, &options)).transpose()?;
        let (nodes, steps, heeded) = (wiring.topology, wiring.steps, wiring.outboxes);
        let follows_time = catalog
            .entries()
            .filter_map(|entry| entry.definition.relation())
            .any(|relation| relation.plan.nodes.iter().any(|node| node.mark.is_some()));
        let settings = Settings { starts_with_txid: follows_time, announces_end: follows_time, ..options.settings() };
        let (name, commits, listener) = (topology.name.clone(), topology.commits.clone(), options.listener.clone());
        let observer = Box::new(Live { name, watched, queue: queue.clone(), outboxes: heeded, commits, listener });
        let crew = options.crew.as_ref().zip(recipe.as_deref());
        let executor = Executor::start_with(crew, nodes, topology.ledger.clone(), observer, settings)?;
        let sinks = Sinks::start(outboxes, &executor, &topology.ledger, &options)?;
        Ok(Running { sinks, executor, queue, tables, steps, started_us: (options.clock)() })
    }

    fn stop(&mut self, topology: &Topology) -> Result<()> {
        let stopped = topology.running().map_or(Ok(()), |running| {
            running.sinks.release_commits();
            let stopped = running.executor.stop();
            running.queue.close(None);
            let closed = running.sinks.close(topology);
            // A sink may fail on the last of its changes.
            stopped.map_err(Error::from).and(closed)
        });
        *topology.current.write() = Current::Stopped;
        stopped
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

    /// Commits what has been read and written, and stops. Subscribers' iterators and streams then end.
    pub fn stop(&self) -> Result<()> {
        let stopped = self.pause();
        self.stops.fetch_add(1, SeqCst);
        self.commits.send_replace(());
        stopped
    }

    pub(super) fn pause(&self) -> Result<()> {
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
            running.sinks.flush(self.txid(), &self.options(), stop)?;
            running.executor.failure().map_or(Ok(()), Err)?;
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
