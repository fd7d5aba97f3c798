//! PostgreSQL's types and their text, in Tine's terms.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};

/// The nearest type to the one with this name and modifier. Text holds whatever no other does exactly.
pub fn data_type(name: &str, is_array: bool, modifier: i32) -> DataType {
    let (precision, scale) = ((modifier - 4) >> 16, (modifier - 4) & 0xffff);
    match name {
        _ if is_array => DataType::new_list(data_type(name.trim_start_matches('_'), false, modifier), true),
        "bool" => DataType::Boolean,
        "int2" => DataType::Int16,
        "int4" => DataType::Int32,
        "int8" | "oid" => DataType::Int64,
        "float4" => DataType::Float32,
        "float8" => DataType::Float64,
        "numeric" if (1..=38).contains(&precision) && scale <= precision => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        "bytea" => DataType::Binary,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        "interval" => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => DataType::Utf8View,
    }
}

/// For a value that the formats do not read as PostgreSQL prints it.
#[derive(Clone, Copy)]
pub enum Respelling {
    Interval,
    Array { of_intervals: bool },
}

impl Respelling {
    pub fn of(declared: &DataType, theirs: &DataType, is_array: bool) -> Option<Self> {
        let is_interval = |of: &DataType| matches!(of, DataType::Interval(_));
        match declared {
            DataType::List(item) if is_array => Some(Self::Array { of_intervals: is_interval(item.data_type()) }),
            _ => (is_interval(declared) && is_interval(theirs)).then_some(Self::Interval),
        }
    }

    pub fn apply(self, text: &[u8]) -> Vec<u8> {
        let text = String::from_utf8_lossy(text);
        match self {
            Self::Interval => spelt_out(&text).into(),
            Self::Array { of_intervals } => array_as_json(&text, of_intervals).into(),
        }
    }
}

/// Gives units to the clock time that may end an interval, as in `1 day -02:03:04.5`.
fn spelt_out(interval: &str) -> String {
    let interval = interval.replace('+', "");
    let (days, clock) = interval.split_at(interval.rfind(' ').map_or(0, |space| space + 1));
    let sign = if clock.starts_with('-') { "-" } else { "" };
    match clock.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes, seconds] => format!("{days}{hours} hours {sign}{minutes} minutes {sign}{seconds} seconds"),
        _ => interval,
    }
}

/// Every element becomes a string. Bounds, as in `[0:1]={a,b}`, are dropped.
fn array_as_json(array: &str, of_intervals: bool) -> String {
    let (mut chars, mut json) = (array.chars().skip_while(|&next| next != '{').peekable(), String::new());
    while let Some(first) = chars.next() {
        let mut element = String::new();
        match first {
            '{' => json.push('['),
            '}' => json.push(']'),
            ',' => json.push(','),
            '"' => {
                while let Some(next) = chars.next().filter(|&next| next != '"') {
                    element.extend(if next == '\\' { chars.next() } else { Some(next) });
                }
            }
            _ => {
                element.push(first);
                element.extend(std::iter::from_fn(|| chars.next_if(|next| !",}".contains(*next))));
            }
        }
        if first != '"' && element == "NULL" {
            json += "null";
        } else if !"{},".contains(first) {
            json += &serde_json::Value::from(if of_intervals { spelt_out(&element) } else { element }).to_string();
        }
    }
    json
}
