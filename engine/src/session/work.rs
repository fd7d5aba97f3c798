//! One client's reads and writes, each on its own or within a transaction.

use std::sync::Arc;

use arrow::array::ArrayRef;
use tine_planner::Control;
use tine_runtime::Stop;
use tine_state::Snapshot;

use super::transaction::{Transaction, View};
use crate::topology::{Holding, Published, Receipt, Record, Request, Writer};
use crate::{Arguments, Error, Result, Rows, Topology};

/// Where a session is in a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// None is open, so each statement commits by itself.
    Idle,
    /// One is open.
    InTransaction,
    /// A statement of the transaction failed, and only ROLLBACK can follow.
    Failed,
}

/// Gives the write's plan for a catalog.
pub(crate) type Planning<'a> = &'a dyn Fn(&Arc<Published>) -> Result<Arc<Writer>>;

#[derive(Default)]
pub(crate) struct Work(Option<Box<Transaction>>);

impl Work {
    pub fn phase(&self) -> Phase {
        match &self.0 {
            None => Phase::Idle,
            Some(open) if open.has_failed => Phase::Failed,
            Some(_) => Phase::InTransaction,
        }
    }

    pub fn fail(&mut self) {
        self.0.iter_mut().for_each(|open| open.has_failed = true);
    }

    pub fn check_usable(&self) -> Result<()> {
        if self.phase() == Phase::Failed { Err(Error::Aborted) } else { Ok(()) }
    }

    pub fn has_written(&self) -> bool {
        self.0.as_ref().is_some_and(|open| open.has_written())
    }

    /// Definitions commit at once, so they cannot follow writes that may yet be rolled back.
    pub fn allow_definition(&mut self) -> Result<()> {
        self.check_writable()?;
        if self.has_written() {
            let error = tine_planner::Error::new("a definition cannot follow a write within one transaction");
            return Err(error.hint("COMMIT first").into());
        }
        self.0.iter_mut().for_each(|open| open.unpin());
        Ok(())
    }

    fn check_writable(&self) -> Result<()> {
        match self.0.as_ref().is_some_and(|open| open.read_only) {
            true => Err(Error::Failed("the transaction is read-only".into())),
            false => Ok(()),
        }
    }

    pub fn control(&mut self, topology: &Topology, control: &Control) -> Result<()> {
        if !matches!(control, Control::Commit | Control::Rollback | Control::RollbackTo(_)) {
            self.check_usable()?;
        }
        match (control, &mut self.0) {
            (Control::Begin(modes), open) => {
                open.get_or_insert_with(|| Box::new(Transaction::new(topology))).set(*modes)
            }
            (Control::Commit, open) => {
                open.take().filter(|open| !open.has_failed).map_or(Ok(()), |open| open.commit(topology))?
            }
            (Control::Rollback, open) => *open = None,
            (Control::Set(modes), open) => open.iter_mut().for_each(|open| open.set(*modes)),
            (_, None) => return Err(Error::Failed("a savepoint needs a transaction".into())),
            (Control::Savepoint(name), Some(open)) => open.save(name),
            (Control::Release(name), Some(open)) => open.release(name)?,
            (Control::RollbackTo(name), Some(open)) => open.roll_back_to(name)?,
        }
        Ok(())
    }

    /// The catalog that the next statement is planned on, and the state that goes with it.
    pub fn base(&mut self, topology: &Topology) -> View {
        self.0.as_mut().map_or_else(|| topology.view(), |open| open.base(topology))
    }

    /// The state at `base`, as this client sees `relations`.
    pub fn read(&mut self, topology: &Topology, base: &View, relations: &[String]) -> Result<Arc<Snapshot>> {
        self.0.as_mut().map_or_else(|| Ok(base.1.clone()), |open| open.read(topology, base, relations))
    }

    pub fn call(&mut self, topology: &Topology, name: &str, arguments: Arguments, stop: &Stop) -> Result<Rows> {
        let base = self.base(topology);
        let function = topology.function(&base.0, name)?;
        function.call(self.read(topology, &base, &function.relations)?, topology.clock_us(), arguments, stop)
    }

    /// Carries out a write, and gives the number of its rows. Outside a transaction it is then durable.
    pub fn write(
        &mut self,
        topology: &Topology,
        plan: Planning,
        arguments: &[ArrayRef],
        stop: &Stop,
        record: Option<Record>,
    ) -> Result<usize> {
        self.check_writable()?;
        let base = self.base(topology);
        let mut writer = plan(&base.0)?;
        if let Some(open) = &mut self.0 {
            let snapshot = open.read(topology, &base, &writer.query.relations)?;
            let (part, rows) = writer.run(topology, (&base.0, &snapshot), arguments, stop, &mut open.holding)?;
            open.add(&writer.table, part, record);
            return Ok(rows);
        }
        let receipt = topology.submit(!writer.query.relations.is_empty(), |published, snapshot| {
            if !Arc::ptr_eq(published, &base.0) {
                writer = plan(published)?;
            }
            request(topology, &writer, (published, &snapshot), arguments, stop, record)
        })?;
        let rows = receipt.rows;
        receipt.wait().map(|_| rows)
    }

    /// Like [`write`](Self::write), unless it would block. `planned` gives a plan only if it reads nothing.
    pub fn write_quickly(
        &mut self,
        topology: &Topology,
        planned: impl Fn(&Arc<Published>) -> Option<Arc<Writer>>,
        arguments: &[ArrayRef],
        stop: &Stop,
    ) -> Option<Result<Receipt>> {
        if self.0.is_some() {
            let writer = planned(&self.base(topology).0)?;
            return Some(self.write(topology, &|_| Ok(writer.clone()), arguments, stop, None).map(Receipt::ready));
        }
        topology.submit_quickly(|published, snapshot| {
            Some(request(topology, &*planned(published)?, (published, &snapshot), arguments, stop, None))
        })
    }
}

fn request(
    topology: &Topology,
    writer: &Writer,
    view: (&Published, &Arc<Snapshot>),
    arguments: &[ArrayRef],
    stop: &Stop,
    record: Option<Record>,
) -> Result<(Request, usize)> {
    let (part, rows) = writer.run(topology, view, arguments, stop, &mut Holding::new(topology.workspace()))?;
    Ok((Request { parts: vec![(writer.table.clone(), part)], records: record.into_iter().collect() }, rows))
}
