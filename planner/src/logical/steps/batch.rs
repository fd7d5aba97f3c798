//! Steps that work within one batch or one window.

use arrow::datatypes::{DataType, Field};
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, JoinType, NullEquality, ScalarValue};

use datafusion_expr::{Expr, LogicalPlan, LogicalPlanBuilder as Builder, SortExpr, ident, lit};
use sqlparser::tokenizer::Token;

use super::state::summarize;
use super::{Flow, comma, name_pair};
use crate::functions::{PROCTIME, builtin};
use crate::logical::duplicates::row_number;
use crate::logical::optimize::fold;
use crate::logical::windows::window_length_us;
use crate::logical::{Marker, MarkerKind, WindowShape};
use crate::plan::TimeRole;
use crate::script::Cursor;
use crate::{Error, Result};

/// A request is one batch already, so it needs no markers.
fn within_batch(flow: &mut Flow, bind: impl FnOnce(&mut Flow) -> Result<()>) -> Result<()> {
    if !flow.window.is_empty() {
        return Err(Error::new("a window must be followed by aggregate(…) or persistentAggregate(…)"));
    }
    if flow.is_request {
        return bind(flow);
    }
    flow.mark(MarkerKind::BatchBegin)?;
    bind(flow)?;
    flow.mark(MarkerKind::BatchEnd)
}

pub(super) fn aggregate(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    let (groups, window) = (std::mem::take(&mut flow.groups), std::mem::take(&mut flow.window));
    let Some(end) = window.last().cloned() else {
        return within_batch(flow, |flow| summarize(flow, arguments, groups, true));
    };
    summarize(flow, arguments, [groups.clone(), window.clone()].concat(), true)?;
    let is_named = |keys: &[Expr], field: &Expr| {
        keys.iter().any(|key| key.schema_name().to_string() == field.schema_name().to_string())
    };
    let shown: Vec<Expr> =
        flow.fields().into_iter().filter(|field| is_named(&groups, field) || !is_named(&window, field)).collect();
    flow.plan = Marker::appending(MarkerKind::Close, vec![end], std::mem::take(&mut flow.plan), Vec::new())?;
    flow.then(|plan| plan.project(shown))
}

/// The first `count` tuples of the batch, or of each group in it.
fn first(flow: &mut Flow, count: i64, order: Vec<SortExpr>) -> Result<()> {
    let (groups, fields) = (std::mem::take(&mut flow.groups), flow.fields());
    within_batch(flow, |flow| {
        if groups.is_empty() {
            return flow.then(|plan| plan.sort(order)?.limit(0, Some(count as usize)));
        }
        let row_number = row_number(groups, order)?.alias("__rank");
        flow.then(|plan| plan.window([row_number])?.filter(ident("__rank").lt_eq(lit(count as u64)))?.project(fields))
    })
}

pub(super) fn first_n(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    let count = flow.count(arguments)?;
    arguments.expect(&Token::Comma)?;
    let order = arguments.separated(|arguments| {
        let field = flow.expr(arguments)?;
        Ok(field.sort(arguments.words("ASC") || !arguments.words("DESC"), false))
    })?;
    first(flow, count, order)
}

pub(super) fn extreme(flow: &mut Flow, arguments: &mut Cursor, least: bool) -> Result<()> {
    let field = flow.expr(arguments)?;
    flow.then(|plan| plan.filter(field.clone().is_not_null()))?;
    first(flow, 1, vec![field.sort(least, false)])
}

fn other_stream(flow: &Flow, arguments: &mut Cursor) -> Result<LogicalPlan> {
    match flow.is_request {
        true => Err(Error::new("a DRPC stream cannot be joined or merged with another stream")
            .hint("read state with stateQuery(…)")),
        false => flow.other(arguments),
    }
}

