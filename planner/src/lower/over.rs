//! Window functions: `f(…) OVER (…)`.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::expr::{NullTreatment, WindowFunction};
use datafusion_expr::{self as df, LogicalPlan, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};

use super::aggregate::Request;
use super::expr::{all_typed, as_column, converted, unaliased};
use super::rank::{place_order, rank_limit};
use super::{Columns, Lowerer, Restriction, Stream, Typed, typed};
use crate::functions::timestamp_type;
use crate::logical::fixed_length_us;
use crate::plan::{Expr, Frame, FrameUnit, Mark, Op, Order, Rank, TimeRole, Traits, WindowCall};
use crate::{Error, Result};

impl Lowerer<'_> {
    /// Appends the functions' results, then applies `conditions`, which may bound a rank.
    pub(super) fn window_functions(
        &mut self,
        plan: &df::Window,
        mut conditions: Vec<Expr>,
        within: Option<Restriction>,
    ) -> Result<Stream> {
        let function = |expr| match unaliased(expr) {
            df::Expr::WindowFunction(function) => Ok(&**function),
            other => Err(Error::new(format!("{other} is not a window function"))),
        };
        let functions: Vec<&WindowFunction> = plan.window_expr.iter().map(function).collect::<Result<_>>()?;
        let partitions_all = |column| {
            functions.iter().all(|function| {
                function.params.partition_by.iter().any(|key| as_column(key, plan.input.schema()) == Some(column))
            })
        };
        let within = within.and_then(|within| within.through(&|column| partitions_all(column).then_some(column)));
        let mut stream = self.lower_within(&plan.input, within)?;
        let same_window = |a: &&WindowFunction, b: &&WindowFunction| {
            (&a.params.partition_by, &a.params.order_by, by_values(a))
                == (&b.params.partition_by, &b.params.order_by, by_values(b))
        };
        for group in functions.chunk_by(same_window) {
            let width = stream.types.len();
            let results: Vec<DataType> =
                (width..width + group.len()).map(|column| plan.schema.field(column).data_type().clone()).collect();
            let bounded = conditions
                .iter()
                .enumerate()
                .find_map(|(position, condition)| Some((position, rank_limit(condition, width)?)));
            let bounded = bounded.filter(|_| functions.len() == 1 && rank_of(group[0]).is_some());
            if let Some((position, (_, true))) = bounded {
                conditions.remove(position);
            }
            stream = self.over(&stream, &plan.input, group, results, bounded.map(|(_, (limit, _))| limit))?;
        }
        self.filter(&stream, conditions)
    }

    fn over(
        &mut self,
        input: &Stream,
        plan: &LogicalPlan,
        functions: &[&WindowFunction],
        results: Vec<DataType>,
        limit: Option<u64>,
    ) -> Result<Stream> {
        let window = &functions[0].params;
        let mut columns = Columns(all_typed(&window.partition_by, plan.schema())?);
        let keys = columns.0.len();
        let mut order = place_order(&window.order_by, plan, &mut columns)?;
        if by_values(functions[0]) {
            order[0].column = columns.position(as_steps(columns.0[order[0].column].clone())?);
        }
        let own = columns.carry(input);

        // Rows of one batch share a processing time, and it is their arrival that the user means.
        let is_clock = |(expr, _): &Typed| {
            *expr == Expr::Now
                || matches!(
                    expr.as_column().and_then(|column| input.traits.time(column)),
                    Some(TimeRole::Event(Mark::Clock(_)))
                )
        };
        let by_clock = order
            .last()
            .filter(|last| {
                is_clock(&columns.0[last.column])
                    && rank_of(functions[0]) == Some(Rank::RowNumber)
                    && functions.len() == 1
            })
            .copied();
        let source = if by_clock.is_some() { self.with_arrival(input) } else { input.clone() };
        order.extend(by_clock.map(|last| Order { column: columns.position(source.column(input.types.len())), ..last }));

        let calls =
            functions.iter().zip(&results).map(|(function, result)| window_call(function, plan, result, &mut columns));
        let calls: Vec<WindowCall> = calls.collect::<Result<_>>()?;
        let keyed = self.project(&source, columns.0)?;
        let ranked = match (limit, &calls[..]) {
            (Some(limit), [WindowCall::Rank(rank)]) => self.top(&keyed, keys, order, *rank, 0, limit),
            _ => {
                let traits = Traits { unique: keyed.traits.unique.clone(), ..keyed.traits.keyed(keys) };
                let expiry = keyed.traits.sealed(keys).map(|(moment, mark)| (vec![moment], mark));
                self.add_timed(
                    Op::Over { keys, order, calls },
                    &[&keyed],
                    [keyed.types.clone(), results].concat(),
                    traits,
                    expiry,
                )
            }
        };
        Ok(self.pick(&ranked, own.into_iter().chain(keyed.types.len()..ranked.types.len())))
    }
}

