//! Coerces types, makes arithmetic checked, and runs those of DataFusion's rules that suit streams.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema, DFSchemaRef, ScalarValue};
use datafusion_expr::expr_rewriter::NamePreserver;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, cast, lit,
};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_optimizer::{Analyzer, Optimizer, OptimizerContext};

use super::coercion::{coerce, coerce_expr};
use super::decorrelate::decorrelate;
use super::duplicates::number_duplicates;
use crate::functions::arithmetic::{NEGATE, ROUND_EVEN};
use crate::functions::{self, builtin};
use crate::{Error, Result};

static OPTIMIZER: LazyLock<Optimizer> = LazyLock::new(super::rules::optimizer);

pub(crate) fn optimize(plan: LogicalPlan, warnings: &mut Vec<Error>) -> Result<LogicalPlan> {
    let plan = guard_scalar_subqueries(number_duplicates(coerce(plan)?)?)?;
    if !has_subquery(&plan) {
        return run_rules(plan, warnings);
    }
    // DataFusion turns the common shapes of subquery into the cheapest joins. The rest take the general way.
    match run_rules(plan.clone(), warnings) {
        Ok(optimized) if !has_subquery(&optimized) && resolves(&optimized) => Ok(optimized),
        _ => run_rules(decorrelate(plan)?, &mut Vec::new()),
    }
}

fn run_rules(plan: LogicalPlan, warnings: &mut Vec<Error>) -> Result<LogicalPlan> {
    let plan = Analyzer::new().execute_and_check(plan, functions::options(), |_, _| {})?;
    let check_node = |node: LogicalPlan| {
        let schema = merge_schema(&node.inputs());
        rewrite_exprs(node, |expr| expr.transform_up(|expr| checked(expr, &schema, warnings)))
    };
    let plan = plan.transform_up_with_subqueries(check_node)?.data;
    Ok(OPTIMIZER.optimize(plan, &context(), |_, _| {})?)
}

/// Rewrites a node's expressions, but keeps the names by which its parent knows them.
pub(super) fn rewrite_exprs(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> datafusion_common::Result<Transformed<Expr>>,
) -> datafusion_common::Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let mut named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(
        |expr| if let Expr::GroupingSet(_) = expr { expr.map_children(&mut named) } else { named(expr) },
    )
}

pub(super) fn context() -> OptimizerContext {
    OptimizerContext::new_with_config_options(functions::options().clone())
}

