//! One client's conversation with a topology: prepared statements, transactions and bulk rows.

pub(crate) mod loading;
mod overlay;
mod prepared;
mod transaction;
mod work;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use tine_planner::{Command, Control, Modes, Statement};
use tine_runtime::Stop;

use prepared::Planned;
pub use prepared::Prepared;
pub use work::Phase;
pub(crate) use work::Work;

use crate::call::quickly;
use crate::topology::Published;
use crate::{Arguments, Error, Event, Outcome, Receipt, Result, Rows, Script, Subscription, Topology};

/// Dropping it rolls back its transaction.
pub struct Session {
    topology: Arc<Topology>,
    work: Work,
}

/// How a statement ended.
pub enum Reply {
    /// It was carried out.
    Done,
    /// It was the COMMIT of a transaction that had failed.
    RolledBack,
    /// It was a SUBSCRIBE.
    Subscribed(Subscription),
}

/// What [`Session::execute_quickly`] gives.
pub enum Quick {
    /// A look-up's result.
    Rows(Rows),
    /// An INSERT that is waiting for its commit.
    Writing(Receipt),
}

impl Session {
    /// A session with no transaction open.
    pub fn new(topology: Arc<Topology>) -> Self {
        Self { topology, work: Work::default() }
    }

    /// The topology that it talks to.
    pub fn topology(&self) -> &Arc<Topology> {
        &self.topology
    }

    /// Whether it has a transaction open.
    pub fn phase(&self) -> Phase {
        self.work.phase()
    }

    /// Aborts an open transaction, for an error that arose outside the engine.
    pub fn fail(&mut self) {
        self.work.fail();
    }

    /// Opens a transaction, as BEGIN does.
    pub fn begin(&mut self) {
        // It fails only within a failed transaction, which then stays so.
        _ = self.work.control(&self.topology, &Control::Begin(Modes::default()));
    }

    /// Blocks until the transaction's writes are durable. A failed one is rolled back.
    pub fn commit(&mut self) -> Result<()> {
        self.work.control(&self.topology, &Control::Commit)
    }

    /// Discards the transaction's writes.
    pub fn rollback(&mut self) {
        self.work = Work::default();
    }

    /// Whether COMMIT has anything to wait for.
    pub fn has_written(&self) -> bool {
        self.work.has_written()
    }

    /// Plans one statement. `declared` has the types that the client stated for `$1`, `$2`…; the rest are inferred.
    pub fn prepare(&self, sql: &str, declared: &[Option<DataType>]) -> Result<Prepared> {
        let Ok([statement]) = <[_; 1]>::try_from(tine_planner::parse_plain("query", sql)?) else {
            return Err(tine_planner::Error::new("expected exactly one statement").into());
        };
        Prepared::new(&self.topology, &self.topology.view().0, statement.clone(), declared)
            .map_err(|error| error.within(&statement))
    }

    /// Carries out a statement. Each argument is an array of one value, of any type that casts to its parameter's.
    pub fn execute(
        &mut self,
        prepared: &Prepared,
        arguments: &[ArrayRef],
        stop: &Stop,
        show: &mut dyn FnMut(Outcome),
    ) -> Result<Reply> {
        self.carry_out(prepared, arguments, stop, show).inspect_err(|_| self.work.fail())
    }

    fn carry_out(
        &mut self,
        prepared: &Prepared,
        arguments: &[ArrayRef],
        stop: &Stop,
        show: &mut dyn FnMut(Outcome),
    ) -> Result<Reply> {
        let (topology, statement, arguments) = (&self.topology, prepared.statement(), &prepared.bind(arguments)?);
        if let Command::Control(control) = &statement.command {
            let rolls_back = matches!(control, Control::Commit) && self.phase() == Phase::Failed;
            return self
                .work
                .control(topology, control)
                .map(|()| if rolls_back { Reply::RolledBack } else { Reply::Done });
        }
        self.work.check_usable()?;
        let base = self.work.base(topology);
        let plan = |published: &Arc<Published>| prepared.plan(topology, published, arguments);
        match (&statement.command, plan(&base.0)?) {
            (Command::Subscribe { view, after }, _) => return self.subscribe(view, *after).map(Reply::Subscribed),
            (Command::Call { function, .. }, Some(Planned::Query(given))) => {
                let given = given.gather(topology, &base.0.catalog, base.1.clone(), arguments, stop)?.arrays;
                show(Outcome::Rows(self.work.call(topology, function, Arguments::Values(&given), stop)?));
            }
            (_, Some(Planned::Query(query))) => {
                let snapshot = self.work.read(topology, &base, &query.relations)?;
                let rejects = query.show(topology, &base.0.catalog, snapshot, arguments, stop, show)?;
                rejects.iter().for_each(|reject| (topology.options().listener)(Event::Rejected(reject)));
            }
            (_, Some(Planned::Write(writer))) => {
                let plan = |published: &Arc<Published>| match Arc::ptr_eq(published, &base.0) {
                    false if let Some(Planned::Write(anew)) = plan(published)? => Ok(anew),
                    _ => Ok(writer.clone()),
                };
                show(Outcome::Written(self.work.write(topology, &plan, arguments, stop, None)?));
            }
            (_, None) => self.run(&Script::of(statement.clone()), stop, show)?,
        }
        Ok(Reply::Done)
    }

