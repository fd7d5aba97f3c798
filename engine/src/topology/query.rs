//! Ad hoc queries.

use std::collections::HashSet;
use std::sync::Arc;

use tine_planner::plan::Order;
use tine_planner::{Body, Column, Definition, Kind, Query, Relation};
use tine_runtime::{Batch, Positions, Reject, Spout};
use tine_state::{Snapshot, Store};

use super::Topology;
use super::change::fill;
use crate::bolts::read::Scan;
use crate::call::Function;
use crate::catalog::{Catalog, Entry};
use crate::wiring::{Idle, Purpose, column_types};
use crate::{Arguments, Error, Result, Rows};

/// Stored rows are in the order of their hashes. Results up to this size are sorted, to be easier to read.
const TIDIED_ROWS_MAX: usize = 100_000;

pub(super) fn stored_rows(entry: &Entry, relation: &Relation, snapshot: &Snapshot) -> Result<Vec<Batch>> {
    let mut batches = Vec::new();
    if let Some(layout) = entry.layout.clone() {
        Scan { layout, types: column_types(relation), wanted: column_types(relation) }.read(
            snapshot,
            0..=u64::MAX,
            |batch| {
                batches.push(batch);
                Ok(())
            },
        )?;
    }
    Ok(batches)
}

fn present(columns: &[Column], batches: Vec<Batch>, order: &[Order], is_stored: bool) -> Result<Rows> {
    let is_tidied =
        is_stored && order.is_empty() && batches.iter().map(|batch| batch.len).sum::<usize>() <= TIDIED_ROWS_MAX;
    let first =
        columns.iter().position(|column| !column.data_type.is_nested()).filter(|_| is_tidied).map(Order::ascending);
    Ok(Rows::gather(columns.into(), batches, &[order, first.as_slice()].concat())?)
}

impl Topology {
    /// The query's rows at one txid, and the records of any source that it could not read.
    pub(crate) fn answer(
        &self,
        catalog: &Catalog,
        snapshot: Arc<Snapshot>,
        query: Query,
    ) -> Result<(Rows, Vec<Reject>)> {
        let options = self.options();
        let is_source =
            |name: &str| catalog.get(Kind::Source, name).is_some_and(|entry| entry.definition.kind == Kind::Source);
        if !query.plan.relations().any(is_source) {
            let batches = Function::new(&self.ledger, catalog, &options, "the query", &[], &query)?.run(
                snapshot,
                (options.clock)(),
                Arguments::Values(&[]),
            )?;
            return Ok((
                present(&query.columns, batches, &query.order, query.plan.relations().next().is_some())?,
                Vec::new(),
            ));
        }
        // A source's rows are not kept, so it is read from its start, into a view that lasts as long as this call.
        let (columns, order) = (query.columns.clone(), query.order.clone());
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
        Ok((present(&columns, stored_rows(&entry, &relation, &ledger.snapshot())?, &order, true)?, rejects))
    }

    /// What the view that a script's SELECT made holds.
    pub(crate) fn kept_answer(&self, name: &str) -> Result<Rows> {
        let (published, snapshot) = self.view();
        let (entry, relation) = published.catalog.relation(name)?;
        let shown = relation.columns.iter().take_while(|column| !column.name.is_empty()).count();
        present(&relation.columns[..shown], stored_rows(entry, relation, &snapshot)?, &relation.traits.order, true)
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