fn rank_of(function: &WindowFunction) -> Option<Rank> {
    match function.fun.name() {
        "row_number" => Some(Rank::RowNumber),
        "rank" => Some(Rank::Gapped),
        "dense_rank" => Some(Rank::Dense),
        _ => None,
    }
}

/// Whether its frame is a distance between values of the order column.
fn by_values(function: &WindowFunction) -> bool {
    let frame = &function.params.window_frame;
    let has_distance = |bound: &WindowFrameBound| !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow;
    frame.units == WindowFrameUnits::Range && (has_distance(&frame.start_bound) || has_distance(&frame.end_bound))
}

/// The order column as 64-bit steps, which for times are microseconds.
fn as_steps(column: Typed) -> Result<Typed> {
    match column.1 {
        DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, _) => Ok(column),
        DataType::Timestamp(..) | DataType::Date32 => Ok(converted(column, &timestamp_type(false))),
        ref integer if integer.is_integer() => Ok(converted(column, &DataType::Int64)),
        _ => Err(Error::new("RANGE with a distance needs an integer, date or timestamp to order by")
            .about("range")
            .hint("scale the column to an integer, or use ROWS")),
    }
}

fn as_i64(value: &ScalarValue) -> Option<i64> {
    match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(number)) if value.data_type().is_integer() => number,
        _ => None,
    }
}

fn frame(function: &WindowFunction) -> Result<Frame> {
    let frame = &function.params.window_frame;
    let bound = |bound: &WindowFrameBound| match bound {
        _ if bound.is_unbounded() => Ok(None),
        WindowFrameBound::CurrentRow => Ok(Some(0)),
        WindowFrameBound::Preceding(distance) | WindowFrameBound::Following(distance) => {
            let steps =
                fixed_length_us(distance).or(as_i64(distance)).filter(|steps| (0..i64::MAX / 4).contains(steps));
            let steps = steps.ok_or_else(|| {
                Error::new(format!("{distance} is not a fixed distance"))
                    .hint("months and years vary in length: give it in days")
            })?;
            Ok::<_, Error>(Some(if matches!(bound, WindowFrameBound::Preceding(_)) { -steps } else { steps }))
        }
    };
    let unit = match frame.units {
        WindowFrameUnits::Rows => FrameUnit::Rows,
        _ if by_values(function) => FrameUnit::Values,
        _ => FrameUnit::Peers,
    };
    Ok(Frame { unit, start: bound(&frame.start_bound)?, end: bound(&frame.end_bound)? })
}

fn window_call(
    function: &WindowFunction,
    plan: &LogicalPlan,
    result: &DataType,
    columns: &mut Columns,
) -> Result<WindowCall> {
    let (name, given) = (function.fun.name(), &function.params);
    let arguments = all_typed(&given.args, plan.schema())?;
    if let WindowFunctionDefinition::AggregateUDF(udf) = &function.fun {
        let mut request = Request::of(udf, arguments, result.clone());
        request.filter = given.filter.as_ref().map(|filter| typed(filter, plan.schema())).transpose()?;
        if given.distinct || request.distinct {
            return Err(Error::new("not supported: DISTINCT in a window function")
                .about(name)
                .hint("group by the partition, and join the result back"));
        }
        return Ok(WindowCall::Aggregate { call: request.place(columns, 0), frame: frame(function)? });
    }
    let number = |position: usize, default: i64| match arguments.get(position) {
        None => Ok(default),
        Some((Expr::Literal(value), _))
            if let Some(number) =
                as_i64(&ScalarValue::try_from_array(&value.0, 0)?).filter(|number| number.unsigned_abs() < 1 << 40) =>
        {
            Ok(number)
        }
        Some(_) => Err(Error::new(format!("{name} needs a constant whole number")).about(name)),
    };
    let skips_nulls = given.null_treatment == Some(NullTreatment::IgnoreNulls);
    let mut argument = |position: usize| {
        let given = arguments.get(position).cloned().unwrap_or((Expr::null(result), result.clone()));
        columns.position(converted(given, result))
    };
    Ok(match name {
        "percent_rank" => WindowCall::PercentRank,
        "cume_dist" => WindowCall::CumeDist,
        "ntile" if number(0, 0)? > 0 => WindowCall::Ntile(number(0, 0)? as u64),
        "lag" | "lead" => WindowCall::Shift {
            value: argument(0),
            offset: number(1, 1)? * if name == "lag" { -1 } else { 1 },
            default: argument(2),
            skips_nulls,
        },
        "first_value" | "last_value" | "nth_value" => WindowCall::Nth {
            value: argument(0),
            nth: number(1, if name == "last_value" { -1 } else { 1 })?,
            frame: frame(function)?,
            skips_nulls,
        },
        _ => WindowCall::Rank(
            rank_of(function).ok_or_else(|| Error::new(format!("{name} cannot take these arguments")).about(name))?,
        ),
    })
}
