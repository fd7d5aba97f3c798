//! `$1`, `$2`… in a prepared statement.
//!
//! DataFusion forgets a placeholder's type in some places, such as within an array or an INSERT. So
//! each one is wrapped in a cast to a type of its own name, and gets its type or value once it is bound.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::expr::Placeholder;
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan};
use sqlparser::ast;

use super::optimize::rewrite_exprs;
use super::prepare::cast;
use crate::Result;
use crate::planner::plain_type;

#[derive(Clone, Default)]
pub(crate) struct Arguments {
    /// `None` while it is being inferred.
    pub types: Vec<Option<DataType>>,
    /// Makes them constants, for a plan that serves one execution.
    pub values: Option<Vec<ArrayRef>>,
}

/// Counted from 0.
pub(crate) fn position(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

impl Arguments {
    /// What stands for the placeholder `name`, if it is one of these.
    pub(super) fn syntax(&self, name: &str) -> Option<ast::Expr> {
        let placeholder = ast::Expr::value(ast::Value::Placeholder(name.into()));
        Some(match self.types.get(position(name)?)? {
            Some(_) => cast(placeholder, ast::DataType::Custom(vec![ast::Ident::new(name)].into(), Vec::new())),
            None => placeholder,
        })
    }

    pub(super) fn fill(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.types.is_empty() {
            return Ok(plan);
        }
        let fill = |expr: Expr| {
            let Expr::Placeholder(Placeholder { id, .. }) = &expr else { return Ok(Transformed::no(expr)) };
            Ok(match (position(id).and_then(|at| Some((at, self.types.get(at)?.clone()?))), &self.values) {
                (Some((at, _)), Some(values)) => {
                    Transformed::yes(Expr::Literal(ScalarValue::try_from_array(&values[at], 0)?, None))
                }
                (Some((_, of)), None) => {
                    let field = Some(Arc::new(Field::new("", of, true)));
                    Transformed::yes(Expr::Placeholder(Placeholder::new_with_field(id.clone(), field)))
                }
                (None, _) => Transformed::no(expr),
            })
        };
        Ok(plan.transform_up_with_subqueries(|node| rewrite_exprs(node, |expr| expr.transform_up(fill)))?.data)
    }
}

/// Fills in the unknown `types` that the plan implies.
pub(crate) fn infer(plan: &LogicalPlan, types: &mut [Option<DataType>]) {
    let mut note = |expr: &Expr, of: DataType| {
        if let Expr::Placeholder(Placeholder { id, .. }) = expr
            && let Some(known) = position(id).and_then(|at| types.get_mut(at))
            && !of.is_null()
        {
            known.get_or_insert(plain_type(&of));
        }
    };
    let _ = plan.apply_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        node.apply_expressions(|expr| {
            if let LogicalPlan::Limit(_) = node {
                note(expr, DataType::Int64);
            }
            expr.apply(|expr| {
                match expr {
                    Expr::Cast(cast) => note(&cast.expr, cast.field.data_type().clone()),
                    Expr::Placeholder(Placeholder { field: Some(field), .. }) => note(expr, field.data_type().clone()),
                    Expr::ScalarFunction(call) if call.name() == "array_has" => {
                        note(&call.args[0], DataType::new_list(call.args[1].get_type(&schema)?, true))
                    }
                    _ => {}
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
}
