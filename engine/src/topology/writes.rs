//! INSERT, UPDATE and DELETE: a query gives the rows, and the queue takes them to their table.

use std::sync::Arc;

use arrow::array::ArrayRef;
use parking_lot::RwLockWriteGuard;
use tine_planner::{Write, WriteKind};
use tine_runtime::Stop;
use tine_state::Snapshot;

use super::dataflow::Running;
use super::edit::{Edit, Holding};
use super::query::Compiled;
use super::queue::{Part, Receipt, Request};
use super::{Published, Topology};
use crate::{Error, Result};

/// A write, ready to run on one catalog.
pub(crate) struct Writer {
    pub table: String,
    kind: WriteKind,
    pub query: Compiled,
}

impl Writer {
    pub fn new(topology: &Topology, published: &Published, Write { table, kind, query }: Write) -> Result<Self> {
        Ok(Self { table, kind, query: Compiled::new(topology, &published.catalog, query)? })
    }

    /// The changes that it makes to its table as `snapshot` has it, and how many rows it writes.
    pub fn run(
        &self,
        topology: &Topology,
        (published, snapshot): (&Published, &Arc<Snapshot>),
        arguments: &[ArrayRef],
        stop: &Stop,
        holding: &mut Holding,
    ) -> Result<(Part, usize)> {
        let (mut edit, mut refusal) = (Edit::new(&published.catalog, &self.table, self.kind, holding)?, None);
        let rejects =
            self.query.run(topology, &published.catalog, snapshot.clone(), arguments, stop, &mut |batch| {
                refusal = refusal.take().or_else(|| edit.push(&batch).err());
                Ok(())
            })?;
        refusal.map_or(Ok(()), Err)?;
        let (batches, count) = edit.finish(snapshot)?;
        Ok((Part { batches, rejects }, count))
    }
}

impl Topology {
    /// Holds off other writes, once those before have committed.
    pub(crate) fn alone(&self) -> RwLockWriteGuard<'_, ()> {
        let alone = self.writing.write();
        if let Some(running) = self.running() {
            // A write must not wait for a sink's outage while everything else waits for it.
            running.queue.drain(|| running.sinks.overfill());
        }
        alone
    }

    /// Queues what `make` gives. If it `reads`, it sees every write before it, and no other comes between.
    pub(crate) fn submit(
        &self,
        reads: bool,
        make: impl FnOnce(&Arc<Published>, Arc<Snapshot>) -> Result<(Request, usize)>,
    ) -> Result<Receipt> {
        let _held = if reads { (None, Some(self.alone())) } else { (Some(self.writing.read()), None) };
        let (published, snapshot) = self.view();
        let (request, rows) = make(&published, snapshot)?;
        let running = self.running().map_or_else(|| self.dataflow.lock().running(self), Ok)?;
        running.take(request, rows)
    }

    /// Like [`submit`](Self::submit) of a write that reads nothing, unless it would have to wait.
    pub(crate) fn submit_quickly(
        &self,
        make: impl FnOnce(&Arc<Published>, Arc<Snapshot>) -> Option<Result<(Request, usize)>>,
    ) -> Option<Result<Receipt>> {
        let (_shared, running, (published, snapshot)) = (self.writing.try_read()?, self.running()?, self.view());
        Some(make(&published, snapshot)?.and_then(|(request, rows)| running.take(request, rows)))
    }
}

impl Running {
    fn take(&self, request: Request, rows: usize) -> Result<Receipt> {
        self.sinks.check_room()?;
        match request.parts.iter().find(|(table, _)| !self.tables.contains(table)) {
            Some((table, _)) => Err(Error::Failed(format!("nothing reads \"{table}\", so its rows would be lost"))),
            None => Ok(self.queue.push(request, rows)),
        }
    }
}
