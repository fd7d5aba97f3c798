//! PostgreSQL's text forms of bytes, arrays and intervals, which Arrow's casts misread or refuse.

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion_common::{Result, ScalarValue, plan_err};

/// The value of a string literal that is cast, if it is in one of those forms.
pub(super) fn read(text: &str, to: &DataType) -> Result<Option<ScalarValue>> {
    let value = match to {
        DataType::Interval(_) => parse_interval(text).map(|interval| ScalarValue::IntervalMonthDayNano(Some(interval))),
        _ if to.is_binary()
            && let Some(hex) = text.strip_prefix("\\x") =>
        {
            bytes(hex).map(|bytes| ScalarValue::Binary(Some(bytes)))
        }
        DataType::List(element) if text.starts_with('{') => {
            let of = element.data_type();
            let value = |text: Option<String>| match text.as_deref().map(|text| read(text, of)).transpose()? {
                Some(Some(value)) => Ok(value),
                _ => ScalarValue::Utf8(text).cast_to(of),
            };
            let values = parse_array(text).map(|texts| texts.into_iter().map(value).collect::<Result<Vec<_>>>());
            values.transpose()?.map(|values| ScalarValue::List(ScalarValue::new_list_nullable(&values, of)))
        }
        _ => return Ok(None),
    };
    match value {
        Some(value) => value.cast_to(to).map(Some),
        None => plan_err!("Cannot cast string '{text}' to {}", super::type_name(to)),
    }
}

/// Reads `1 day 02:00:00` as well as `1 day 2 hours`.
pub fn parse_interval(text: &str) -> Option<IntervalMonthDayNano> {
    // Arrow would take a bare number as months.
    if text.trim().parse::<f64>().is_ok() {
        return parse_interval(&format!("{text} seconds"));
    }
    let spelt_out = |word: &str| {
        let sign = if word.starts_with('-') { "-" } else { "" };
        let parts = word.trim_start_matches(['-', '+']).splitn(3, ':').zip(["hours", "minutes", "seconds"]);
        match word.contains(':') {
            true => parts.map(|(count, unit)| format!("{sign}{count} {unit} ")).collect(),
            false => format!("{} ", word.trim_start_matches('+')),
        }
    };
    parse_interval_month_day_nano(text.split_whitespace().map(spelt_out).collect::<String>().trim_end()).ok()
}

fn bytes(hex: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (pairs, []) = hex.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some((digit(high)? * 16 + digit(low)?) as u8)).collect()
}

/// The elements of an array of one dimension, such as `{a, "b c", NULL}`.
pub fn parse_array(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim_start();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut chars, mut element) = (quoted.chars(), String::new());
            while let Some(next) = Some(chars.next()?).filter(|next| *next != '"') {
                element.push(if next == '\\' { chars.next()? } else { next });
            }
            elements.push(Some(element));
            rest = chars.as_str().trim_start();
        } else {
            let (bare, after) = rest.split_at(rest.find([',', '{', '}', '"', '\\']).unwrap_or(rest.len()));
            let bare = Some(bare.trim_end()).filter(|bare| !bare.is_empty())?;
            elements.push((!bare.eq_ignore_ascii_case("null")).then(|| bare.into()));
            rest = after;
        }
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(',')?.trim_start()).filter(|next| !next.is_empty())?;
        }
    }
    Some(elements)
}
