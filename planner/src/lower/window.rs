//! Assigns rows to windows. A window is just columns, and a sealed end is what lets later operators free state.

use arrow::datatypes::DataType;
use datafusion_expr::LogicalPlan;

use super::aggregate::{Request, beneath_renaming};
use super::expr::{all_typed, converted};
use super::{Columns, Lowerer, Stream, Typed};
use crate::Result;
use crate::functions::arithmetic::FLOOR_TO;
use crate::logical::{Marker, MarkerKind, WindowShape};
use crate::plan::{Expr, Function, Mark, Moment, Op, TimeRole, Traits};

/// `window_time` is this long before `window_end`, as in Flink.
const WINDOW_TIME_LEAD_US: i64 = 1000;

fn plus(value: Expr, amount: i64) -> Expr {
    if amount == 0 { value } else { Expr::named("+", vec![value, Expr::int(amount)]) }
}

fn floor_to(value: Expr, step: i64) -> Expr {
    Expr::named(FLOOR_TO, vec![value, Expr::int(step)])
}

fn series(first: Expr, last: Expr, step: i64) -> Typed {
    (Expr::named("generate_series", vec![first, last, Expr::int(step)]), DataType::new_list(DataType::Int64, true))
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// A pane is a stretch of time whose rows all fall in the same windows.
fn pane_length(shape: WindowShape) -> i64 {
    match shape {
        WindowShape::Hop { slide, size } => gcd(slide, size),
        WindowShape::Cumulate { step: length, .. } | WindowShape::Session { gap: length } => length,
    }
}

/// The end of the first window that holds `time`.
fn first_end(shape: WindowShape, time: Expr) -> Expr {
    match shape {
        WindowShape::Hop { slide, size } if size % slide != 0 => plus(floor_to(plus(time, -size), slide), slide + size),
        _ => plus(floor_to(time, step_of(shape)), step_of(shape)),
    }
}

fn step_of(shape: WindowShape) -> i64 {
    if let WindowShape::Hop { slide, .. } = shape { slide } else { pane_length(shape) }
}

/// How long after a window's end its rows can still change, and by which watermark.
type Closing = Option<(Mark, i64)>;

impl Lowerer<'_> {
    /// Appends `window_start`, `window_end` and `window_time`.
    pub(super) fn time_windows(
        &mut self,
        input: &Stream,
        shape: WindowShape,
        mut exprs: Vec<Typed>,
        of: &DataType,
    ) -> Result<Stream> {
        let time = exprs.remove(0);
        if let WindowShape::Session { gap } = shape {
            return self.sessions(input, converted(time, of), exprs, gap);
        }
        let (panes, closing) = self.panes(input, shape, time, of)?;
        self.spread(&panes, shape, closing, of)
    }

    /// Appends the start of each row's pane, as an integer. Rows without a time are in no window.
    ///
    /// A row is late if any of its windows has closed, so that it is in all of them or in none.
    fn panes(&mut self, input: &Stream, shape: WindowShape, time: Typed, of: &DataType) -> Result<(Stream, Closing)> {
        let timed = self.extend(input, vec![time])?;
        let last = input.types.len();
        let role = timed.traits.time(last).cloned();
        let timed = self.filter(&timed, vec![Expr::Column(last).not_null()])?;
        let pane = floor_to(converted(converted(timed.column(last), of), &DataType::Int64).0, pane_length(shape));
        let panes = self.project(&timed, [input.columns(), vec![(pane, DataType::Int64)]].concat())?;
        self.label(&panes, last, "pane");
        Ok(match role {
            None => (panes, None),
            // Windows end on whole milliseconds, so the last `window_time` within one is that much before its end.
            Some(TimeRole::Sealed { mark, offset_us }) => {
                let slack = if offset_us % WINDOW_TIME_LEAD_US == 0 { WINDOW_TIME_LEAD_US } else { 1 };
                (panes, Some((mark, (offset_us - slack).max(0))))
            }
            Some(TimeRole::Event(mark)) if step_of(shape) == pane_length(shape) => {
                (self.drop_late(&panes, Moment { column: last, offset_us: step_of(shape) }, &mark), Some((mark, 0)))
            }
            Some(TimeRole::Event(mark)) => {
                let ending = self.extend(&panes, vec![(first_end(shape, Expr::Column(last)), DataType::Int64)])?;
                let prompt = self.drop_late(&ending, Moment { column: last + 1, offset_us: 0 }, &mark);
                (self.pick(&prompt, 0..=last), Some((mark, 0)))
            }
        })
    }

    /// Replaces the last column, a pane, by each window that holds it.
    fn spread(&mut self, panes: &Stream, shape: WindowShape, closing: Closing, of: &DataType) -> Result<Stream> {
        let last = panes.types.len() - 1;
        let own = || panes.columns().into_iter().take(last);
        let (pane, step) = (Expr::Column(last), step_of(shape));
        let (size, last_end) = match shape {
            WindowShape::Hop { slide, size } => (size, plus(floor_to(pane.clone(), slide), size)),
            WindowShape::Cumulate { size, .. } | WindowShape::Session { gap: size } => {
                (size, plus(floor_to(pane.clone(), size), size))
            }
        };
        let (ends, end) = if step == size {
            (panes.clone(), plus(pane, size))
        } else {
            let lists = self.project(panes, own().chain([series(first_end(shape, pane), last_end, step)]).collect())?;
            self.label(&lists, last, "ends");
            let ends = self.unnest(&lists, vec![last], false, panes.types.clone());
            self.label(&ends, last, "end");
            (ends, Expr::Column(last))
        };
        let start = match shape {
            WindowShape::Hop { .. } if step == size => Expr::Column(last),
            WindowShape::Hop { .. } => plus(end.clone(), -size),
            _ => floor_to(plus(end.clone(), -1), size),
        };
        let bounds =
            [start, end.clone(), plus(end, -WINDOW_TIME_LEAD_US)].map(|bound| converted((bound, DataType::Int64), of));
        let mut windows = self.project(&ends, own().chain(bounds).collect())?;
        for (column, name) in (last..).zip(["window_start", "window_end", "window_time"]) {
            self.label(&windows, column, name);
        }
        if let Some((mark, lag_us)) = closing {
            let sealed = |offset_us: i64| TimeRole::Sealed { mark: mark.clone(), offset_us: offset_us + lag_us };
            windows.traits.times.extend((last..).zip([size, 0, WINDOW_TIME_LEAD_US].map(sealed)));
        }
        Ok(windows)
    }

    /// Aggregates each pane before spreading it over its windows, where the aggregates allow that.
    pub(super) fn aggregate_by_panes(
        &mut self,
        input: &LogicalPlan,
        keys: Vec<Typed>,
        requests: &[Request],
    ) -> Result<Option<Stream>> {
        let (beneath, origins) = beneath_renaming(input);
        let Some(Marker { kind: MarkerKind::Window(shape), input, exprs, appended, .. }) = Marker::of(beneath) else {
            return Ok(None);
        };
        let width = input.schema().fields().len();
        let moved = |expr: &Expr| expr.substitute(&|column| Expr::Column(origins[column]));
        let reads_window = |expr: &Expr| expr.any(&mut |expr| expr.as_column().is_some_and(|column| column >= width));
        let keys: Vec<Typed> = keys.into_iter().map(|(key, of)| (moved(&key), of)).collect();
        let mut partial = requests.to_vec();
        partial.iter_mut().flat_map(Request::exprs).for_each(|expr| *expr = moved(expr));
        let overlaps = matches!(*shape, WindowShape::Hop { slide: step, size } | WindowShape::Cumulate { step, size } if step < size);
        let splits = |request: &Request| match request.function {
            Function::Count | Function::First { skips_nulls: true } => !request.distinct,
            Function::Sum => !request.distinct && request.result.is_integer(),
            _ => false,
        };
        if !overlaps
            || keys.is_empty()
            || !requests.iter().all(splits)
            || partial.iter_mut().flat_map(Request::exprs).any(|expr| reads_window(expr))
            || keys.iter().any(|(key, _)| reads_window(key) && key.as_column().is_none())
        {
            return Ok(None);
        }
        let (of, rows) = (appended.field(0).data_type(), self.lower(input)?);
        if !rows.traits.append_only {
            return Ok(None);
        }
        let (panes, closing) = self.panes(&rows, *shape, all_typed(exprs, input.schema())?.remove(0), of)?;
        let mut pane_keys = Columns(vec![panes.column(width)]);
        let places: Vec<Option<usize>> =
            keys.iter().map(|key| (!reads_window(&key.0)).then(|| pane_keys.position(key.clone()))).collect();
        let key_count = pane_keys.0.len();
        let combined = self.group(&panes, pane_keys.0, &partial, true)?;
        let combined = self.pick(&combined, (1..combined.types.len()).chain([0]));
        let windows = self.spread(&combined, *shape, closing, of)?;

        let window_start = combined.types.len() - 1;
        let key = |((key, _), place): (&Typed, Option<usize>)| match place {
            Some(place) => windows.column(place - 1),
            None => windows.column(window_start + key.as_column().unwrap_or(width) - width),
        };
        let merge = |(request, column): (&Request, usize)| {
            let (value, result) = (windows.column(column), request.result.clone());
            match request.order.first() {
                Some(&(_, descending, _)) => Request {
                    order: vec![(value.clone(), descending, false)],
                    ..Request::plain(request.function.clone(), vec![value], result)
                },
                None => Request::plain(Function::Sum, vec![value], result),
            }
        };
        let merged: Vec<Request> = requests.iter().zip(key_count - 1..).map(merge).collect();
        self.group(&windows, keys.iter().zip(places).map(key).collect(), &merged, false).map(Some)
    }

    fn sessions(&mut self, input: &Stream, time: Typed, keys: Vec<Typed>, gap_us: i64) -> Result<Stream> {
        let (key_count, of) = (keys.len(), time.1.clone());
        let mut columns = Columns([keys, vec![time]].concat());
        let own = columns.carry(input);
        let keyed = self.project(input, columns.0)?;
        let keyed = self.filter(&keyed, vec![Expr::Column(key_count).not_null()])?;
        let (keyed, sealed) = if keyed.traits.append_only { self.seal(&keyed, key_count) } else { (keyed, None) };
        let width = keyed.types.len();
        // A row at the very end of a session still joins it, as in Flink.
        let expiry = sealed.clone().map(|(mark, offset_us)| (vec![Moment { column: key_count, offset_us }], mark));
        let types = [keyed.types.clone(), vec![of.clone(); 2]].concat();
        let sessions =
            self.add_timed(Op::Session { keys: key_count, gap_us }, &[&keyed], types, keyed.traits.keyed(0), expiry);
        let time = plus(converted(sessions.column(width + 1), &DataType::Int64).0, -WINDOW_TIME_LEAD_US);
        let columns = own.into_iter().chain([width, width + 1]).map(|column| sessions.column(column));
        let mut windows =
            self.project(&sessions, columns.chain([converted((time, DataType::Int64), &of)]).collect())?;
        if let Some((mark, lag_us)) = sealed {
            let sealed = |offset_us: i64| TimeRole::Sealed { mark: mark.clone(), offset_us: offset_us + lag_us };
            windows.traits.times.extend((input.types.len() + 1..).zip([0, WINDOW_TIME_LEAD_US].map(sealed)));
        }
        Ok(windows)
    }

    /// Appends the end of each window that holds the row. The number of rows so far is the watermark.
    pub(super) fn count_windows(&mut self, input: &Stream, length: i64, slide: i64) -> Result<Stream> {
        self.require_append_only(input, "a window by count")?;
        let (last, arrived) = (input.types.len(), self.with_arrival(input));
        let types = [input.types.clone(), vec![DataType::Int64]].concat();
        let numbered = self.add(Op::Ordinal, &[&arrived], types.clone(), input.traits.clone());
        let numbers = self.project(&numbered, vec![numbered.column(last), (Expr::int(0), DataType::Int64)])?;
        let mark = Mark::Local(
            self.add(Op::Watermark { from_source: false }, &[&numbers], Vec::new(), Traits::default()).node,
        );
        let ends =
            series(floor_to(plus(Expr::Column(last), slide - 1), slide), plus(Expr::Column(last), length - 1), slide);
        let lists = self.project(&numbered, [input.columns(), vec![ends]].concat())?;
        let mut windows = self.unnest(&lists, vec![last], false, types);
        windows.traits.times = vec![(last, TimeRole::Sealed { mark, offset_us: 0 })];
        Ok(windows)
    }
}
