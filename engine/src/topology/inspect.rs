//! SHOW, DESCRIBE and EXPLAIN.

use tine_planner::{Body, Command, Kind, Planner, Show, Statement, type_name};

use super::Topology;
use crate::call::wire;
use crate::catalog::{Catalog, Draft, Entry};
use crate::wiring::outline;
use crate::{Options, Result, Rows};

/// The lines for the whole catalog, or for one relation and what it reads.
pub(crate) fn explain_catalog(catalog: &Catalog, options: &Options, only: Option<&Entry>) -> Result<Vec<String>> {
    let wiring = outline(catalog, options)?;
    let mut lines = if only.is_some_and(|only| only.definition.kind == Kind::Drpc) {
        Vec::new()
    } else {
        wiring.explain(only.map(Entry::name))
    };
    for entry in catalog.entries().filter(|entry| only.is_none_or(|only| only.id == entry.id)) {
        match &entry.definition.body {
            Body::Drpc { query, .. } => {
                lines.extend(wire(catalog, options, entry.name(), query, |wiring, _| wiring.explain(None))?)
            }
            Body::Expanded { .. } if only.is_some() => {
                lines.push(format!("{} {} is expanded where it is used", entry.definition.kind.name(), entry.name()))
            }
            Body::Shell(shell) if only.is_some() => {
                lines.push(format!("function {} runs {}", entry.name(), shell.command))
            }
            _ => {}
        }
    }
    Ok(lines)
}

impl Topology {
    pub(crate) fn show(&self, catalog: &Catalog, show: &Show) -> Result<Rows> {
        Ok(match show {
            Show::List(kinds) => {
                let listed =
                    catalog.entries().filter(|entry| !entry.is_hidden() && kinds.contains(&entry.definition.kind));
                let mut rows: Vec<[String; 2]> =
                    listed.map(|entry| [entry.name().into(), entry.definition.kind.name().into()]).collect();
                rows.sort();
                Rows::of_text(["name", "kind"], rows)
            }
            Show::Create(name) => Rows::of_text(["definition"], [[catalog.any_named(name)?.definition.text.clone()]]),
            Show::Settings => {
                Rows::of_text(["name", "value"], self.options().list().map(|(name, value)| [name.into(), value]))
            }
        })
    }

    pub(crate) fn describe(catalog: &Catalog, name: &str) -> Result<Rows> {
        let columns = catalog.any_named(name)?.definition.columns();
        Ok(Rows::of_text(
            ["column", "type"],
            columns.iter().map(|column| [column.name.clone(), type_name(&column.data_type)]),
        ))
    }

    pub(crate) fn explain_name(&self, catalog: &Catalog, name: &str) -> Result<Vec<String>> {
        explain_catalog(catalog, &self.options(), Some(catalog.any_named(name)?))
    }

    /// What a statement would run, without running it.
    pub(crate) fn explain(&self, catalog: &Catalog, statement: &Statement) -> Result<Vec<String>> {
        let (options, planner) = (self.options(), Planner::new(&catalog.names, statement));
        let mut draft = Draft::new(catalog, self.ledger.snapshot());
        let (kind, name) = match &statement.command {
            Command::Create(create) => {
                draft.create(statement, create, true).map(|()| (create.kind(), create.name.clone()))?
            }
            Command::Select(select) if planner.reads_a_source(select)? => {
                draft.answer(statement).map(|()| (Kind::Table, statement.answer_name()))?
            }
            Command::Select(select) => {
                return wire(catalog, &options, "select#", &planner.select(select, catalog)?, |wiring, _| {
                    wiring.explain(None)
                });
            }
            Command::Write(write) => {
                return wire(catalog, &options, "select#", &planner.write(write, catalog)?.query, |wiring, _| {
                    wiring.explain(None)
                });
            }
            Command::Call { function, .. } => (Kind::Drpc, function.clone()),
            _ => {
                return Err(
                    tine_planner::Error::new("EXPLAIN takes a query, a write, a call, a definition or a name").into()
                );
            }
        };
        draft.finish()?;
        explain_catalog(&draft.catalog, &options, Some(draft.catalog.find(kind, &name)?))
    }
}
