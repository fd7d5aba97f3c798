//! Gives operands PostgreSQL's common type, where DataFusion would choose one that loses values.
//!
//! It would make a float that meets a decimal a decimal of 15 places, and compare a timestamp with
//! text in nanoseconds, which end in 2262.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result};

use datafusion_expr::utils::merge_schema;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Projection, Union, cast};

use super::optimize::rewrite_exprs;

/// The functions whose arguments all take one type.
const UNIFYING: [&str; 7] = ["coalesce", "nvl", "nvl2", "nullif", "greatest", "least", "make_array"];

pub(super) fn coerce(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |mut node: LogicalPlan| {
        if let LogicalPlan::Union(union) = &node {
            return float_union(union);
        }
        let schema = merge_schema(&node.inputs());
        if let LogicalPlan::Join(join) = &mut node {
            for (left, right) in &mut join.on {
                unify(vec![left, right], &schema);
            }
        }
        rewrite_exprs(node, |expr| coerce_expr(expr, &schema))?.data.recompute_schema().map(Transformed::yes)
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

pub(super) fn coerce_expr(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        let operands: Vec<&mut Expr> = match &mut expr {
            Expr::BinaryExpr(binary) if binary.op != Operator::StringConcat => {
                vec![&mut binary.left, &mut binary.right]
            }
            Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
            Expr::InList(among) => among.list.iter_mut().chain([&mut *among.expr]).collect(),
            Expr::ScalarFunction(call) if UNIFYING.contains(&call.func.name()) => call.args.iter_mut().collect(),
            Expr::Case(case) => {
                let tested = case.when_then_expr.iter_mut().map(|(when, _)| when).chain(&mut case.expr);
                unify(tested.map(|operand| &mut **operand).collect(), schema);
                let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
                results.map(|result| &mut **result).collect()
            }
            Expr::InSubquery(among) => {
                let rows = &mut among.subquery.subquery;
                let mut value = Expr::Column(rows.schema().columns().remove(0));
                if among.expr.get_type(schema).is_ok_and(|of| of.is_floating()) {
                    *rows = with_floats(rows, &[true])?;
                } else if value.get_type(rows.schema()).is_ok_and(|of| of.is_floating()) {
                    value = cast(value, DataType::Float64);
                    unify(vec![&mut among.expr, &mut value], schema);
                }
                Vec::new()
            }
            _ => Vec::new(),
        };
        unify(operands, schema);
        Ok(Transformed::yes(expr))
    })
}

fn is_exact(of: &DataType) -> bool {
    of.is_decimal() || of.is_integer()
}

/// Integers are converted too, so that the whole expression has its final type when its parent asks.
fn unify(operands: Vec<&mut Expr>, schema: &DFSchema) {
    let type_of = |operand: &Expr| operand.get_type(schema).unwrap_or(DataType::Null);
    let types: Vec<DataType> = operands.iter().map(|operand| type_of(operand)).collect();
    let has_float = types.iter().any(DataType::is_floating);
    let timestamp = types.iter().find(|of| matches!(of, DataType::Timestamp(..)));
    for (operand, of) in operands.into_iter().zip(&types) {
        let to = match timestamp {
            Some(timestamp) if of.is_string() => timestamp.clone(),
            _ if has_float && is_exact(of) => DataType::Float64,
            _ => continue,
        };
        *operand = cast(std::mem::take(operand), to);
    }
}

fn float_union(union: &Union) -> Result<Transformed<LogicalPlan>> {
    let has_float = |column| union.inputs.iter().any(|input| input.schema().field(column).data_type().is_floating());
    let floats: Vec<bool> = (0..union.schema.fields().len()).map(has_float).collect();
    if !floats.contains(&true) {
        return Ok(Transformed::no(LogicalPlan::Union(union.clone())));
    }
    let inputs = union.inputs.iter().map(|input| with_floats(input, &floats)).collect::<Result<_>>()?;
    Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)))
}

/// The rows with the chosen columns as floats.
fn with_floats(rows: &Arc<LogicalPlan>, chosen: &[bool]) -> Result<Arc<LogicalPlan>> {
    let columns = rows.schema().iter().zip(chosen).map(|((table, field), &is_chosen)| {
        let column = Expr::Column((table, field).into());
        match is_chosen && is_exact(field.data_type()) {
            true => cast(column, DataType::Float64).alias_qualified(table.cloned(), field.name()),
            false => column,
        }
    });
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), rows.clone())?)))
}
