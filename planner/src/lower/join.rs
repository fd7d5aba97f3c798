//! Joins. Right joins are mirrored, and semi and anti joins are a mark and a filter.

use arrow::datatypes::DataType;
use datafusion_common::{JoinType, NullEquality};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{self as df, LogicalPlan, Operator};

use super::builder::Expiry;
use super::expr::converted;
use super::time::Inequality;
use super::{Columns, Lowerer, Restriction, Stream, Typed, typed};
use crate::plan::{Binary, Expr, Func, Join, JoinKind, Moment, Op, TimeRole, Traits};
use crate::{Error, Result};

/// What two sides are joined on.
#[derive(Clone, Default)]
pub(super) struct On {
    pub left: Vec<Typed>,
    pub right: Vec<Typed>,
    pub nulls_match: bool,
    /// Over the left columns, then the right ones.
    pub conditions: Vec<Expr>,
}

impl On {
    fn keys(pairs: &[(df::Expr, df::Expr)], left: &LogicalPlan, right: &LogicalPlan) -> Result<Self> {
        let pair = |(ours, theirs): &(df::Expr, df::Expr)| {
            let ours = typed(ours, left.schema())?;
            Ok((ours.clone(), converted(typed(theirs, right.schema())?, &ours.1)))
        };
        let (left, right) = pairs.iter().map(pair).collect::<Result<_>>()?;
        Ok(Self { left, right, ..Self::default() })
    }

    pub fn mirrored(self, left_width: usize, right_width: usize) -> Self {
        let moved =
            |column: usize| Expr::Column(if column < left_width { column + right_width } else { column - left_width });
        let conditions = self.conditions.iter().map(|condition| condition.substitute(&moved)).collect();
        Self { left: self.right, right: self.left, conditions, ..self }
    }
}

