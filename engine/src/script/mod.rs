//! Scripts, and the ways to carry them out.

mod choice;
mod definitions;
mod history;
mod rehearsal;
mod runner;

use std::path::Path;

use tine_planner::{Command, Parameters, Statement};

use crate::session::Work;
use crate::{Phase, Result, Rows, Stop, Topology};
pub use choice::{Candidate, owner_of};
use runner::{Manner, Runner};

/// Parsed statements.
pub struct Script {
    pub(crate) statements: Vec<Statement>,
}

/// What a statement gave.
pub enum Outcome {
    /// A result, or the first piece of one.
    Rows(Rows),
    /// A large result comes in pieces. This goes on from the last one.
    MoreRows(Rows),
    /// The lines of an EXPLAIN.
    Plan(Vec<String>),
    /// The number of rows that were inserted, updated or deleted.
    Written(usize),
}

/// The text of each statement, without its semicolon.
pub fn split_statements(text: &str) -> Result<Vec<&str>> {
    Ok(tine_planner::split_statements(text)?)
}

impl Script {
    /// `name` is what errors call it.
    pub fn parse(name: &str, text: &str, parameters: &Parameters) -> Result<Self> {
        Ok(Self { statements: tine_planner::parse(name, text, parameters)? })
    }

    /// Refuses a parameter that none of the scripts mentions: a misspelt one would leave a default in force.
    pub fn check_parameters(scripts: &[Self], given: &Parameters) -> Result<()> {
        let mentioned = || {
            scripts
                .iter()
                .flat_map(|script| &script.statements)
                .flat_map(|statement| &statement.parameters)
                .map(String::as_str)
        };
        match given.keys().find(|name| mentioned().all(|known| known != *name)) {
            Some(stray) => Err(tine_planner::Error::unknown("parameter", stray, mentioned()).into()),
            None => Ok(()),
        }
    }

    /// The script as a client means it whose working directory is `folder`. Standard input is refused.
    ///
    /// `travelled` lists the files that came along with it, if it was sent with them. Its commands then run here.
    pub fn anchored(self, folder: &Path, travelled: Option<&[String]>) -> Result<Self> {
        let other = Some(folder).filter(|folder| !std::env::current_dir().is_ok_and(|own| own == *folder));
        let anchored = self.statements.into_iter().map(|statement| statement.anchored(other, travelled));
        Ok(Self { statements: anchored.collect::<Result<_, _>>()? })
    }

    /// The command of each shell function and shell source, with the directory in which it runs.
    pub fn commands(&self) -> Vec<(&str, &str)> {
        self.statements.iter().filter_map(Statement::shell_command).collect()
    }

    /// Whether its last statement is a SUBSCRIBE.
    pub fn subscribes(&self) -> bool {
        self.statements.last().is_some_and(|last| matches!(last.command, Command::Subscribe { .. }))
    }

    /// Whether it means the same in any topology.
    pub(crate) fn names_nothing(&self) -> bool {
        let catalog = tine_planner::Catalog::default();
        self.statements.iter().all(|statement| match &statement.command {
            Command::Select(select) => tine_planner::Planner::new(&catalog, statement).reads_a_source(select).is_ok(),
            Command::Control(_) => true,
            _ => false,
        })
    }

    /// Whether it has a CREATE.
    pub fn defines(&self) -> bool {
        self.statements.iter().any(|statement| matches!(statement.command, Command::Create(_)))
    }

    pub(crate) fn of(statement: Statement) -> Self {
        Self { statements: vec![statement] }
    }

    pub(crate) fn converse(
        &self,
        topology: &Topology,
        work: &mut Work,
        stop: &Stop,
        show: &mut dyn FnMut(Outcome),
    ) -> Result<()> {
        if let Some(subscribe) = self.statements.iter().find(|it| matches!(it.command, Command::Subscribe { .. })) {
            let error = tine_planner::Error::new("SUBSCRIBE never ends, so nothing can follow it");
            return Err(subscribe.locate(error).into());
        }
        Runner::new(topology, self, Manner::Prompt, work, stop, show)?.run()
    }

    /// Runs it with no client to finish a transaction that it leaves open.
    fn carry_out(&self, topology: &Topology, manner: Manner, show: &mut dyn FnMut(Outcome)) -> Result<()> {
        let mut work = Work::default();
        Runner::new(topology, self, manner, &mut work, &Stop::NEVER, show)?.run()?;
        match work.phase() {
            Phase::Idle => Ok(()),
            _ => Err(tine_planner::Error::new("BEGIN has no COMMIT, so the transaction was rolled back").into()),
        }
    }
}

impl Topology {
    /// Carries out SQL or pipelines at once, as at a prompt: queries see the last commit, and wait for nothing.
    pub fn execute(&self, text: &str) -> Result<Vec<Outcome>> {
        let mut pieces: Vec<(Outcome, Vec<Rows>)> = Vec::new();
        self.execute_script(&Script::parse("query", text, &Parameters::new())?, |outcome| {
            match (outcome, pieces.last_mut()) {
                (Outcome::MoreRows(more), Some((_, rest))) => rest.push(more),
                (outcome, _) => pieces.push((outcome, Vec::new())),
            }
        })?;
        let whole = |(first, rest): (Outcome, Vec<Rows>)| match first {
            Outcome::Rows(rows) => Ok(Outcome::Rows(rows.followed_by(rest)?)),
            other => Ok(other),
        };
        pieces.into_iter().map(whole).collect()
    }

    /// Like [`execute`](Self::execute), handing over each outcome as it comes, and a large result in pieces.
    pub fn execute_script(&self, script: &Script, mut show: impl FnMut(Outcome)) -> Result<()> {
        script.carry_out(self, Manner::Prompt, &mut show)
    }

    /// Makes the topology what the script says, reads its input, and answers its queries.
    ///
    /// It is safe to run again: unchanged views keep their state, and each write or drop happens once.
    /// It returns when the finite sources have ended, or if any source is endless, at the interrupt.
    pub fn run(&self, script: &Script, mut show: impl FnMut(Outcome)) -> Result<()> {
        self.check(script)?;
        self.revive()?;
        let ran = script.carry_out(self, Manner::Run, &mut show);
        let stopped = self.stop();
        ran.and(stopped)
    }

    /// Like [`run`](Self::run), but it skips the script's queries, and leaves the topology running.
    pub fn submit_script(&self, script: &Script) -> Result<()> {
        self.check_with_inputs(script)?;
        self.revive()?;
        script.carry_out(self, Manner::Submit, &mut drop)?;
        self.resume()
    }

    /// The same, but it changes no status and starts nothing.
    pub(crate) fn define(&self, script: &Script) -> Result<()> {
        self.check_with_inputs(script)?;
        script.carry_out(self, Manner::Submit, &mut drop)
    }
}
