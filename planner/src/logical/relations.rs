//! What may stand in FROM besides tables and subqueries: windows, look-ups and lateral `unnest`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, JoinType};
use datafusion_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, ExprSchemable, Filter, Join, LogicalPlan, LogicalPlanBuilder, cast, lit};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Spanned, TableAlias, TableFactor, TableVersion};

use super::windows::window_length_us;
use super::{Marker, MarkerKind, WindowShape, type_name};
use crate::functions::{builtin, user_call};
use crate::{Error, Result};

pub(super) const WINDOW_FUNCTIONS: [&str; 4] = ["tumble", "hop", "cumulate", "session"];

#[derive(Debug)]
pub(super) struct Relations;

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        mut factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion_common::Result<RelationPlanning> {
        let (plan, alias) = match &mut factor {
            TableFactor::Table { name, alias, args: Some(arguments), .. } => {
                let planned = window(&name.to_string().to_lowercase(), &arguments.args, context);
                let (plan, table) = planned.map_err(|error| error.at(name.span()))?;
                (plan, alias.take().or(table.map(alias_named)))
            }
            TableFactor::Table { version: version @ Some(TableVersion::ForSystemTimeAsOf(_)), .. } => {
                *version = None;
                (Marker::plain(MarkerKind::Lookup, context.plan(factor)?)?, None)
            }
            TableFactor::Table { version: Some(_), name, .. } => {
                return Err(Error::new("only FOR SYSTEM_TIME AS OF is supported here").at(name.span()).into());
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                let lists =
                    array_exprs.drain(..).map(|list| context.sql_expr_to_logical_expr(list, &DFSchema::empty()));
                (lone_unnest(lists.collect::<Result<_, _>>()?, *with_ordinality, alias.as_mut())?, alias.take())
            }
            _ => return Ok(RelationPlanning::Original(Box::new(factor))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

pub(super) fn alias_named(name: ast::Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

pub(super) fn table_named(
    name: ast::ObjectName,
    args: Option<ast::TableFunctionArgs>,
    alias: Option<TableAlias>,
) -> TableFactor {
    let (with_hints, partitions, index_hints) = Default::default();
    TableFactor::Table {
        name,
        alias,
        args,
        with_hints,
        version: None,
        with_ordinality: false,
        partitions,
        json_path: None,
        sample: None,
        index_hints,
    }
}

pub(super) fn argument_expr(argument: &FunctionArg) -> Option<&ast::Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    }
}

/// The column in Flink's `DESCRIPTOR(column)`.
fn described(expr: &ast::Expr) -> Option<&ast::Expr> {
    match expr {
        ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
            if name.to_string().eq_ignore_ascii_case("descriptor") =>
        {
            argument_expr(list.args.first()?)
        }
        _ => None,
    }
}

/// The windowed rows, and the name of the table that they came from.
fn window(
    function: &str,
    arguments: &[FunctionArg],
    context: &mut dyn RelationPlannerContext,
) -> Result<(LogicalPlan, Option<ast::Ident>)> {
    let (usage, lengths) = match function {
        "tumble" => ("TUMBLE(table, time, size)", 1),
        "hop" => ("HOP(table, time, slide, size)", 2),
        "cumulate" => ("CUMULATE(table, time, step, size)", 2),
        _ => ("SESSION(table, time, gap [, key…])", 1),
    };
    let misuse = || Error::new(format!("expected {usage}"));
    let mut arguments: Vec<&ast::Expr> =
        arguments.iter().map(argument_expr).collect::<Option<_>>().ok_or_else(misuse)?;
    // Flink puts a session's keys before the time.
    if let Some(time @ 2..) = arguments.iter().position(|argument| described(argument).is_some()) {
        arguments[1..].rotate_left(time - 1);
    }
    if arguments.len() < 2 + lengths || (arguments.len() > 2 + lengths && function != "session") {
        return Err(misuse());
    }
    let (factor, table) = match arguments[0] {
        ast::Expr::Identifier(name) => (table_named(vec![name.clone()].into(), None, None), Some(name.clone())),
        ast::Expr::Subquery(query) => {
            (TableFactor::Derived { lateral: false, subquery: query.clone(), alias: None, sample: None }, None)
        }
        _ => return Err(misuse()),
    };
    let input = context.plan(factor)?;
    let flattened = arguments[1..].iter().flat_map(|argument| match argument {
        ast::Expr::Tuple(keys) => keys.iter().collect(),
        _ => vec![described(argument).unwrap_or(argument)],
    });
    let mut exprs =
        flattened.map(|expr| context.sql_to_expr(expr.clone(), input.schema())).collect::<Result<Vec<_>, _>>()?;
    let lengths: Vec<i64> = exprs.drain(1..=lengths).map(window_length_us).collect::<Result<_>>()?;
    let (first, size) = (lengths[0], lengths[lengths.len() - 1]);
    let shape = match function {
        "cumulate" => WindowShape::Cumulate { step: first, size },
        "session" => WindowShape::Session { gap: size },
        _ => WindowShape::Hop { slide: first, size },
    };
    Ok((shape.apply(input, exprs)?, table))
}

/// The type of a list's elements, if it is a list.
pub(super) fn element_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            Some(element.data_type())
        }
        _ => None,
    }
}

