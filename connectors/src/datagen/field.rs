//! One column's settings, and its values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::TimestampMicrosecondArray;
use arrow::array::{ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringViewBuilder};
use arrow::compute::kernels::cast_utils::{parse_decimal, string_to_timestamp_nanos};
use arrow::compute::{CastOptions, cast_with_options, nullif};
use arrow::datatypes::{DataType, Decimal128Type};
use arrow::error::ArrowError;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::options::parse_duration;
use crate::{SourceColumn, SpecError};

const SETTINGS: &[&str] = &["kind", "min", "max", "start", "end", "length", "var-len", "null-rate", "max-past"];
const LENGTH_MAX: u64 = 1 << 20;

pub struct Field {
    data_type: DataType,
    seed: u64,
    null_rate: f64,
    values: Values,
}

enum Values {
    Sequence {
        start: i64,
        end: i64,
    },
    /// Of a decimal, in units of its last place.
    Integers {
        min: i64,
        max: i64,
    },
    Floats {
        min: f64,
        max: f64,
    },
    Text {
        length: u64,
        varies: bool,
    },
    Times {
        start_us: Option<i64>,
        past_us: u64,
    },
}

/// It advances with the rows, and not with the time of day, so that a row is always the same.
#[derive(Clone, Copy)]
pub struct Clock {
    pub origin_us: i64,
    pub rows_per_second: u64,
}

/// `settings` are the options less `fields.`.
pub fn all(columns: &[SourceColumn], settings: &[(&str, &str)], seed: u64) -> Result<Vec<Field>, SpecError> {
    let names: Vec<_> = columns.iter().map(|column| column.name.to_lowercase()).collect();
    let mut each: Vec<_> = names.iter().map(|name| Settings { name, unread: Vec::new() }).collect();
    for (key, value) in settings {
        let ((name, setting), subject) = (key.rsplit_once('.').unwrap_or((key, "")), format!("fields.{key}"));
        let Some(own) = each.iter_mut().find(|own| own.name == name) else {
            return Err(SpecError::unknown(
                &subject,
                "column",
                name,
                &names.iter().map(|it| &**it).collect::<Vec<_>>(),
            ));
        };
        if !SETTINGS.contains(&setting) {
            return Err(SpecError::unknown(&subject, "setting", setting, SETTINGS));
        }
        own.unread.push((setting, value));
    }
    columns.iter().zip(each).map(|(column, settings)| settings.field(column, seed)).collect()
}

struct Settings<'a> {
    name: &'a str,
    unread: Vec<(&'a str, &'a str)>,
}

