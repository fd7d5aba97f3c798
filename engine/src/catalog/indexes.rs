//! Chooses how each relation's rows are arranged, from the keys that DRPC functions look up.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use tine_planner::plan::{Expr, Func, Op, Order, Plan, Rank};
use tine_planner::{Body, Definition, Kind, Relation};

use super::{Catalog, Entry, ROWS_NODE, state_id};
use crate::bolts::aggregate::accumulates;
use crate::layout::Layout;

/// The node whose own state holds exactly the plan's output, and which of its columns each output column is.
pub(crate) fn own_state(plan: &Plan) -> Option<(usize, Vec<usize>)> {
    let output = &plan.nodes[plan.output];
    let position = if matches!(output.op, Op::Project(_)) { output.inputs[0] } else { plan.output };
    let node = &plan.nodes[position];
    // Only where nothing is retracted are the stored rows just the top ones. Its last column is the rank.
    let is_top = matches!(node.op, Op::TopN { rank: Rank::RowNumber, skip: 0, append_only: true, .. });
    let stored = node.types.len() - usize::from(is_top);
    let column = |expr: &Expr| match expr {
        Expr::Call(Func::Cast(DataType::Int64), operands) => operands[0].as_column().filter(|own| *own == stored),
        _ => expr.as_column(),
    };
    let columns: Vec<usize> = match &output.op {
        Op::Project(exprs) => exprs.iter().map(column).collect::<Option<_>>()?,
        _ => (0..output.types.len()).collect(),
    };
    let shows_rank = is_top && columns.contains(&stored) && !node.types[stored].is_null();
    let is_whole = columns.len() == stored + usize::from(shows_rank) && (0..stored).all(|own| columns.contains(&own));
    let is_lasting = !node.per_batch && node.expiry.is_empty() && node.types[..stored].iter().all(|of| !of.is_null());
    let holds_rows = is_top || matches!(node.op, Op::Aggregate(_) | Op::Upsert { .. });
    (is_whole && is_lasting && holds_rows).then_some((position, columns))
}

/// `sought` is the narrowest set of columns that a function looks the relation up by.
fn layout(id: u64, kind: Kind, relation: &Relation, sought: Option<&[usize]>) -> Option<Layout> {
    let width = relation.columns.len();
    let Some((node, columns)) = own_state(&relation.plan).filter(|_| kind != Kind::Sink) else {
        let key = relation.traits.unique.clone().unwrap_or_else(|| (0..width).collect());
        return matches!(kind, Kind::Table | Kind::MaterializedView)
            .then(|| Layout::weighted(state_id(id, ROWS_NODE, 0), key, width));
    };
    let shown = |own: usize| columns.iter().position(|column| *column == own).unwrap_or(own);
    let state = state_id(id, node, 0);
    let (keys, can_split): (Vec<usize>, bool) = match &relation.plan.nodes[node].op {
        Op::TopN { keys, order, .. } => {
            let rank = relation.plan.nodes[node].types.len() - 1;
            let order = order.iter().map(|order| Order { column: shown(order.column), ..*order }).collect();
            let (key, suffix) = ((0..*keys).map(shown).collect(), (*keys..rank).map(shown).collect());
            return Some(Layout {
                state,
                key,
                suffix,
                value: Some((rank..width).map(shown).collect()),
                order: Some(order),
            });
        }
        Op::Aggregate(aggregate) => (
            (0..aggregate.keys).map(shown).collect(),
            aggregate.calls.iter().all(|call| accumulates(call, aggregate.append_only)),
        ),
        Op::Upsert { key } => (key.iter().map(|&own| shown(own)).collect(), false),
        _ => return None,
    };
    let value = (0..width).map(shown).filter(|column| !keys.contains(column)).collect();
    // Groups that share the sought columns are stored together, which spares a whole second copy as an index.
    let sought =
        sought.filter(|sought| can_split && !sought.is_empty() && sought.iter().all(|column| keys.contains(column)));
    let (key, suffix) = keys.iter().partition(|column| sought.is_none_or(|sought| sought.contains(column)));
    Some(Layout { state, key, suffix, value: Some(value), order: None })
}

impl Catalog {
    /// What the functions look up, narrowest first.
    fn lookups(&self) -> BTreeSet<(usize, String, Vec<usize>)> {
        let plans = self.entries().filter_map(|entry| {
            if let Body::Drpc { query, .. } = &entry.definition.body { Some(&query.plan) } else { None }
        });
        let lookup = |op: &Op| {
            let Op::Lookup { relation, columns, .. } = op else { return None };
            let columns: Vec<usize> = BTreeSet::from_iter(columns.iter().copied()).into_iter().collect();
            Some((columns.len(), relation.clone(), columns))
        };
        plans.flat_map(|plan| &plan.nodes).filter_map(|node| lookup(&node.op)).collect()
    }

    /// Gives the entries from `first_new` on their layouts, and makes or drops the indexes that functions need.
    pub(super) fn arrange(&mut self, first_new: u64) {
        let lookups = self.lookups();
        for entry in self.entries.range(first_new..).map(|(_, entry)| Entry::clone(entry)).collect::<Vec<_>>() {
            let sought = lookups
                .iter()
                .find(|(_, relation, _)| relation == entry.name())
                .map(|(.., columns)| columns.as_slice());
            let layout = match &entry.definition.body {
                Body::Relation(relation) => layout(entry.id, entry.definition.kind, relation, sought),
                Body::Index { relation, columns } => Some(self.index_layout(entry.id, relation, columns.clone())),
                _ => None,
            };
            self.insert(Entry { layout, ..entry });
        }
        let mut used = BTreeSet::new();
        for (_, relation, columns) in lookups {
            if !self.finds_directly(&relation, &columns) {
                let (id, name) = (self.next_id, format!("{relation}#index{}", self.next_id));
                let layout = Some(self.index_layout(id, &relation, columns.clone()));
                let body = Body::Index { relation: relation.clone(), columns: columns.clone() };
                let definition = Definition {
                    name,
                    kind: Kind::Index,
                    text: String::new(),
                    reads: vec![(Kind::Table, relation.clone())],
                    body,
                };
                self.insert(Entry::new(id, definition, layout));
            }
            used.extend(self.layout_for(&relation, &columns).map(|layout| layout.state));
        }
        let is_unused = |entry: &&Arc<Entry>| {
            entry.is_hidden()
                && entry.definition.kind == Kind::Index
                && entry.layout.as_ref().is_none_or(|layout| !used.contains(&layout.state))
        };
        for unused in self.entries().filter(is_unused).cloned().collect::<Vec<_>>() {
            self.remove(Kind::Index, unused.name());
        }
    }

    /// Whether a look-up reads few rows besides its matches. By only some of its columns, it might read a hot key's all.
    fn finds_directly(&self, relation: &str, columns: &[usize]) -> bool {
        let Some(layout) = self.layout_for(relation, columns) else { return false };
        let settled: Vec<&usize> = layout.seekable().take_while(|it| columns.contains(it)).collect();
        let are_settled = |columns: &[usize]| columns.iter().all(|column| settled.contains(&column));
        let unique = self.names.relation(relation).and_then(|relation| relation.traits.unique.as_deref());
        are_settled(columns) || unique.is_some_and(are_settled)
    }

    fn index_layout(&self, id: u64, relation: &str, key: Vec<usize>) -> Layout {
        Layout::weighted(
            state_id(id, ROWS_NODE, 0),
            key,
            self.names.relation(relation).map_or(0, |relation| relation.columns.len()),
        )
    }
}
