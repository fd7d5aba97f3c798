//! Ad hoc queries.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;
use tine_planner::plan::Order;
use tine_planner::{Body, Column, Definition, Kind, Query, Relation};
use tine_runtime::{Idle, Positions, Reject, Spout, Stop};
use tine_state::{Snapshot, Store, Workspace};

use super::Topology;
use super::change::fill;
use crate::bolts::read::Scan;
use crate::call::{Emit, Function};
use crate::catalog::{Catalog, Entry};
use crate::presenter::Presenter;
use crate::wiring::Purpose;
use crate::{Outcome, Result, Rows};

pub(super) fn stored_rows(entry: &Entry, snapshot: &Snapshot, emit: Emit) -> Result<()> {
    Ok(Scan::whole(entry).map_or(Ok(()), |scan| scan.read(snapshot, 0..=u64::MAX, emit))?)
}

/// A query, ready to run on the snapshots of one catalog.
pub(crate) struct Compiled {
    pub columns: Arc<[Column]>,
    order: Vec<Order>,
    pub relations: Vec<String>,
    way: Way,
}

enum Way {
    Snapshot(Box<Function>),
    /// It reads a source, whose rows are not kept.
    Afresh(Query),
}

impl Compiled {
    pub fn new(topology: &Topology, catalog: &Catalog, query: Query) -> Result<Self> {
        let reads_source = query.plan.relations().any(|name| catalog.names.is_source(name));
        Ok(Self {
            columns: query.columns.clone().into(),
            order: query.order.clone(),
            relations: query.plan.relations().map(Into::into).collect(),
            way: match reads_source {
                true => Way::Afresh(query),
                false => Way::Snapshot(Box::new(Function::new(topology, catalog, "the query", &[], &query)?)),
            },
        })
    }

    pub fn function(&self) -> Option<&Function> {
        if let Way::Snapshot(function) = &self.way { Some(function) } else { None }
    }

    pub fn reads_source(&self) -> bool {
        self.function().is_none()
    }

    /// Its rows at one txid, in no order. Gives the records of any source that it could not read.
    pub fn run(
        &self,
        topology: &Topology,
        catalog: &Catalog,
        snapshot: Arc<Snapshot>,
        arguments: &[ArrayRef],
        stop: &Stop,
        emit: Emit,
    ) -> Result<Vec<Reject>> {
        match &self.way {
            Way::Snapshot(function) => {
                function.run(snapshot, topology.clock_us(), arguments.into(), stop, emit).map(|()| Vec::new())
            }
            Way::Afresh(query) => topology.answer_afresh(catalog, snapshot, query.clone(), stop, emit),
        }
    }

    /// Like [`run`](Self::run), but in order, and in pieces if they are too many for memory.
    pub fn show(
        &self,
        topology: &Topology,
        catalog: &Catalog,
        snapshot: Arc<Snapshot>,
        arguments: &[ArrayRef],
        stop: &Stop,
        show: &mut dyn FnMut(Outcome),
    ) -> Result<Vec<Reject>> {
        let (columns, is_stored) = (self.columns.clone(), !self.relations.is_empty());
        let mut presenter = Presenter::new(columns, &self.order, is_stored, topology.workspace(), show);
        let rejects = self.run(topology, catalog, snapshot, arguments, stop, &mut |batch| presenter.push(batch))?;
        Ok(presenter.finish().map(|()| rejects)?)
    }

    /// All of a result that is known to be small.
    pub fn gather(
        &self,
        topology: &Topology,
        catalog: &Catalog,
        snapshot: Arc<Snapshot>,
        arguments: &[ArrayRef],
        stop: &Stop,
    ) -> Result<Rows> {
        let mut pieces = Vec::new();
        self.show(topology, catalog, snapshot, arguments, stop, &mut |outcome| {
            if let Outcome::Rows(rows) | Outcome::MoreRows(rows) = outcome {
                pieces.push(rows);
            }
        })?;
        Ok(pieces.remove(0).followed_by(pieces)?)
    }
}

impl Topology {
    pub(crate) fn workspace(&self) -> Workspace {
        self.ledger.workspace(self.options.read().bolt_bytes_max())
    }

    /// Reads the query's sources from their starts, into a view that lasts as long as this call.
    fn answer_afresh(
        &self,
        catalog: &Catalog,
        snapshot: Arc<Snapshot>,
        query: Query,
        stop: &Stop,
        emit: Emit,
    ) -> Result<Vec<Reject>> {
        let options = self.options();
        let definition = Definition {
            name: "select#".into(),
            kind: Kind::MaterializedView,
            text: String::new(),
            reads: Vec::new(),
            body: Body::Relation(Relation::from(query)),
        };
        let open = &mut |source: &Entry, wanted: &[bool]| read_afresh(catalog, source, wanted);
        let (catalog, entry) = catalog.without_source_rows().with_temporary(definition);
        let store = Store::scratch();
        store.limit_resident_bytes(options.memory_bytes / 8);
        let ledger = store.ledger(&self.name);
        let purpose = Purpose::Backfill { first_new: entry.id, without_history: &HashSet::new(), snapshot };
        let rejects = fill(&catalog, purpose, open, &ledger, &options, stop)?;
        stored_rows(&entry, &ledger.snapshot(), emit).map(|()| rejects)
    }

    /// Shows what the view that a script's SELECT made holds.
    pub(crate) fn kept_answer(&self, name: &str, show: &mut dyn FnMut(Outcome)) -> Result<()> {
        let (published, snapshot) = self.view();
        let (entry, relation) = published.catalog.relation(name)?;
        let shown = relation.columns.iter().take_while(|column| !column.name.is_empty()).count();
        let mut presenter =
            Presenter::new(relation.columns[..shown].into(), &relation.traits.order, true, self.workspace(), show);
        stored_rows(entry, &snapshot, &mut |batch| presenter.push(batch))?;
        Ok(presenter.finish()?)
    }
}

fn read_afresh(
    catalog: &Catalog,
    entry: &Entry,
    wanted: &[bool],
) -> Result<(Box<dyn Spout>, Option<tine_state::StateId>)> {
    let Some(source) = entry.connector()? else { return Ok((Box::new(Idle), None)) };
    if !source.is_finite() {
        let error = tine_planner::Error::new(format!(
            "source \"{}\" never ends, so a query over it has no answer",
            entry.name()
        ));
        return Err(error.about(entry.name()).hint("query a materialized view of it").into());
    }
    if source.is_pipe() && catalog.entries().any(|reader| reader.definition.takes_rows_of(entry.name())) {
        let error = tine_planner::Error::new(format!(
            "source \"{}\" can be read only once, and its rows go to a view or another query",
            entry.name()
        ));
        return Err(error.about(entry.name()).hint("define it with CREATE TABLE, which keeps its rows").into());
    }
    let spout = source.open(wanted, Positions::new()).map_err(|cause| entry.source_error(cause))?;
    Ok((spout, None))
}
