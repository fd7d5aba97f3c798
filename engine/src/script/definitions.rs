//! Applies a script's CREATE and DROP statements to drafts of the catalog, in a run and in its rehearsal alike.

use tine_planner::{Command, Kind, Planner, Statement};

use super::history::History;
use crate::Result;
use crate::catalog::Draft;

pub(super) struct Definitions<'a> {
    statements: &'a [Statement],
    /// A stored definition of the same name is an earlier version, to be replaced.
    replaces_stored: bool,
    made: Vec<(Kind, String)>,
}

impl<'a> Definitions<'a> {
    pub fn new(statements: &'a [Statement], replaces_stored: bool) -> Self {
        Self { statements, replaces_stored, made: Vec::new() }
    }

    /// Adds the definitions that stand together from `start`, and gives the position after them.
    /// With `answers`, the SELECTs over sources that follow start with them, since a source is read only once.
    pub fn add_group(
        &mut self,
        start: usize,
        history: &History,
        answers: bool,
        draft: &mut Draft<'a>,
    ) -> Result<usize> {
        let mut position = start;
        while let Some((statement, Command::Create(create))) =
            self.statements.get(position).map(|statement| (statement, &statement.command))
        {
            let is_again =
                self.made.iter().any(|(kind, name)| *name == create.name && kind.shares_names_with(create.kind()));
            if !history.is_dropped_after(position, create.kind(), &create.name) {
                draft.create(statement, create, self.replaces_stored && !is_again)?;
                self.made.push((create.kind(), create.name.clone()));
            }
            position += 1;
        }
        draft.upcoming = &self.statements[position..];
        draft.finish()?;
        let queries = self
            .statements
            .iter()
            .enumerate()
            .skip(position)
            .take_while(|(_, it)| answers && !matches!(it.command, Command::Create(_) | Command::Drop { .. }));
        for (position, statement) in queries {
            if let Command::Select(select) = &statement.command
                && !history.has_drop_after(position)
                && draft.catalog.entries().any(|entry| entry.definition.kind == Kind::Source)
                && Planner::new(&draft.catalog.names, statement).reads_a_source(select)?
            {
                draft.answer(statement)?;
            }
        }
        Ok(position)
    }

    /// Gives all that was dropped.
    pub fn drop(&mut self, statement: &Statement, draft: &mut Draft) -> Result<Vec<(Kind, String)>> {
        let Command::Drop { kind, names, if_exists, cascade } = &statement.command else { return Ok(Vec::new()) };
        let dropped = names
            .iter()
            .map(|name| draft.drop(*kind, name, *if_exists, *cascade))
            .collect::<Result<Vec<_>>>()?
            .concat();
        self.made.retain(|made| !dropped.contains(made));
        Ok(dropped)
    }
}