fn has_subquery(plan: &LogicalPlan) -> bool {
    let mut found = false;
    let _ = plan.apply_with_subqueries(|node| {
        found |= matches!(node, LogicalPlan::Subquery(_));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// DataFusion loses a correlated column if the subquery also gives a cast of it, since the two have one name.
fn resolves(plan: &LogicalPlan) -> bool {
    let is_broken = |node: &LogicalPlan| {
        let is_known = |column: &Column| node.inputs().iter().any(|input| input.schema().has_column(column));
        Ok(!node.expressions().iter().all(|expr| expr.column_refs().into_iter().all(is_known)))
    };
    plan.exists(is_broken).is_ok_and(|is_broken| !is_broken)
}

/// An expression on its own, coerced and simplified as it would be within a plan.
pub(crate) fn analyze_expr(expr: Expr, schema: DFSchemaRef, warnings: &mut Vec<Error>) -> Result<Expr> {
    let context =
        SimplifyContext::builder().with_schema(schema.clone()).with_config_options(functions::options().clone());
    let simplifier = ExprSimplifier::new(context.build());
    let expr = simplifier
        .coerce(coerce_expr(expr, &schema)?.data, &schema)?
        .transform_up(|expr| checked(expr, &schema, warnings))?
        .data;
    Ok(simplifier.simplify(expr)?)
}

/// The value of a constant expression.
pub(super) fn fold(expr: Expr) -> Result<ScalarValue> {
    match analyze_expr(expr, Arc::new(DFSchema::empty()), &mut Vec::new()) {
        Ok(Expr::Literal(value, _)) => Ok(value),
        _ => Err(Error::new("expected a constant")),
    }
}

/// Gives one coerced operator PostgreSQL's meaning.
fn checked(expr: Expr, schema: &DFSchema, warnings: &mut Vec<Error>) -> datafusion_common::Result<Transformed<Expr>> {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    Ok(Transformed::yes(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if needs_checking(op, &type_of(&right)) && type_of(&left) == type_of(&right) =>
        {
            builtin(&op.to_string()).call(vec![*left, *right])
        }
        // Arrow divides the digits by a power of ten, which rounds twice.
        Expr::Cast(Cast { expr: ref from, ref field })
            if *field.data_type() == DataType::Float64
                && let Expr::Literal(exact @ ScalarValue::Decimal128(Some(_), ..), _) = &**from =>
        {
            Expr::Literal(exact.cast_to(&DataType::Utf8)?.cast_to(&DataType::Float64)?, None)
        }
        Expr::Cast(Cast { expr: ref from, ref field })
            if let Some(text) = from.as_literal().and_then(ScalarValue::try_as_str).flatten()
                && let Some(value) = super::literals::read(text, field.data_type())? =>
        {
            Expr::Literal(value, None)
        }
        // Arrow compares months, then days, then the rest, by which 25 hours are less than a day.
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.negate().is_some() && matches!(type_of(&left), DataType::Interval(_)) =>
        {
            let seconds = |interval: Box<Expr>| builtin("date_part").call(vec![lit("epoch"), *interval]);
            binary_expr(seconds(left), op, seconds(right))
        }
        Expr::Cast(Cast { expr: from, field })
            if field.data_type().is_string()
                && let DataType::Timestamp(_, zone) = type_of(&from) =>
        {
            let pattern = format!("%Y-%m-%d %H:%M:%S%.f{}", if zone.is_some() { "%:z" } else { "" });
            cast(builtin("to_char").call(vec![*from, lit(pattern)]), field.data_type().clone())
        }
        Expr::Negative(operand) if type_of(&operand).is_integer() => builtin(NEGATE).call(vec![*operand]),
        Expr::Cast(Cast { expr: from, field }) if field.data_type().is_integer() && type_of(&from).is_floating() => {
            cast(builtin(ROUND_EVEN).call(vec![cast(*from, DataType::Float64)]), field.data_type().clone())
        }
        Expr::Cast(Cast { expr: from, field })
            if field.data_type().is_integer() && matches!(type_of(&from), DataType::Decimal128(_, 1..)) =>
        {
            cast(builtin("round").call(vec![*from]), field.data_type().clone())
        }
        Expr::Cast(Cast { expr: ref from, ref field })
            if field.data_type().is_floating() && type_of(from).is_integer() && is_quotient(from) =>
        {
            let warning = Error::new("this integer division drops its remainder before the result is used as a float");
            warnings.push(warning.about("/").hint("cast an operand first, as in x::DOUBLE / y"));
            return Ok(Transformed::no(expr));
        }
        other => return Ok(Transformed::no(other)),
    }))
}

fn needs_checking(operator: Operator, operands: &DataType) -> bool {
    match operator {
        Operator::Plus | Operator::Minus | Operator::Multiply => operands.is_integer(),
        Operator::Divide | Operator::Modulo => operands.is_integer() || operands.is_floating(),
        _ => false,
    }
}

fn is_quotient(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "/")
}

/// As a join, a subquery that gave two rows would repeat the outer row. It must be an error instead.
fn guard_scalar_subqueries(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guard = |expr| match expr {
        Expr::ScalarSubquery(inner)
            if inner.subquery.max_rows().is_none_or(|rows| rows > 1) && inner.subquery.schema().fields().len() == 1 =>
        {
            let value = Expr::Column(inner.subquery.schema().columns().remove(0));

            let single =
                functions::aggregate(functions::SINGLE).expect("it is built in").call(vec![value]).alias("__single");
            let guarded = LogicalPlanBuilder::from(inner.subquery).aggregate(Vec::<Expr>::new(), [single])?;
            let subquery = Arc::new(guarded.build()?);
            Ok(Transformed::yes(
                builtin(functions::ONLY).call(vec![Expr::ScalarSubquery(Subquery { subquery, ..inner })]),
            ))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up_with_subqueries(|node| rewrite_exprs(node, |expr| expr.transform_up(guard)))?.data)
}