impl Lowerer<'_> {
    pub(super) fn join(&mut self, join: &df::Join, within: Option<Restriction>) -> Result<Stream> {
        let both = join.left.schema().join(join.right.schema())?;
        let conditions = join.filter.iter().flat_map(split_conjunction).map(|condition| Ok(typed(condition, &both)?.0));
        let mut on = On {
            nulls_match: join.null_equality == NullEquality::NullEqualsNull,
            conditions: conditions.collect::<Result<_>>()?,
            ..On::keys(&join.on, &join.left, &join.right)?
        };
        let (mut left, mut right) = (&*join.left, &*join.right);
        let (left_width, right_width) = (left.schema().fields().len(), right.schema().fields().len());
        let (kind, keeps_marked, mirrored) = match join.join_type {
            JoinType::Inner => (JoinKind::Inner, None, self.starts_from_right(left, right, within.as_ref())),
            JoinType::Full => (JoinKind::Full, None, false),
            JoinType::Left | JoinType::Right => (JoinKind::Left, None, join.join_type == JoinType::Right),
            JoinType::LeftMark | JoinType::RightMark => (JoinKind::Mark, None, join.join_type == JoinType::RightMark),
            JoinType::LeftSemi | JoinType::RightSemi => {
                (JoinKind::Mark, Some(true), join.join_type == JoinType::RightSemi)
            }
            JoinType::LeftAnti | JoinType::RightAnti => {
                (JoinKind::Mark, Some(false), join.join_type == JoinType::RightAnti)
            }
        };
        if mirrored {
            (left, right, on) = (right, left, on.mirrored(left_width, right_width));
        }
        let (skipped, width) =
            (if mirrored && kind != JoinKind::Mark { left_width } else { 0 }, left.schema().fields().len());
        let within = within
            .filter(|_| kind != JoinKind::Full)
            .and_then(|within| within.through(&|column| column.checked_sub(skipped).filter(|own| *own < width)));
        if keeps_marked == Some(true)
            && let Some(found) = self.keys_from_request(left, right, &on, within.is_some())?
        {
            return self
                .join_sides(left, Some(found), right, kind, on, join)
                .and_then(|marked| self.keep_marked(marked, true));
        }
        let joined = self.join_sides(left, within, right, kind, on, join)?;
        match keeps_marked {
            Some(wanted) => self.keep_marked(joined, wanted),
            None if mirrored && kind != JoinKind::Mark => {
                Ok(self.pick(&joined, (right_width..left_width + right_width).chain(0..right_width)))
            }
            None => Ok(joined),
        }
    }

    fn join_sides(
        &mut self,
        left: &LogicalPlan,
        within: Option<Restriction>,
        right: &LogicalPlan,
        kind: JoinKind,
        on: On,
        join: &df::Join,
    ) -> Result<Stream> {
        let is_request = !self.is_stream()
            && kind != JoinKind::Full
            && !join.null_aware
            && (within.is_some() || self.is_anchored(left));
        let left = self.lower_within(left, within)?;
        if is_request && let Some(looked_up) = self.join_by_lookup(&left, right, kind, &on)? {
            return Ok(looked_up);
        }
        let within = if is_request { self.keys_for(&left, &on.left, &on.right, on.nulls_match)? } else { None };
        let right = self.lower_within(right, within)?;
        match join.null_aware {
            true => self.null_aware_mark(&left, &right, on, join.null_aware_value_keys.max(1)),
            false => self.join_streams(&left, &right, kind, on),
        }
    }

    fn keep_marked(&mut self, marked: Stream, wanted: bool) -> Result<Stream> {
        let last = marked.types.len() - 1;
        let mut kept =
            self.filter(&marked, vec![if wanted { Expr::Column(last) } else { Expr::Column(last).apply(Func::Not) }])?;
        kept.traits.append_only |= wanted && marked.marks_only_rise;
        Ok(self.pick(&kept, 0..last))
    }

    /// Gives the left columns, then the right ones or the mark.
    pub(super) fn join_streams(&mut self, left: &Stream, right: &Stream, kind: JoinKind, on: On) -> Result<Stream> {
        let (left_width, right_width, key_count) = (left.types.len(), right.types.len(), on.left.len());
        if left.is_looked_up && !right.is_looked_up && kind == JoinKind::Inner {
            let mirrored = self.join_streams(right, left, kind, on.mirrored(left_width, right_width))?;
            return Ok(self.pick(&mirrored, (right_width..left_width + right_width).chain(0..right_width)));
        }
        let looks_up = right.is_looked_up;
        if left.is_looked_up || (looks_up && kind == JoinKind::Full) {
            return Err(Error::new("the table of a look-up must be the right side of an inner or left join")
                .about("system_time"));
        }
        if looks_up {
            self.require_append_only(left, "a look-up")?;
        }
        if let Some(name) =
            on.conditions.iter().find_map(Expr::volatile_function).filter(|_| self.is_stream() && !looks_up)
        {
            return Err(Error::new(format!("{name}() cannot be part of a join's condition"))
                .about(name)
                .hint("filter one side with it in a subquery"));
        }
        let (mut ours, mut theirs) = (Columns(on.left), Columns(on.right));
        let only_counts = kind == JoinKind::Mark && on.conditions.is_empty();
        let (own_left, own_right) = (ours.carry(left), if only_counts { Vec::new() } else { theirs.carry(right) });
        let width = ours.0.len();
        let places: Vec<usize> =
            own_left.iter().copied().chain(own_right.iter().map(|column| width + column)).collect();
        let conditions: Vec<Expr> = on
            .conditions
            .iter()
            .map(|condition| condition.substitute(&|column| Expr::Column(places[column])))
            .collect();
        let mut left = self.project(left, ours.0)?;
        let mut right = self.project(right, theirs.0)?;
        let expiry = if looks_up || left.per_batch {
            None
        } else {
            self.bound_in_time(&mut left, &mut right, key_count, &conditions)
        };

        let traits = join_traits(&left, &right, kind, key_count, looks_up, &expiry);
        let types =
            [left.types.clone(), if kind == JoinKind::Mark { vec![DataType::Boolean] } else { right.types.clone() }]
                .concat();
        let join = Join { kind, keys: key_count, nulls_match: on.nulls_match, conditions, looks_up };
        let joined = self.add_timed(Op::Join(join), &[&left, &right], types, traits, expiry);
        let output = self.pick(&joined, if kind == JoinKind::Mark { [own_left, vec![width]].concat() } else { places });
        Ok(Stream { marks_only_rise: left.traits.append_only && right.traits.append_only, ..output })
    }

    /// Finds time columns that the join holds within a fixed distance of each other, and seals them.
    /// A row can then be freed once every row that it could match is sealed.
    fn bound_in_time(&mut self, left: &mut Stream, right: &mut Stream, keys: usize, conditions: &[Expr]) -> Expiry {
        let width = left.types.len();
        let is_sealed = |side: &Stream, column| side.traits.time(column).is_some_and(TimeRole::is_sealed);
        let same_window = (0..keys).filter(|&key| is_sealed(left, key) && is_sealed(right, key));
        let soonest = |key: &usize| left.traits.through(&[Some(*key)]).sealed(1).map(|(moment, _)| moment.offset_us);
        // Each bound reads: the second column is at most this much after the first.
        let bounds: Vec<(usize, usize, i64)> = conditions
            .iter()
            .filter_map(Inequality::of)
            .filter_map(|it| match (&it.added[..], &it.subtracted[..]) {
                ([Expr::Column(first)], [Expr::Column(second)]) => Some((*first, *second, it.constant)),
                _ => None,
            })
            .collect();
        let interval = bounds.iter().filter(|(ours, theirs, _)| *ours < width && *theirs >= width).find_map(
            |&(ours, theirs, ahead)| {
                let (.., behind) = bounds.iter().find(|(first, second, _)| (*first, *second) == (theirs, ours))?;
                left.traits
                    .time(ours)
                    .and(right.traits.time(theirs - width))
                    .map(|_| (ours, theirs - width, ahead, *behind))
            },
        );
        let (ours, theirs, ahead, behind) = same_window.min_by_key(soonest).map(|key| (key, key, 0, 0)).or(interval)?;

        if let (Some(TimeRole::Event(first)), Some(TimeRole::Event(second))) =
            (left.traits.time(ours), right.traits.time(theirs))
        {
            // One watermark for both, which a silent side cannot hold back.
            let shared = TimeRole::Event(first.clone().earliest(second.clone(), true));
            left.traits.times.insert(0, (ours, shared.clone()));
            right.traits.times.insert(0, (theirs, shared));
        }
        let ((sealed_left, left_seal), (sealed_right, right_seal)) = (self.seal(left, ours), self.seal(right, theirs));
        let ((left_mark, left_lag), (right_mark, right_lag)) = left_seal.zip(right_seal)?;
        (*left, *right) = (sealed_left, sealed_right);
        let moments = vec![
            Moment { column: ours, offset_us: left_lag.max(ahead + right_lag) },
            Moment { column: theirs, offset_us: right_lag.max(behind + left_lag) },
        ];
        Some((moments, left_mark.earliest(right_mark, false)))
    }

    /// The mark of `x IN (…)`: true for an equal row, null if a null might be equal, and else false.
    fn null_aware_mark(&mut self, left: &Stream, right: &Stream, on: On, value_keys: usize) -> Result<Stream> {
        let width = left.types.len();
        let value_keys = value_keys.min(on.left.len());
        if value_keys == 0 {
            return Err(Error::new("this NOT IN has no column to compare"));
        }
        let any_null = |keys: &[Typed]| {
            keys[..value_keys]
                .iter()
                .map(|(key, _)| key.clone().apply(Func::IsNull))
                .reduce(|a, b| a.binary(Binary::Or, b))
                .expect("there is a key")
        };
        // The marks are appended to the left side one by one, which moves the right side's columns along.
        let might_equal = |marks: usize| {
            let moved = |column| Expr::Column(if column < width { column } else { column + marks });
            let on_right = |key: &Expr| key.substitute(&|column| Expr::Column(column + width + marks));
            let pairs = on.left.iter().zip(&on.right).take(if value_keys > 1 { value_keys } else { 0 });
            let not_unequal = pairs.map(|(ours, theirs)| {
                ours.0
                    .clone()
                    .binary(Binary::Eq, on_right(&theirs.0))
                    .binary(Binary::IsDistinctFrom, Expr::boolean(false))
            });
            let conditions =
                on.conditions.iter().map(|condition| condition.substitute(&moved)).chain(not_unequal).collect();
            On {
                left: on.left[value_keys..].to_vec(),
                right: on.right[value_keys..].to_vec(),
                nulls_match: false,
                conditions,
            }
        };
        let equal = self.join_streams(left, right, JoinKind::Mark, on.clone())?;
        let null_rows = self.filter(right, vec![any_null(&on.right)])?;
        let right_null = self.join_streams(&equal, &null_rows, JoinKind::Mark, might_equal(1))?;
        // A null key keeps the other left rows out of this last join's state.
        let mut left_null = might_equal(2);
        let only_if_null =
            Expr::Call(Func::Case, vec![any_null(&on.left), Expr::boolean(true), Expr::null(&DataType::Boolean)]);
        left_null.left.push((only_if_null, DataType::Boolean));
        left_null.right.push((Expr::boolean(true), DataType::Boolean));
        let marked = self.join_streams(&right_null, right, JoinKind::Mark, left_null)?;
        let unknown = Expr::Column(width + 1).binary(Binary::Or, Expr::Column(width + 2));
        let mark = vec![
            Expr::Column(width),
            Expr::boolean(true),
            unknown,
            Expr::null(&DataType::Boolean),
            Expr::boolean(false),
        ];
        self.project(&marked, [left.columns(), vec![(Expr::Call(Func::Case, mark), DataType::Boolean)]].concat())
    }

    pub(super) fn as_of_join(&mut self, join: &df::AsOfJoin) -> Result<Stream> {
        let time = (join.match_condition.left.clone(), join.match_condition.right.clone());
        let on = On::keys(&[join.on.as_slice(), &[time]].concat(), &join.left, &join.right)?;
        let (left, right) = (self.lower(&join.left)?, self.lower(&join.right)?);
        let (mut ours, mut theirs) = (Columns(on.left), Columns(on.right));
        let (own_left, own_right) = (ours.carry(&left), theirs.carry(&right));
        let (left, right) = (self.project(&left, ours.0)?, self.project(&right, theirs.0)?);
        let operator = join.match_condition.op;
        let op = Op::AsOf {
            keys: join.on.len(),
            looks_back: matches!(operator, Operator::Gt | Operator::GtEq),
            inclusive: matches!(operator, Operator::GtEq | Operator::LtEq),
        };
        let traits = Traits {
            unique: left.traits.unique.clone(),
            sources: &left.traits.sources | &right.traits.sources,
            ..Traits::default()
        };
        let joined = self.add(op, &[&left, &right], [left.types.clone(), right.types.clone()].concat(), traits);
        Ok(self
            .pick(&joined, own_left.into_iter().chain(own_right.into_iter().map(|column| column + left.types.len()))))
    }
}