impl Settings<'_> {
    fn error(&self, setting: &str, what: &str) -> SpecError {
        let key = format!("fields.{}.{setting}", self.name);
        SpecError::new(&key, format!("option '{key}' {what}"))
    }

    fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, SpecError> {
        let given = self.unread.extract_if(.., |(own, _)| *own == name).next();
        let refusal = |value| self.error(name, &format!("must be {expected}, not '{value}'"));
        given.map(|(_, value)| parse(value).ok_or_else(|| refusal(value))).transpose()
    }

    /// Two settings, each within `limits`, which are also their defaults.
    fn bounds<T: Copy + PartialOrd>(
        &mut self,
        names: [&str; 2],
        limits: [T; 2],
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<[Option<T>; 2], SpecError> {
        let within = |text: &str| parse(text).filter(|value| (limits[0]..=limits[1]).contains(value));
        let [low, high] = names.map(|name| self.take(name, "a number that the column can hold", within));
        match (low?, high?) {
            (Some(low), Some(high)) if low > high => Err(self.error(names[1], &format!("is less than '{}'", names[0]))),
            (low, high) => Ok([low, high]),
        }
    }

    fn field(mut self, column: &SourceColumn, seed: u64) -> Result<Field, SpecError> {
        let values = match column.metadata.as_deref() {
            None => self.values(column)?,
            Some("partition") => Values::Integers { min: 0, max: 0 },
            Some(key) => return Err(SpecError::unknown(&column.name, "metadata key", key, &["partition"])),
        };
        let share = |text: &str| text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        let null_rate = if column.not_null { None } else { self.take("null-rate", "from 0 to 1", share)? };
        if let Some((setting, _)) = self.unread.first() {
            return Err(self.error(setting, "does not apply to a column of this type and kind"));
        }
        let seed = xxh3_64_with_seed(self.name.as_bytes(), seed);
        Ok(Field { data_type: column.data_type.clone(), seed, null_rate: null_rate.unwrap_or(0.0), values })
    }

    fn values(&mut self, column: &SourceColumn) -> Result<Values, SpecError> {
        let kind = |text: &str| ["random", "sequence"].iter().position(|kind| kind.eq_ignore_ascii_case(text));
        let is_sequence = self.take("kind", "'random' or 'sequence'", kind)? == Some(1);
        let (data_type, whole) = (&column.data_type, |text: &str| text.parse::<i64>().ok());
        let digits = |count: i32| 10i64.checked_pow(count.max(0) as u32).map_or(i64::MAX, |limit| limit - 1);
        let limits = match *data_type {
            DataType::Boolean => [0, 1],
            DataType::Decimal128(precision, scale) => {
                let most = digits(i32::from(precision) - if is_sequence { scale.into() } else { 0 });
                [-most, most]
            }
            _ => {
                let bytes = data_type.primitive_width().filter(|_| data_type.is_integer()).unwrap_or(8);
                let most = i64::MAX >> (64 - 8 * bytes);
                [if data_type.is_unsigned_integer() { 0 } else { -most - 1 }, most]
            }
        };
        let is_text = matches!(data_type, DataType::Utf8View | DataType::Utf8 | DataType::Binary);
        Ok(match *data_type {
            _ if is_sequence && (data_type.is_numeric() || data_type.is_string()) => {
                let [start, end] = self.bounds(["start", "end"], limits, whole)?;
                let end = end.unwrap_or(limits[1]);
                Values::Sequence { start: start.unwrap_or(end.min(0)), end }
            }
            _ if is_sequence => return Err(self.error("kind", "can be 'sequence' only for numbers and text")),
            DataType::Boolean => Values::Integers { min: 0, max: 1 },
            DataType::Float32 | DataType::Float64 => {
                let most = if *data_type == DataType::Float32 { f32::MAX.into() } else { f64::MAX };
                let [min, max] = self.bounds(["min", "max"], [-most, most], |text| text.parse().ok())?;
                let min = min.unwrap_or(max.filter(|max| *max <= 0.0).map_or(0.0, |max| max - 1.0));
                Values::Floats { min, max: max.unwrap_or(min + 1.0) }
            }
            _ if data_type.is_numeric() => {
                let [min, max] = self.bounds(["min", "max"], limits, |text| match *data_type {
                    DataType::Decimal128(precision, scale) => {
                        parse_decimal::<Decimal128Type>(text, precision, scale).ok()?.try_into().ok()
                    }
                    _ => whole(text),
                })?;
                Values::Integers { min: min.unwrap_or(limits[0]), max: max.unwrap_or(limits[1]) }
            }
            _ if is_text => {
                let length = |text: &str| text.parse().ok().filter(|length| (1..=LENGTH_MAX).contains(length));
                Values::Text {
                    length: self.take("length", &format!("from 1 to {LENGTH_MAX}"), length)?.unwrap_or(100),
                    varies: self.take("var-len", "true or false", crate::format::parse_bool)? == Some(true),
                }
            }
            DataType::Timestamp(..) | DataType::Date32 | DataType::Time64(_) => Values::Times {
                start_us: self.take("start", "a timestamp", |it| Some(string_to_timestamp_nanos(it).ok()? / 1000))?,
                past_us: self
                    .take("max-past", "a duration such as '5 s'", parse_duration)?
                    .unwrap_or_default()
                    .as_micros() as u64,
            },
            _ => {
                let error =
                    SpecError::new(&column.name, format!("datagen cannot make up the column '{}'", column.name));
                return Err(error.hint("it makes numbers, text, booleans and times; build others from these in a view"));
            }
        })
    }
}

