//! A topology's definitions, each with the ids of its state. They are kept in keyed state, as JSON.

mod draft;
mod indexes;
pub(crate) mod system;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tine_planner::{Body, Definition, Indexes, Kind, Relation};
use tine_state::{Key, Ledger, Snapshot, StateId, Txid};

pub(crate) use draft::Draft;
pub(crate) use indexes::own_state;

use crate::Result;
use crate::functions::shell::SharedChildren;
use crate::layout::Layout;
use crate::sources::read_positions;

const CATALOG: StateId = StateId(0);
/// The writes and drops of scripts that have been carried out.
pub(crate) const DONE: StateId = StateId(1);
pub(crate) const REJECTS: StateId = StateId(2);
pub(crate) const IDEMPOTENCY: StateId = StateId(3);
pub(crate) const LIFECYCLE: StateId = StateId(4);

/// A state id is an entry's id, a node's position in its plan, and a number within that node.
const ENTRY_SHIFT: u32 = 32;
const NODE_SHIFT: u32 = 4;
const ROWS_NODE: usize = (1 << (ENTRY_SHIFT - NODE_SHIFT)) - 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// A definition gets a new id, and so empty state, whenever it is rebuilt.
    pub id: u64,
    pub definition: Arc<Definition>,
    /// Where its rows are, if it keeps them.
    pub layout: Option<Layout>,
    /// How far its connector has read. This outlives changes to the definition.
    pub positions: Option<StateId>,
    /// A sink's log, and the record of what it has published. These outlive such changes too.
    #[serde(default)]
    pub outbox: Option<[StateId; 2]>,
    /// What its connector goes by at the far side, such as in the name of a marker. Random.
    #[serde(default)]
    pub identity: String,
}

pub(crate) fn state_id(entry: u64, node: usize, number: usize) -> StateId {
    StateId(entry << ENTRY_SHIFT | (node as u64) << NODE_SHIFT | number as u64)
}

impl Entry {
    fn new(id: u64, definition: Definition, layout: Option<Layout>) -> Self {
        Self { id, definition: Arc::new(definition), layout, positions: None, outbox: None, identity: String::new() }
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// Tine made it, for a SELECT or for a DRPC function.
    pub fn is_hidden(&self) -> bool {
        self.name().contains('#')
    }

    /// Where its changes are logged, if it has subscribers.
    pub fn log(&self) -> StateId {
        state_id(self.id, ROWS_NODE, 2)
    }

    /// Whether its outbox is its own, and not that of the sink that it replaced.
    pub fn is_first_of_outbox(&self) -> bool {
        self.outbox.is_some_and(|[log, _]| log.0 >> ENTRY_SHIFT == self.id)
    }

    pub fn source_error(&self, cause: tine_connectors::Error) -> crate::Error {
        crate::Error::Source { name: self.name().into(), cause }
    }

    pub fn connector(&self) -> Result<Option<tine_connectors::Source>> {
        self.definition.feed().map_or(Ok(None), |feed| crate::sources::connector(self.name(), feed))
    }
}

#[derive(Clone)]
pub(crate) struct Catalog {
    /// By id, which puts each relation after those that it reads.
    entries: BTreeMap<u64, Arc<Entry>>,
    pub names: tine_planner::Catalog,
    next_id: u64,
    system: [Arc<Entry>; 2],
    pub children: Arc<SharedChildren>,
}

impl Catalog {
    pub fn new(options: &crate::Options) -> Self {
        let (mut names, system) = (tine_planner::Catalog::default(), system::entries());
        system.iter().for_each(|entry| names.insert(entry.definition.clone()));
        names.registered = Some(Arc::new(options.functions.clone()));
        Self { entries: BTreeMap::new(), names, next_id: 1, system, children: Arc::default() }
    }

    pub fn load(snapshot: &Snapshot, options: &crate::Options) -> Result<Self> {
        Self::of_stored(&Self::stored(snapshot)?, options)
    }

    /// Each entry's JSON.
    pub fn stored(snapshot: &Snapshot) -> Result<Vec<Vec<u8>>> {
        Ok(read_positions(snapshot, CATALOG)?.into_values().collect())
    }

    pub fn of_stored(entries: &[Vec<u8>], options: &crate::Options) -> Result<Self> {
        let mut catalog = Self::new(options);
        for json in entries {
            let mut json = serde_json::Deserializer::from_slice(json);
            // An expression is as deep as its statement, whose depth is limited.
            json.disable_recursion_limit();
            catalog.insert(
                Entry::deserialize(&mut json)
                    .map_err(|error| tine_state::Error::Damaged(format!("its catalog cannot be read: {error}")))?,
            );
        }
        Ok(catalog)
    }

