//! Carries out a script's statements in order.

use std::collections::HashSet;
use std::sync::Arc;

use tine_planner::{Command, Kind, Planner, Query, Select, Statement, written_table};
use tine_runtime::{Goal, Stop};

use super::definitions::Definitions;
use super::history::History;
use super::{Outcome, Script};
use crate::catalog::Catalog;
use crate::session::Work;
use crate::topology::{Compiled, Published, Writer};
use crate::{Arguments, Error, Event, Result, Topology};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    /// Each statement does what it says, now.
    Prompt,
    /// The script says what the topology should be, and its queries wait for the input.
    Run,
    /// The same, without its queries.
    Submit,
}

/// False for a plain INSERT of values, which may be too long to plan twice.
fn may_read(write: &Statement) -> bool {
    ["select", "from", "table"].iter().any(|word| write.text.contains(word))
}

pub(super) struct Runner<'a> {
    topology: &'a Topology,
    statements: &'a [Statement],
    manner: Manner,
    history: History,
    definitions: Definitions<'a>,
    work: &'a mut Work,
    stop: &'a Stop,
    show: &'a mut dyn FnMut(Outcome),
    /// A FLUSH has said that the next queries want the state as it is, even if more input will come.
    is_flushed: bool,
    /// The interrupt has ended the reading. What remains is to print.
    is_interrupted: bool,
}

impl<'a> Runner<'a> {
    pub fn new(
        topology: &'a Topology,
        script: &'a Script,
        manner: Manner,
        work: &'a mut Work,
        stop: &'a Stop,
        show: &'a mut dyn FnMut(Outcome),
    ) -> Result<Self> {
        let statements = script.statements.as_slice();
        let (published, snapshot) = topology.view();
        let history = if manner == Manner::Prompt {
            History::default()
        } else {
            History::new(statements, &published.catalog, &snapshot)?
        };
        let definitions = Definitions::new(statements, manner != Manner::Prompt);
        Ok(Self {
            topology,
            statements,
            manner,
            history,
            definitions,
            work,
            stop,
            show,
            is_flushed: false,
            is_interrupted: false,
        })
    }

