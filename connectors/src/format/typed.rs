//! Values whose format says what they are, so that no option about spelling applies to them.

use arrow::datatypes::{DataType, Decimal256Type, DecimalType, TimeUnit, i256};
use chrono::{DateTime, NaiveDate};

use super::column::{Column, Flaw, Kind};
use super::time::{DAY_US, EPOCH_RANGE_US};

pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub enum Typed {
    /// Days since 1970.
    Date(i64),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 1970.
    Timestamp(i64),
    /// A number or a boolean, as JSON spells it.
    Plain(String),
    Text(String),
    Bytes(Vec<u8>),
}

impl Typed {
    /// From the unscaled value, in two's complement with the high byte first.
    pub fn decimal(bytes: &[u8], scale: i64) -> Result<Self, Flaw> {
        let (Some(first), Some(start), Ok(scale @ -76..=76)) =
            (bytes.first(), 32usize.checked_sub(bytes.len()), i8::try_from(scale))
        else {
            return Err("the value is not a decimal of up to 76 digits".into());
        };
        let mut extended = [if *first >= 0x80 { 0xff } else { 0 }; 32];
        extended[start..].copy_from_slice(bytes);
        Ok(Self::Plain(Decimal256Type::format_decimal(i256::from_be_bytes(extended), u8::MAX, scale)))
    }

    pub fn text(self) -> String {
        let moment = |micros, format| DateTime::from_timestamp_micros(micros).map(|at| at.format(format).to_string());
        let text = match self {
            Self::Date(days) => days.try_into().ok().and_then(NaiveDate::from_epoch_days).map(|day| day.to_string()),
            Self::Time(micros) => moment(micros, "%H:%M:%S%.f"),
            Self::Timestamp(micros) => moment(micros, "%Y-%m-%dT%H:%M:%S%.f"),
            Self::Plain(text) | Self::Text(text) => Some(text),
            Self::Bytes(bytes) => Some(format!("\\x{}", hex::encode(bytes))),
        };
        text.unwrap_or_else(|| "out of range".into())
    }

    pub fn push(self, column: &mut Column) -> Result<(), Flaw> {
        let is_in_calendar = |micros: i64| EPOCH_RANGE_US.contains(&micros.into());
        match (self, column.kind) {
            (Self::Date(days), _) if !is_in_calendar(days.saturating_mul(DAY_US)) => return Err(column.refuse(YEARS)),
            (Self::Timestamp(micros), _) if !is_in_calendar(micros) => return Err(column.refuse(YEARS)),
            (Self::Time(micros), _) if !(0..DAY_US).contains(&micros) => {
                return Err(column.refuse("the value is not a time of day"));
            }
            (Self::Date(value), Kind::Date)
            | (Self::Time(value), Kind::Time)
            | (Self::Timestamp(value), Kind::Timestamp) => column.push_narrow(value),
            (Self::Bytes(bytes), _) => column.push_bytes(&bytes)?,
            (Self::Plain(_), Kind::Interval | Kind::Time) => {
                return Err(column.refuse("the value is a number of no stated unit; declare the column BIGINT"));
            }
            (Self::Text(text), _) => column.push_string(&text)?,
            (other, _) => column.push_plain(&other.text())?,
        }
        Ok(())
    }
}

const YEARS: &str = "the value is not within the years 1 to 9999";
