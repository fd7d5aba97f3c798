//! Reads only the stored rows that a call or query can use.
//!
//! Keys that come from the request are passed sideways, down to the scans, which become look-ups.

use arrow::datatypes::DataType;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{self as df, LogicalPlan};

use super::aggregate::beneath_renaming;
use super::expr::converted;
use super::join::On;
use super::{Lowerer, Mode, Stream, Typed, typed};
use crate::logical::Marker;
use crate::plan::{Binary, Expr, Func, JoinKind, Op, Traits};
use crate::{Error, Result};

/// The only values of some columns that matter.
#[derive(Clone)]
pub(super) struct Restriction {
    keys: Stream,
    /// Each restricted column, with the column of `keys` that has its values.
    bound: Vec<(usize, usize)>,
    nulls_match: bool,
}

impl Restriction {
    /// The restriction on an input, given where each output column comes from.
    pub fn through(&self, origin: &dyn Fn(usize) -> Option<usize>) -> Option<Self> {
        let bound: Vec<_> = self.bound.iter().filter_map(|&(column, key)| Some((origin(column)?, key))).collect();
        (!bound.is_empty()).then(|| Self { bound, ..self.clone() })
    }
}

/// The column that `stored` is, and how to make a value comparable with it. Widening casts are undone on the value.
fn stored_column(stored: &Expr, types: &[DataType]) -> Option<(usize, impl Fn(Typed) -> Typed + use<>)> {
    let column = match stored {
        Expr::Call(Func::Cast(to), operand) => operand[0].as_column().filter(|&column| {
            (to.is_integer() && types[column].is_integer()) || (to.is_string() && types[column].is_string())
        }),
        other => other.as_column(),
    }?;
    let of = types[column].clone();
    Some((column, move |(value, from): Typed| {
        (if from == of { value } else { value.apply(Func::TryCast(of.clone())) }, of.clone())
    }))
}

fn stored_columns(scan: &df::TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.projected_schema.fields().len()).collect())
}

/// A plan that only picks and filters a stored relation's rows.
struct Stored<'a> {
    scan: &'a df::TableScan,
    /// The relation's column that each of the plan's is.
    shown: Vec<usize>,
    /// Over the relation's columns.
    conditions: Vec<Expr>,
}

impl<'a> Stored<'a> {
    fn of(plan: &'a LogicalPlan) -> Result<Option<Self>> {
        let (beneath, origins) = beneath_renaming(plan);
        let mut stored = match beneath {
            LogicalPlan::TableScan(scan) => Self { scan, shown: stored_columns(scan), conditions: Vec::new() },
            LogicalPlan::Filter(filter) if let Some(mut stored) = Self::of(&filter.input)? => {
                for condition in split_conjunction(&filter.predicate) {
                    let (condition, _) = typed(condition, filter.input.schema())?;
                    stored.conditions.push(condition.substitute(&|column| Expr::Column(stored.shown[column])));
                }
                stored
            }
            _ => return Ok(None),
        };
        stored.shown = origins.iter().map(|&origin| stored.shown[origin]).collect();
        Ok(Some(stored))
    }
}

