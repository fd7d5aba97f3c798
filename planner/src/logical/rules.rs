//! Those of DataFusion's rules that suit streams, kept from the plans that they get wrong.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_common::tree_node::Transformed;
use datafusion_expr::{Expr, LogicalPlan};
use datafusion_optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// These rules would add state, or hide the shapes that lowering looks for.
const UNSUITED: [&str; 7] = [
    "unions_to_filter",
    "filter_null_join_keys",
    "push_down_limit",
    "single_distinct_aggregation_to_group_by",
    "common_sub_expression_eliminate",
    "extract_leaf_expressions",
    "push_down_leaf_projections",
];

pub(super) fn optimizer() -> Optimizer {
    let guard = |rule: Rule| match rule.name() {
        "push_down_filter" => Arc::new(Guarded { rule, skips: filters_a_total }),
        _ => rule,
    };
    let suited = Optimizer::new().rules.into_iter().filter(|rule| !UNSUITED.contains(&rule.name()));
    Optimizer::with_rules(suited.map(guard).collect())
}

/// A total has its row even without input, so not even a condition that names no column may move below it.
fn filters_a_total(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    match &*filter.input {
        LogicalPlan::Aggregate(aggregate) => matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]),
        other => filters_a_total(other),
    }
}

#[derive(Debug)]
struct Guarded {
    rule: Rule,
    skips: fn(&LogicalPlan) -> bool,
}

impl OptimizerRule for Guarded {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if (self.skips)(&plan) { Ok(Transformed::no(plan)) } else { self.rule.rewrite(plan, config) }
    }
}
