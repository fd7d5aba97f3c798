//! Lowers an optimised logical plan to Tine's operators, choosing the least state that is right.

mod aggregate;
mod builder;
mod expr;
mod join;
mod lookup;
mod over;
mod prune;
mod rank;
mod time;
mod window;

use arrow::datatypes::DataType;
use datafusion_common::{NullHandling, ScalarValue};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{self as df, LogicalPlan};

use aggregate::beneath_renaming;
pub(crate) use builder::{Columns, Lowerer, Mode, Stream, Typed};
pub(crate) use expr::{converted, typed};
use lookup::Restriction;

use crate::functions::user_call;
use crate::logical::{Marker, MarkerKind};
use crate::plan::{Apply, Expr, Literal, Op, TimeRole, Traits, UserCall};
use crate::{Error, Result};

fn types_of(plan: &LogicalPlan) -> Vec<DataType> {
    plan.schema().fields().iter().map(|field| field.data_type().clone()).collect()
}

impl Lowerer<'_> {
    pub fn lower(&mut self, plan: &LogicalPlan) -> Result<Stream> {
        self.lower_within(plan, None)
    }

    /// With a restriction, rows whose keys are not among its keys may be left out.
    fn lower_within(&mut self, plan: &LogicalPlan, within: Option<Restriction>) -> Result<Stream> {
        self.operator(plan, within).inspect(|stream| self.label_as(stream, plan))
    }

    fn operator(&mut self, plan: &LogicalPlan, within: Option<Restriction>) -> Result<Stream> {
        let through =
            |origin: &dyn Fn(usize) -> Option<usize>| within.as_ref().and_then(|within| within.through(origin));
        let column_of = |expr: &df::Expr, input: &LogicalPlan| expr::as_column(expr, input.schema());
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan, within),
            LogicalPlan::SubqueryAlias(alias) => self.lower_within(&alias.input, within),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.lower_within(&sort.input, within),
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
                let sorted = self.lower_sorted(plan)?;
                Ok(self.pick(&sorted, 0..plan.schema().fields().len()))
            }
            LogicalPlan::Projection(projection) => {
                let within = through(&|column| column_of(&projection.expr[column], &projection.input));
                let input = self.lower_within(&projection.input, within)?;
                self.project(&input, expr::all_typed(&projection.expr, projection.input.schema())?)
            }
            LogicalPlan::Filter(filter) => {
                let conditions = split_conjunction(&filter.predicate).into_iter();
                let conditions = conditions
                    .map(|condition| Ok(typed(condition, filter.input.schema())?.0))
                    .collect::<Result<Vec<_>>>()?;
                if let (LogicalPlan::Window(window), origins) = beneath_renaming(&filter.input) {
                    let beneath = |condition: &Expr| condition.substitute(&|column| Expr::Column(origins[column]));
                    let within = through(&|column| Some(origins[column]));
                    let ranked = self.window_functions(window, conditions.iter().map(beneath).collect(), within)?;
                    return Ok(self.pick(&ranked, origins));
                }
                let types = types_of(plan);
                let within = self.narrow(within, &conditions, &types)?;
                let conditions = self.unsettled(conditions, &types, &filter.input, within.as_ref());
                let input = self.lower_within(&filter.input, within)?;
                self.filter(&input, conditions)
            }
            LogicalPlan::Aggregate(aggregate) => {
                let within = through(&|column| column_of(aggregate.group_expr.get(column)?, &aggregate.input));
                self.aggregate(aggregate, types_of(plan), within)
            }
            LogicalPlan::Window(window) => self.window_functions(window, Vec::new(), within),
            LogicalPlan::Join(join) => self.join(join, within),
            LogicalPlan::AsOfJoin(join) => self.as_of_join(join),
            LogicalPlan::Union(union) => {
                let branches = union
                    .inputs
                    .iter()
                    .map(|branch| self.lower_within(branch, within.clone()))
                    .collect::<Result<_>>()?;
                self.union(branches, &types_of(plan))
            }
            LogicalPlan::EmptyRelation(empty) => {
                self.values(&vec![Vec::new(); usize::from(empty.produce_one_row)], types_of(plan))
            }
            LogicalPlan::Values(values) => self.values(&values.values, types_of(plan)),
            LogicalPlan::Unnest(unnest) => self.select_list_unnest(unnest, types_of(plan)),
            _ => match Marker::of(plan) {
                Some(marker) => self.marker(marker, types_of(plan)),
                None => Err(Error::new(format!("not supported: {}", plan.display()))),
            },
        }
    }

    fn values(&mut self, rows: &[Vec<df::Expr>], types: Vec<DataType>) -> Result<Stream> {
        let literal = |row: &Vec<df::Expr>, column: usize| match row.get(column).map(expr::unaliased) {
            Some(df::Expr::Literal(value, _)) => value.cast_to(&types[column]).ok(),
            None => ScalarValue::try_from(&types[column]).ok(),
            _ => None,
        };
        let constant =
            |row: &&Vec<df::Expr>| row.iter().all(|value| matches!(expr::unaliased(value), df::Expr::Literal(..)));
        let (constant, computed): (Vec<_>, Vec<_>) = rows.iter().partition(constant);
        let column = |column: usize| match constant.iter().map(|row| literal(row, column)).collect::<Option<Vec<_>>>() {
            Some(values) if values.is_empty() => Ok(Literal(arrow::array::new_empty_array(&types[column]))),
            Some(values) => Ok(Literal(ScalarValue::iter_to_array(values)?)),
            None => Err(Error::new(format!(
                "the values in column {} are not all {}",
                column + 1,
                crate::type_name(&types[column])
            ))),
        };
        let columns = (0..types.len()).map(column).collect::<Result<_>>()?;
        let mut branches = vec![self.constant(columns, constant.len(), types.clone())];
        for row in computed {
            let unit = self.unit();
            branches.push(self.project(&unit, expr::all_typed(row, &datafusion_common::DFSchema::empty())?)?);
        }
        self.union(branches, &types)
    }

    fn select_list_unnest(&mut self, unnest: &df::Unnest, types: Vec<DataType>) -> Result<Stream> {
        if !unnest.struct_type_columns.is_empty() || unnest.list_type_columns.iter().any(|(_, list)| list.depth > 1) {
            return Err(Error::new("unnest takes one level of a list")
                .about("unnest")
                .hint("read a struct's fields as s.name"));
        }
        let input = self.lower(&unnest.input)?;
        let input = self.pick(&input, unnest.dependency_indices.iter().copied());
        let is_list = |column: &usize| {
            unnest.list_type_columns.iter().any(|(list, _)| *list == unnest.dependency_indices[*column])
        };
        let keeps_empty = unnest.options.null_handling == NullHandling::PreserveAndExpandEmpty;
        Ok(self.unnest(&input, (0..types.len()).filter(is_list).collect(), keeps_empty, types))
    }

    pub(super) fn unnest(
        &mut self,
        input: &Stream,
        lists: Vec<usize>,
        keeps_empty: bool,
        types: Vec<DataType>,
    ) -> Stream {
        let traits = Traits { unique: None, ..input.traits.clone() };
        self.add(Op::Unnest { lists, keeps_empty }, &[input], types, traits)
    }

    fn apply(
        &mut self,
        input: &Stream,
        call: &UserCall,
        arguments: Vec<Typed>,
        keeps_empty: bool,
        types: &[DataType],
    ) -> Result<Stream> {
        self.require_append_only(input, &format!("{}()", call.name))?;
        let (width, mut columns) = (input.types.len(), Columns(input.columns()));
        let arguments = arguments.into_iter().map(|argument| columns.position(argument)).collect();
        let given = self.project(input, columns.0)?;
        let (op, traits) =
            (Apply { call: call.clone(), arguments, keeps_empty }, Traits { unique: None, ..given.traits.clone() });
        let applied = self.add(Op::Apply(op), &[&given], [&given.types, &types[width..]].concat(), traits);
        Ok(self.pick(&applied, (0..width).chain(given.types.len()..applied.types.len())))
    }

    fn marker(&mut self, marker: &Marker, types: Vec<DataType>) -> Result<Stream> {
        self.emits_touched |= marker.kind == MarkerKind::NewValues;
        let input = self.lower(&marker.input)?;
        if let (MarkerKind::Unnest { keeps_empty }, [only]) = (marker.kind, marker.exprs.as_slice())
            && let Some((call, arguments)) = user_call(only).filter(|(call, _)| call.role.is_table())
        {
            return self.apply(&input, call, expr::all_typed(arguments, marker.input.schema())?, keeps_empty, &types);
        }
        let exprs = expr::all_typed(&marker.exprs, marker.input.schema())?;
        let same = |lowerer: &mut Self, op, traits| lowerer.add(op, &[&input], input.types.clone(), traits);
        Ok(match marker.kind {
            MarkerKind::Unnest { keeps_empty } => {
                let with_lists = self.extend(&input, exprs)?;
                self.unnest(&with_lists, (input.types.len()..types.len()).collect(), keeps_empty, types)
            }
            MarkerKind::Window(shape) => self.time_windows(&input, shape, exprs, &types[input.types.len()])?,
            MarkerKind::CountWindow { length, slide } => self.count_windows(&input, length, slide)?,
            MarkerKind::Close if self.follows_time() => self.close_windows(&input)?,
            MarkerKind::Close => input,
            MarkerKind::BatchBegin => {
                self.require_append_only(&input, "a step that works within one batch")?;
                Stream { per_batch: true, traits: Traits { unique: None, ..input.traits }, ..input }
            }
            MarkerKind::BatchEnd => {
                Stream { per_batch: false, traits: Traits { unique: None, order: Vec::new(), ..input.traits }, ..input }
            }
            MarkerKind::Lookup => Stream { is_looked_up: self.is_stream(), ..input },
            MarkerKind::NewValues => {
                let times = input.traits.times.iter().filter(|(_, role)| role.is_sealed()).cloned().collect();
                same(
                    self,
                    Op::Inserts,
                    Traits { append_only: true, times, sources: input.traits.sources.clone(), ..Traits::default() },
                )
            }
            MarkerKind::Peek => same(self, Op::Peek, input.traits.clone()),
            MarkerKind::Upsert => {
                self.require_append_only(&input, "persist with keys")?;
                self.upsert(&input, exprs.iter().filter_map(|(key, _)| key.as_column()).collect())
            }
        })
    }

    /// Appends the order of arrival.
    pub(super) fn with_arrival(&mut self, input: &Stream) -> Stream {
        let types = [input.types.as_slice(), &[DataType::Decimal128(38, 0)]].concat();
        self.add(Op::Arrival, &[input], types, input.traits.clone())
    }

    pub fn upsert(&mut self, input: &Stream, key: Vec<usize>) -> Stream {
        let numbered = self.with_arrival(input);
        let traits = Traits { unique: Some(key.clone()), ..input.traits.keyed(0) };
        self.add(Op::Upsert { key }, &[&numbered], input.types.clone(), traits)
    }

    fn union(&mut self, mut branches: Vec<Stream>, types: &[DataType]) -> Result<Stream> {
        for branch in &mut branches {
            let converted = branch.columns().into_iter().zip(types).map(|(column, to)| expr::converted(column, to));
            *branch = self.project(branch, converted.collect())?;
        }
        if let [only] = branches.as_slice() {
            return Ok(only.clone());
        }
        let shared = |(column, role): &(usize, TimeRole)| {
            Some((
                *column,
                branches[1..].iter().try_fold(role.clone(), |role, branch| role.with(branch.traits.time(*column)?))?,
            ))
        };
        let traits = Traits {
            append_only: branches.iter().all(|branch| branch.traits.append_only),
            times: branches[0].traits.times.iter().filter_map(shared).collect(),
            sources: branches.iter().flat_map(|branch| branch.traits.sources.clone()).collect(),
            ..Traits::default()
        };
        Ok(self.add(Op::Union, &branches.iter().collect::<Vec<_>>(), types.to_vec(), traits))
    }

    pub(super) fn filter(&mut self, input: &Stream, conditions: Vec<Expr>) -> Result<Stream> {
        let is_temporal =
            |condition: &Expr| self.is_stream() && !input.per_batch && condition.any(&mut |expr| *expr == Expr::Now);
        let (temporal, plain): (Vec<_>, Vec<_>) = conditions.into_iter().partition(is_temporal);
        self.check_repeatable(input, &plain)?;
        let mut stream = input.clone();
        if !plain.is_empty() {
            stream = self.add(Op::Filter(plain), &[input], input.types.clone(), input.traits.clone());
        }
        temporal.iter().try_fold(stream, |stream, condition| self.temporal_filter(&stream, condition))
    }
}