fn join_traits(left: &Stream, right: &Stream, kind: JoinKind, keys: usize, looks_up: bool, expiry: &Expiry) -> Traits {
    let width = left.types.len();
    let is_keyed =
        |side: &Stream| side.traits.unique.as_ref().is_some_and(|unique| unique.iter().all(|column| *column < keys));
    let right_unique =
        right.traits.unique.as_ref().map(|unique| unique.iter().map(|column| column + width).collect::<Vec<_>>());
    let unique = match kind {
        JoinKind::Full => None,
        _ if kind == JoinKind::Mark || is_keyed(right) => left.traits.unique.clone(),
        JoinKind::Inner if is_keyed(left) && !looks_up => right_unique,
        _ => left.traits.unique.clone().zip(right_unique).map(|(ours, theirs)| [ours, theirs].concat()),
    };
    let mut times = if looks_up { left.traits.times.clone() } else { Vec::new() };
    if let Some((moments, mark)) = expiry {
        let sealed = |offset_us| TimeRole::Sealed { mark: mark.clone(), offset_us };
        let never_padded = [kind != JoinKind::Full, kind == JoinKind::Inner];
        for ((moment, start), _) in
            moments.iter().zip([0, width]).zip(never_padded).filter(|(_, never_padded)| *never_padded)
        {
            times.push((start + moment.column, sealed(moment.offset_us)));
        }
        // The other bounds of a shared window close with it.
        for key in
            (0..keys).filter(|&key| key != moments[0].column && moments[0].column < keys && kind != JoinKind::Full)
        {
            times.extend(
                left.traits
                    .time(key)
                    .zip(right.traits.time(key))
                    .and_then(|(ours, theirs)| ours.clone().with(theirs))
                    .filter(TimeRole::is_sealed)
                    .map(|role| (key, role)),
            );
        }
    }
    Traits {
        append_only: looks_up || (kind == JoinKind::Inner && left.traits.append_only && right.traits.append_only),
        unique,
        times,
        sources: if looks_up { left.traits.sources.clone() } else { &left.traits.sources | &right.traits.sources },
        order: Vec::new(),
    }
}
