//! Carries out a change to the catalog.
//!
//! The dataflow stops; new relations are filled from what they read, in txids of their own and
//! under ids that nothing stored names yet; then one commit stores the new catalog and drops the
//! state that it no longer names. A crash before that commit leaves the old topology whole.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use parking_lot::Mutex;
use tine_runtime::{Executor, Failure, Goal, Idle, Observer, Reject, Settings, Spout, Stop, Transaction};
use tine_state::{Ledger, Snapshot, StateId, Txid};

use super::Topology;
use super::dataflow::wait;
use super::query::stored_rows;
use super::records::{self, Record};
use crate::catalog::{Catalog, Draft, Entry};
use crate::wiring::{Open, Purpose, Wiring};
use crate::{Error, Event, Options, Result, change_log, rejects, sources};

/// Keeps the rejects of a fill aside, since it may yet be abandoned.
struct Gathering(Arc<Mutex<Vec<Reject>>>);

impl Observer for Gathering {
    fn prepare(&mut self, _: &Transaction, _: &[Reject], _: &Ledger) -> Result<(), Failure> {
        Ok(())
    }

    fn committed(&mut self, _: &Transaction, rejects: Vec<Reject>) -> Result<(), Failure> {
        self.0.lock().extend(rejects);
        Ok(())
    }

    /// Whoever waits for the fill reports it.
    fn failed(&mut self, _: &tine_runtime::Error) {}
}

/// Runs the catalog's new entries, into `ledger`, until their inputs end. Gives the rejects.
pub(super) fn fill(
    catalog: &Catalog,
    purpose: Purpose,
    open: Open,
    ledger: &Ledger,
    options: &Options,
    stop: &Stop,
) -> Result<Vec<Reject>> {
    let open = &mut |entry: &Entry, wanted: &[bool]| open(entry, wanted);
    let mut wiring = Wiring::new(catalog, options, purpose, open);
    wiring.relations(&[])?;
    if wiring.is_empty() {
        return Ok(Vec::new());
    }
    let (rejects, settings) = (Arc::default(), Settings { starts_with_txid: true, ..options.settings() });
    let executor =
        Executor::start(wiring.topology, ledger.clone(), Box::new(Gathering(Arc::clone(&rejects))), settings)?;
    wait(&executor, Goal::InputEnded, options, stop)?;
    executor.stop()?;
    Ok(std::mem::take(&mut *rejects.lock()))
}

impl Topology {
    /// `edit` changes a draft of the catalog, and may give a record to commit with it.
    pub(crate) fn change<'a>(
        &self,
        stop: &Stop,
        edit: impl FnOnce(&mut Draft<'a>) -> Result<Option<Record>>,
    ) -> Result<()> {
        let _alone = self.alone();
        let ((published, snapshot), options) = (self.view(), self.options());
        let mut draft = Draft::new(&published.catalog, snapshot);
        let done = edit(&mut draft)?;
        draft.finish()?;
        draft.warnings.iter().for_each(|warning| (options.listener)(Event::Warning(warning)));
        if done.is_none() && draft.catalog.has_same_entries(&published.catalog) {
            return Ok(());
        }
        self.rewire(|| {
            check_outboxes(&published.catalog, &draft.catalog, &self.ledger.snapshot())?;
            let rejected = self.backfill(&published.catalog, &draft, &options, stop)?;
            self.commit(&published.catalog, draft.catalog, rejected, done, &options)?;
            self.release(&published.catalog);
            Ok(())
        })
    }

    /// Commits a txid of its own while the executor is stopped. It drops each state that `keep` refuses.
    pub(super) fn commit_aside(
        &self,
        prepare: impl FnOnce(Txid) -> Result<()>,
        keep: impl Fn(StateId) -> bool,
    ) -> Result<()> {
        let txid = self.txid() + 1;
        prepare(txid).and_then(|()| Ok(self.ledger.decide_keeping(txid, keep)?)).inspect_err(|_| self.ledger.abandon())
    }

    fn backfill(&self, old: &Catalog, draft: &Draft, options: &Options, stop: &Stop) -> Result<Vec<Reject>> {
        // A fill that was cut short left state under ids that are about to be given out again.
        if self.ledger.snapshot().state_ids().any(|state| !old.keeps(state)) {
            self.commit_aside(|_| Ok(()), |state| old.keeps(state))?;
        }
        let snapshot = self.ledger.snapshot();
        let replay = &mut |entry: &Entry, wanted: &[bool]| -> Result<(Box<dyn Spout>, _)> {
            let Some((source, state)) = entry.connector()?.zip(entry.positions) else {
                return Ok((Box::new(Idle), None));
            };
            let positions = sources::read_positions(&snapshot, state)?;
            if positions.is_empty() {
                return Ok((Box::new(Idle), None));
            }
            let source = source.known_as(&entry.identity, options.warn());
            let spout = source.replay(wanted, positions).map_err(|cause| entry.source_error(cause));
            Ok((spout.map_err(|error| unreplayable(error, entry, draft))?, None))
        };
        let purpose = Purpose::Backfill {
            first_new: draft.first_new,
            without_history: &draft.without_backfill,
            snapshot: snapshot.clone(),
        };
        let mut rejected = fill(&draft.catalog, purpose, replay, &self.ledger, options, stop)?;
        // A source that is read again rejects again what it has reported before.
        let unchanged: HashSet<&str> = draft
            .catalog
            .entries()
            .filter(|entry| entry.id < draft.first_new && entry.positions.is_some())
            .map(|entry| entry.name())
            .collect();
        rejected.retain(|reject| !unchanged.contains(reject.origin.as_str()));
        without_stored(rejected, old, &snapshot)
    }