    pub fn run(mut self) -> Result<()> {
        if self.manner != Manner::Prompt {
            let selects = self
                .statements
                .iter()
                .filter(|statement| self.manner == Manner::Run && matches!(statement.command, Command::Select(_)));
            let wanted: HashSet<String> = selects.map(Statement::answer_name).collect();
            self.topology.change(self.stop, |draft| {
                draft.drop_answers(|name| wanted.contains(name));
                Ok(None)
            })?;
        }
        let mut position = 0;
        while let Some(statement) = self.statements.get(position) {
            let changes_things =
                matches!(statement.command, Command::Create(_) | Command::Drop { .. } | Command::Write(_));
            if changes_things && self.topology.options().interrupt.load(std::sync::atomic::Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            position = match self.statement(position) {
                Err(Error::Statement(_) | Error::NotFound(_))
                    if !changes_things && self.history.has_drop_after(position) =>
                {
                    position + 1
                }
                outcome => outcome.map_err(|error| {
                    if matches!(statement.command, Command::Create(_)) { error } else { error.within(statement) }
                })?,
            };
        }
        let published = self.topology.view().0;
        self.is_flushed = false;
        let statements = self.statements;
        let is_watched = |name: &str| {
            statements.iter().any(|it| matches!(&it.command, Command::Subscribe { view, .. } if view == name))
        };
        let in_use = published
            .catalog
            .entries()
            .filter(|entry| entry.definition.kind != Kind::Source || is_watched(entry.name()));
        self.await_input(&published.catalog, in_use.map(|entry| entry.name()))
    }

    /// Gives the position of the next statement.
    fn statement(&mut self, position: usize) -> Result<usize> {
        let (statement, topology) = (&self.statements[position], self.topology);
        match &statement.command {
            Command::Control(_) => {}
            Command::Create(_) | Command::Drop { .. } => {
                self.work.check_usable().and_then(|()| self.work.allow_definition())?
            }
            _ => self.work.check_usable()?,
        }
        let published = topology.view().0;
        let catalog = &published.catalog;
        let outcome = match &statement.command {
            Command::Control(control) => self.work.control(topology, control).map(|()| None)?,
            Command::Create(_) => {
                let mut next = position;
                topology.change(self.stop, |draft| {
                    self.definitions
                        .add_group(position, &self.history, self.manner == Manner::Run, draft)
                        .map(|after| next = after)
                        .map(|()| None)
                })?;
                return Ok(next);
            }
            Command::Drop { .. } if self.history.is_drop_done(position) => None,
            Command::Drop { .. } => topology
                .change(self.stop, |draft| {
                    Ok(self.history.drop_record(position, &self.definitions.drop(statement, draft)?))
                })
                .map(|()| None)?,
            Command::Write(write) => {
                let table = written_table(write);
                let id = catalog.get(Kind::Table, &table).map(|entry| entry.id);
                match self.history.is_write_done(position, &table, id) {
                    true => None,
                    false => Some(Outcome::Written(self.write(position, write, id)?)),
                }
            }
            Command::Set { name, value } => topology.set(name, value).map(|()| None)?,
            Command::Flush => {
                self.is_flushed = true;
                let stop = self.stop;
                self.unless_interrupted(|topology| topology.reach(Goal::CaughtUp, stop)).map(|()| None)?
            }
            _ if self.manner == Manner::Submit => None,
            Command::Subscribe { after: Some(_), .. } => {
                return Err(Error::Failed("AFTER resumes a subscription to a server, and a script has none".into()));
            }
            Command::Subscribe { view, .. } => topology.subscribe(view).map(|()| None)?,
            Command::Select(select) => self.select(statement, select, catalog).map(|()| None)?,
            Command::Call { function, arguments } => {
                let mut given = Vec::new();
                if let Some(arguments) = arguments {
                    let query = Planner::new(&catalog.names, statement).select(arguments, catalog)?;
                    let query = Compiled::new(topology, catalog, query)?;
                    given = query.gather(topology, catalog, topology.view().1, &[], self.stop)?.arrays;
                }
                if let tine_planner::Body::Drpc { query, .. } = &catalog.find(Kind::Drpc, function)?.definition.body {
                    self.await_input(catalog, query.plan.relations())?;
                }
                Some(Outcome::Rows(self.work.call(topology, function, Arguments::Values(&given), self.stop)?))
            }
            Command::Explain(command) => {
                Some(Outcome::Plan(topology.explain(catalog, &statement.with_command(Command::clone(command)))?))
            }
            Command::ExplainName(name) => Some(Outcome::Plan(topology.explain_name(catalog, name)?)),
            Command::Show(show) => Some(Outcome::Rows(topology.show(catalog, show)?)),
            Command::Describe(name) => Some(Outcome::Rows(Topology::describe(catalog, name)?)),
        };
        outcome.into_iter().for_each(&mut *self.show);
        Ok(position + 1)
    }

    fn write(&mut self, position: usize, write: &tine_planner::WriteSyntax, table_id: Option<u64>) -> Result<usize> {
        let statement = &self.statements[position];
        let plan = |catalog: &Catalog| Planner::new(&catalog.names, statement).write(write, catalog);
        let catalog = &self.topology.view().0.catalog;
        let is_connected = |entry: &&Arc<crate::catalog::Entry>| entry.positions.is_some();
        if self.manner != Manner::Prompt && may_read(statement) && catalog.entries().any(|entry| is_connected(&entry)) {
            let planned = plan(catalog)?;
            let stored = planned.query.plan.relations().filter(|name| {
                catalog.get(Kind::Table, name).is_some_and(|entry| entry.definition.kind != Kind::Source)
            });
            if catalog.upstream(stored).iter().any(is_connected) {
                self.topology.await_input(false)?;
            }
        }
        let (topology, record) = (self.topology, table_id.and_then(|id| self.history.write_record(position, id)));
        let writer =
            |published: &Arc<Published>| Writer::new(topology, published, plan(&published.catalog)?).map(Arc::new);
        self.work.write(topology, &writer, &[], self.stop, record)
    }

    fn select(&mut self, statement: &Statement, select: &Select, catalog: &Catalog) -> Result<()> {
        let name = statement.answer_name();
        if self.manner == Manner::Run && catalog.get(Kind::Table, &name).is_some() {
            self.await_input(catalog, [name.as_str()])?;
            return self.topology.kept_answer(&name, self.show);
        }
        let (planner, listener) = (Planner::new(&catalog.names, statement), self.topology.options().listener);
        let query: Query = planner.select(select, catalog)?;
        planner.warnings().iter().for_each(|warning| listener(Event::Warning(warning)));
        self.await_input(catalog, query.plan.relations())?;
        let base = self.work.base(self.topology);
        let published = &base.0;
        let query = if published.catalog.has_same_entries(catalog) {
            query
        } else {
            Planner::new(&published.catalog.names, statement).select(select, &published.catalog)?
        };
        let query = Compiled::new(self.topology, &published.catalog, query)?;
        let snapshot = self.work.read(self.topology, &base, &query.relations)?;
        let rejects = query.show(self.topology, &published.catalog, snapshot, &[], self.stop, self.show)?;
        rejects.iter().for_each(|reject| listener(Event::Rejected(reject)));
        Ok(())
    }

    /// In a run, waits for the finite sources; and if an endless one feeds `relations`, for the interrupt.
    fn await_input<'c>(&mut self, catalog: &'c Catalog, relations: impl IntoIterator<Item = &'c str>) -> Result<()> {
        if self.manner != Manner::Run {
            return Ok(());
        }
        let sources =
            catalog.upstream(relations).into_iter().map(|entry| entry.connector()).collect::<Result<Vec<_>>>()?;
        let for_ever = !self.is_flushed && sources.iter().flatten().any(|source| !source.is_finite());
        self.unless_interrupted(|topology| topology.await_input(for_ever)).inspect(|()| {
            if self.is_interrupted
                && !for_ever
                && !sources.is_empty()
                && sources.iter().flatten().all(|source| source.is_finite())
            {
                (self.topology.options().listener)(Event::Warning(
                    &"interrupted before the end of the input, so results cover only what was read",
                ));
            }
        })
    }

    fn unless_interrupted(&mut self, wait: impl FnOnce(&Topology) -> Result<()>) -> Result<()> {
        match if self.is_interrupted { Ok(()) } else { wait(self.topology) } {
            Err(Error::Interrupted) => {
                self.is_interrupted = true;
                self.topology.stop()
            }
            waited => waited,
        }
    }
}
