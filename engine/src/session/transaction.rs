//! BEGIN … COMMIT. Writes wait here, and then commit in one txid unless another has changed the same rows.
//!
//! Each statement sees the last commit until the first write, and from then on that commit with
//! the transaction's own writes on top. A row conflicts if it has changed since its table was first read.

use std::collections::HashMap;
use std::sync::Arc;

use tine_planner::{Isolation, Kind, Modes};
use tine_state::{Fork, Snapshot};

use super::overlay;
use crate::topology::{Holding, Part, Published, Record, Request};
use crate::{Error, Result, Topology};

pub(super) type View = (Arc<Published>, Arc<Snapshot>);

pub(super) struct Transaction {
    isolation: Isolation,
    pub read_only: bool,
    pub has_failed: bool,
    pinned: Option<View>,
    /// What each relation was first read at.
    reads: HashMap<String, Arc<Snapshot>>,
    writes: Vec<(String, Part, Option<Record>)>,
    /// The pinned snapshot with this many of the writes on top.
    fork: Option<(Fork, usize)>,
    /// Each with the number of writes before it.
    savepoints: Vec<(String, usize)>,
    pub holding: Holding,
}

impl Transaction {
    pub fn new(topology: &Topology) -> Self {
        let (isolation, read_only, has_failed, pinned, reads, writes, fork, savepoints) = Default::default();
        let holding = Holding::new(topology.workspace());
        Self { isolation, read_only, has_failed, pinned, reads, writes, fork, savepoints, holding }
    }

    pub fn set(&mut self, Modes { isolation, read_only }: Modes) {
        self.isolation = isolation.unwrap_or(self.isolation);
        self.read_only = read_only.unwrap_or(self.read_only);
    }

    pub fn has_written(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Lets go of a catalog that this transaction has itself changed.
    pub fn unpin(&mut self) {
        (self.pinned, self.fork) = (None, None);
    }

    /// What the next statement works on, before this transaction's own writes.
    pub fn base(&mut self, topology: &Topology) -> View {
        match &self.pinned {
            Some(view) if self.has_written() || self.isolation != Isolation::ReadCommitted => view.clone(),
            _ => {
                self.fork = None;
                self.pinned.insert(topology.view()).clone()
            }
        }
    }

    /// The snapshot on which to read `relations`, given the [`base`](Self::base).
    pub fn read(
        &mut self,
        topology: &Topology,
        (published, base): &View,
        relations: &[String],
    ) -> Result<Arc<Snapshot>> {
        for relation in relations {
            self.reads.entry(relation.clone()).or_insert_with(|| base.clone());
        }
        if relations.is_empty() || !self.has_written() {
            return Ok(base.clone());
        }
        let (mut fork, applied) =
            self.fork.take().unwrap_or_else(|| (Fork::new(base.clone(), topology.workspace()), 0));
        for (table, part) in by_table(&self.writes[applied..]) {
            overlay::apply(topology, &published.catalog, &table, part, &mut fork)?;
        }
        Ok(self.fork.insert((fork, self.writes.len())).0.snapshot())
    }

    pub fn add(&mut self, table: &str, part: Part, record: Option<Record>) {
        self.writes.push((table.into(), part, record));
    }

    pub fn save(&mut self, name: &str) {
        self.savepoints.push((name.into(), self.writes.len()));
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        let unknown = || tine_planner::Error::unknown("savepoint", name, self.savepoints.iter().map(|(own, _)| &**own));
        Ok(self.savepoints.iter().rposition(|(own, _)| own == name).ok_or_else(unknown)?)
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.savepoint(name).map(|position| self.savepoints.truncate(position))
    }

    pub fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let position = self.savepoint(name)?;
        self.writes.truncate(self.savepoints[position].1);
        self.savepoints.truncate(position + 1);
        (self.fork, self.has_failed) = (None, false);
        Ok(())
    }

    pub fn commit(self, topology: &Topology) -> Result<()> {
        let Some((planned_on, _)) = self.pinned.as_ref().filter(|_| self.has_written()) else { return Ok(()) };
        let receipt = topology.submit(!self.reads.is_empty(), |published, now| {
            let parts = by_table(&self.writes);
            for (table, part) in &parts {
                let id = |published: &Published| published.catalog.get(Kind::Table, table).map(|entry| entry.id);
                if id(published) != id(planned_on) {
                    return Err(Error::Conflict(format!("\"{table}\" was dropped or replaced")));
                }
                if let Some(read_at) = self.reads.get(table)
                    && overlay::conflicts(topology, &published.catalog, table, part.clone(), [read_at, &now])?
                {
                    return Err(Error::Conflict(format!("another has changed the same row of \"{table}\"")));
                }
            }
            self.check_reads(published, &now)?;
            Ok((Request { parts, records: self.writes.iter().filter_map(|(.., record)| record.clone()).collect() }, 0))
        })?;
        receipt.wait().map(drop)
    }

    /// A serializable transaction commits only if all that it read is as it was.
    fn check_reads(&self, published: &Published, now: &Snapshot) -> Result<()> {
        let has_changed = |(name, read_at): &(&String, &Arc<Snapshot>)| {
            let layout = published.catalog.get(Kind::Table, name).and_then(|entry| entry.layout.as_ref());
            read_at.txid() != now.txid() && layout.is_none_or(|layout| !now.shares(read_at, layout.state))
        };
        match self.reads.iter().filter(|_| self.isolation == Isolation::Serializable).find(has_changed) {
            Some((name, _)) => Err(Error::Conflict(format!("another has changed \"{name}\", which it read"))),
            None => Ok(()),
        }
    }
}

fn by_table(writes: &[(String, Part, Option<Record>)]) -> Vec<(String, Part)> {
    let mut parts = HashMap::<&str, Part>::new();
    writes.iter().for_each(|(table, part, _)| parts.entry(table).or_default().append(part.clone()));
    parts.into_iter().map(|(table, part)| (table.into(), part)).collect()
}
