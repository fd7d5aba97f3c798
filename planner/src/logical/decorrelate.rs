//! Turns any subquery into joins, after Neumann and Kemper's "Unnesting Arbitrary Queries".
//!
//! The *domain* is the distinct values of the outer columns that a subquery names. The subquery is
//! rewritten to run once for the whole domain, carrying those values as its last columns, and is
//! then joined back on them.

use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, JoinType, Result, not_impl_err};

use datafusion_expr::logical_plan::{Distinct, FetchType, SkipType};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{
    Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder as Builder, Operator, binary_expr, lit, when,
};
use datafusion_functions_aggregate::expr_fn::{bool_or, count};
use datafusion_optimizer::{OptimizerRule, rewrite_set_comparison::RewriteSetComparison};

use super::Marker;
use super::duplicates::row_number;
use super::relations::attach_laterals;
use crate::functions::builtin;

pub(super) fn decorrelate(plan: LogicalPlan) -> crate::Result<LogicalPlan> {
    let plan = RewriteSetComparison::new().rewrite(plan, &super::optimize::context())?.data;
    let mut rewriter = Rewriter { names: 0 };
    attach_laterals(plan.transform_up_with_subqueries(|node| rewriter.node(node).map(Transformed::yes))?.data)
}

struct Rewriter {
    names: usize,
}

struct Domain {
    outer: Vec<Column>,
    values: LogicalPlan,
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn same(left: &[Expr], right: &[Expr]) -> impl Iterator<Item = Expr> {
    left.iter().zip(right).map(|(left, right)| binary_expr(left.clone(), Operator::IsNotDistinctFrom, right.clone()))
}

fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    Builder::from(left).join_on(right, kind, [conjunction(conditions).unwrap_or(lit(true))])?.build()
}