    fn subscribe(&self, view: &str, after: Option<u64>) -> Result<Subscription> {
        let subscription = self.topology.subscription(view, after)?;
        match after.filter(|_| subscription.starts_with_snapshot()) {
            Some(txid) => {
                Err(Error::Failed(format!("the changes after txid {txid} are not kept; subscribe without AFTER")))
            }
            None => Ok(subscription),
        }
    }

    /// Carries out a look-up or a plain INSERT without blocking. `None` asks for [`execute`](Self::execute).
    pub fn execute_quickly(&mut self, prepared: &Prepared, arguments: &[ArrayRef]) -> Option<Result<Quick>> {
        let (topology, arguments) = (&self.topology, &prepared.bind(arguments).ok()?);
        self.work.check_usable().ok()?;
        let done = match prepared.statement().command {
            Command::Select(_) if !self.work.has_written() => {
                let base = self.work.base(topology);
                let Planned::Query(query) = prepared.planned(&base.0)? else { return None };
                let snapshot = self.work.read(topology, &base, &query.relations).ok()?;
                let gather = |stop: &Stop| query.gather(topology, &base.0.catalog, snapshot, arguments, stop);
                quickly(query.function()?, |stop| Some(gather(stop)))?.map(Quick::Rows)
            }
            Command::Write(_) => {
                let planned = |published: &Arc<Published>| match prepared.planned(published)? {
                    Planned::Write(writer) if writer.query.relations.is_empty() => Some(writer),
                    _ => None,
                };
                let writer = planned(&self.work.base(topology).0)?;
                quickly(writer.query.function()?, |stop| self.work.write_quickly(topology, planned, arguments, stop))?
                    .map(Quick::Writing)
            }
            _ => return None,
        };
        Some(done.inspect_err(|_| self.work.fail()))
    }

    /// Inserts rows into the named columns, or all of them, as COPY does. Text is cast to each column's type.
    pub fn load(&mut self, table: &str, columns: &[String], arrays: Vec<ArrayRef>) -> Result<usize> {
        self.work.check_usable()?;
        let types: Vec<DataType> = arrays.iter().map(|values| values.data_type().clone()).collect();
        let plan = |published: &Arc<Published>| {
            let inputs = loading::inputs(published, table, columns)?;
            if inputs.len() != types.len() {
                return Err(Error::Failed(format!(
                    "\"{table}\" takes {} columns, but got {}",
                    inputs.len(),
                    types.len()
                )));
            }
            let columns: Vec<_> = inputs.into_iter().zip(types.clone()).collect();
            loading::writer(&self.topology, published, table, &columns, false).map(Arc::new)
        };
        self.work
            .write(&self.topology, &plan, &loading::lists(arrays), &Stop::NEVER, None)
            .inspect_err(|_| self.work.fail())
    }

    /// Like [`run`](Self::run), but each statement takes its `$n` from `arguments`, and the last may be a SUBSCRIBE.
    pub fn answer(
        &mut self,
        mut script: Script,
        arguments: &[ArrayRef],
        stop: &Stop,
        show: &mut dyn FnMut(Outcome),
    ) -> Result<Reply> {
        let (expected, given) = (script.statements.iter().map(Statement::argument_count).max(), arguments.len());
        if given > 0 && expected != Some(given) {
            return Err(Error::Failed(format!(
                "the statements take {} arguments, but got {given}",
                expected.unwrap_or(0)
            )));
        }
        let ends_in_reply = script.subscribes()
            || script.statements.last().is_some_and(|last| matches!(last.command, Command::Control(_)));
        let together = if given > 0 { 0 } else { script.statements.len() - usize::from(ends_in_reply) };
        let (singly, mut reply) = (script.statements.split_off(together), Reply::Done);
        self.run(&script, stop, show)?;
        for statement in singly {
            let prepared = Prepared::new(&self.topology, &self.topology.view().0, statement.clone(), &[]);
            let executed =
                prepared.and_then(|it| self.execute(&it, &arguments[..it.parameters().len().min(given)], stop, show));
            reply = executed.map_err(|error| error.within(&statement)).inspect_err(|_| self.work.fail())?;
        }
        Ok(reply)
    }

    /// Carries out statements as at a prompt. Definitions that stand together start together.
    pub fn run(&mut self, script: &Script, stop: &Stop, show: &mut dyn FnMut(Outcome)) -> Result<()> {
        script.converse(&self.topology, &mut self.work, stop, show).inspect_err(|_| self.work.fail())
    }
}
