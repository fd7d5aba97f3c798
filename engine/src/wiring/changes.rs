//! Wires the ways in which changes leave: to a sink, to a log for subscribers, and to a callback.

use tine_planner::Relation;
use tine_runtime::{Batch, Grouping, NodeId};
use tine_state::{StateId, Txid};

use super::{Purpose, Step, Wiring, subject};
use crate::Result;
use crate::bolts::log::{Append, Encode, Retention};
use crate::bolts::stateless::each;
use crate::catalog::Entry;
use crate::layout::Layout;
use crate::topology::LOG_BYTES_MAX;

impl<'a> Wiring<'a> {
    pub(super) fn sink(&mut self, entry: &'a Entry, relation: &'a Relation) -> Result<()> {
        let rows = self.node(subject(entry, relation), relation.plan.output)?;
        // A sink that is rebuilt has sent its history once, and one that starts from now sends none.
        let sends = match &self.purpose {
            Purpose::Backfill { without_history, .. } => {
                entry.is_first_of_outbox() && !without_history.contains(&entry.id)
            }
            _ => true,
        };
        let Some(states) = entry.outbox.filter(|_| sends) else {
            let step = Step::new(entry.name(), "discard", vec![(rows, Grouping::Local)]);
            self.bolt(step, Vec::new(), || Ok(each(|_, _| Ok(()))));
            return Ok(());
        };
        let outbox = self.outboxes.iter().find(|outbox| outbox.states == states).cloned();
        let step = Step { is_sink: true, ..Step::new(entry.name(), "publish", Vec::new()) };
        let step = step.keeping("changes until they are published; when it is full, the topology waits");
        self.log(step, entry.name(), rows, &states, Retention::Unpublished(outbox))
    }

    /// Wires all that a running topology does. `take` gets the changes to each of `watched`, by its place there.
    pub fn live(
        &mut self,
        watched: &[&'a Entry],
        logged: &[&'a Entry],
        take: impl Fn(usize, Txid, Batch) + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        self.relations(&watched.iter().chain(logged).map(|entry| entry.name()).collect::<Vec<_>>())?;
        logged.iter().try_for_each(|entry| self.subscribed(entry))?;
        watched.iter().zip(std::iter::repeat(take)).enumerate().try_for_each(|(place, (entry, take))| {
            self.watch(entry.name(), move |txid, batch| take(place, txid, batch))
        })
    }

    /// Logs a relation's changes for its subscribers.
    fn subscribed(&mut self, entry: &'a Entry) -> Result<()> {
        let (rows, step) =
            (self.output(entry.name())?, Step::new(entry.name(), "log changes for subscribers", Vec::new()));
        self.log(step, entry.name(), rows, &[entry.log()], Retention::Newest(LOG_BYTES_MAX))
    }

    /// Gives `take` each txid's net changes to a relation, on the first worker.
    fn watch(&mut self, relation: &'a str, take: impl Fn(u64, Batch) + Clone + Send + Sync + 'static) -> Result<()> {
        let rows = self.output(relation)?;
        let net = self.net(relation, rows)?;
        self.bolt(Step::new(relation, "print changes", vec![(net, Grouping::Global)]), Vec::new(), move || {
            let take = take.clone();
            Ok(each(move |batch, out| {
                take(out.transaction().txid, batch);
                Ok(())
            }))
        });
        Ok(())
    }

    fn net(&mut self, relation: &str, rows: NodeId) -> Result<NodeId> {
        let width = self.catalog.relation(relation)?.1.columns.len();
        let whole_rows = Layout::weighted(StateId(0), (0..width).collect(), width);
        self.net_changes(Step::new(relation, "sum changes", Vec::new()), relation, rows, &whole_rows, false)
    }

    fn log(
        &mut self,
        step: Step,
        relation: &str,
        rows: NodeId,
        states: &[StateId],
        retention: Retention,
    ) -> Result<()> {
        // Rows that are only ever added have nothing to cancel, and so keep their order.
        let rows = if self.catalog.relation(relation)?.1.traits.append_only { rows } else { self.net(relation, rows)? };
        let pieces = self.bolt(step.helper(rows), Vec::new(), || Ok(Encode::default()));
        let (step, states) =
            (Step { inputs: vec![(pieces, Grouping::Global)], ..step }, states.iter().copied().map(Some));
        self.bolt(step, states.collect(), move || Ok(Append::new(retention.clone())));
        Ok(())
    }
}
