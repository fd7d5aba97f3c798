//! Turns plans into one topology of spouts and bolts.
//!
//! Nodes are wired on demand, from whatever stores or shows rows back to the spouts, so a source
//! that nothing reads is not opened, and rows that nobody takes are not built.

mod changes;
mod explain;
mod operators;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tine_planner::plan::{Op, Plan};
use tine_planner::{Body, Kind, Relation};
use tine_runtime::{Batch, Bolt, BoltSpec, Failure, Grouping, Idle, NodeId, Spout, SpoutSpec};
use tine_state::{Snapshot, StateId};

pub(crate) use explain::Step;

use crate::bolts::read::{Scan, SnapshotSpout};
use crate::bolts::stateless::Constant;
use crate::bolts::store::Store;
use crate::catalog::{Catalog, Entry, own_state};
use crate::layout::Layout;
use crate::publishing::Outbox;
use crate::sources::wanted_inputs;
use crate::{Options, Result};

/// Opens a source or table, given which of its feed's columns are wanted.
pub(crate) type Open<'a> = &'a mut dyn FnMut(&Entry, &[bool]) -> Result<(Box<dyn Spout>, Option<StateId>)>;

pub(crate) enum Purpose<'a> {
    /// Keeps every relation current.
    Live,
    /// Brings the entries from `first_new` on up to `snapshot`. Watermarks stand still meanwhile.
    Backfill { first_new: u64, without_history: &'a HashSet<u64>, snapshot: Arc<Snapshot> },
    /// Runs one plan on the snapshot of each call.
    Call,
    /// Keeps one table and its indexes current.
    Table(&'a str),
}

/// A plan that is being wired.
#[derive(Clone, Copy)]
struct Subject<'a> {
    name: &'a str,
    plan: &'a Plan,
    /// `None` for a call.
    entry: Option<&'a Entry>,
}

pub(crate) struct Wiring<'a> {
    catalog: &'a Catalog,
    options: &'a Options,
    purpose: Purpose<'a>,
    /// `None` if nothing is to be read.
    open: Option<Open<'a>>,
    pub topology: tine_runtime::Topology,
    /// The columns of each relation that anything reads.
    read: HashMap<&'a str, Vec<bool>>,
    /// The relations that look-ups need first.
    leading: HashSet<&'a str>,
    /// By relation, and position in its plan.
    wired: HashMap<(&'a str, usize), NodeId>,
    pub spouts: HashMap<&'a str, NodeId>,
    pub steps: Vec<Step>,
    /// Those of the sinks that are publishing.
    pub outboxes: Vec<Arc<Outbox>>,
}

impl<'a> Wiring<'a> {
    pub fn new(catalog: &'a Catalog, options: &'a Options, purpose: Purpose<'a>, open: Open<'a>) -> Self {
        Self { open: Some(open), ..Self::idle(catalog, options, purpose) }
    }

