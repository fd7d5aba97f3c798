//! Steps that work on one tuple at a time.

use arrow::datatypes::{DataType, Field};
use datafusion_expr::utils::find_aggregate_exprs;
use datafusion_expr::{Expr, ExprSchemable, ident};

use super::{Flow, Item};
use crate::logical::relations::element_type;
use crate::logical::{Marker, MarkerKind};
use crate::script::Cursor;
use crate::{Error, Result};

fn per_tuple(items: &[Item]) -> Result<()> {
    match items.iter().find(|item| !find_aggregate_exprs([&item.expr]).is_empty()) {
        Some(item) => Err(Error::new("an aggregate cannot be used here")
            .at(item.span)
            .hint("use aggregate(…) or persistentAggregate(…)")),
        None => Ok(()),
    }
}

/// Appends a field. A list gives one tuple for each element.
pub(super) fn append(flow: &mut Flow, expr: Expr, name: &str) -> Result<()> {
    let expr = if let Expr::Unnest(unnest) = expr { *unnest.expr } else { expr };
    let Some(element) = element_type(&expr.get_type(flow.plan.schema())?).cloned() else {
        let fields = flow.fields();
        return flow.then(|plan| plan.project(fields.into_iter().chain([expr.alias(name)])));
    };
    let (kind, field) = (MarkerKind::Unnest { keeps_empty: false }, Field::new(name, element, true));
    flow.plan = Marker::appending(kind, vec![expr], std::mem::take(&mut flow.plan), vec![field])?;
    Ok(())
}

/// Appends the tuples that a user's function gives.
fn apply(flow: &mut Flow, call: Expr, outputs: Vec<Field>) -> Result<()> {
    outputs.iter().try_for_each(|output| flow.check_new(output.name()))?;
    let kind = MarkerKind::Unnest { keeps_empty: false };
    flow.plan = Marker::appending(kind, vec![call], std::mem::take(&mut flow.plan), outputs)?;
    Ok(())
}

pub(super) fn each(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    let items = flow.items(arguments)?;
    per_tuple(&items)?;
    for item in items {
        if let Some(outputs) = item.outputs {
            apply(flow, item.expr, outputs)?;
        } else if item.given.is_none() && item.expr.get_type(flow.plan.schema())? == DataType::Boolean {
            flow.then(|plan| plan.filter(item.expr))?;
        } else {
            flow.check_new(item.name()?)?;
            append(flow, item.expr.clone(), item.name()?)?;
        }
    }
    Ok(())
}

pub(super) fn filter(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    let items = flow.items(arguments)?;
    per_tuple(&items)?;
    items.into_iter().try_for_each(|item| flow.then(|plan| plan.filter(item.expr)))
}

pub(super) fn map(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    replace(flow, arguments, false)
}

pub(super) fn flat_map(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    replace(flow, arguments, true)
}

fn replace(flow: &mut Flow, arguments: &mut Cursor, flattens: bool) -> Result<()> {
    let mut items = flow.items(arguments)?;
    per_tuple(&items)?;
    keep_old_names(flow, &mut items);
    let mut fields = Vec::new();
    for item in &items {
        let hidden = |at: usize| format!("__field{at}");
        if let Some(outputs) = &item.outputs {
            let renamed = outputs.iter().zip(fields.len()..).map(|(it, at)| it.clone().with_name(hidden(at)));
            apply(flow, item.expr.clone(), renamed.collect())?;
            fields.extend(outputs.iter().zip(fields.len()..).map(|(it, at)| ident(hidden(at)).alias(it.name())));
        } else if flattens {
            append(flow, item.expr.clone(), &hidden(fields.len()))?;
            fields.push(ident(hidden(fields.len())).alias(item.name()?));
        } else {
            fields.push(item.named()?);
        }
    }
    flow.then(|plan| plan.project(fields))
}

/// As in Trident, results that replace the fields one for one, and are given no names, take theirs.
fn keep_old_names(flow: &Flow, items: &mut [Item]) {
    let old = flow.plan.schema().fields();
    if old.len() == items.len() {
        let computed = items.iter_mut().zip(old).filter(|(item, _)| !matches!(item.expr, Expr::Column(_)));
        computed.for_each(|(item, field)| item.implied = Some(field.name().clone()));
    }
}

pub(super) fn group_by(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    let items = flow.items(arguments)?;
    per_tuple(&items)?;
    flow.groups.clear();
    for item in items {
        let name = item.name()?;
        if item.given.is_some() || !matches!(item.expr, Expr::Column(_)) {
            flow.check_new(name)?;
            append(flow, item.expr.clone(), name)?;
        }
        flow.groups.push(ident(name));
    }
    Ok(())
}
