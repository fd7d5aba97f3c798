//! A topology: its catalog, its state, and the dataflow that keeps the one true to the other.

mod change;
mod dataflow;
mod edit;
mod ingest;
mod inspect;
mod lifecycle;
mod observer;
mod query;
mod queue;
mod records;
mod report;
mod sinks;
mod subscription;
mod writes;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Mutex, RwLock};
use tine_planner::{Body, Kind};
use tine_runtime::Stop;
use tine_state::{Ledger, Snapshot};
use tokio::sync::watch;

use crate::call::{Function, quickly};
use crate::catalog::Catalog;
use crate::{Arguments, Options, Result, Rows};
use dataflow::{Current, Dataflow};
pub(crate) use edit::Holding;
pub use ingest::Ingested;
pub(crate) use inspect::explain_catalog;
use lifecycle::Lifecycle;
pub use lifecycle::Status;
pub(crate) use query::Compiled;
pub use queue::Receipt;
pub(crate) use queue::{Part, Request};
pub(crate) use records::Record;
pub use report::{Component, Described, Report};
pub(crate) use subscription::{LOG_BYTES_MAX, Step, change_columns, watchable};
pub use subscription::{Subscription, Update};
pub(crate) use writes::Writer;

/// All of a topology's views commit together. It can be used from many threads.
pub struct Topology {
    name: String,
    ledger: Ledger,
    is_durable: bool,
    options: RwLock<Options>,
    /// Held for writing across the commit of a new catalog, so that a reader's snapshot matches its catalog.
    published: RwLock<Arc<Published>>,
    dataflow: Mutex<Dataflow>,
    /// Shared by writes that read nothing. Held alone by other writes, and by changes to the catalog.
    writing: RwLock<()>,
    current: RwLock<Current>,
    lifecycle: RwLock<Lifecycle>,
    claims: ingest::Claims,
    pub(crate) supplied: crate::trident::Supplied,
    interest: Mutex<subscription::Interest>,
    /// How often it has been asked to stop.
    stops: AtomicU64,
    /// Signals each commit, and each stop.
    commits: watch::Sender<()>,
}

/// A catalog, and its functions as they get compiled.
pub(crate) struct Published {
    pub catalog: Catalog,
    functions: RwLock<HashMap<String, Arc<Function>>>,
    decoders: ingest::Decoders,
}

impl From<Catalog> for Published {
    fn from(catalog: Catalog) -> Self {
        Self { catalog, functions: RwLock::default(), decoders: Mutex::default() }
    }
}

impl Topology {
    pub(crate) fn open(name: &str, ledger: Ledger, is_durable: bool, mut options: Options) -> Result<Self> {
        let lifecycle = Lifecycle::load(&ledger.snapshot())?;
        options.workers = lifecycle.workers.filter(|_| options.crew.is_none()).unwrap_or(options.workers);
        let published = RwLock::new(Arc::new(Catalog::load(&ledger.snapshot(), &options)?.into()));
        Ok(Self {
            name: name.into(),
            ledger,
            is_durable,
            options: RwLock::new(options),
            published,
            dataflow: Mutex::default(),
            writing: RwLock::default(),
            current: RwLock::default(),
            lifecycle: RwLock::new(lifecycle),
            claims: Default::default(),
            supplied: Default::default(),
            interest: Mutex::default(),
            stops: AtomicU64::new(0),
            commits: watch::Sender::new(()),
        })
    }

    /// Its name in the engine.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The last committed txid.
    pub fn txid(&self) -> u64 {
        self.ledger.snapshot().txid()
    }

    pub(crate) fn options(&self) -> Options {
        self.options.read().clone()
    }

    /// The catalog, and the state of its relations at one txid.
    pub(crate) fn view(&self) -> (Arc<Published>, Arc<Snapshot>) {
        let published = self.published.read();
        (published.clone(), self.ledger.snapshot())
    }

    pub(crate) fn has(&self, kind: Kind, name: &str) -> bool {
        self.published.read().catalog.names.get(kind, name).is_some()
    }

    pub(crate) fn names(&self, kind: Kind) -> Vec<String> {
        self.published.read().catalog.names.names(kind).map(Into::into).collect()
    }

    pub(crate) fn clock_us(&self) -> i64 {
        (self.options.read().clock)()
    }

    /// Calls a DRPC function on the last committed txid. It never waits for the stream.
    pub fn call(&self, name: &str, arguments: Arguments) -> Result<Rows> {
        self.call_until(name, arguments, &Stop::NEVER)
    }

    /// Like [`call`](Self::call), but it can be cancelled, or given a time limit.
    pub fn call_until(&self, name: &str, arguments: Arguments, stop: &Stop) -> Result<Rows> {
        let (published, snapshot) = self.view();
        self.function(&published, name)?.call(snapshot, self.clock_us(), arguments, stop)
    }

    /// Like [`call`](Self::call), but it gives up, with `None`, rather than take more than about a millisecond.
    pub fn call_quickly(&self, name: &str, arguments: Arguments) -> Option<Result<Rows>> {
        let (published, snapshot) = self.view();
        let function = published.functions.read().get(name)?.clone();
        quickly(&function, |stop| Some(function.call(snapshot, self.clock_us(), arguments, stop)))
    }

    pub(crate) fn function(&self, published: &Published, name: &str) -> Result<Arc<Function>> {
        if let Some(compiled) = published.functions.read().get(name) {
            return Ok(compiled.clone());
        }
        let Body::Drpc { parameters, query } = &published.catalog.find(Kind::Drpc, name)?.definition.body else {
            unreachable!("only DRPC functions have such names");
        };
        let function = Arc::new(Function::new(self, &published.catalog, name, parameters, query)?);
        published.functions.write().insert(name.into(), function.clone());
        Ok(function)
    }

    pub(crate) fn set(&self, name: &str, value: &str) -> Result<()> {
        let _alone = self.alone();
        let before = self.options().list();
        self.options.write().set(name, value)?;
        if self.options().list() == before { Ok(()) } else { self.rewire(|| Ok(())) }
    }
}
