//! ORDER BY, LIMIT, and filters on a rank, which need only the top of each partition.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::logical_plan::{FetchType, SkipType};
use datafusion_expr::{self as df, LogicalPlan};

use super::expr::all_typed;
use super::{Columns, Lowerer, Stream, typed};
use crate::plan::{Binary, Expr, Func, Op, Order, Rank, Traits};
use crate::{Error, Result};

pub(super) fn place_order(sorts: &[df::SortExpr], input: &LogicalPlan, columns: &mut Columns) -> Result<Vec<Order>> {
    let order = |sort: &df::SortExpr| {
        Ok(Order {
            column: columns.position(typed(&sort.expr, input.schema())?),
            descending: !sort.asc,
            nulls_first: sort.nulls_first,
        })
    };
    sorts.iter().map(order).collect()
}

/// The greatest rank in `column` that the condition lets through, and whether it lets through all below it.
pub(super) fn rank_limit(condition: &Expr, column: usize) -> Option<(u64, bool)> {
    let Expr::Call(Func::Binary(operator), operands) = condition else { return None };
    let is_rank = |expr: &Expr| match expr {
        Expr::Call(Func::Cast(to), inner) => (to.is_integer() || to.is_decimal()) && inner[0] == Expr::Column(column),
        other => *other == Expr::Column(column),
    };
    let [rank, Expr::Literal(bound)] = &operands[..] else { return None };
    let bound = ScalarValue::try_from_array(&bound.0, 0)
        .ok()
        .filter(|bound| is_rank(rank) && !matches!(bound, ScalarValue::Decimal128(_, _, 1..)))?;
    let ScalarValue::UInt64(Some(bound)) = bound.cast_to(&DataType::UInt64).ok()? else { return None };
    match operator {
        Binary::LtEq => Some((bound, true)),
        Binary::Lt => Some((bound.saturating_sub(1), true)),
        Binary::Eq => Some((bound, bound <= 1)),
        _ => None,
    }
}

impl Lowerer<'_> {
    /// The plan's columns, then any others that its order needs. The order is in the traits.
    pub fn lower_sorted(&mut self, plan: &LogicalPlan) -> Result<Stream> {
        match plan {
            LogicalPlan::SubqueryAlias(alias) => self.lower_sorted(&alias.input),
            LogicalPlan::Sort(sort) => {
                let input = self.lower(&sort.input)?;
                let mut columns = Columns(input.columns());
                let order = place_order(&sort.expr, &sort.input, &mut columns)?;
                let mut sorted = self.project(&input, columns.0)?;
                sorted.traits.order = order;
                Ok(self.limit(sorted, 0, sort.fetch))
            }
            LogicalPlan::Limit(limit) => {
                let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
                    (limit.get_skip_type()?, limit.get_fetch_type()?)
                else {
                    return self.limit_by_argument(limit);
                };
                let sorted = self.lower_sorted(&limit.input)?;
                Ok(self.limit(sorted, skip, fetch))
            }
            LogicalPlan::Projection(projection) if is_sorted(&projection.input) => {
                let input = self.lower_sorted(&projection.input)?;
                let mut columns = Columns(all_typed(&projection.expr, projection.input.schema())?);
                input.traits.order.iter().for_each(|order| _ = columns.position(input.column(order.column)));
                self.project(&input, columns.0)
            }
            _ => self.lower(plan),
        }
    }

    fn limit(&mut self, sorted: Stream, skip: usize, fetch: Option<usize>) -> Stream {
        if skip == 0 && fetch.is_none() {
            return sorted;
        }
        let limit = fetch.map_or(u64::MAX, |fetch| (skip as u64).saturating_add(fetch as u64));
        let top = self.top(&sorted, 0, sorted.traits.order.clone(), Rank::RowNumber, skip as u64, limit);
        self.pick(&top, 0..sorted.types.len())
    }

    /// `LIMIT $k` in a DRPC function numbers every row, and then filters.
    fn limit_by_argument(&mut self, limit: &df::Limit) -> Result<Stream> {
        let sorted = self.lower_sorted(&limit.input)?;
        let bound = |expr: &Option<Box<df::Expr>>| {
            expr.as_ref().map(|expr| Ok::<_, Error>(typed(expr, limit.input.schema())?.0)).transpose()
        };
        let (skip, fetch) = (bound(&limit.skip)?.unwrap_or(Expr::int(0)), bound(&limit.fetch)?);
        if self.is_stream() {
            return Err(Error::new("LIMIT and OFFSET in a view must be numbers").about("limit"));
        }
        let numbered = self.top(&sorted, 0, sorted.traits.order.clone(), Rank::RowNumber, 0, u64::MAX);
        let place = Expr::named("-", vec![Expr::Column(sorted.types.len()).apply(Func::Cast(DataType::Int64)), skip]);
        let conditions = [place.clone().binary(Binary::Gt, Expr::int(0))]
            .into_iter()
            .chain(fetch.map(|fetch| place.binary(Binary::LtEq, fetch)));
        let kept = self.filter(&numbered, conditions.collect())?;
        Ok(self.pick(&kept, 0..sorted.types.len()))
    }

    /// Of the rows that share a key, keeps the latest; or if rows can be retracted, the least.
    pub fn one_for_each(&mut self, rows: &Stream, key: Vec<usize>) -> Stream {
        let mut kept = match &rows.traits.unique {
            Some(unique) if unique.iter().all(|column| key.contains(column)) => rows.clone(),
            _ if rows.traits.append_only => self.upsert(rows, key.clone()),
            _ => {
                let keyed = self.pick(rows, key.iter().copied().chain(0..rows.types.len()));
                let least = self.top(&keyed, key.len(), Vec::new(), Rank::RowNumber, 0, 1);
                self.pick(&least, key.len()..keyed.types.len())
            }
        };
        kept.traits.unique = Some(key);
        kept
    }

    /// Appends the rank. The input's first `keys` columns are the partition.
    pub(super) fn top(
        &mut self,
        input: &Stream,
        keys: usize,
        order: Vec<Order>,
        rank: Rank,
        skip: u64,
        limit: u64,
    ) -> Stream {
        let unique = match rank {
            Rank::RowNumber if limit.saturating_sub(skip) <= 1 => Some((0..keys).collect()),
            _ => input.traits.unique.clone(),
        };
        let traits =
            Traits { unique, order: if keys == 0 { order.clone() } else { Vec::new() }, ..input.traits.keyed(keys) };
        let expiry = input.traits.sealed(keys).map(|(moment, mark)| (vec![moment], mark));
        let op = Op::TopN { keys, order, rank, skip, limit, append_only: input.traits.append_only };
        self.add_timed(op, &[input], [input.types.clone(), vec![DataType::UInt64]].concat(), traits, expiry)
    }
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => true,
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => is_sorted(plan.inputs()[0]),
        _ => false,
    }
}
