//! What EXPLAIN shows: the spouts and bolts as they were wired, their groupings, and what bounds each state.

use std::collections::HashMap;

use tine_planner::Kind;
use tine_planner::plan::{Node, Op};
use tine_runtime::{Grouping, NodeId};
use tine_state::StateId;

use super::{Subject, Wiring};
use crate::bolts::aggregate::accumulates;
use crate::catalog::Catalog;
use crate::catalog::system::Holder;

#[derive(Clone)]
pub(crate) struct Step {
    pub id: Option<NodeId>,
    pub owner: String,
    pub line: String,
    pub inputs: Vec<(NodeId, Grouping)>,
    pub state: Option<String>,
    pub state_ids: Vec<StateId>,
    pub is_spout: bool,
    pub is_sink: bool,
    /// It only prepares another bolt's input, and is shown as part of that one.
    pub is_helper: bool,
    /// The horizon of its first state is a watermark.
    pub marks_time: bool,
}

impl Step {
    pub fn new(owner: &str, line: &str, inputs: Vec<(NodeId, Grouping)>) -> Self {
        let owner = match owner.split_once('#') {
            Some(("select", _)) => "SELECT".into(),
            Some((relation, _)) => format!("an index on {relation}"),
            None => owner.into(),
        };
        Self {
            id: None,
            owner,
            line: line.into(),
            inputs,
            state: None,
            state_ids: Vec::new(),
            is_spout: false,
            is_sink: false,
            is_helper: false,
            marks_time: false,
        }
    }

    pub fn keeping(self, state: &str) -> Self {
        Self { state: Some(state.into()), ..self }
    }

    pub fn helper(&self, input: NodeId) -> Self {
        Self { inputs: vec![(input, Grouping::Local)], is_helper: true, ..self.clone() }
    }
}

/// A step for each of a plan's nodes.
pub(super) fn describe(catalog: &Catalog, subject: Subject) -> Vec<Step> {
    let columns_of = |relation: Option<&str>| match (relation, catalog.names.relation(relation.unwrap_or(subject.name)))
    {
        (Some(_), Some(relation)) => relation.columns.iter().map(|column| column.name.clone()).collect(),
        (_, own) => own
            .iter()
            .flat_map(|own| &own.feed)
            .flat_map(|feed| &feed.columns)
            .map(|column| column.name.trim_start_matches('#').into())
            .collect(),
    };
    let step = |(line, node): (String, &Node)| Step {
        state: state(node).filter(|_| subject.entry.is_some()),
        marks_time: matches!(node.op, Op::Watermark { .. } | Op::Earliest { .. }),
        ..Step::new(subject.name, &line, Vec::new())
    };
    subject.plan.describe(columns_of).into_iter().zip(&subject.plan.nodes).map(step).collect()
}

fn state(node: &Node) -> Option<String> {
    let (what, keys) = match &node.op {
        Op::Aggregate(aggregate) if aggregate.partial => return None,
        Op::Aggregate(aggregate) if !aggregate.calls.iter().all(|call| accumulates(call, aggregate.append_only)) => {
            ("each group's values", None)
        }
        Op::Aggregate(aggregate) => ("one row for each group", Some(aggregate.keys)),
        Op::TopN { append_only: true, keys, .. } => ("the top rows of each partition", Some(*keys)),
        Op::Join(join) if join.looks_up => ("the rows of the table", None),
        Op::Join(_) | Op::AsOf { .. } => ("the rows of both sides", None),
        Op::Upsert { .. } => ("one row for each key", None),
        Op::TopN { .. } | Op::Over { .. } | Op::Session { .. } => ("every row", None),
        Op::Delay(_) | Op::Expire(_) => return Some("rows that wait; time frees them".into()),
        _ => return None,
    };
    let bound = match keys {
        _ if node.per_batch => "it lasts one batch",
        _ if !node.expiry.is_empty() => "the watermark frees it",
        Some(0) => "its size is fixed",
        _ => "nothing bounds it",
    };
    Some(format!("{what}; {bound}"))
}

/// The operators that keep rows, for `tine_state`.
pub(super) fn holders(catalog: &Catalog, options: &crate::Options) -> crate::Result<Vec<Holder>> {
    let keeping = super::outline(catalog, options)?
        .steps
        .into_iter()
        .filter(|step| step.state.is_some() && !step.state_ids.is_empty());
    Ok(keeping.map(|step| (step.owner, step.line, step.state_ids)).collect())
}

impl Wiring<'_> {
    /// The lines for all that has been wired, or only for what the steps of `only` read.
    pub fn explain(&self, only: Option<&str>) -> Vec<String> {
        let by_id: HashMap<NodeId, &Step> = self.steps.iter().filter_map(|step| Some((step.id?, step))).collect();
        let only = only.map(|name| Step::new(name, "", Vec::new()).owner);
        let mut wanted: Vec<NodeId> = Vec::new();
        for step in self.steps.iter().rev() {
            if only.as_ref().is_none_or(|only| *only == step.owner) || step.id.is_some_and(|id| wanted.contains(&id)) {
                wanted.extend(step.inputs.iter().map(|(input, _)| *input).chain(step.id));
            }
        }
        let mut shown: Vec<&Step> = self
            .steps
            .iter()
            .filter(|step| !step.is_helper && step.id.is_some_and(|id| wanted.contains(&id)))
            .collect();
        // A source's steps are wired as views come to need them, but are easier to read together.
        shown.sort_by_key(|step| {
            (self.catalog.get(Kind::Table, &step.owner).map_or(u64::MAX, |entry| entry.id), &step.owner)
        });
        let number = |id: NodeId| {
            let id = if by_id[&id].is_helper { by_id[&id].inputs[0].0 } else { id };
            shown.iter().position(|step| step.id == Some(id)).map_or(0, |position| position + 1)
        };
        let mut lines = Vec::new();
        for (position, step) in shown.iter().enumerate() {
            if position == 0 || shown[position - 1].owner != step.owner {
                let kind = if matches!(self.purpose, super::Purpose::Call) { Kind::Drpc } else { Kind::Table };
                lines.push(
                    self.catalog
                        .get(kind, &step.owner)
                        .map_or(step.owner.clone(), |entry| format!("{} {}", entry.definition.kind.name(), step.owner)),
                );
            }
            let mut inputs: Vec<String> = step
                .inputs
                .iter()
                .map(|&(input, grouping)| format!("{} ({})", number(input), format!("{grouping:?}").to_lowercase()))
                .collect();
            inputs.dedup();
            let from = if inputs.is_empty() { String::new() } else { format!("  <- {}", inputs.join(", ")) };
            lines.push(format!(
                "  {:>2} {} {}{from}",
                position + 1,
                if step.is_spout { "spout" } else { "bolt " },
                step.line
            ));
            lines.extend(step.state.iter().map(|state| format!("           state: {state}")));
        }
        lines
    }
}
