//! Plans a whole script without running it, so that a slip on its last line costs no time and changes nothing.

use std::sync::Arc;

use tine_planner::{Command, Kind, Planner, Show};
use tine_runtime::Positions;
use tine_state::Snapshot;

use super::Script;
use super::definitions::Definitions;
use super::history::History;
use crate::catalog::{Catalog, Draft, Entry};
use crate::sources::read_positions;
use crate::topology::{explain_catalog, watchable};
use crate::{Error, Event, Options, Prepared, Result, Topology};

/// A longer write is bulk data, and planning it twice would double its cost.
const REHEARSED_WRITE_BYTES_MAX: usize = 16 << 10;

fn rehearse<'a>(
    script: &'a Script,
    catalog: &Catalog,
    snapshot: Arc<Snapshot>,
    mut options: Options,
) -> Result<Draft<'a>> {
    let (statements, history) = (script.statements.as_slice(), History::new(&script.statements, catalog, &snapshot)?);
    let (mut draft, mut definitions) = (Draft::new(catalog, snapshot), Definitions::new(statements, true));
    let mut position = 0;
    while let Some(statement) = statements.get(position) {
        if let Command::Create(_) = statement.command {
            position = definitions.add_group(position, &history, true, &mut draft)?;
            draft.finish()?;
            continue;
        }
        let catalog = &draft.catalog;
        let checked = match &statement.command {
            Command::Drop { .. } if history.is_drop_done(position) => Ok(()),
            Command::Drop { .. } => definitions.drop(statement, &mut draft).map(drop),
            _ if history.has_drop_after(position) => Ok(()),
            Command::Select(select) => {
                Planner::new(&catalog.names, statement).reads_a_source(select).map(drop).map_err(Error::from)
            }
            Command::Call { function, .. } => catalog.find(Kind::Drpc, function).map(drop),
            Command::Subscribe { view, .. } => watchable(catalog, view).map(drop),
            Command::Describe(name) | Command::ExplainName(name) | Command::Show(Show::Create(name)) => {
                catalog.any_named(name).map(drop)
            }
            Command::Write(write) => catalog.find(Kind::Table, &tine_planner::written_table(write)).and_then(|table| {
                if statement.text.len() <= REHEARSED_WRITE_BYTES_MAX
                    && !history.is_write_done(position, table.name(), Some(table.id))
                {
                    Planner::new(&catalog.names, statement).write(write, catalog)?;
                }
                Ok(())
            }),
            Command::Set { name, value } => options.set(name, value).map_err(Error::from),
            _ => Ok(()),
        };
        checked.map_err(|error| error.within(statement))?;
        position += 1;
    }
    Ok(draft)
}

impl Topology {
    pub(crate) fn check(&self, script: &Script) -> Result<()> {
        let (published, snapshot) = self.view();
        rehearse(script, &published.catalog, snapshot, self.options()).map(drop)
    }

    /// Also opens each new or changed source, so that a slip in a path does not replace one that works.
    pub(crate) fn check_with_inputs(&self, script: &Script) -> Result<()> {
        let (published, snapshot) = self.view();
        let draft = rehearse(script, &published.catalog, snapshot.clone(), self.options())?;
        let is_stored =
            |entry: &Entry| published.catalog.entries().any(|old| old.definition.text == entry.definition.text);
        draft.catalog.entries().filter(|entry| !is_stored(entry)).try_for_each(|entry| {
            let read = entry.positions.filter(|_| entry.id < draft.first_new);
            try_opening(entry, read.map_or(Ok(Positions::new()), |state| read_positions(&snapshot, state))?)
        })
    }

    /// Whether the script's names all mean something here. It may take arguments.
    pub(crate) fn fits(&self, script: &Script) -> Result<()> {
        if script.statements.iter().all(|statement| statement.argument_count() == 0) {
            return self.check(script);
        }
        let mut statements = script.statements.iter().take_while(|it| !matches!(it.command, Command::Create(_)));
        statements.try_for_each(|statement| {
            Prepared::new(self, &self.view().0, statement.clone(), &[])
                .map(drop)
                .map_err(|error| error.within(statement))
        })
    }
}

impl Script {
    /// The spouts, bolts, groupings and state of the topology that the script defines. It reads only to infer columns.
    pub fn explain(&self, options: &Options) -> Result<Vec<String>> {
        let draft = rehearse(self, &Catalog::new(options), Arc::default(), options.clone())?;
        draft.warnings.iter().for_each(|warning| (options.listener)(Event::Warning(warning)));
        explain_catalog(&draft.catalog, options, None)
    }

    /// Checks that the script would start from nothing, its inputs included: worth knowing before a reset.
    pub fn check_afresh(&self, options: &Options) -> Result<()> {
        let draft = rehearse(self, &Catalog::new(options), Arc::default(), options.clone())?;
        draft.catalog.entries().try_for_each(|entry| try_opening(entry, Positions::new()))
    }
}

fn try_opening(entry: &Entry, positions: Positions) -> Result<()> {
    let wanted = vec![false; entry.definition.feed().map_or(0, |feed| feed.columns.len())];
    let opened = entry.connector()?.map(|source| source.open(&wanted, positions)).transpose();
    opened.map(drop).map_err(|cause| entry.source_error(cause))
}