impl Lowerer<'_> {
    fn can_look_up(&self, relation: &str, columns: &[usize]) -> bool {
        match self.mode {
            Mode::View | Mode::Answer => false,
            Mode::Call => true,
            Mode::Query(indexes) => indexes.can_look_up(relation, columns),
        }
    }

    fn relation(&self, scan: &df::TableScan) -> Result<(String, Vec<DataType>, Traits)> {
        let name = scan.table_name.table();
        let relation = self.catalog.relation(name).ok_or_else(|| Error::unknown("table", name, []))?;
        Ok((
            name.into(),
            relation.columns.iter().map(|column| column.data_type.clone()).collect(),
            relation.traits.clone(),
        ))
    }

    pub(super) fn scan(&mut self, scan: &df::TableScan, within: Option<Restriction>) -> Result<Stream> {
        let (relation, types, traits) = self.relation(scan)?;
        let shown = stored_columns(scan);
        let usable = |within: &Restriction| {
            self.can_look_up(&relation, &within.bound.iter().map(|(column, _)| shown[*column]).collect::<Vec<_>>())
        };
        let Some(Restriction { keys, bound, nulls_match }) = within.filter(usable) else {
            let rows = self.add(Op::Scan { relation }, &[], types, traits);
            return Ok(self.pick(&rows, shown));
        };
        let values: Vec<Typed> = bound.iter().map(|&(_, key)| keys.column(key)).collect();
        let keys = if keys.traits.unique == Some(Vec::new()) {
            self.project(&keys, values)?
        } else {
            self.distinct(&keys, values)?
        };
        let columns: Vec<usize> = bound.iter().map(|&(column, _)| shown[column]).collect();
        let is_one_row = keys.traits.unique == Some(Vec::new())
            && traits.unique.as_ref().is_some_and(|unique| unique.iter().all(|key| columns.contains(key)));
        let op =
            Op::Lookup { relation, keys: (0..bound.len()).collect(), columns, keeps_unmatched: false, nulls_match };
        let traits = Traits { unique: is_one_row.then(Vec::new), ..traits.keyed(0) };
        let found = self.add(op, &[&keys], [keys.types.clone(), types].concat(), traits);
        Ok(self.pick(&found, shown.iter().map(|column| column + bound.len())))
    }

    /// Joins straight to a stored relation, which also keeps the order of the request's rows.
    pub(super) fn join_by_lookup(
        &mut self,
        left: &Stream,
        right: &LogicalPlan,
        kind: JoinKind,
        on: &On,
    ) -> Result<Option<Stream>> {
        let Some(Stored { scan, shown, conditions }) = Stored::of(right)? else { return Ok(None) };
        let (relation, types, traits) = self.relation(scan)?;
        // A condition that pins a column makes a narrower look-up as part of a restriction.
        if conditions.iter().any(|condition| self.given_values(condition, &types).is_some()) {
            return Ok(None);
        }
        let shown_types: Vec<DataType> = shown.iter().map(|&column| types[column].clone()).collect();
        let key = |((stored, _), value): (&Typed, &Typed)| {
            let (column, comparable) =
                stored_column(stored, &shown_types).filter(|_| !on.nulls_match || stored.as_column().is_some())?;
            Some((shown[column], comparable(value.clone())))
        };
        let Some((columns, values)): Option<(Vec<usize>, Vec<Typed>)> =
            on.right.iter().zip(&on.left).map(key).collect()
        else {
            return Ok(None);
        };
        let fits =
            kind == JoinKind::Inner || (kind == JoinKind::Left && on.conditions.is_empty() && conditions.is_empty());
        let is_one_row = traits.unique.as_ref().is_some_and(|unique| unique.iter().all(|key| columns.contains(key)));
        if !fits || (columns.is_empty() && !is_one_row) || !self.can_look_up(&relation, &columns) {
            return Ok(None);
        }
        let mut gathered = super::Columns(left.columns());
        let keys = values.into_iter().map(|value| gathered.position(value)).collect();
        let keyed = self.project(left, gathered.0)?;
        let op = Op::Lookup {
            relation,
            keys,
            columns,
            keeps_unmatched: kind == JoinKind::Left,
            nulls_match: on.nulls_match,
        };
        let traits = Traits { unique: left.traits.unique.clone().filter(|_| is_one_row), ..left.traits.clone() };
        let found = self.add(op, &[&keyed], [keyed.types.clone(), types].concat(), traits);
        let moved = |condition: &Expr| condition.substitute(&|column| Expr::Column(column + keyed.types.len()));
        let found = self.filter(&found, conditions.iter().map(moved).collect())?;
        let joined =
            self.pick(&found, (0..left.types.len()).chain(shown.iter().map(|column| column + keyed.types.len())));
        self.filter(&joined, on.conditions.clone()).map(Some)
    }

    /// Restricts one side of a join to the keys of the other.
    pub(super) fn keys_for(
        &mut self,
        known: &Stream,
        values: &[Typed],
        sought: &[Typed],
        nulls_match: bool,
    ) -> Result<Option<Restriction>> {
        let pairs =
            sought.iter().zip(values).filter_map(|((sought, _), value)| Some((sought.as_column()?, value.clone())));
        let (columns, values): (Vec<usize>, Vec<Typed>) = pairs.unzip();
        let keys = self.project(known, values)?;
        Ok((!columns.is_empty()).then(|| Restriction {
            keys,
            bound: columns.into_iter().zip(0..).collect(),
            nulls_match,
        }))
    }

    /// For `stored.key IN (rows of the request)`.
    pub(super) fn keys_from_request(
        &mut self,
        left: &LogicalPlan,
        right: &LogicalPlan,
        on: &On,
        is_restricted: bool,
    ) -> Result<Option<Restriction>> {
        if self.is_stream() || is_restricted || self.is_anchored(left) || !self.is_anchored(right) {
            return Ok(None);
        }
        let request = self.lower(right)?;
        self.keys_for(&request, &on.right, &on.left, on.nulls_match)
    }

    /// Whether an inner join is better driven from its right side.
    pub(super) fn starts_from_right(
        &self,
        left: &LogicalPlan,
        right: &LogicalPlan,
        within: Option<&Restriction>,
    ) -> bool {
        let width = left.schema().fields().len();
        match within {
            Some(within) => within.bound.iter().all(|(column, _)| *column >= width),
            None => !self.is_stream() && !self.is_anchored(left) && self.is_anchored(right),
        }
    }

    /// Whether the plan's rows follow from the request, and not from all of some state.
    pub(super) fn is_anchored(&self, plan: &LogicalPlan) -> bool {
        match plan {
            LogicalPlan::TableScan(_) => false,
            LogicalPlan::Join(join) if join.join_type == df::JoinType::Inner && !join.on.is_empty() => {
                self.is_anchored(&join.left) || self.is_anchored(&join.right)
            }
            LogicalPlan::Join(join) if join.join_type == df::JoinType::Inner => {
                [&join.left, &join.right].iter().all(|side| self.is_anchored(side) || self.is_one_row(side))
            }
            LogicalPlan::Join(join) if join.join_type == df::JoinType::Left => self.is_anchored(&join.left),
            LogicalPlan::Filter(filter) => {
                let types: Vec<DataType> = super::types_of(plan);
                let conditions = split_conjunction(&filter.predicate)
                    .into_iter()
                    .filter_map(|condition| typed(condition, plan.schema()).ok());
                conditions.into_iter().any(|(condition, _)| self.given_values(&condition, &types).is_some())
                    || self.is_anchored(&filter.input)
            }
            _ if Marker::of(plan).is_some() || !plan.inputs().is_empty() => {
                plan.inputs().into_iter().all(|input| self.is_anchored(input))
            }
            _ => true,
        }
    }

    fn is_one_row(&self, plan: &LogicalPlan) -> bool {
        let LogicalPlan::TableScan(scan) = beneath_renaming(plan).0 else { return false };
        self.catalog
            .relation(scan.table_name.table())
            .is_some_and(|relation| relation.traits.unique == Some(Vec::new()))
    }

    /// The column that a condition pins, and its one value or list of them. Only arguments earn a call an index.
    fn given_values(&self, condition: &Expr, types: &[DataType]) -> Option<(usize, Typed)> {
        let is_given =
            |value: &Expr| !value.any(&mut |expr| expr.as_column().is_some()) && value.volatile_function().is_none();
        let has_argument = condition.any(&mut |expr| matches!(expr, Expr::Argument(..)));
        let Expr::Call(func, operands) = condition else { return None };
        if !has_argument && !matches!(self.mode, Mode::Query(_)) {
            return None;
        }
        let (stored, value, is_list) = match (func, &operands[..]) {
            (Func::Binary(Binary::Eq), [stored, value] | [value, stored]) if is_given(value) => {
                (stored, value.clone(), false)
            }
            (Func::Named(name), [list, stored]) if name == "array_has" && is_given(list) => {
                (stored, list.clone(), true)
            }
            (Func::In, [stored, values @ ..]) if values.iter().all(is_given) => {
                (stored, Expr::named("make_array", values.to_vec()), true)
            }
            // DataFusion turns a short IN into this.
            (Func::Binary(Binary::Or), choices) => {
                let choices =
                    choices.iter().map(|choice| self.given_values(choice, types)).collect::<Option<Vec<_>>>()?;
                let (column, (_, of)) = choices[0].clone();
                let values = choices
                    .into_iter()
                    .map(|(own, (value, own_type))| (own == column && own_type == types[column]).then_some(value));
                return Some((
                    column,
                    (Expr::named("make_array", values.collect::<Option<_>>()?), DataType::new_list(of, true)),
                ));
            }
            _ => return None,
        };
        let (column, comparable) = stored_column(stored, types)?;
        Some(match is_list {
            true => (
                column,
                converted((value, DataType::Null), &DataType::new_list(types[stored.as_column()?].clone(), true)),
            ),
            false => (
                column,
                comparable((value, if stored.as_column().is_some() { types[column].clone() } else { DataType::Null })),
            ),
        })
    }

    /// The conditions that are still to be tested if `input` is looked up by `within`, which they have narrowed.
    pub(super) fn unsettled(
        &self,
        mut conditions: Vec<Expr>,
        types: &[DataType],
        input: &LogicalPlan,
        within: Option<&Restriction>,
    ) -> Vec<Expr> {
        let (LogicalPlan::TableScan(scan), Some(within)) = (input, within) else { return conditions };
        let shown = stored_columns(scan);
        let columns: Vec<usize> = within.bound.iter().map(|(column, _)| shown[*column]).collect();
        if !within.nulls_match && self.can_look_up(scan.table_name.table(), &columns) {
            // Equal floats can differ in their bytes, and a cast may have made unequal values equal.
            let is_settled = |condition: &Expr| match (condition, self.given_values(condition, types)) {
                (Expr::Call(Func::Binary(Binary::Eq), operands), Some((column, _))) => {
                    operands.contains(&Expr::Column(column))
                        && (types[column].is_integer() || types[column].is_string())
                }
                _ => false,
            };
            conditions.retain(|condition| !is_settled(condition));
        }
        conditions
    }

    /// Adds what a filter's conditions say of its columns to a restriction.
    pub(super) fn narrow(
        &mut self,
        mut within: Option<Restriction>,
        conditions: &[Expr],
        types: &[DataType],
    ) -> Result<Option<Restriction>> {
        for (column, value) in
            conditions.iter().filter_map(|condition| self.given_values(condition, types)).collect::<Vec<_>>()
        {
            let mut narrowed = within.take().unwrap_or_else(|| Restriction {
                keys: self.unit(),
                bound: Vec::new(),
                nulls_match: false,
            });
            let last = narrowed.keys.types.len();
            let keys = self.extend(&narrowed.keys, vec![value])?;
            let own_types = [&keys.types[..last], &types[column..=column]].concat();
            narrowed.keys =
                if keys.types == own_types { keys } else { self.unnest(&keys, vec![last], false, own_types) };
            narrowed.bound.push((column, last));
            within = Some(narrowed);
        }
        Ok(within)
    }
}
