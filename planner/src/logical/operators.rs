//! Operators whose meaning in Tine is not DataFusion's.

use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalUnit};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion_expr::{Expr, ExprSchemable, Operator, binary_expr, cast};
use sqlparser::ast::BinaryOperator;

use crate::functions::arithmetic::SCALE_INTERVAL;
use crate::functions::builtin;

pub(super) fn planners() -> Vec<Arc<dyn ExprPlanner>> {
    vec![
        Arc::new(Operators),
        Arc::new(datafusion_functions::core::planner::CoreFunctionPlanner::default()),
        Arc::new(datafusion_functions_nested::planner::NestedFunctionPlanner),
        Arc::new(datafusion_functions_nested::planner::FieldAccessPlanner),
        Arc::new(datafusion_functions::datetime::planner::DatetimeFunctionPlanner),
        Arc::new(datafusion_functions::unicode::planner::UnicodeFunctionPlanner),
        Arc::new(datafusion_functions_aggregate::planner::AggregateFunctionPlanner),
        Arc::new(datafusion_functions_window::planner::WindowFunctionPlanner),
    ]
}

#[derive(Debug)]
struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_decimal = |operand: &Expr| operand.get_type(schema).is_ok_and(|data_type| data_type.is_decimal());
        let scales = |interval: &Expr, factor: &Expr| matches!((interval.get_type(schema), factor.get_type(schema)), (Ok(DataType::Interval(_)), Ok(of)) if of.is_integer());
        let float = |operand| cast(operand, DataType::Float64);
        Ok(PlannerResult::Planned(match raw.op {
            BinaryOperator::Arrow => builtin("json_extract_path").call(vec![raw.left, raw.right]),
            BinaryOperator::LongArrow => builtin("json_extract_path_text").call(vec![raw.left, raw.right]),
            // In PostgreSQL `^` raises to a power.
            BinaryOperator::BitwiseXor => builtin("power").call(vec![float(raw.left), float(raw.right)]),
            // DataFusion's decimal quotient keeps only four more digits, so `1.0 / 3` would be 0.33333.
            BinaryOperator::Divide if is_decimal(&raw.left) || is_decimal(&raw.right) => {
                binary_expr(float(raw.left), Operator::Divide, float(raw.right))
            }
            BinaryOperator::Multiply if scales(&raw.left, &raw.right) => {
                builtin(SCALE_INTERVAL).call(vec![raw.left, raw.right])
            }
            BinaryOperator::Multiply if scales(&raw.right, &raw.left) => {
                builtin(SCALE_INTERVAL).call(vec![raw.right, raw.left])
            }
            BinaryOperator::Plus | BinaryOperator::Minus if let Some(interval) = interval_in_text(&raw, schema) => {
                return Ok(PlannerResult::Original(RawBinaryExpr { right: interval, ..raw }));
            }
            _ => return Ok(PlannerResult::Original(raw)),
        }))
    }
}

/// The interval in `ts + '1 day'`.
fn interval_in_text(raw: &RawBinaryExpr, schema: &DFSchema) -> Option<Expr> {
    let text = raw.right.as_literal().filter(|literal| literal.data_type().is_string())?;
    let interval = text.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)).ok()?;
    raw.left.get_type(schema).ok()?.is_temporal().then_some(Expr::Literal(interval, None))
}
