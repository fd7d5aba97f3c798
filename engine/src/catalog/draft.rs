//! Works out what a group of statements does to a catalog, before anything is stored.
//!
//! An unchanged definition over unchanged inputs is not planned again, and keeps its state. Any
//! other is planned; it keeps its state only if its plan and its inputs turn out the same.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use tine_planner::{Body, Command, Create, Definition, Error, Inferred, Kind, Planner, Statement};
use tine_state::Snapshot;

use super::system::is_system;
use super::{Catalog, Entry, ROWS_NODE, state_id};
use crate::{Result, sources};

pub(crate) struct Draft<'a> {
    pub catalog: Catalog,
    /// Entries from this id on have no state yet.
    pub first_new: u64,
    /// New entries that start from now.
    pub without_backfill: HashSet<u64>,
    pub warnings: Vec<Error>,
    snapshot: Arc<Snapshot>,
    /// The script's statements yet to come, which may hold a newer text of a stale definition.
    pub upcoming: &'a [Statement],
    /// Entries that read something that has changed.
    stale: BTreeSet<u64>,
}

fn reads(entry: &Entry, changed: &Definition) -> bool {
    entry.definition.reads.iter().any(|(kind, name)| changed.is(*kind, name))
}

impl<'a> Draft<'a> {
    pub fn new(catalog: &Catalog, snapshot: Arc<Snapshot>) -> Self {
        let (without_backfill, warnings, stale) = Default::default();
        Self {
            catalog: catalog.clone(),
            first_new: catalog.next_id,
            without_backfill,
            warnings,
            snapshot,
            upcoming: &[],
            stale,
        }
    }

    /// `may_replace` is for a script's statements, which say what a topology should be.
    pub fn create(&mut self, statement: &Statement, create: &Create, may_replace: bool) -> Result<()> {
        let (kind, name) = (create.kind(), create.name.as_str());
        if name.contains('#') || is_system(name) {
            return Err(statement.locate(Error::new(format!("the name \"{name}\" is reserved")).about(name)).into());
        }
        match self.catalog.get(kind, name) {
            Some(_) if create.if_not_exists => Ok(()),
            Some(existing) if !may_replace && !create.or_replace => {
                let error = Error::new(format!("{} \"{name}\" already exists", existing.definition.kind.name()));
                Err(statement.locate(error.about(name).hint("use CREATE OR REPLACE, or DROP it first")).into())
            }
            Some(existing) if existing.definition.text == statement.text && !self.stale.contains(&existing.id) => {
                Ok(())
            }
            _ => self.plan(statement),
        }
    }

    /// Has a view keep the answer of a SELECT that reads a source.
    pub fn answer(&mut self, statement: &Statement) -> Result<()> {
        match self.catalog.get(Kind::Table, &statement.answer_name()) {
            Some(existing) if !self.stale.contains(&existing.id) => Ok(()),
            _ => self.plan(statement),
        }
    }

    fn plan(&mut self, statement: &Statement) -> Result<()> {
        let inferred = self.infer(statement).map_err(|error| error.within(statement))?;
        let planner = Planner::new(&self.catalog.names, statement).with_inferred(inferred);
        let definition = planner.define()?;
        self.warnings.extend(planner.warnings());
        self.install(definition, statement).map_err(|error| error.within(statement))
    }

    fn infer(&mut self, statement: &Statement) -> Result<Option<Inferred>> {
        let Command::Create(create) = &statement.command else { return Ok(None) };
        let Some((options, time_column)) = create.left_to_infer() else { return Ok(None) };
        let stored = self.catalog.names.relation(&create.name).and_then(|relation| relation.feed.as_ref());
        let (inferred, remarks) = sources::infer(&create.name, options, time_column, stored)?;
        self.warnings
            .extend(remarks.into_iter().map(|remark| statement.locate(Error::new(remark).about(&create.name))));
        Ok(Some(inferred))
    }