/// The number at this index of the SplitMix64 sequence.
fn random(seed: u64, index: u64) -> u64 {
    let bits = seed.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn up_to(most: u64, bits: u64) -> u64 {
    (((u128::from(most) + 1) * u128::from(bits)) >> 64) as u64
}

fn fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

impl Field {
    /// How many it has, if they come to an end.
    pub fn rows(&self) -> Option<u64> {
        let Values::Sequence { start, end } = self.values else { return None };
        (end < i64::MAX).then(|| end.abs_diff(start) + 1)
    }

    pub fn follows_clock(&self) -> bool {
        matches!(self.values, Values::Times { .. })
    }

    pub fn bytes(&self) -> u64 {
        if let Values::Text { length, .. } = self.values { length + 16 } else { 8 }
    }

    pub fn values(&self, rows: Range<u64>, clock: Clock) -> Result<ArrayRef, ArrowError> {
        let draws = rows.clone().map(|row| random(self.seed, row));
        let values: ArrayRef = match self.values {
            Values::Sequence { start, .. } => {
                Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| start.wrapping_add_unsigned(row))))
            }
            Values::Integers { min, max } => {
                let values = draws.map(|bits| min.wrapping_add_unsigned(up_to(max.abs_diff(min), bits)));
                match self.data_type {
                    DataType::Decimal128(..) => Arc::new(
                        Decimal128Array::from_iter_values(values.map(i128::from))
                            .with_data_type(self.data_type.clone()),
                    ),
                    _ => Arc::new(Int64Array::from_iter_values(values)),
                }
            }
            Values::Floats { min, max } => {
                let values = draws.map(fraction).map(|share| (min * (1.0 - share) + max * share).clamp(min, max));
                Arc::new(Float64Array::from_iter_values(values))
            }
            Values::Text { length, varies } => text(draws, length, varies),
            Values::Times { start_us, past_us } => {
                let times = rows.clone().zip(draws).map(|(row, bits)| {
                    let elapsed_us = (u128::from(row) * 1_000_000 / u128::from(clock.rows_per_second)) as u64;
                    let now_us = start_us.unwrap_or(clock.origin_us).saturating_add_unsigned(elapsed_us);
                    now_us.saturating_sub_unsigned(up_to(past_us, bits))
                });
                Arc::new(TimestampMicrosecondArray::from_iter_values(times))
            }
        };
        let values = cast_with_options(&values, &self.data_type, &CastOptions { safe: false, ..Default::default() })?;
        if self.null_rate == 0.0 {
            return Ok(values);
        }
        let is_null: Vec<_> = rows.map(|row| fraction(random(!self.seed, row)) < self.null_rate).collect();
        nullif(&values, &BooleanArray::from(is_null))
    }
}

/// Hexadecimal digits, as in Flink.
fn text(draws: impl Iterator<Item = u64>, length: u64, varies: bool) -> ArrayRef {
    let (mut values, mut digits) = (StringViewBuilder::with_capacity(draws.size_hint().0), Vec::new());
    for bits in draws {
        let length = if varies { 1 + up_to(length - 1, bits) } else { length };
        digits.clear();
        for word in (0..length.div_ceil(16)).map(|index| random(bits, index)) {
            digits.extend(std::array::from_fn::<_, 16, _>(|at| b"0123456789abcdef"[(word >> (4 * at)) as usize & 15]));
        }
        values.append_value(str::from_utf8(&digits[..length as usize]).expect("digits are ASCII"));
    }
    Arc::new(values.finish())
}
