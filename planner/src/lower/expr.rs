//! DataFusion's coerced expressions as Tine's.

use arrow::datatypes::DataType;
use datafusion_common::DFSchema;
use datafusion_expr::{self as df, ExprSchemable, Operator};

use super::Typed;
use crate::functions::arithmetic::NEGATE;
use crate::functions::{NOW, PROCTIME, user_call};
use crate::plan::{Binary, Expr, Func, Literal};
use crate::{Error, Result};

pub(crate) fn typed(expr: &df::Expr, schema: &DFSchema) -> Result<Typed> {
    Ok((lower(expr, schema)?, expr.get_type(schema)?))
}

pub(super) fn all_typed(exprs: &[df::Expr], schema: &DFSchema) -> Result<Vec<Typed>> {
    exprs.iter().map(|expr| typed(expr, schema)).collect()
}

pub(super) fn unaliased(expr: &df::Expr) -> &df::Expr {
    if let df::Expr::Alias(alias) = expr { unaliased(&alias.expr) } else { expr }
}

pub(super) fn as_column(expr: &df::Expr, schema: &DFSchema) -> Option<usize> {
    schema.maybe_index_of_column(unaliased(expr).try_as_col()?)
}

pub(crate) fn converted((expr, from): Typed, to: &DataType) -> Typed {
    (if from == *to { expr } else { expr.apply(Func::Cast(to.clone())) }, to.clone())
}

fn lower(expr: &df::Expr, schema: &DFSchema) -> Result<Expr> {
    let one = |expr: &df::Expr| lower(expr, schema);
    let all = |exprs: &[df::Expr]| exprs.iter().map(one).collect::<Result<Vec<_>>>();
    let negated_if = |negated: bool, expr: Expr| if negated { expr.apply(Func::Not) } else { expr };
    let is = |expr: &df::Expr, value: bool| {
        Ok::<_, Error>(one(expr)?.binary(Binary::IsNotDistinctFrom, Expr::boolean(value)))
    };
    Ok(match expr {
        df::Expr::Alias(alias) => one(&alias.expr)?,
        df::Expr::Column(column) => Expr::Column(schema.index_of_column(column)?),
        df::Expr::Literal(value, _) => Expr::Literal(Literal(value.to_array()?)),
        df::Expr::Placeholder(placeholder) => {
            let position =
                placeholder.id[1..].parse::<usize>().map_err(|_| Error::unknown("parameter", &placeholder.id, []))?;
            Expr::Argument(position - 1, expr.get_type(schema)?)
        }
        df::Expr::BinaryExpr(binary) => {
            let operator = Binary::of(binary.op)
                .ok_or_else(|| Error::new(format!("not supported: the operator {}", binary.op)))?;
            let operands = match binary.op {
                Operator::And | Operator::Or => df::utils::split_binary(expr, binary.op),
                _ => vec![&*binary.left, &*binary.right],
            };
            Expr::Call(Func::Binary(operator), operands.into_iter().map(one).collect::<Result<_>>()?)
        }
        df::Expr::Like(like) if like.escape_char.is_none_or(|escape| escape == '\\') => negated_if(
            like.negated,
            Expr::Call(Func::Like { ignores_case: like.case_insensitive }, vec![one(&like.expr)?, one(&like.pattern)?]),
        ),
        df::Expr::Like(_) => return Err(Error::new("the only escape character for LIKE is \\").about("escape")),
        df::Expr::SimilarTo(_) => {
            return Err(Error::new("not supported: SIMILAR TO")
                .about("similar")
                .hint("use ~ with a regular expression"));
        }
        df::Expr::Not(operand) => one(operand)?.apply(Func::Not),
        df::Expr::IsNull(operand) | df::Expr::IsUnknown(operand) => one(operand)?.apply(Func::IsNull),
        df::Expr::IsNotNull(operand) | df::Expr::IsNotUnknown(operand) => one(operand)?.not_null(),
        df::Expr::IsTrue(operand) => is(operand, true)?,
        df::Expr::IsFalse(operand) => is(operand, false)?,
        df::Expr::IsNotTrue(operand) => negated_if(true, is(operand, true)?),
        df::Expr::IsNotFalse(operand) => negated_if(true, is(operand, false)?),
        df::Expr::Negative(operand) => Expr::named(NEGATE, vec![one(operand)?]),
        df::Expr::Between(between) => {
            let bound = |operator, bound| Ok::<_, Error>(one(&between.expr)?.binary(operator, one(bound)?));
            negated_if(
                between.negated,
                bound(Binary::GtEq, &between.low)?.binary(Binary::And, bound(Binary::LtEq, &between.high)?),
            )
        }
        df::Expr::Case(case) => {
            let result_type = expr.get_type(schema)?;
            let result = |expr: &df::Expr| Ok::<_, Error>(converted(typed(expr, schema)?, &result_type).0);
            let mut operands = Vec::new();
            for (when, then) in &case.when_then_expr {
                let condition = case
                    .expr
                    .iter()
                    .try_fold(one(when)?, |when, subject| Ok::<_, Error>(one(subject)?.binary(Binary::Eq, when)))?;
                operands.extend([condition, result(then)?]);
            }
            operands.push(case.else_expr.as_deref().map_or(Ok(Expr::null(&result_type)), result)?);
            Expr::Call(Func::Case, operands)
        }
        df::Expr::Cast(cast) => converted(typed(&cast.expr, schema)?, cast.field.data_type()).0,
        df::Expr::TryCast(cast) => one(&cast.expr)?.apply(Func::TryCast(cast.field.data_type().clone())),
        df::Expr::InList(among) => {
            negated_if(among.negated, Expr::Call(Func::In, [vec![one(&among.expr)?], all(&among.list)?].concat()))
        }
        df::Expr::ScalarFunction(call) if [NOW, PROCTIME].contains(&call.name()) => Expr::Now,
        df::Expr::ScalarFunction(_) if let Some((call, arguments)) = user_call(expr) => {
            if call.role.is_table() {
                let hint = format!("write FROM t, {0}(…), or each({0}(…) AS …) in a pipeline", call.name);
                return Err(Error::new(format!("{}() gives rows, and not a value", call.name))
                    .about(&call.name)
                    .hint(hint));
            }
            Expr::Call(Func::User(Box::new(call.clone())), all(arguments)?)
        }
        df::Expr::ScalarFunction(call) => Expr::named(call.name(), all(&call.args)?),
        df::Expr::AggregateFunction(call) => {
            return Err(Error::new("an aggregate cannot be used here").about(call.func.name()));
        }
        other => return Err(Error::new(format!("not supported here: {}", other.human_display()))),
    })
}
