//! Where time decides a row's fate: lateness, closing windows, and filters on `now()`.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;

use super::{Lowerer, Stream};
use crate::functions::timestamp_type;
use crate::logical::fixed_length_us;
use crate::plan::{Binary, Expr, Func, Mark, Moment, Op, TimeRole, Traits};
use crate::{Error, Result};

/// A comparison as `terms + constant ≥ 0`, in microseconds. Each term is added or subtracted.
pub(super) struct Inequality {
    pub added: Vec<Expr>,
    pub subtracted: Vec<Expr>,
    pub constant: i64,
}

impl Inequality {
    pub fn of(condition: &Expr) -> Option<Self> {
        let Expr::Call(Func::Binary(operator), sides) = condition else { return None };
        let (left_is_greater, constant) = match operator {
            Binary::GtEq => (true, 0),
            Binary::Gt => (true, -1),
            Binary::LtEq => (false, 0),
            Binary::Lt => (false, -1),
            _ => return None,
        };
        let mut inequality = Self { added: Vec::new(), subtracted: Vec::new(), constant };
        inequality.gather(&sides[0], left_is_greater)?;
        inequality.gather(&sides[1], !left_is_greater)?;
        Some(inequality)
    }

    fn gather(&mut self, expr: &Expr, adds: bool) -> Option<()> {
        match expr {
            Expr::Call(Func::Binary(operator @ (Binary::Plus | Binary::Minus)), operands) => {
                self.gather(&operands[0], adds)?;
                return self.gather(&operands[1], adds == (*operator == Binary::Plus));
            }
            Expr::Call(Func::Cast(to), operand) if keeps_the_instant(to) && !matches!(operand[0], Expr::Literal(_)) => {
                return self.gather(&operand[0], adds);
            }
            Expr::Literal(literal) => {
                let value = ScalarValue::try_from_array(&literal.0, 0).ok()?;
                let amount = fixed_length_us(&value)?;
                self.constant = self.constant.checked_add(if adds { amount } else { -amount })?;
            }
            term if adds => self.added.push(term.clone()),
            term => self.subtracted.push(term.clone()),
        }
        Some(())
    }
}

fn keeps_the_instant(to: &DataType) -> bool {
    use arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};
    matches!(
        to,
        DataType::Interval(_)
            | DataType::Timestamp(Microsecond | Nanosecond, _)
            | DataType::Duration(Microsecond | Nanosecond)
    )
}

impl Lowerer<'_> {
    pub(super) fn drop_late(&mut self, input: &Stream, moment: Moment, mark: &Mark) -> Stream {
        self.add_timed(
            Op::DropLate(moment),
            &[input],
            input.types.clone(),
            input.traits.clone(),
            Some((Vec::new(), mark.clone())),
        )
    }

    /// Makes a time column sealed if it can be, by rejecting rows from before the watermark.
    /// Also gives the watermark, and the offset at which the column is sealed.
    pub(super) fn seal(&mut self, input: &Stream, column: usize) -> (Stream, Option<(Mark, i64)>) {
        match input.traits.time(column).cloned() {
            None => (input.clone(), None),
            Some(TimeRole::Sealed { mark, offset_us }) => (input.clone(), Some((mark, offset_us))),
            Some(TimeRole::Event(mark)) => {
                (self.drop_late(input, Moment { column, offset_us: 1 }, &mark), Some((mark, 1)))
            }
        }
    }

    /// Emits each row once, when nothing can change it any more.
    pub fn close_windows(&mut self, input: &Stream) -> Result<Stream> {
        let Some((moment, mark)) = input.traits.sealed(input.types.len()) else {
            let hint = "window a column that has a WATERMARK, group by window_end, and select window_end";
            return Err(Error::new("there is no window here that a watermark closes").about("emit").hint(hint));
        };
        let traits = Traits { append_only: true, ..input.traits.clone() };
        Ok(self.add_timed(Op::Delay(moment), &[input], input.types.clone(), traits, Some((Vec::new(), mark))))
    }

    /// A condition on `now()` holds until some time, or from some time, that the row itself gives.
    pub(super) fn temporal_filter(&mut self, input: &Stream, condition: &Expr) -> Result<Stream> {
        let is_timeless = |time: &Expr| time.volatile_function().is_none();
        let (time, offset_us, expires) =
            match Inequality::of(condition).as_ref().map(|it| (&it.added[..], &it.subtracted[..], it.constant)) {
                Some(([time], [Expr::Now], constant)) if is_timeless(time) => (time.clone(), constant + 1, true),
                Some(([Expr::Now], [time], constant)) if is_timeless(time) => (time.clone(), -constant, false),
                _ => {
                    let error = Error::new(
                        "a view can follow now() only in a comparison with a row's time, give or take a fixed interval",
                    );
                    return Err(error
                        .about("now")
                        .hint("write it like ts > now() - INTERVAL '1' HOUR, joined to other conditions by AND"));
                }
            };
        let (column, of) = (input.types.len(), timestamp_type(true));
        let timed = self.extend(input, vec![(time.apply(Func::Cast(of.clone())), of)])?;
        let timed = self.filter(&timed, vec![Expr::Column(column).not_null()])?;
        let moment = Moment { column, offset_us };
        let op = if expires { Op::Expire(moment) } else { Op::Delay(moment) };
        let traits =
            Traits { append_only: input.traits.append_only && !expires, times: Vec::new(), ..timed.traits.clone() };
        let filtered =
            self.add_timed(op, &[&timed], timed.types.clone(), traits, Some((Vec::new(), Mark::Clock(Vec::new()))));
        Ok(self.pick(&filtered, 0..column))
    }
}
