//! Joins that DataFusion spells differently, or gets wrong.

use std::ops::ControlFlow;

use sqlparser::ast::{
    self, BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, OrderByKind, Select, SelectItem, SetExpr,
    TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};

use crate::script::{name_of, stored_expr};
use crate::{Error, Result};

fn and(left: Expr, right: Expr) -> Expr {
    let [left, right] = [left, right].map(|side| Box::new(Expr::Nested(Box::new(side))));
    Expr::BinaryOp { left, op: BinaryOperator::And, right }
}

fn conjuncts(condition: Expr) -> Vec<Expr> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => [conjuncts(*left), conjuncts(*right)].concat(),
        Expr::Nested(inner) => conjuncts(*inner),
        other => vec![other],
    }
}

fn keeps_right(join: &ast::Join) -> bool {
    matches!(join.join_operator, JoinOperator::Right(_) | JoinOperator::RightOuter(_) | JoinOperator::FullOuter(_))
}

/// DuckDB's SEMI, ANTI and ASOF joins. Its ASOF comes with a stand-in for the MATCH_CONDITION: whether it is inner.
pub fn duckdb_joins(select: &mut Select) -> Result<()> {
    for TableWithJoins { joins, .. } in &mut select.from {
        let last_outer = joins.iter().rposition(keeps_right);
        for (position, ast::Join { join_operator, relation, .. }) in joins.iter_mut().enumerate() {
            match join_operator {
                JoinOperator::Semi(on) => *join_operator = JoinOperator::LeftSemi(on.clone()),
                JoinOperator::Anti(on) => *join_operator = JoinOperator::LeftAnti(on.clone()),
                JoinOperator::AsOf { match_condition, constraint } if let Expr::Value(stand_in) = &*match_condition => {
                    let is_inner = stand_in.value == Value::Boolean(true);
                    let nearest =
                        take_inequality(constraint, relation).filter(|_| !is_inner || last_outer < Some(position));
                    *match_condition = nearest.ok_or_else(|| {
                        Error::new("this ASOF join cannot be read").about("asof").hint(
                            "write ASOF JOIN b MATCH_CONDITION (a.time >= b.time) ON a.key = b.key, which is a left join",
                        )
                    })?;
                    if is_inner {
                        select.selection =
                            select.selection.take().into_iter().chain([match_condition.clone()]).reduce(and);
                    }
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Takes the comparison of times out of an ON, with the left table's time first.
fn take_inequality(constraint: &mut JoinConstraint, right_table: &TableFactor) -> Option<Expr> {
    use BinaryOperator::{Gt, GtEq, Lt, LtEq};
    let JoinConstraint::On(on) = constraint else { return None };
    let mut rest = conjuncts(on.clone());
    let position = rest.iter().position(|part| matches!(part, Expr::BinaryOp { op: Gt | GtEq | Lt | LtEq, .. }))?;
    let Expr::BinaryOp { left, op, right } = rest.remove(position) else { return None };
    *constraint = rest.into_iter().reduce(and).map_or(JoinConstraint::None, JoinConstraint::On);
    if !matches!(&*left, Expr::CompoundIdentifier(path) if Some(name_of(&path[0])) == table_name(right_table).map(name_of))
    {
        return Some(Expr::BinaryOp { left, op, right });
    }
    let (_, op) = [(Gt, Lt), (Lt, Gt), (GtEq, LtEq), (LtEq, GtEq)].into_iter().find(|(own, _)| *own == op)?;
    Some(Expr::BinaryOp { left: right, op, right: left })
}

fn table_name(table: &TableFactor) -> Option<&Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::TableFunction { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, args: None, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

fn constraint(join: &ast::Join) -> Option<&JoinConstraint> {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match &join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => Some(on),
        _ => None,
    }
}

fn using(join: &ast::Join) -> Vec<String> {
    let Some(JoinConstraint::Using(names)) = constraint(join) else { return Vec::new() };
    names.iter().filter_map(|name| name.0.last()?.as_ident()).map(name_of).collect()
}

/// The value of a column of USING, if the joins from the first table on all name it.
fn merged_column(from: &TableWithJoins, name: &str) -> Option<Expr> {
    let of = |table| Some(format!("{}.{}", table_name(table)?, Ident::with_quote('"', name)));
    let (mut value, mut is_unbroken) = (of(&from.relation)?, true);
    for join in &from.joins {
        match using(join).iter().any(|own| own == name) {
            true if !is_unbroken => return None,
            true if keeps_right(join) => value = format!("coalesce({value}, {})", of(&join.relation)?),
            names_it => is_unbroken &= names_it,
        }
    }
    stored_expr(&value).ok()
}

/// DataFusion takes a column of USING from one side even where only the other has a row, or from an outer query
/// that has its name; and in WHERE not at all.
pub fn merge_using_columns(query: &mut ast::Query) -> Result<()> {
    let order = match &mut query.order_by {
        Some(ast::OrderBy { kind: OrderByKind::Expressions(order), .. }) => order.as_mut_slice(),
        _ => &mut [],
    };
    merge_in(&mut query.body, order)
}

fn merge_in(body: &mut SetExpr, order: &mut [ast::OrderByExpr]) -> Result<()> {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::SetOperation { left, right, .. } => return merge_in(left, &mut []).and(merge_in(right, &mut [])),
        _ => return Ok(()),
    };
    let mut merged: Vec<(String, Expr)> = Vec::new();
    for (from, join) in select.from.iter().flat_map(|from| from.joins.iter().map(move |join| (from, join))) {
        let values: Option<Vec<_>> =
            using(join).into_iter().map(|name| Some((name.clone(), merged_column(from, &name)?))).collect();
        if keeps_right(join) && (values.is_none() || constraint(join) == Some(&JoinConstraint::Natural)) {
            let error = Error::new("the columns that this RIGHT or FULL join shares cannot be merged").about("join");
            return Err(error.hint("join with ON, and select coalesce(a.key, b.key)"));
        }
        merged.extend(values.into_iter().flatten());
    }
    merged.sort_by(|a, b| a.0.cmp(&b.0));
    merged.dedup_by(|a, b| a.0 == b.0);
    let is_computed = |value: &Expr| matches!(value, Expr::Function(_));
    let mut merger = Merger { merged: &merged, depth: 0 };
    let mut outputs = Vec::new();
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
            && merger.value_of(name).is_some_and(is_computed)
        {
            *item = SelectItem::ExprWithAlias { expr: Expr::Identifier(name.clone()), alias: name.clone() };
        }
        merger.rewrite(item);
        match item {
            SelectItem::ExprWithAlias { alias, .. } => outputs.push(name_of(alias)),
            SelectItem::Wildcard(options) => {
                for (name, value) in merged.iter().filter(|(_, value)| is_computed(value)) {
                    let column_name = Ident::with_quote('"', name);
                    let replacement = ast::ReplaceSelectElement { expr: value.clone(), column_name, as_keyword: true };
                    options
                        .opt_replace
                        .get_or_insert(ast::ReplaceSelectItem { items: Vec::new() })
                        .items
                        .push(replacement.into());
                    outputs.push(name.clone());
                }
            }
            _ => {}
        }
    }
    merger.rewrite(&mut select.selection);
    merger.rewrite(&mut select.group_by);
    merger.rewrite(&mut select.having);
    merger.rewrite(&mut select.qualify);
    merger.rewrite(&mut select.named_window);
    let is_output = |by: &Expr| matches!(by, Expr::Identifier(name) if outputs.contains(&name_of(name)));
    order.iter_mut().filter(|by| !is_output(&by.expr)).for_each(|by| merger.rewrite(by));
    Ok(())
}

/// Replaces the merged columns' names, except in subqueries, which have names of their own.
struct Merger<'a> {
    merged: &'a [(String, Expr)],
    depth: usize,
}

impl Merger<'_> {
    fn value_of(&self, name: &Ident) -> Option<&Expr> {
        self.merged.iter().find(|(own, _)| self.depth == 0 && *own == name_of(name)).map(|(_, value)| value)
    }

    fn rewrite(&mut self, tree: &mut impl VisitMut) {
        if !self.merged.is_empty() {
            let _ = tree.visit(self);
        }
    }
}

impl VisitorMut for Merger<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Identifier(name) = expr
            && let Some(value) = self.value_of(name)
        {
            *expr = value.clone();
        }
        ControlFlow::Continue(())
    }
}