/// Unnests lists over one empty row. If they name columns to their left, `attach_laterals` moves it there.
fn lone_unnest(mut lists: Vec<Expr>, with_ordinality: bool, alias: Option<&mut TableAlias>) -> Result<LogicalPlan> {
    let mut fields = Vec::new();
    let applied = match lists.as_slice() {
        [only] => user_call(only).map(|(call, _)| call.clone()).filter(|call| call.role.is_table()),
        _ => None,
    };
    let outputs = applied.iter().flat_map(|call| &call.outputs);
    fields.extend(outputs.map(|output| Field::new(&output.name, output.data_type.clone(), true)));
    for (position, list) in lists.iter().enumerate().filter(|_| applied.is_none()) {
        let data_type = list.get_type(&DFSchema::empty())?;
        let element = element_type(&data_type)
            .ok_or_else(|| Error::new(format!("unnest needs a list, not {}", type_name(&data_type))).about("unnest"))?;
        let name = match &alias {
            _ if position > 0 => format!("unnest_{}", position + 1),
            Some(alias) => crate::script::name_of(&alias.name),
            None => "unnest".into(),
        };
        fields.push(Field::new(name, element.clone(), true));
    }
    if with_ordinality && applied.is_none() {
        let lengths = lists.iter().map(|list| cast(builtin("array_length").call(vec![list.clone()]), DataType::Int64));
        lists.push(builtin("generate_series").call(vec![lit(1i64), builtin("greatest").call(lengths.collect())]));
    }
    fields.extend(with_ordinality.then(|| Field::new("ordinality", DataType::Int64, true)));
    if let Some(alias) = alias.filter(|alias| !alias.columns.is_empty()) {
        let unnamed = fields.iter().skip(alias.columns.len());
        alias.columns.extend(unnamed.map(|field| ast::TableAliasColumnDef::from_name(field.name())));
    }
    Ok(Marker::appending(
        MarkerKind::Unnest { keeps_empty: false },
        lists,
        LogicalPlanBuilder::empty(true).build()?,
        fields,
    )?)
}

/// The unnest that a lateral subquery consists of, under the wrappers that only rename its columns.
fn lateral_unnest(plan: &LogicalPlan, lateral: bool) -> Option<&Marker> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => lateral_unnest(&alias.input, lateral),
        LogicalPlan::Subquery(subquery) => lateral_unnest(&subquery.subquery, true),
        LogicalPlan::Projection(renaming) => {
            let columns = renaming.input.schema().columns().into_iter().map(Expr::Column);
            renaming
                .expr
                .iter()
                .map(|expr| expr.clone().unalias())
                .eq(columns)
                .then(|| lateral_unnest(&renaming.input, lateral))?
        }
        _ => Marker::of(plan).filter(|marker| lateral && matches!(marker.input, LogicalPlan::EmptyRelation(_))),
    }
}

/// DataFusion plans `a, unnest(a.list)` as a join with a correlated subquery, which it cannot run.
pub(super) fn attach_laterals(plan: LogicalPlan) -> Result<LogicalPlan> {
    let attach = |plan: LogicalPlan| {
        let LogicalPlan::Join(Join { left, right, on, filter, join_type, .. }) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let equalities = on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition = conjunction(equalities.chain(filter.clone().filter(|filter| *filter != lit(true))));
        let keeps_empty = *join_type == JoinType::Left;
        let movable = *join_type == JoinType::Inner || (keeps_empty && condition.is_none());
        let Some(unnest) = lateral_unnest(right, false).filter(|_| movable) else { return Ok(Transformed::no(plan)) };
        let localize = |expr| match expr {
            Expr::OuterReferenceColumn(_, column) if left.schema().has_column(&column) => {
                Ok(Transformed::yes(Expr::Column(column)))
            }
            other => Ok(Transformed::no(other)),
        };
        let lists = unnest
            .exprs
            .iter()
            .map(|list| Ok(list.clone().transform_up(localize)?.data))
            .collect::<datafusion_common::Result<_>>()?;
        let attached =
            Marker::new(MarkerKind::Unnest { keeps_empty }, lists, LogicalPlan::clone(left), right.schema().clone())?
                .into();
        Ok(Transformed::yes(match condition {
            Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, Arc::new(attached))?),
            None => attached,
        }))
    };
    Ok(plan.transform_up_with_subqueries(attach)?.data)
}