    fn commit(
        &self,
        old: &Catalog,
        new: Catalog,
        rejected: Vec<Reject>,
        done: Option<Record>,
        options: &Options,
    ) -> Result<()> {
        let prepare = |txid| {
            new.prepare(old, txid, &self.ledger)?;
            records::prepare(done.into_iter().collect(), txid, 0, &self.ledger)?;
            Ok(rejects::prepare(&rejected, txid, &self.ledger)?)
        };
        let mut published = self.published.write();
        self.commit_aside(prepare, |state| new.keeps(state))?;
        *published = Arc::new(new.into());
        drop(published);
        self.commits.send_replace(());
        rejected.iter().for_each(|reject| (options.listener)(Event::Rejected(reject)));
        Ok(())
    }

    /// Has the sources of `old` that are now gone remove what they made at the far side.
    fn release(&self, old: &Catalog) {
        let (published, warn) = (self.view().0, self.options().warn());
        for entry in old.entries().filter(|old| published.catalog.entries().all(|new| new.identity != old.identity)) {
            let released = entry.connector().and_then(|source| {
                let source = source.map(|source| source.known_as(&entry.identity, warn.clone()));
                source.map_or(Ok(()), |source| source.release().map_err(|fault| Error::Other(fault.into())))
            });
            if let Err(error) = released {
                warn(&format!("source {} is gone, but could not tidy up after itself: {error}", entry.name()));
            }
        }
    }

    /// Forgets every definition and all state.
    pub fn reset(&self) -> Result<()> {
        self.erase().map(|()| *self.lifecycle.write() = Default::default())
    }

    pub(crate) fn erase(&self) -> Result<()> {
        let _alone = self.alone();
        self.dataflow.lock().stop_reading(self)?;
        let mut published = self.published.write();
        self.ledger.purge()?;
        let old = std::mem::replace(&mut *published, Arc::new(Catalog::new(&self.options()).into()));
        drop(published);
        self.release(&old.catalog);
        self.commits.send_replace(());
        Ok(())
    }
}

/// A sink that takes over a log must be able to publish what is still in it.
fn check_outboxes(old: &Catalog, new: &Catalog, snapshot: &Snapshot) -> Result<()> {
    for (entry, [log, _]) in old.entries().filter_map(|entry| Some((entry, entry.outbox?))) {
        let heir = new.entries().find(|heir| heir.outbox == entry.outbox);
        if heir.is_some_and(|heir| heir.definition.columns() != entry.definition.columns())
            && !change_log::sizes(snapshot.reader(log), 0, 1)?.is_empty()
        {
            let error = format!(
                "sink \"{}\" has changes that it could not publish yet, so its columns cannot change",
                entry.name()
            );
            return Err(tine_planner::Error::new(error)
                .hint("wait for the far side, or discard them with DROP SINK")
                .into());
        }
    }
    Ok(())
}

/// A source or view that is rebuilt meets the same bad rows again.
fn without_stored(mut rejected: Vec<Reject>, catalog: &Catalog, snapshot: &Snapshot) -> Result<Vec<Reject>> {
    if rejected.is_empty() {
        return Ok(rejected);
    }
    let (entry, _) = catalog.relation(rejects::NAME)?;
    let mut stored = HashMap::<_, i64>::new();
    stored_rows(entry, snapshot, &mut |batch| {
        let columns = [0, 1, 2, 3].map(|column| batch.columns[column].as_string_view());
        for row in 0..batch.len {
            let fields = columns.map(|texts| texts.is_valid(row).then(|| texts.value(row).to_string()));
            *stored.entry(fields).or_default() += batch.weight(row);
        }
        Ok(())
    })?;
    rejected.retain(|reject| {
        let Reject { origin, position, reason, raw } = reject.clone();
        let unmatched = stored.entry([Some(origin), position, Some(reason), Some(raw)]).or_default();
        *unmatched -= 1;
        *unmatched < 0
    });
    Ok(rejected)
}

fn unreplayable(error: Error, source: &Entry, draft: &Draft) -> Error {
    let Error::Source { cause: tine_connectors::Error::HistoryGone(reason), .. } = &error else { return error };
    let needs_it = |entry: &&Arc<Entry>| {
        let reads_it = entry.definition.takes_rows_of(source.name());
        entry.id >= draft.first_new && !draft.without_backfill.contains(&entry.id) && reads_it
    };
    let (what, hint) = match draft.catalog.entries().find(needs_it).map_or(source, |entry| entry) {
        answer if answer.is_hidden() => (
            "this SELECT cannot be answered".into(),
            "select from a materialized view, which WITH (backfill = false) starts from now",
        ),
        view => (
            format!("\"{}\" cannot be built", view.name()),
            "add WITH (backfill = false) to start it from now, or start afresh with --reset",
        ),
    };
    tine_planner::Error::new(format!(
        "{what}, because what source \"{}\" has read cannot be read again: {reason}",
        source.name()
    ))
    .hint(hint)
    .into()
}