    fn install(&mut self, definition: Definition, statement: &Statement) -> Result<()> {
        self.check(&definition, statement)?;
        let create = if let Command::Create(create) = &statement.command { Some(create) } else { None };
        let existing = self.catalog.get(definition.kind, &definition.name).cloned();
        let is_older = |name| {
            self.catalog
                .get(Kind::Table, name)
                .is_some_and(|input| Some(input.id) < existing.as_ref().map(|own| own.id))
        };
        let inputs_are_kept = inputs(&definition).all(is_older);
        let kept = match &existing {
            Some(existing) if inputs_are_kept && has_same_state(&existing.definition, &definition)? => Some(existing),
            _ => None,
        };
        let has_rows =
            |entry: &Entry| entry.layout.as_ref().is_some_and(|layout| self.snapshot.usage(layout.state).runs > 0);
        if let Some(table) = existing.as_ref().filter(|old| {
            kept.is_none()
                && is_written(&old.definition)
                && has_rows(old)
                && !create.is_some_and(|create| create.or_replace)
        }) {
            let error = Error::new(format!(
                "table \"{}\" holds rows, and this definition differs from its stored one",
                table.name()
            ));
            return Err(error
                .about(table.name())
                .hint("copy them to a table of another name, or discard them with CREATE OR REPLACE")
                .into());
        }
        if let Some(existing) = &existing {
            self.stale.remove(&existing.id);
            if kept.is_none()
                || (matches!(definition.body, Body::Expanded { .. }) && existing.definition.text != definition.text)
            {
                self.stale
                    .extend(self.catalog.entries().filter(|entry| reads(entry, &definition)).map(|entry| entry.id));
            }
        }
        let id = kept.map_or(self.catalog.next_id, |kept| kept.id);
        let same_connector =
            existing.as_ref().filter(|old| connector_name(&old.definition) == connector_name(&definition));
        let positions = connector_name(&definition)
            .map(|_| same_connector.and_then(|old| old.positions).unwrap_or(state_id(id, ROWS_NODE, 1)));
        if create.is_some_and(|create| !create.backfill) {
            self.without_backfill.insert(id);
        }
        let earlier_outbox = existing.as_ref().and_then(|old| old.outbox);
        let outbox =
            sources::sink(&definition)?.map(|_| earlier_outbox.unwrap_or([2, 3].map(|it| state_id(id, ROWS_NODE, it))));
        let has_same_far_side = |old: &&Arc<Entry>| match (&old.definition.body, &definition.body) {
            (Body::Sink { options: old, .. }, Body::Sink { options: new, .. }) => old == new,
            _ => old.positions == positions,
        };
        let identity = match existing.as_ref().filter(has_same_far_side) {
            Some(old) => old.identity.clone(),
            None if positions.is_none() && outbox.is_none() => String::new(),
            None => format!("{:016x}", getrandom::u64().map_err(|error| Error::new(error.to_string()))?),
        };
        let layout = kept.and_then(|kept| kept.layout.clone());
        self.catalog.insert(Entry { positions, outbox, identity, ..Entry::new(id, definition, layout) });
        Ok(())
    }

    fn check(&mut self, definition: &Definition, statement: &Statement) -> Result<()> {
        let name = definition.name.as_str();
        let mut inputs = definition.reads.clone();
        let mut seen = HashSet::new();
        while let Some((kind, input)) = inputs.pop() {
            if definition.is(kind, &input) {
                return Err(Error::new(format!("\"{name}\" would be defined in terms of itself")).about(name).into());
            }
            inputs.extend(
                self.catalog
                    .get(kind, &input)
                    .filter(|entry| seen.insert(entry.id))
                    .into_iter()
                    .flat_map(|entry| entry.definition.reads.clone()),
            );
        }
        if let Some((_, system)) = definition
            .reads
            .iter()
            .find(|(_, input)| is_system(input) && !matches!(definition.body, Body::Expanded { .. }))
        {
            return Err(Error::new(format!(
                "{system} can be queried, but a {} cannot be made from it",
                definition.kind.name()
            ))
            .about(system)
            .into());
        }
        let Some(relation) = definition.relation() else { return Ok(()) };
        relation.feed.as_ref().map(|feed| sources::connector(name, feed)).transpose()?;
        let sizes_its_batches =
            |entry: &&&Arc<Entry>| connector_name(&entry.definition).is_some_and(|connector| connector != "fixed");
        if relation.plan.nodes.iter().any(|node| node.per_batch)
            && let Some(source) = self.catalog.upstream(relation.plan.relations()).iter().find(sizes_its_batches)
        {
            let warning = Error::new(format!(
                "this works within one batch, and source \"{}\" sizes its batches itself, so results depend on timing",
                source.name()
            ));
            self.warnings.push(
                statement.locate(warning.hint("use persistentAggregate or a window for a result across batches")),
            );
        }
        Ok(())
    }

