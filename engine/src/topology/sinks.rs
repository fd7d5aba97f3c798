//! Starts and stops the threads that publish a running topology's sinks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tine_connectors::{Fault, Retry, Sink};
use tine_runtime::{Executor, Failure, Stop};
use tine_state::{Ledger, Snapshot, Txid};

use super::Topology;
use super::dataflow::GLANCE;
use crate::catalog::Catalog;
use crate::publishing::{Courier, Outbox};
use crate::trident::Supplied;
use crate::{Error, Options, Result, rows, sources};

pub(crate) struct Sinks {
    pub outboxes: Vec<Arc<Outbox>>,
    /// A sink can fail after the executor has stopped, and then only this knows.
    failure: Arc<Mutex<Option<String>>>,
    /// The threads hold it weakly, so this is what keeps it theirs.
    ledger: Arc<Ledger>,
}

pub(super) fn open(catalog: &Catalog, snapshot: &Snapshot, supplied: &Supplied) -> Result<Vec<(Arc<Outbox>, Sink)>> {
    let mut sinks = Vec::new();
    for entry in catalog.entries() {
        if let Some((states, sink)) = entry.outbox.zip(sources::sink(&entry.definition)?) {
            sinks.push((Arc::new(Outbox::open(entry.clone(), states, snapshot)?), supplied.sink(entry, sink)));
        }
    }
    Ok(sinks)
}

impl Sinks {
    pub fn start(
        opened: Vec<(Arc<Outbox>, Sink)>,
        executor: &Executor,
        ledger: &Ledger,
        options: &Options,
    ) -> Result<Self> {
        let mut sinks = Self { outboxes: Vec::new(), failure: Arc::default(), ledger: Arc::new(ledger.clone()) };
        for (outbox, sink) in opened {
            sinks.outboxes.push(outbox.clone());
            let (name, schema) =
                (format!("sink {}", outbox.entry.name()), rows::schema(outbox.entry.definition.columns()));
            let (alarm, failure, retry) =
                (executor.alarm(name.clone()), sinks.failure.clone(), Retry::new(name.clone(), options.warn()));
            let fail = move |fault: Fault| {
                failure.lock().get_or_insert(format!("{name}: {fault}"));
                alarm(fault.into());
            };
            let courier = Courier { outbox, sink, schema, ledger: Arc::downgrade(&sinks.ledger), retry };
            std::thread::Builder::new()
                .name("tine-sink".into())
                .spawn(move || courier.run(fail))
                .map_err(Failure::from)?;
        }
        Ok(sinks)
    }

    /// Waits, through any outage, until each sink has published `txid`.
    pub fn flush(&self, txid: Txid, options: &Options, stop: &Stop) -> Result<()> {
        for outbox in &self.outboxes {
            while !outbox.flush(txid, GLANCE, stop)? {
                if options.interrupt.load(Relaxed) {
                    return Err(Error::Interrupted);
                }
            }
        }
        Ok(())
    }

    /// Refuses a write that would wait for an outage to end.
    pub fn check_room(&self) -> Result<()> {
        let stuck = self.outboxes.iter().filter(|outbox| outbox.is_full()).find_map(|it| Some((it, it.health().1?)));
        stuck.map_or(Ok(()), |(outbox, trouble)| {
            Err(Error::Other(
                format!("the log of sink {} is full, because of an outage: {trouble}", outbox.entry.name()).into(),
            ))
        })
    }

    /// Lets one more txid into each log, full or not.
    pub fn overfill(&self) {
        self.outboxes.iter().for_each(|outbox| outbox.overfill());
    }

    pub fn release_commits(&self) {
        self.outboxes.iter().for_each(|outbox| outbox.release_commits());
    }

    /// With the executor stopped, publishes what can be, and records that it was.
    pub fn close(&self, topology: &Topology) -> Result<()> {
        self.outboxes.iter().for_each(|outbox| outbox.close());
        let (ledger, snapshot) = (&topology.ledger, topology.ledger.snapshot());
        let record = |outbox: &Outbox, txid| {
            let mut states = outbox.states.map(|state| ledger.begin(state, txid));
            outbox.record(&mut states);
            states.into_iter().try_for_each(|state| ledger.prepare(state))
        };
        if self.outboxes.iter().any(|outbox| outbox.is_ahead_of(&snapshot)) {
            topology
                .commit_aside(|txid| Ok(self.outboxes.iter().try_for_each(|outbox| record(outbox, txid))?), |_| true)?;
        }
        self.failure.lock().take().map_or(Ok(()), |failure| Err(Error::Other(failure.into())))
    }
}

impl Drop for Sinks {
    fn drop(&mut self) {
        self.outboxes.iter().for_each(|outbox| outbox.abandon());
    }
}