/// `join(stream, key [AS their_key], … [, LEFT | RIGHT | FULL])` gives the keys, then each side's other fields.
pub(super) fn join(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    let other = other_stream(flow, arguments)?;
    let (mut kind, mut keys) = (JoinType::Inner, Vec::new());
    while comma(arguments) {
        let kinds = [
            ("INNER", JoinType::Inner),
            ("LEFT", JoinType::Left),
            ("RIGHT", JoinType::Right),
            ("FULL", JoinType::Full),
        ];
        if let Some((_, named)) = kinds.into_iter().find(|(word, _)| arguments.words(word)) {
            kind = named;
            break;
        }
        keys.push(name_pair(arguments)?);
    }
    if keys.is_empty() {
        return Err(arguments.expected("a field to join on"));
    }
    let hidden = |name: &str| format!("__other_{name}");
    let mut on: (Vec<Column>, Vec<Column>) = Default::default();
    let mut fields = Vec::new();
    for (ours, theirs) in &keys {
        other.schema().field_with_unqualified_name(theirs)?;
        on.0.push(flow.plan.schema().qualified_field_with_unqualified_name(ours)?.into());
        on.1.push(Column::new_unqualified(hidden(theirs)));
        let either = builtin("coalesce").call(vec![ident(ours), ident(hidden(theirs))]);
        fields.push(if matches!(kind, JoinType::Right | JoinType::Full) { either.alias(ours) } else { ident(ours) });
    }
    fields.extend(
        flow.plan
            .schema()
            .columns()
            .into_iter()
            .filter(|own| keys.iter().all(|(key, _)| *key != own.name))
            .map(Expr::Column),
    );
    let theirs = other.schema().columns();
    for column in theirs.iter().filter(|column| keys.iter().all(|(_, key)| *key != column.name)) {
        flow.check_new(&column.name).map_err(|error| error.hint("rename it on one side with map(…)"))?;
        fields.push(ident(hidden(&column.name)).alias(&column.name));
    }
    let renamed = Builder::from(other)
        .project(theirs.into_iter().map(|column| Expr::Column(column.clone()).alias(hidden(&column.name))))?;
    let other = Marker::plain(MarkerKind::BatchBegin, renamed.build()?)?;
    within_batch(flow, |flow| {
        flow.then(|plan| plan.join_detailed(other, kind, on, None, NullEquality::NullEqualsNull)?.project(fields))
    })
}

pub(super) fn merge(flow: &mut Flow, arguments: &mut Cursor) -> Result<()> {
    let others = arguments.separated(|arguments| other_stream(flow, arguments))?;
    others.into_iter().try_for_each(|other| flow.then(|plan| plan.union(other)))
}

/// `tumblingWindow([time,] length)` and `slidingWindow([time,] length, slide)`.
pub(super) fn window(flow: &mut Flow, arguments: &mut Cursor, lengths: usize) -> Result<()> {
    if flow.is_request {
        return Err(Error::new("a window spans batches, and a DRPC request is one batch"));
    }
    let mut exprs = flow.exprs(arguments)?;
    let time = (exprs.len() == lengths + 1).then(|| exprs.remove(0));
    if exprs.len() != lengths {
        return Err(Error::new(if lengths == 1 {
            "expected a count or an interval"
        } else {
            "expected a length and a slide"
        }));
    }
    let (length, slide) = (exprs[0].clone(), exprs[lengths - 1].clone());
    let input = std::mem::take(&mut flow.plan);
    if let (None, Ok(ScalarValue::Int64(Some(length @ 1..))), Ok(ScalarValue::Int64(Some(slide @ 1..)))) =
        (&time, fold(length.clone()), fold(slide.clone()))
    {
        WindowShape::Hop { slide, size: length }.checked()?;
        let end = Field::new("window_end", DataType::Int64, true);
        flow.plan = Marker::appending(MarkerKind::CountWindow { length, slide }, Vec::new(), input, vec![end])?;
        flow.window = vec![ident("window_end")];
        return Ok(());
    }
    let time = time.or_else(|| event_time(flow, &input)).unwrap_or_else(|| builtin(PROCTIME).call(Vec::new()));
    flow.plan = WindowShape::Hop { slide: window_length_us(slide)?, size: window_length_us(length)? }
        .apply(input, vec![time])?;
    flow.window = vec![ident("window_start"), ident("window_end")];
    Ok(())
}

/// The field that is the watermarked column of a source upstream.
fn event_time(flow: &Flow, plan: &LogicalPlan) -> Option<Expr> {
    let mut found = None;
    let _ = plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(relation) = flow.binder.catalog.relation(scan.table_name.table())
        {
            let times = relation.traits.times.iter().filter(|(_, role)| matches!(role, TimeRole::Event(_)));
            let mut fields = times.filter_map(|(column, _)| {
                plan.schema().qualified_field_with_unqualified_name(&relation.columns[*column].name).ok()
            });
            found = found.take().or(fields.next().map(|field| Expr::Column(field.into())));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}
