//! Starts, watches and stops a topology's executor.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use parking_lot::Mutex;
use tine_planner::Column;
use tine_planner::plan::Order;
use tine_runtime::{
    Backlog, Batch, Cut, Executor, Failure, Goal, Next, Observer, Reject, Settings, Spout, Transaction, Waker,
};
use tine_state::{Ledger, Snapshot, Txid};

use super::Topology;
use super::writes::Queue;
use crate::catalog::{Catalog, DONE, Entry};
use crate::wiring::{Purpose, Wiring};
use crate::{Error, Event, Listener, Options, Result, Rows, rejects, sources};

/// How often a wait looks up to report progress and to notice an interrupt.
pub(super) const GLANCE: Duration = Duration::from_millis(50);

/// Each watched view's changes, by txid, until that txid commits.
type Changes = Arc<Mutex<BTreeMap<(Txid, String), Vec<Batch>>>>;

#[derive(Default)]
pub(super) struct Dataflow {
    pub executor: Option<Arc<Executor>>,
    /// The way into each table that statements write.
    pub queues: HashMap<String, Arc<Queue>>,
    /// Connectors are opened only once this is set, so that writes come first, and need no input to be there.
    is_reading: bool,
    watched: Vec<String>,
}

impl Dataflow {
    pub fn running(&mut self, topology: &Topology) -> Result<Arc<Executor>> {
        if let Some(executor) = &self.executor {
            return executor.failure().map_or(Ok(executor.clone()), |failure| Err(failure.into()));
        }
        let ((published, snapshot), options) = (topology.view(), topology.options());
        let (catalog, changes) = (&published.catalog, Changes::default());
        self.queues.clear();
        self.watched.retain(|view| catalog.relation(view).is_ok());
        let watched = self.watched.clone();
        let open = &mut |entry: &Entry, wanted: &[bool]| self.open(entry, wanted, &snapshot);
        let mut wiring = Wiring::new(catalog, &options, Purpose::Live, open);
        wiring.relations(&watched.iter().map(String::as_str).collect::<Vec<_>>())?;
        for view in &watched {
            let (changes, name) = (changes.clone(), view.clone());
            wiring
                .watch(view, move |txid, batch| changes.lock().entry((txid, name.clone())).or_default().push(batch))?;
        }
        let nodes = wiring.topology;
        let follows_time = catalog
            .entries()
            .filter_map(|entry| entry.definition.relation())
            .any(|relation| relation.plan.nodes.iter().any(|node| node.mark.is_some()));
        let settings = Settings { starts_with_txid: follows_time, announces_end: follows_time, ..options.settings() };
        let observer =
            Live { name: topology.name.clone(), catalog: catalog.clone(), changes, listener: options.listener.clone() };
        Ok(self
            .executor
            .insert(Arc::new(Executor::start(nodes, topology.ledger.clone(), Box::new(observer), settings)?))
            .clone())
    }

    fn open(
        &mut self,
        entry: &Entry,
        wanted: &[bool],
        snapshot: &Snapshot,
    ) -> Result<(Box<dyn Spout>, Option<tine_state::StateId>)> {
        let name = entry.name();
        if !self.is_reading && entry.positions.is_some() {
            return Ok((Box::new(Unopened), None));
        }
        let Some((source, state)) = entry.connector()?.zip(entry.positions) else {
            return Ok((Box::new(self.queues.entry(name.into()).or_default().spout()), Some(DONE)));
        };
        let spout = source
            .open(wanted, sources::read_positions(snapshot, state)?)
            .map_err(|cause| Error::Source { name: name.into(), cause })?;
        Ok((spout, Some(state)))
    }

    pub fn stop(&mut self) -> Result<()> {
        Ok(self.executor.take().map_or(Ok(()), |executor| executor.stop())?)
    }

    /// Stops, and starts again if it was reading. Otherwise it starts when it is next needed.
    pub fn restart(&mut self, topology: &Topology) -> Result<()> {
        self.stop()?;
        if self.is_reading { self.running(topology).map(drop) } else { Ok(()) }
    }
}

impl Topology {
    /// Starts reading the sources, from where the last commit left them.
    pub fn start(&self) -> Result<()> {
        self.reading().map(drop)
    }

    fn reading(&self) -> Result<Arc<Executor>> {
        let _alone = self.writing.write();
        let mut dataflow = self.dataflow.lock();
        if !dataflow.is_reading {
            dataflow.stop()?;
            dataflow.is_reading = true;
        }
        let executor = dataflow.running(self).inspect_err(|_| dataflow.is_reading = false)?;
        executor.look_again();
        Ok(executor)
    }

