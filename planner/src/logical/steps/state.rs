//! Steps that write or read state.

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, JoinType, NullEquality};
use datafusion_expr::utils::{expr_as_column_expr, find_aggregate_exprs};
use datafusion_expr::{Expr, LogicalPlan, LogicalPlanBuilder as Builder, ident, lit};
use sqlparser::ast;
use sqlparser::tokenizer::Token;

use super::fields::append;
use super::{Flow, comma, name_pair};
use crate::functions::{builtin, user_call};
use crate::logical::{Marker, MarkerKind};
use crate::script::Cursor;
use crate::{Error, Result};

/// Groups by `keys`. Gives the keys, then the items, which may be expressions over aggregates.
pub(super) fn summarize(
    flow: &mut Flow,
    arguments: &mut Cursor,
    mut keys: Vec<Expr>,
    sums_from_zero: bool,
) -> Result<()> {
    let items = flow.items(arguments)?;
    if let Some(plain) = items.iter().find(|item| find_aggregate_exprs([&item.expr]).is_empty()) {
        return Err(Error::new("expected an aggregate, such as count() or sum(x)").at(plain.span));
    }
    let mut seen = Vec::new();
    keys.retain(|key| {
        !seen.contains(&key.schema_name().to_string()) && {
            seen.push(key.schema_name().to_string());
            true
        }
    });
    let calls = find_aggregate_exprs(items.iter().map(|item| &item.expr));
    let input = flow.plan.clone();
    let result_of = |expr: Expr| match &expr {
        Expr::AggregateFunction(call) => {
            let result = expr_as_column_expr(&expr, &input)?;
            let or_zero = sums_from_zero && call.func.name() == "sum";
            Ok(Transformed::yes(if or_zero { builtin("coalesce").call(vec![result, lit(0)]) } else { result }))
        }
        _ => Ok(Transformed::no(expr)),
    };
    let results =
        items.iter().map(|item| Ok(item.named()?.transform_down(result_of)?.data)).collect::<Result<Vec<_>>>()?;
    if items.iter().all(|item| item.outputs.is_none()) {
        return flow.then(|plan| plan.aggregate(keys.clone(), calls)?.project(keys.into_iter().chain(results)));
    }
    flow.then(|plan| plan.aggregate(keys.clone(), calls))?;
    // An aggregator gives a list of tuples. Several give the product of theirs, as in Trident.
    let mut fields = keys;
    for (at, (item, result)) in items.iter().zip(results).enumerate() {
        let (Some(outputs), Some((call, _))) = (&item.outputs, user_call(&item.expr)) else {
            fields.push(result);
            continue;
        };
        let hidden = format!("__tuple{at}");
        append(flow, result.unalias(), &hidden)?;
        let value = |own: &crate::Column| match outputs.len() {
            1 => ident(&hidden),
            _ => builtin("get_field").call(vec![ident(&hidden), lit(&own.name)]),
        };
        fields.extend(call.outputs.iter().zip(outputs).map(|(own, output)| value(own).alias(output.name())));
    }
    flow.then(|plan| plan.project(fields))
}

fn refuse_in_request(flow: &Flow) -> Result<()> {
    match flow.is_request {
        true => {
            Err(Error::new("a DRPC stream only reads state").hint("use aggregate(…) for a result within the request"))
        }
        false => Ok(()),
    }
}

pub(super) fn persistent_aggregate(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    refuse_in_request(flow)?;
    let keys = [std::mem::take(&mut flow.groups), std::mem::take(&mut flow.window)].concat();
    summarize(flow, arguments, keys, false)
}

pub(super) fn persist(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    refuse_in_request(flow)?;
    let keys = [std::mem::take(&mut flow.groups), flow.exprs(arguments)?].concat();
    if keys.iter().any(|key| !matches!(key, Expr::Column(_))) {
        return Err(Error::new("the keys of persist must be fields"));
    }
    if !keys.is_empty() {
        flow.plan = Marker::appending(MarkerKind::Upsert, keys, std::mem::take(&mut flow.plan), Vec::new())?;
    }
    Ok(())
}

/// `stateQuery(state [, field [AS column], …] [-> column [AS name], …])`
pub(super) fn state_query(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    let state = flow.other(arguments)?;
    let names: Vec<String> = state.schema().fields().iter().map(|field| field.name().clone()).collect();
    let position = |name: &str| {
        names
            .iter()
            .position(|own| own == name)
            .ok_or_else(|| Error::unknown("column of the state", name, names.iter().map(String::as_str)))
    };
    // `->` is also an operator, so the keys are read as plain names and not as expressions.
    let keys = if comma(arguments) { arguments.separated(name_pair)? } else { Vec::new() };
    let picked = match arguments.token(&Token::Arrow) {
        true => arguments.separated(name_pair)?,
        false => names
            .iter()
            .filter(|name| keys.iter().all(|(_, key)| key != *name))
            .map(|name| (name.clone(), name.clone()))
            .collect(),
    };
    let hidden = |position: usize| format!("__state{position}");
    let mut fields = flow.fields();
    for (column, name) in &picked {
        flow.check_new(name)
            .map_err(|error| error.hint(format!("pick and rename with -> {column} AS another_name")))?;
        fields.push(ident(hidden(position(column)?)).alias(name));
    }
    let mut on: (Vec<Column>, Vec<Column>) = Default::default();
    for (field, column) in &keys {
        let own = flow.binder.expr(ast::Expr::Identifier(ast::Ident::with_quote('"', field)), flow.plan.schema())?;
        on.0.extend(own.try_as_col().cloned());
        on.1.push(Column::new_unqualified(hidden(position(column)?)));
    }
    let columns =
        state.schema().columns().into_iter().zip(0..).map(|(column, at)| Expr::Column(column).alias(hidden(at)));
    let state = Builder::from(state.clone()).project(columns)?.build()?;
    let state: LogicalPlan = if flow.is_request { state } else { Marker::plain(MarkerKind::Lookup, state)? };
    flow.then(|plan| match keys.is_empty() {
        true => plan.cross_join(state)?.project(fields),
        false => plan.join_detailed(state, JoinType::Left, on, None, NullEquality::NullEqualsNull)?.project(fields),
    })?;
    flow.groups.clear();
    Ok(())
}
