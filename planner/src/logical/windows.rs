//! The four kinds of window over time.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan};

use super::optimize::fold;
use super::{Marker, MarkerKind, type_name};
use crate::{Error, Result};

/// The most windows that one row may fall in.
const WINDOWS_PER_ROW_MAX: i64 = 100_000;

/// Lengths are in microseconds, and are whole milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum WindowShape {
    /// A tumbling window is one whose slide is its size.
    Hop {
        slide: i64,
        size: i64,
    },
    Cumulate {
        step: i64,
        size: i64,
    },
    Session {
        gap: i64,
    },
}

impl WindowShape {
    pub fn checked(self) -> Result<Self> {
        match self {
            Self::Hop { slide, size } if slide > size => Err(Error::new("the slide is longer than the window")
                .hint("HOP takes the slide first; slidingWindow takes the length first")),
            Self::Cumulate { step, size } if size % step != 0 => {
                Err(Error::new("the size is not a multiple of the step"))
            }
            Self::Hop { slide: step, size } | Self::Cumulate { step, size } if size / step > WINDOWS_PER_ROW_MAX => {
                Err(Error::new(format!("each row would fall in more than {WINDOWS_PER_ROW_MAX} windows")))
            }
            _ => Ok(self),
        }
    }

    /// Appends `window_start`, `window_end` and `window_time`. `exprs` are the time, then a session's keys.
    pub(super) fn apply(self, input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
        let zone = match exprs[0].get_type(input.schema())? {
            DataType::Timestamp(_, zone) => zone,
            DataType::Date32 => None,
            other => {
                let error = Error::new(format!(
                    "a window needs a timestamp, but {} is {}",
                    exprs[0].schema_name(),
                    type_name(&other)
                ));
                return Err(error.hint("add a computed column, such as ts AS to_timestamp(seconds)"));
            }
        };
        let names = ["window_start", "window_end", "window_time"];
        let fields = names.map(|name| Field::new(name, DataType::Timestamp(TimeUnit::Microsecond, zone.clone()), true));
        // The input of a window over a window has these columns already. They stay, under other names.
        let rename = |column: datafusion_common::Column| match names.contains(&column.name()) {
            true => Expr::Column(column.clone()).alias(format!("inner_{}", column.name())),
            false => Expr::Column(column),
        };
        let (input, exprs) = match input.schema().columns().iter().any(|column| names.contains(&column.name())) {
            false => (input, exprs),
            true => {
                let renamed = |expr| {
                    if let Expr::Column(column) = expr {
                        let (table, name) = rename(column).qualified_name();
                        Expr::Column(datafusion_common::Column::new(table, name))
                    } else {
                        expr
                    }
                };
                let columns: Vec<Expr> = input.schema().columns().into_iter().map(rename).collect();
                (
                    datafusion_expr::LogicalPlanBuilder::from(input).project(columns)?.build()?,
                    exprs.into_iter().map(renamed).collect(),
                )
            }
        };
        Ok(Marker::appending(MarkerKind::Window(self.checked()?), exprs, input, fields.into())?)
    }
}

/// A constant interval of fixed length, in microseconds.
pub(crate) fn fixed_length_us(value: &ScalarValue) -> Option<i64> {
    match value {
        ScalarValue::DurationMicrosecond(length) => *length,
        ScalarValue::DurationNanosecond(length) => length.map(|length| length / 1000),
        ScalarValue::IntervalMonthDayNano(Some(interval)) if interval.months == 0 => {
            i64::from(interval.days).checked_mul(86_400_000_000)?.checked_add(interval.nanoseconds / 1000)
        }
        _ => None,
    }
}

pub(super) fn window_length_us(expr: Expr) -> Result<i64> {
    fixed_length_us(&fold(expr)?).filter(|length| *length > 0 && length % 1000 == 0).ok_or_else(|| {
        Error::new("a window's length must be a constant interval of whole milliseconds, such as INTERVAL '10' SECOND")
            .hint("months and years vary in length: group by date_trunc('month', ts) instead")
    })
}