    /// Commits what has been read, and stops.
    pub fn stop(&self) -> Result<()> {
        let mut dataflow = self.dataflow.lock();
        let stopped = dataflow.stop();
        dataflow.is_reading = false;
        stopped
    }

    /// Why the topology stopped by itself, if it has.
    pub fn failure(&self) -> Option<Error> {
        Some(self.dataflow.try_lock()?.executor.as_ref()?.failure()?.into())
    }

    /// Waits until the input that is available now is committed.
    pub fn flush(&self) -> Result<()> {
        wait(&*self.reading()?, Goal::CaughtUp, &self.options())
    }

    /// Waits for at most `patience` until every finite source has ended, and says if they have.
    pub fn settle(&self, patience: Duration) -> Result<bool> {
        Ok(self.reading()?.wait(Goal::InputEnded, patience)?.is_none())
    }

    /// Waits until every finite source has ended; or with `for_ever`, until the interrupt.
    pub(crate) fn await_input(&self, for_ever: bool) -> Result<()> {
        wait(&*self.reading()?, if for_ever { Goal::Committed(Txid::MAX) } else { Goal::InputEnded }, &self.options())
    }

    /// Sends the listener the view's rows, and from then on each txid's changes.
    pub fn subscribe(&self, view: &str) -> Result<()> {
        let _alone = self.writing.write();
        let mut dataflow = self.dataflow.lock();
        dataflow.stop()?;
        let (published, snapshot) = self.view();
        let (entry, relation) = published.catalog.relation(view)?;
        let mut batches = Vec::new();
        super::query::stored_rows(entry, relation, &snapshot, &mut |batch| {
            batches.push(batch);
            Ok(())
        })?;
        let rows = change_rows(&relation.columns, snapshot.txid(), batches)?;
        (self.options().listener)(Event::Changes { view, rows: &rows, is_snapshot: true });
        if dataflow.watched.iter().all(|known| known != view) {
            dataflow.watched.push(view.into());
        }
        dataflow.restart(self)
    }
}

pub(super) fn wait(executor: &Executor, mut goal: Goal, options: &Options) -> Result<()> {
    let outcome = loop {
        match executor.wait(goal, GLANCE) {
            Ok(Some(_)) if options.interrupt.load(Relaxed) => break Err(Error::Interrupted),
            Ok(Some(narrower)) => goal = narrower,
            ended => break ended.map(drop).map_err(Error::from),
        }
        (options.listener)(Event::Progress(Some(executor.progress())));
    };
    (options.listener)(Event::Progress(None));
    outcome
}

/// `txid`, `diff`, then the view's columns. Retractions come first.
fn change_rows(columns: &[Column], txid: Txid, batches: Vec<Batch>) -> Result<Rows> {
    let number = |name: &str| Column { name: name.into(), data_type: DataType::Int64 };
    let with_diff = |batch: Batch| {
        let (txid, diff) = (
            Int64Array::from_value(txid as i64, batch.len),
            Int64Array::from_iter_values((0..batch.len).map(|row| batch.weight(row))),
        );
        Batch::new([Arc::new(txid) as ArrayRef, Arc::new(diff)].into_iter().chain(batch.columns).collect(), batch.len)
    };
    let columns = [number("txid"), number("diff")].into_iter().chain(columns.iter().cloned()).collect();
    Ok(Rows::gather(columns, batches.into_iter().map(with_diff).collect(), &[Order::ascending(1)])?)
}

struct Live {
    name: String,
    catalog: Catalog,
    changes: Changes,
    listener: Listener,
}

impl Observer for Live {
    fn failed(&mut self, error: &tine_runtime::Error) {
        (self.listener)(Event::Stopped { topology: &self.name, error });
    }

    fn prepare(&mut self, transaction: &Transaction, rejected: &[Reject], ledger: &Ledger) -> Result<(), Failure> {
        rejects::prepare(rejected, transaction.txid, ledger)
    }

    fn committed(&mut self, transaction: &Transaction, rejected: Vec<Reject>) -> Result<(), Failure> {
        rejected.iter().for_each(|reject| (self.listener)(Event::Rejected(reject)));
        let due: Vec<_> = self.changes.lock().extract_if(.., |(txid, _), _| *txid <= transaction.txid).collect();
        for ((txid, view), batches) in due {
            let rows = change_rows(&self.catalog.relation(&view)?.1.columns, txid, batches)?;
            (self.listener)(Event::Changes { view: &view, rows: &rows, is_snapshot: false });
        }
        Ok(())
    }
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
        Backlog { read_bytes: 0, total_bytes: Some(0) }
    }
}