    /// Drops a definition, and gives all that went with it.
    pub fn drop(&mut self, kind: Kind, name: &str, if_exists: bool, cascade: bool) -> Result<Vec<(Kind, String)>> {
        if if_exists && self.catalog.get(kind, name).is_none() {
            return Ok(Vec::new());
        }
        let entry = self.catalog.find(kind, name)?.clone();
        let actual = entry.definition.kind;
        if entry.id == 0 {
            return Err(Error::new(format!("{name} cannot be dropped")).about(name).into());
        }
        if actual != kind && (kind, actual) != (Kind::View, Kind::MaterializedView) {
            let error = Error::new(format!("\"{name}\" is a {}", actual.name()));
            return Err(error.about(name).hint(format!("use DROP {}", actual.name().to_uppercase())).into());
        }
        let mut dropped = vec![(actual, name.to_string())];
        for reader in
            self.catalog.entries().filter(|reader| reads(reader, &entry.definition)).cloned().collect::<Vec<_>>()
        {
            if !cascade && !reader.is_hidden() && reader.definition.kind != Kind::Index {
                let error =
                    Error::new(format!("{} \"{}\" reads \"{name}\"", reader.definition.kind.name(), reader.name()));
                return Err(error.about(name).hint("drop that first, or add CASCADE").into());
            }
            dropped.extend(self.drop(reader.definition.kind, reader.name(), true, cascade)?);
        }
        self.catalog.remove(kind, name);
        Ok(dropped)
    }

    /// Drops the views of SELECTs that `is_wanted` no longer asks for.
    pub fn drop_answers(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let is_unwanted = |entry: &&Arc<Entry>| {
            entry.is_hidden() && entry.definition.kind == Kind::MaterializedView && !is_wanted(entry.name())
        };
        for unwanted in self.catalog.entries().filter(is_unwanted).cloned().collect::<Vec<_>>() {
            self.catalog.remove(Kind::Table, unwanted.name());
        }
    }

    /// Plans again whatever reads something that changed, and arranges the new entries' rows.
    pub fn finish(&mut self) -> Result<()> {
        while let Some(id) = self.stale.pop_first() {
            let Some(entry) = self.catalog.entries.get(&id).cloned() else { continue };
            if entry.is_hidden() && entry.definition.kind == Kind::Index {
                self.catalog.remove(Kind::Index, entry.name());
                continue;
            }
            let redefines = |statement: &&Statement| matches!(&statement.command, Command::Create(create) if entry.definition.is(create.kind(), &create.name));
            let newer = self.upcoming.iter().find(redefines);
            if newer.is_none_or(|newer| self.plan(newer).is_err()) {
                self.plan(&Statement::stored(entry.name(), &entry.definition.text)?)?;
            }
        }
        self.catalog.arrange(self.first_new);
        Ok(())
    }
}

/// The relations whose rows its state is made from.
fn inputs(definition: &Definition) -> impl Iterator<Item = &str> {
    let indexed = if let Body::Index { relation, .. } = &definition.body { Some(relation.as_str()) } else { None };
    definition.relation().into_iter().flat_map(|relation| relation.plan.relations()).chain(indexed)
}

fn connector_name(definition: &Definition) -> Option<&str> {
    Some(definition.feed()?.options.get("connector")?.as_str())
}

fn is_written(definition: &Definition) -> bool {
    definition.kind == Kind::Table && connector_name(definition).is_none()
}

/// A source's options may change without changing its rows, as when its file moves.
fn has_same_state(old: &Definition, new: &Definition) -> Result<bool> {
    let signature = |definition: &Definition| -> Result<_> {
        let Some((relation, feed)) = definition.relation().zip(definition.feed()) else {
            return Ok(None);
        };
        let decoding = sources::connector(&definition.name, feed)?.map(|source| source.decoding_signature());
        let columns: Vec<_> =
            feed.columns.iter().map(|input| tine_planner::InputColumn { default: None, ..input.clone() }).collect();
        Ok(Some((
            connector_name(definition).map(String::from),
            decoding,
            columns,
            relation.plan.clone(),
            relation.columns.clone(),
        )))
    };
    if let (Body::Sink { relation: old_rows, .. }, Body::Sink { relation: new_rows, .. }) = (&old.body, &new.body) {
        return Ok(
            old_rows == new_rows && sources::sink(old).is_ok_and(|old| old.is_some()) == sources::sink(new)?.is_some()
        );
    }
    let fed = signature(new)?;
    Ok(old.kind == new.kind && (old.body == new.body || (fed.is_some() && signature(old).is_ok_and(|old| old == fed))))
}
