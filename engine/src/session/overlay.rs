//! Runs a table's own bolts on writes that have not committed.

use std::sync::Arc;

use tine_planner::plan::Op;
use tine_runtime::{Batch, Failure, Inline, Transaction};
use tine_state::{Fork, Key, Snapshot};

use crate::call::Emit;
use crate::catalog::{Catalog, state_id};
use crate::row::Codec;
use crate::topology::Part;
use crate::wiring::{Purpose, Wiring, column_types};
use crate::{Result, Topology};

/// Has the fork show `part` in the table and in its indexes.
pub(super) fn apply(topology: &Topology, catalog: &Catalog, table: &str, part: Part, fork: &mut Fork) -> Result<()> {
    match catalog.relation(table)?.0.layout {
        Some(_) => run(topology, catalog, table, part, Goal::Fork(fork), &mut |_| Ok(())),
        None => Ok(()),
    }
}

/// Whether a row that `part` replaces or removes differs between the two snapshots.
pub(super) fn conflicts(
    topology: &Topology,
    catalog: &Catalog,
    table: &str,
    part: Part,
    snapshots: [&Arc<Snapshot>; 2],
) -> Result<bool> {
    let (entry, relation) = catalog.relation(table)?;
    let (plan, mut differs) = (&relation.plan, false);
    let Some(layout) = entry.layout.as_ref().filter(|layout| !snapshots[0].shares(snapshots[1], layout.state)) else {
        return Ok(false);
    };
    let upsert = plan.nodes.iter().enumerate().find_map(|(position, node)| match &node.op {
        Op::Upsert { key } => Some((position, node, key)),
        _ => None,
    });
    if let Some((position, node, key)) = upsert {
        let codec = Codec::new(plan.input_types(node, 0), key.clone())?;
        let [mut then, mut now] = snapshots.map(|snapshot| snapshot.reader(state_id(entry.id, position, 0)));
        run(topology, catalog, table, part, Goal::Node(node.inputs[0]), &mut |rows: Batch| {
            for key in codec.encode(&rows.columns, rows.len)?.iter().map(Key::new) {
                differs |= then.get(key, &[])? != now.get(key, &[])?;
            }
            Ok::<_, Failure>(())
        })?;
    } else {
        let format = layout.format(&column_types(relation))?;
        let [mut then, mut now] = snapshots.map(|snapshot| snapshot.reader(layout.state));
        run(topology, catalog, table, part, Goal::Node(plan.output), &mut |rows: Batch| {
            for removed in format.encode(&rows)?.changes().filter(|change| change.weight < 0) {
                differs |= then.weight(removed.key, removed.suffix)? != now.weight(removed.key, removed.suffix)?;
            }
            Ok(())
        })?;
    }
    Ok(differs)
}

/// How far the table's bolts are run.
enum Goal<'a> {
    /// To this node of its plan, whose rows are emitted.
    Node(usize),
    /// All the way, into this fork's state.
    Fork(&'a mut Fork),
}

fn run(topology: &Topology, catalog: &Catalog, table: &str, part: Part, goal: Goal, emit: Emit) -> Result<()> {
    let options = topology.options();
    let mut wiring = Wiring::idle(catalog, &options, Purpose::Table(table));
    let (node, fork) = match goal {
        Goal::Node(node) => (Some(node), None),
        Goal::Fork(fork) => (None, Some(fork)),
    };
    let (spout, output) = wiring.table(table, node)?;
    let transaction = Transaction::new(0, (options.clock)(), Arc::default(), Vec::new(), topology.workspace());
    Inline::new(&wiring.topology, output)?.run(&transaction, Some((spout, Box::new(part))), fork, emit)?;
    Ok(())
}