    /// Its spouts have no input.
    pub fn idle(catalog: &'a Catalog, options: &'a Options, purpose: Purpose<'a>) -> Self {
        let (topology, read, leading, wired, spouts, steps, outboxes) = Default::default();
        Self { catalog, options, purpose, open: None, topology, read, leading, wired, spouts, steps, outboxes }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    fn is_wanted(&self, entry: &Entry) -> bool {
        match (&self.purpose, &entry.definition.body) {
            (Purpose::Backfill { first_new, .. }, _) => entry.id >= *first_new,
            (Purpose::Table(table), Body::Index { relation, .. }) => relation == table,
            (Purpose::Table(table), _) => entry.definition.is(Kind::Table, table),
            (Purpose::Live | Purpose::Call, _) => true,
        }
    }

    /// Wires everything that keeps rows, and every sink. `watched` relations will have all columns read.
    pub fn relations(&mut self, watched: &[&'a str]) -> Result<()> {
        let entries: Vec<&'a Arc<Entry>> = self.catalog.entries().filter(|entry| self.is_wanted(entry)).collect();
        entries.iter().try_for_each(|entry| self.note_reads(entry))?;
        watched.iter().try_for_each(|name| self.note_read(name, |_| true))?;
        for entry in entries {
            match (&entry.definition.body, &entry.layout) {
                (Body::Relation(relation), Some(layout)) if layout.value.is_some() => {
                    let (node, _) = own_state(&relation.plan)
                        .ok_or_else(|| Failure::from("a stored layout does not fit its plan"))?;
                    self.node(subject(entry, relation), node)?;
                    self.watermark(entry.name())?;
                }
                (Body::Relation(_), Some(layout)) => self.store(entry.name(), entry.name(), layout)?,
                (Body::Index { relation, .. }, Some(layout)) => self.store(entry.name(), relation, layout)?,
                (Body::Sink { relation, .. }, _) => self.sink(entry, relation)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn note_read(&mut self, name: &'a str, is_read: impl Fn(usize) -> bool) -> Result<()> {
        let width = self.catalog.relation(name)?.1.columns.len();
        self.read
            .entry(name)
            .or_insert_with(|| vec![false; width])
            .iter_mut()
            .enumerate()
            .for_each(|(column, read)| *read |= is_read(column));
        Ok(())
    }

    fn note_reads(&mut self, entry: &'a Entry) -> Result<()> {
        if let Body::Index { relation, .. } = &entry.definition.body {
            return self.note_read(relation, |_| true);
        }
        let Some(Relation { plan, .. }) = entry.definition.relation() else { return Ok(()) };
        if entry.layout.is_some() {
            self.note_read(entry.name(), |_| true)?;
        }
        for node in &plan.nodes {
            match &node.op {
                Op::Scan { relation } => self.note_read(relation, |column| !node.types[column].is_null())?,
                Op::Join(join) if join.looks_up => {
                    let (mut beneath, mut tables) = (vec![node.inputs[1]], Vec::new());
                    while let Some(node) = beneath.pop().map(|position| &plan.nodes[position]) {
                        beneath.extend(&node.inputs);
                        tables.extend(if let Op::Scan { relation } = &node.op {
                            Some(relation.as_str())
                        } else {
                            None
                        });
                    }
                    self.leading.extend(
                        self.catalog.upstream(tables.clone()).into_iter().map(|entry| entry.name()).chain(tables),
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn store(&mut self, owner: &str, relation: &'a str, layout: &Layout) -> Result<()> {
        let (columns, rows) = (&self.catalog.relation(relation)?.1.columns, self.output(relation)?);
        let key: Vec<&str> = layout.key.iter().map(|&column| columns[column].name.as_str()).collect();
        let line = if key.len() == columns.len() || key.is_empty() {
            "store rows".into()
        } else {
            format!("store rows by {}", key.join(", "))
        };
        self.net_changes(
            Step::new(owner, &line, Vec::new()).keeping("its rows; nothing bounds it"),
            relation,
            rows,
            layout,
            true,
        )?;
        self.watermark(relation).map(drop)
    }

    /// Sends rows to their keys' owners, which sum them and, if `keeps`, add them to the layout's state.
    fn net_changes(
        &mut self,
        step: Step,
        relation: &str,
        rows: NodeId,
        layout: &Layout,
        keeps: bool,
    ) -> Result<NodeId> {
        let format = layout.format(&column_types(self.catalog.relation(relation)?.1))?;
        let keying = format.clone();
        let keyed = self.bolt(step.helper(rows), Vec::new(), move || Ok(keying.clone().into_bolt()));
        let states = keeps.then_some(Some(layout.state)).into_iter().collect();
        Ok(self.bolt(Step { inputs: vec![(keyed, Grouping::Fields)], ..step }, states, move || Ok(Store::new(&format))))
    }

    pub fn call(&mut self, name: &'a str, plan: &'a Plan) -> Result<NodeId> {
        self.node(Subject { name, plan, entry: None }, plan.output)
    }

    /// Wires a table as far as one node of its plan, or else with all that stores it. Gives its spout, and that node.
    pub fn table(&mut self, name: &'a str, node: Option<usize>) -> Result<(NodeId, Option<NodeId>)> {
        let (entry, relation) = self.catalog.relation(name)?;
        let output = match node {
            Some(node) => Some(self.node(subject(entry, relation), node)?),
            None => self.relations(&[]).map(|()| None)?,
        };
        Ok((self.spouts[name], output))
    }

    /// A relation's changes; or in a backfill, the rows that it has so far.
    fn output(&mut self, name: &'a str) -> Result<NodeId> {
        let (entry, relation) = self.catalog.relation(name)?;
        match (&self.purpose, &entry.layout) {
            (Purpose::Backfill { snapshot, .. }, Some(layout)) if !self.is_wanted(entry) => {
                let types = column_types(relation);
                let wanted = types
                    .iter()
                    .zip(&self.read[name])
                    .map(|(of, is_read)| if *is_read { of.clone() } else { arrow::datatypes::DataType::Null })
                    .collect();
                let rows = SnapshotSpout::new(Scan { layout: layout.clone(), types, wanted }, snapshot.clone());
                self.spout(name, "read stored rows", |_| Ok((Box::new(rows), None)))
            }
            _ => self.node(subject(entry, relation), relation.plan.output),
        }
    }

    /// A source's watermark, if it has one and time is passing.
    fn watermark(&mut self, name: &'a str) -> Result<Option<NodeId>> {
        let (entry, relation) = self.catalog.relation(name)?;
        relation
            .plan
            .watermark
            .filter(|_| matches!(self.purpose, Purpose::Live))
            .map(|node| self.node(subject(entry, relation), node))
            .transpose()
    }

    fn spout(
        &mut self,
        name: &'a str,
        line: &str,
        open: impl FnOnce(&mut Self) -> Result<(Box<dyn Spout>, Option<StateId>)>,
    ) -> Result<NodeId> {
        if let Some(&spout) = self.spouts.get(name) {
            return Ok(spout);
        }
        let (spout, positions) = open(self)?;
        let id = self
            .topology
            .add_spout(format!("source {name}"), SpoutSpec { spout, positions, leads: self.leading.contains(name) });
        self.steps.push(Step { id: Some(id), is_spout: true, ..Step::new(name, line, Vec::new()) });
        self.spouts.insert(name, id);
        Ok(id)
    }

    fn feed(&mut self, subject: Subject<'a>, line: &str) -> Result<NodeId> {
        let (entry, relation) = self.catalog.relation(subject.name)?;
        if self.skips_history(subject) {
            return Ok(self.nothing(subject.name));
        }
        let read = self.read.get(subject.name).cloned().unwrap_or_else(|| vec![false; relation.columns.len()]);
        self.spout(subject.name, line, |wiring| match &mut wiring.open {
            Some(open) => open(entry, &wanted_inputs(relation, read)),
            None => Ok((Box::new(Idle), None)),
        })
    }

    fn skips_history(&self, subject: Subject) -> bool {
        matches!((&self.purpose, subject.entry), (Purpose::Backfill { without_history, .. }, Some(entry)) if without_history.contains(&entry.id))
    }

    fn nothing(&mut self, owner: &str) -> NodeId {
        self.bolt(Step::new(owner, "nothing", Vec::new()), vec![None], || Ok(Constant(Batch::default())))
    }

    fn bolt<B: Bolt + 'static>(
        &mut self,
        step: Step,
        states: Vec<Option<StateId>>,
        build: impl Fn() -> Result<B, Failure> + Send + Sync + 'static,
    ) -> NodeId {
        let state_ids = states.iter().flatten().copied().collect();
        let spec = BoltSpec { inputs: step.inputs.clone(), states, build: Arc::new(move || Ok(Box::new(build()?))) };
        let id = self.topology.add_bolt(format!("bolt \"{}\" of {}", step.line, step.owner), spec);
        self.steps.push(Step { id: Some(id), state_ids, ..step });
        id
    }
}

/// The whole topology, wired to no input.
pub(crate) fn outline<'a>(catalog: &'a Catalog, options: &'a Options) -> Result<Wiring<'a>> {
    let mut wiring = Wiring::idle(catalog, options, Purpose::Live);
    wiring.relations(&[]).map(|()| wiring)
}

fn subject<'a>(entry: &'a Entry, relation: &'a Relation) -> Subject<'a> {
    Subject { name: entry.name(), plan: &relation.plan, entry: Some(entry) }
}

pub(crate) fn column_types(relation: &Relation) -> Vec<arrow::datatypes::DataType> {
    relation.columns.iter().map(|column| column.data_type.clone()).collect()
}