    /// Has `txid` turn the stored catalog from `old` into this one.
    pub fn prepare(&self, old: &Self, txid: Txid, ledger: &Ledger) -> Result<()> {
        let ids: std::collections::BTreeSet<u64> = self.entries.keys().chain(old.entries.keys()).copied().collect();
        let changed: Vec<(u64, [u8; 8])> = ids
            .into_iter()
            .filter(|id| self.entries.get(id) != old.entries.get(id))
            .map(|id| (id, id.to_be_bytes()))
            .collect();
        let mut changed: Vec<(Key, u64)> = changed.iter().map(|(id, key)| (Key::new(key), *id)).collect();
        changed.sort();
        let mut state = ledger.begin(CATALOG, txid);
        for (key, id) in changed {
            match self.entries.get(&id) {
                Some(entry) => {
                    state.put(key, &[], &serde_json::to_vec(entry).map_err(|error| crate::Error::Other(error.into()))?)
                }
                None => state.delete(key, &[]),
            }
        }
        Ok(ledger.prepare(state)?)
    }

    fn insert(&mut self, entry: Entry) {
        self.remove(entry.definition.kind, entry.name());
        self.names.insert(entry.definition.clone());
        self.next_id = self.next_id.max(entry.id + 1);
        self.entries.insert(entry.id, Arc::new(entry));
    }

    fn remove(&mut self, kind: Kind, name: &str) {
        if self.names.get(kind, name).is_some() {
            self.entries.retain(|_, entry| !entry.definition.is(kind, name));
            self.names.remove(kind, name);
        }
    }

    /// A copy with one more view, whose rows are stored whole.
    pub fn with_temporary(&self, definition: Definition) -> (Self, Arc<Entry>) {
        let mut catalog = self.clone();
        let (id, width) = (catalog.next_id, definition.columns().len());
        let layout = Layout::weighted(state_id(id, ROWS_NODE, 0), (0..width).collect(), width);
        catalog.insert(Entry::new(id, definition, Some(layout)));
        let entry = catalog.entries[&id].clone();
        (catalog, entry)
    }

    /// A copy in which even a source with a primary key must be read through its connector.
    pub fn without_source_rows(&self) -> Self {
        let mut catalog = self.clone();
        for source in self.entries().filter(|entry| entry.definition.kind == Kind::Source) {
            catalog.insert(Entry { layout: None, ..Entry::clone(source) });
        }
        catalog
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values()
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&Arc<Entry>> {
        self.entries.values().chain(&self.system).find(|entry| entry.definition.is(kind, name))
    }

    pub fn find(&self, kind: Kind, name: &str) -> Result<&Arc<Entry>> {
        let what = if kind.shares_names_with(Kind::Table) { "table, source or view" } else { "function" };
        self.get(kind, name)
            .ok_or_else(|| crate::Error::NotFound(tine_planner::Error::unknown(what, name, self.names.names(kind))))
    }

    /// A relation, or else a function.
    pub fn any_named(&self, name: &str) -> Result<&Entry> {
        let function = self.get(Kind::Drpc, name).or(self.get(Kind::Function, name));
        Ok(self.find(Kind::Table, name).or_else(|unknown| function.ok_or(unknown))?)
    }

    pub fn relation(&self, name: &str) -> Result<(&Arc<Entry>, &Relation)> {
        let entry = self.find(Kind::Table, name)?;
        let no_rows = || {
            tine_planner::Error::new(format!("\"{name}\" is a {}, which keeps no rows", entry.definition.kind.name()))
                .about(name)
        };
        Ok((entry, entry.definition.relation().ok_or_else(no_rows)?))
    }

    pub fn keeps(&self, state: StateId) -> bool {
        let owner = state.0 >> ENTRY_SHIFT;
        owner == 0
            || self.entries.contains_key(&owner)
            || self
                .entries
                .values()
                .any(|entry| entry.positions == Some(state) || entry.outbox.is_some_and(|own| own.contains(&state)))
    }

    pub fn has_same_entries(&self, other: &Self) -> bool {
        self.entries == other.entries
    }

    /// The arrangement of a relation that serves a look-up by `columns` best.
    pub fn layout_for(&self, relation: &str, columns: &[usize]) -> Option<&Layout> {
        let arranges = |entry: &&Arc<Entry>| match &entry.definition.body {
            Body::Index { relation: indexed, .. } => indexed == relation,
            _ => entry.definition.is(Kind::Table, relation),
        };
        let layouts =
            self.entries.values().rev().chain(&self.system).filter(arranges).filter_map(|entry| entry.layout.as_ref());
        layouts
            .filter_map(|layout| Some((layout.bound_by(columns)?, layout)))
            .max_by_key(|(bound, _)| *bound)
            .map(|(_, layout)| layout)
    }

    /// The sources and tables that a relation's rows come from, look-ups included.
    pub fn upstream<'a>(&'a self, relations: impl IntoIterator<Item = &'a str>) -> Vec<&'a Arc<Entry>> {
        let mut names: std::collections::HashSet<&str> = relations.into_iter().collect();
        let mut fed = Vec::new();
        for entry in self.entries.values().rev() {
            if let Some(relation) = entry.definition.relation().filter(|_| names.contains(entry.name())) {
                names.extend(relation.plan.relations());
                fed.extend(relation.feed.as_ref().map(|_| entry));
            }
        }
        fed
    }
}

impl Indexes for Catalog {
    fn can_look_up(&self, relation: &str, columns: &[usize]) -> bool {
        self.layout_for(relation, columns).is_some()
    }
}
