//! A topology: its catalog, its state, and the dataflow that keeps the one true to the other.

mod change;
mod dataflow;
mod edit;
mod inspect;
mod query;
mod writes;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tine_planner::{Body, Kind};
use tine_state::{Ledger, Snapshot};

use crate::call::Function;
use crate::catalog::Catalog;
use crate::{Arguments, Options, Result, Rows};
pub(crate) use change::Done;
use dataflow::Dataflow;
pub(crate) use inspect::explain_catalog;

/// All of a topology's views commit together. It can be used from many threads.
pub struct Topology {
    name: String,
    ledger: Ledger,
    options: RwLock<Options>,
    /// Held for writing across the commit of a new catalog, so that a reader's snapshot matches its catalog.
    published: RwLock<Arc<Published>>,
    dataflow: Mutex<Dataflow>,
    /// Shared by writes that read nothing. Held alone by other writes, and by changes to the catalog.
    writing: RwLock<()>,
}

/// A catalog, and its functions as they get compiled.
pub(crate) struct Published {
    pub catalog: Catalog,
    functions: RwLock<HashMap<String, Arc<Function>>>,
}

impl From<Catalog> for Published {
    fn from(catalog: Catalog) -> Self {
        Self { catalog, functions: RwLock::default() }
    }
}

impl Topology {
    pub(crate) fn open(name: &str, ledger: Ledger, options: Options) -> Result<Self> {
        let published = RwLock::new(Arc::new(Catalog::load(&ledger.snapshot())?.into()));
        Ok(Self {
            name: name.into(),
            ledger,
            options: RwLock::new(options),
            published,
            dataflow: Mutex::default(),
            writing: RwLock::default(),
        })
    }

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

    pub(crate) fn has_function(&self, name: &str) -> bool {
        self.published.read().catalog.names.get(Kind::Drpc, name).is_some()
    }

    pub(crate) fn names(&self, kind: Kind) -> Vec<String> {
        self.published.read().catalog.names.names(kind).map(Into::into).collect()
    }

    /// Calls a DRPC function on the last committed txid. It never waits for the stream.
    pub fn call(&self, name: &str, arguments: Arguments) -> Result<Rows> {
        let (published, snapshot) = self.view();
        let compiled = published.functions.read().get(name).cloned();
        let function = compiled.map_or_else(|| self.compile(&published, name), Ok)?;
        let clock_us = (self.options.read().clock)();
        function.call(snapshot, clock_us, arguments)
    }

    fn compile(&self, published: &Published, name: &str) -> Result<Arc<Function>> {
        let Body::Drpc { parameters, query } = &published.catalog.find(Kind::Drpc, name)?.definition.body else {
            unreachable!("only DRPC functions have such names");
        };
        let function =
            Arc::new(Function::new(&self.ledger, &published.catalog, &self.options(), name, parameters, query)?);
        published.functions.write().insert(name.into(), function.clone());
        Ok(function)
    }

    pub(crate) fn set(&self, name: &str, value: &str) -> Result<()> {
        let _alone = self.writing.write();
        self.options.write().set(name, value)?;
        self.dataflow.lock().restart(self)
    }
}
