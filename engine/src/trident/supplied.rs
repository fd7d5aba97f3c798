//! The spouts, operations and outside states that a program has given one topology. The catalog has only their names.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::RwLock;
use tine_connectors::{Fault, Gathering, Outlet, Publisher, SUPPLIED, Sink, Source};
use tine_planner::Body;
use tine_state::Txid;

use super::operations::Code;
use super::spout::{SharedSpout, SpoutInlet};
use crate::catalog::Entry;

/// No store has been sent a txid after this one, so a later one in a store is someone else's.
pub(super) type Reached = Arc<AtomicU64>;
pub(super) type Connect = Arc<dyn Fn(Reached) -> Box<dyn Publisher> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Supplies {
    pub spouts: HashMap<String, SharedSpout>,
    pub stores: HashMap<String, Connect>,
    pub code: Vec<Code>,
}

#[derive(Default)]
pub(crate) struct Supplied(RwLock<(Supplies, Reached)>);

struct StoreOutlet(Connect, Reached);

impl Outlet for StoreOutlet {
    fn connect(&self, _: &str) -> Result<Box<dyn Publisher>, Fault> {
        Ok((self.0)(self.1.clone()))
    }

    /// One txid at a time, so that a store which fails now and then still gets on.
    fn gathering(&self) -> Option<Gathering> {
        Some(Gathering { bytes: 1, patience: Duration::ZERO })
    }
}

fn is_supplied(options: &tine_planner::Options) -> bool {
    options.get("connector").is_some_and(|name| name == SUPPLIED)
}

impl Supplied {
    pub(super) fn replace(&self, supplies: Supplies, committed: Txid) {
        *self.0.write() = (supplies, Arc::new(committed.into()));
    }

    /// Whether it uses other code by the same name.
    pub(super) fn clashes_with(&self, code: &Code) -> bool {
        self.0.read().0.code.iter().any(|own| own.name == code.name && !own.is(code))
    }

    pub fn source(&self, entry: &Entry, source: Source) -> Source {
        let feed = entry.definition.feed();
        match feed.filter(|feed| is_supplied(&feed.options)).zip(self.0.read().0.spouts.get(entry.name())) {
            Some((feed, spout)) => {
                let inlet = SpoutInlet::new(spout.clone(), &feed.columns, source.is_finite());
                source.supplied_by(move |start| inlet.connect(start))
            }
            None => source,
        }
    }

    pub fn sink(&self, entry: &Entry, sink: Sink) -> Sink {
        let (supplies, reached) = &*self.0.read();
        match (&entry.definition.body, supplies.stores.get(entry.name())) {
            (Body::Sink { options, .. }, Some(connect)) if is_supplied(options) => {
                sink.supplied_by(Arc::new(StoreOutlet(connect.clone(), reached.clone())))
            }
            _ => sink,
        }
    }
}
