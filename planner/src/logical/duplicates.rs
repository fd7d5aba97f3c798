//! Operators that tell a row's duplicates apart, by numbering them: DISTINCT ON, INTERSECT ALL and EXCEPT ALL.

use std::sync::Arc;

use datafusion_common::tree_node::Transformed;
use datafusion_common::{JoinType, NullEquality, Result};
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::{
    Distinct, DistinctOn, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder as Builder, SortExpr,
    WindowFrame, ident, lit,
};
use datafusion_functions_window::row_number::row_number_udwf;

pub(super) fn number_duplicates(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| match &node {
        LogicalPlan::Distinct(Distinct::On(distinct)) => first_of_each(distinct).map(Transformed::yes),
        LogicalPlan::Join(join) if is_bag_operation(join) => match_copies(join).map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// Each row's number among those with its keys.
pub(super) fn row_number(keys: Vec<Expr>, order: Vec<SortExpr>) -> Result<Expr> {
    let number = Expr::from(WindowFunction::new(row_number_udwf(), Vec::new())).partition_by(keys);
    number.order_by(order).window_frame(WindowFrame::new(None)).build()
}

fn first_of_each(distinct: &DistinctOn) -> Result<LogicalPlan> {
    let order = distinct.sort_expr.clone().unwrap_or_default();
    let number = row_number(distinct.on_expr.clone(), order.clone())?.alias("__rank");
    let first = Builder::from(distinct.input.clone()).window([number])?.filter(ident("__rank").eq(lit(1u64)))?;
    let sorted = if order.is_empty() { first } else { first.sort(order)? };
    sorted.project(distinct.select_expr.clone())?.build()
}

/// DataFusion plans these as semi and anti joins, which ignore how often a row occurs.
fn is_bag_operation(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(_))
}

/// A copy of a row is matched only by the copy with its number.
fn match_copies(join: &Join) -> Result<LogicalPlan> {
    let numbered = |rows: &Arc<LogicalPlan>, name: &str| {
        let number = row_number(rows.schema().columns().into_iter().map(Expr::Column).collect(), Vec::new())?;
        Builder::from(rows.clone()).window([number.alias(name)])?.build()
    };
    let (left, right) = (numbered(&join.left, "__left_copy")?, numbered(&join.right, "__right_copy")?);
    let keys = (left.schema().columns(), right.schema().columns());
    let joined = Builder::from(left).join_detailed(right, join.join_type, keys, None, join.null_equality)?;
    joined.project(join.schema.columns())?.build()
}
