//! Ad hoc queries.

use std::collections::HashSet;
use std::sync::Arc;

use tine_planner::{Body, Definition, Kind, Query, Relation};
use tine_runtime::{Positions, Reject, Spout};
use tine_state::{Snapshot, Store, Workspace};

use super::Topology;
use super::change::fill;
use crate::bolts::read::Scan;
use crate::call::{Emit, Function};
use crate::catalog::{Catalog, Entry};
use crate::presenter::Presenter;
use crate::wiring::{Idle, Purpose, column_types};
use crate::{Arguments, Error, Outcome, Result};

pub(super) fn stored_rows(entry: &Entry, relation: &Relation, snapshot: &Snapshot, emit: Emit) -> Result<()> {
    let Some(layout) = entry.layout.clone() else { return Ok(()) };
    Ok(Scan { layout, types: column_types(relation), wanted: column_types(relation) }.read(
        snapshot,
        0..=u64::MAX,
        emit,
    )?)
}

impl Topology {
    pub(super) fn workspace(&self) -> Workspace {
        self.ledger.workspace(self.options().settings().bolt_bytes_max)
    }

    /// Shows the query's rows, and gives the records of any source that it could not read.
    pub(crate) fn select(
        &self,
        catalog: &Catalog,
        snapshot: Arc<Snapshot>,
        query: Query,
        show: &mut dyn FnMut(Outcome),
    ) -> Result<Vec<Reject>> {
        let is_stored = query.plan.relations().next().is_some();
        let mut presenter = Presenter::new(&query.columns, &query.order, is_stored, self.workspace(), show);
        let rejects = self.answer(catalog, snapshot, query, &mut |batch| presenter.push(batch))?;
        Ok(presenter.finish().map(|()| rejects)?)
    }

    /// The query's rows at one txid, in no order. Gives the records of any source that it could not read.
    pub(super) fn answer(
        &self,
        catalog: &Catalog,
        snapshot: Arc<Snapshot>,
        query: Query,
        emit: Emit,
    ) -> Result<Vec<Reject>> {
        let options = self.options();
        let is_source =
            |name: &str| catalog.get(Kind::Source, name).is_some_and(|entry| entry.definition.kind == Kind::Source);
        if !query.plan.relations().any(is_source) {
            let function = Function::new(&self.ledger, catalog, &options, "the query", &[], &query)?;
            return function.run(snapshot, (options.clock)(), Arguments::Values(&[]), emit).map(|()| Vec::new());
        }
        // A source's rows are not kept, so it is read from its start, into a view that lasts as long as this call.
        let relation = Relation::from(query);
        let definition = Definition {
            name: "select#".into(),
            kind: Kind::MaterializedView,
            text: String::new(),
            reads: Vec::new(),
            body: Body::Relation(relation.clone()),
        };
        let open = &mut |source: &Entry, wanted: &[bool]| read_afresh(catalog, source, wanted);
        let (catalog, entry) = catalog.without_source_rows().with_temporary(definition);
        let store = Store::scratch();
        store.limit_resident_bytes(options.memory_bytes / 8);
        let ledger = store.ledger(&self.name);
        let purpose = Purpose::Backfill { first_new: entry.id, without_history: &HashSet::new(), snapshot };
        let rejects = fill(&catalog, purpose, open, &ledger, &options)?;
        stored_rows(&entry, &relation, &ledger.snapshot(), emit).map(|()| rejects)
    }

    /// Shows what the view that a script's SELECT made holds.
    pub(crate) fn kept_answer(&self, name: &str, show: &mut dyn FnMut(Outcome)) -> Result<()> {
        let (published, snapshot) = self.view();
        let (entry, relation) = published.catalog.relation(name)?;
        let shown = relation.columns.iter().take_while(|column| !column.name.is_empty()).count();
        let mut presenter =
            Presenter::new(&relation.columns[..shown], &relation.traits.order, true, self.workspace(), show);
        stored_rows(entry, relation, &snapshot, &mut |batch| presenter.push(batch))?;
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
    let reads_it = |reader: &Arc<Entry>| {
        reader.definition.relation().is_some_and(|it| it.plan.relations().any(|name| name == entry.name()))
    };
    if source.is_pipe() && catalog.entries().any(reads_it) {
        let error = tine_planner::Error::new(format!(
            "source \"{}\" can be read only once, and its rows go to a view or another query",
            entry.name()
        ));
        return Err(error.about(entry.name()).hint("define it with CREATE TABLE, which keeps its rows").into());
    }
    Ok((
        source.open(wanted, Positions::new()).map_err(|cause| Error::Source { name: entry.name().into(), cause })?,
        None,
    ))
}