fn project(plan: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    datafusion_expr::Projection::try_new(exprs.into_iter().collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

fn join_condition(join: &Join) -> Vec<Expr> {
    join.on.iter().map(|(left, right)| left.clone().eq(right.clone())).chain(join.filter.clone()).collect()
}

fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut found = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                match expr {
                    Expr::OuterReferenceColumn(_, column) if !found.contains(column) => found.push(column.clone()),
                    _ => {}
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    found
}

fn without_lateral_wrapper(plan: &LogicalPlan) -> Option<Result<LogicalPlan>> {
    match plan {
        LogicalPlan::Subquery(lateral) => Some(Ok(LogicalPlan::clone(&lateral.subquery))),
        LogicalPlan::SubqueryAlias(alias) => Some(
            without_lateral_wrapper(&alias.input)?
                .and_then(|inner| Builder::from(inner).alias(alias.alias.clone())?.build()),
        ),
        _ => None,
    }
}

impl Domain {
    /// Where the domain's values are in a plan that carries them.
    fn carried(&self, plan: &LogicalPlan) -> Vec<Expr> {
        let mut all = columns(plan);
        all.split_off(all.len() - self.outer.len())
    }

    fn own(&self, plan: &LogicalPlan) -> Vec<Expr> {
        columns(plan)[..plan.schema().fields().len() - self.outer.len()].to_vec()
    }

    fn is_used_by(&self, plan: &LogicalPlan) -> bool {
        outer_columns(plan).iter().any(|column| self.outer.contains(column))
    }

    fn localize(&self, exprs: &[Expr], carried: &[Expr]) -> Result<Vec<Expr>> {
        let local = |expr: Expr| match &expr {
            Expr::OuterReferenceColumn(_, column) => Ok(match self.outer.iter().position(|outer| outer == column) {
                Some(position) => Transformed::yes(carried[position].clone()),
                None => Transformed::no(expr),
            }),
            _ => Ok(Transformed::no(expr)),
        };
        exprs.iter().map(|expr| Ok(expr.clone().transform_up(local)?.data)).collect()
    }
}

/// The expressions under the names of `plan`'s columns.
fn named_as(exprs: Vec<Expr>, plan: &LogicalPlan) -> Vec<Expr> {
    let name = |(expr, (table, field)): (Expr, (Option<&_>, &arrow::datatypes::FieldRef))| {
        expr.unalias().alias_qualified(table.cloned(), field.name())
    };
    exprs.into_iter().zip(plan.schema().iter()).map(name).collect()
}

impl Rewriter {
    fn fresh(&mut self, expr: Expr) -> Expr {
        self.names += 1;
        expr.alias(format!("__outer{}", self.names))
    }

    fn all_fresh(&mut self, exprs: Vec<Expr>) -> Vec<Expr> {
        exprs.into_iter().map(|expr| self.fresh(expr)).collect()
    }

    fn node(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        if let LogicalPlan::Join(lateral) = &node
            && let Some(right) = without_lateral_wrapper(&lateral.right)
        {
            let joined = self.dependent_join(
                LogicalPlan::clone(&lateral.left),
                &right?,
                lateral.join_type,
                join_condition(lateral),
            )?;
            return project(joined, columns(&node));
        }
        let is_subquery =
            |expr: &Expr| Ok(matches!(expr, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_)));
        if !node.expressions().iter().any(|expr| expr.exists(is_subquery).unwrap_or(false)) {
            return Ok(node);
        }
        let mut input = match (&node, node.inputs().as_slice()) {
            (LogicalPlan::Join(inner), _) if inner.join_type == JoinType::Inner => {
                let product = Builder::from(inner.left.clone()).cross_join(LogicalPlan::clone(&inner.right))?;
                return self.node(product.filter(conjunction(join_condition(inner)).unwrap_or(lit(true)))?.build()?);
            }
            (_, [input]) => LogicalPlan::clone(input),
            _ => {
                return not_impl_err!(
                    "a subquery in the condition of an outer join; move it into a view, and join with that"
                );
            }
        };
        let mut exprs = Vec::new();
        for expr in node.expressions() {
            exprs.push(expr.transform_up(|expr| self.replace_subquery(expr, &mut input))?.data);
        }
        match &node {
            LogicalPlan::Projection(_) => project(input, named_as(exprs, &node)),
            LogicalPlan::Aggregate(_) => {
                let rebuilt = node.with_new_exprs(exprs, vec![input])?;
                project(rebuilt.clone(), named_as(columns(&rebuilt), &node))
            }
            LogicalPlan::Filter(_) | LogicalPlan::Sort(_) => {
                project(node.with_new_exprs(exprs, vec![input])?, columns(&node))
            }
            _ => not_impl_err!("a subquery in this place; compute it in an inner SELECT"),
        }
    }

    /// Every kind of subquery is first made one that gives a single value.
    fn replace_subquery(&mut self, expr: Expr, input: &mut LogicalPlan) -> Result<Transformed<Expr>> {
        let summary = |plan: Arc<LogicalPlan>, calls: Vec<Expr>| {
            Builder::from(plan).aggregate(Vec::<Expr>::new(), calls)?.build()
        };
        let (subquery, negated) = match expr {
            Expr::ScalarSubquery(scalar) => (Arc::unwrap_or_clone(scalar.subquery), false),
            Expr::Exists(exists) => {
                let rows = summary(exists.subquery.subquery, vec![count(lit(1))])?;
                (project(rows.clone(), [columns(&rows).remove(0).gt(lit(0i64))])?, exists.negated)
            }
            Expr::InSubquery(among) => {
                let outer = among.expr.transform_up(|expr| match expr {
                    Expr::Column(column) => Ok(Transformed::yes(Expr::OuterReferenceColumn(
                        Expr::Column(column.clone()).to_field(input.schema())?.1,
                        column,
                    ))),
                    other => Ok(Transformed::no(other)),
                })?;
                let theirs = columns(&among.subquery.subquery);
                let ours = match outer.data {
                    Expr::ScalarFunction(row) if theirs.len() > 1 => row.args,
                    value => vec![value],
                };
                let pairs = ours.into_iter().zip(theirs).map(|(ours, theirs)| ours.eq(theirs));
                let equal = self.fresh(conjunction(pairs).unwrap_or(lit(true)));
                let tests = project(Arc::unwrap_or_clone(among.subquery.subquery), [equal])?;
                let equal = columns(&tests).remove(0);
                let seen = summary(Arc::new(tests), vec![bool_or(equal.clone()), bool_or(equal.is_null())])?;
                let [any, unknown] = <[Expr; 2]>::try_from(columns(&seen)).expect("there are two aggregates");
                (
                    project(
                        seen,
                        [when(any, lit(true))
                            .when(unknown, lit(datafusion_common::ScalarValue::Boolean(None)))
                            .otherwise(lit(false))?],
                    )?,
                    among.negated,
                )
            }
            other => return Ok(Transformed::no(other)),
        };
        let subquery = project(subquery.clone(), [self.fresh(columns(&subquery).remove(0))])?;
        let value = columns(&subquery).remove(0);
        *input = self.dependent_join(input.clone(), &subquery, JoinType::Left, Vec::new())?;
        Ok(Transformed::yes(if negated { !value } else { value }))
    }

    fn dependent_join(
        &mut self,
        left: LogicalPlan,
        right: &LogicalPlan,
        kind: JoinType,
        conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let outer: Vec<Column> =
            outer_columns(right).into_iter().filter(|column| left.schema().has_column(column)).collect();
        if outer.is_empty() {
            return join(left, right.clone(), kind, conditions);
        }
        let keys: Vec<Expr> = outer.iter().cloned().map(Expr::Column).collect();
        let values = Builder::from(project(left.clone(), self.all_fresh(keys.clone()))?).distinct()?.build()?;
        let domain = Domain { outer, values };
        let right = self.carry(&domain, right)?;
        let carried = domain.carried(&right);
        join(left, right, kind, same(&keys, &carried).chain(conditions))
    }

    /// `plan` for every value of the domain, with those values as its last columns, under new names.
    fn carry(&mut self, domain: &Domain, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let (rebuilt, own, carried) = self.push_down(domain, plan)?;
        let carried = self.all_fresh(carried);
        project(rebuilt, named_as(own, plan).into_iter().chain(carried))
    }

    /// The rebuilt plan, the expressions that give `plan`'s own columns in it, and those that give the domain's.
    fn push_down(&mut self, domain: &Domain, plan: &LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>, Vec<Expr>)> {
        let trailing = |plan: LogicalPlan| Ok((plan.clone(), domain.own(&plan), domain.carried(&plan)));
        if !domain.is_used_by(plan) {
            let values = project(domain.values.clone(), self.all_fresh(columns(&domain.values)))?;
            return trailing(Builder::from(plan.clone()).cross_join(values)?.build()?);
        }
        let input = match plan {
            LogicalPlan::Join(inner) => return self.push_into_join(domain, plan, inner),
            LogicalPlan::Limit(limit) => return self.push_into_limit(domain, limit),
            LogicalPlan::Union(union) => {
                let mut branches = union
                    .inputs
                    .iter()
                    .map(|branch| self.carry(domain, branch))
                    .collect::<Result<Vec<_>>>()?
                    .into_iter();
                let first = Builder::from(branches.next().expect("a union has inputs"));
                return trailing(branches.try_fold(first, Builder::union)?.build()?);
            }
            _ if plan.inputs().len() == 1 => self.carry(domain, plan.inputs()[0])?,
            _ => return not_impl_err!("a correlated column in {}", plan.display()),
        };
        let carried = domain.carried(&input);
        let exprs = domain.localize(&plan.expressions(), &carried)?;
        match plan {
            LogicalPlan::Projection(_) => Ok((input, exprs, carried)),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) => trailing(input),
            LogicalPlan::Filter(_) | LogicalPlan::Distinct(Distinct::All(_)) => {
                trailing(plan.with_new_exprs(exprs, vec![input])?)
            }
            LogicalPlan::Aggregate(aggregate) => {
                self.push_into_aggregate(domain, input, exprs, aggregate.group_expr.len())
            }
            LogicalPlan::Window(_) | LogicalPlan::Extension(_) => {
                let (own, width) = (domain.own(&input), input.schema().fields().len());
                let partitioned = |mut expr: Expr| {
                    if let Expr::WindowFunction(window) = &mut expr {
                        window.params.partition_by.extend(carried.clone());
                    }
                    expr
                };
                let rebuilt = match Marker::of(plan) {
                    Some(marker) => Marker::new(marker.kind, exprs, input, marker.appended.clone())?.into(),
                    None => {
                        Builder::from(input).window(exprs.into_iter().map(Expr::unalias).map(partitioned))?.build()?
                    }
                };
                let appended = columns(&rebuilt).split_off(width);
                Ok((rebuilt, [own, appended].concat(), carried))
            }
            _ => not_impl_err!("a correlated column in {}", plan.display()),
        }
    }

    fn push_into_join(
        &mut self,
        domain: &Domain,
        plan: &LogicalPlan,
        inner: &Join,
    ) -> Result<(LogicalPlan, Vec<Expr>, Vec<Expr>)> {
        let left = self.carry(domain, &inner.left)?;
        let on_left = domain.carried(&left);
        let mut conditions = domain.localize(&join_condition(inner), &on_left)?;
        let keeps_right =
            matches!(inner.join_type, JoinType::Right | JoinType::Full | JoinType::RightSemi | JoinType::RightAnti);
        if !keeps_right && !domain.is_used_by(&inner.right) {
            return Ok((
                join(left, LogicalPlan::clone(&inner.right), inner.join_type, conditions)?,
                columns(plan),
                on_left,
            ));
        }
        let right = self.carry(domain, &inner.right)?;
        let on_right = domain.carried(&right);
        conditions.extend(same(&on_left, &on_right));
        let carried = match inner.join_type {
            JoinType::Full => on_left
                .into_iter()
                .zip(on_right)
                .map(|(left, right)| builtin("coalesce").call(vec![left, right]))
                .collect(),
            _ if keeps_right => on_right,
            _ => on_left,
        };
        Ok((join(left, right, inner.join_type, conditions)?, columns(plan), carried))
    }

    fn push_into_aggregate(
        &mut self,
        domain: &Domain,
        input: LogicalPlan,
        mut keys: Vec<Expr>,
        key_count: usize,
    ) -> Result<(LogicalPlan, Vec<Expr>, Vec<Expr>)> {
        if matches!(keys.first(), Some(Expr::GroupingSet(_))) {
            return not_impl_err!("grouping sets in a correlated subquery");
        }
        let calls = keys.split_off(key_count);
        let counts: Vec<bool> = calls
            .iter()
            .map(|call| matches!(call.clone().unalias(), Expr::AggregateFunction(call) if call.func.name() == "count"))
            .collect();
        let keys = [domain.carried(&input), self.all_fresh(keys)].concat();
        let grouped =
            LogicalPlan::Aggregate(datafusion_expr::Aggregate::try_new(Arc::new(input), keys, self.all_fresh(calls))?);
        let mut carried = columns(&grouped);
        let own = carried.split_off(domain.outer.len());
        if key_count > 0 {
            return Ok((grouped, own, carried));
        }
        // Without GROUP BY there is a row even for a value that matches nothing.
        let values = project(domain.values.clone(), self.all_fresh(columns(&domain.values)))?;
        let all = columns(&values);
        let or_zero =
            |(result, is_count)| if is_count { builtin("coalesce").call(vec![result, lit(0i64)]) } else { result };
        let joined = join(values, grouped, JoinType::Left, same(&all, &carried))?;
        Ok((joined, own.into_iter().zip(counts).map(or_zero).collect(), all))
    }

    fn push_into_limit(
        &mut self,
        domain: &Domain,
        limit: &datafusion_expr::Limit,
    ) -> Result<(LogicalPlan, Vec<Expr>, Vec<Expr>)> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return not_impl_err!("a LIMIT that is not a number in a correlated subquery");
        };
        let (shown, sorted) = match &*limit.input {
            LogicalPlan::Projection(shown) if matches!(*shown.input, LogicalPlan::Sort(_)) => {
                (shown.expr.clone(), &*shown.input)
            }
            other => (columns(other), other),
        };
        let input = self.carry(domain, sorted)?;
        let carried = domain.carried(&input);
        let order = if let LogicalPlan::Sort(sort) = sorted { sort.expr.clone() } else { Vec::new() };
        let row_number = row_number(carried.clone(), order)?;
        let numbered = Builder::from(input).window([self.fresh(row_number)])?.build()?;
        let number = columns(&numbered).pop().expect("the row number is the last column");
        let bounds = [number.clone().gt(lit(skip as u64))]
            .into_iter()
            .chain(fetch.map(|fetch| number.lt_eq(lit((skip + fetch) as u64))));
        let kept = Builder::from(numbered).filter(conjunction(bounds).unwrap_or(lit(true)))?.build()?;
        Ok((kept, domain.localize(&shown, &carried)?, carried))
    }
}
