//! Values as text and as JSON.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use arrow::util::display::{ArrayFormatter, DurationFormat, FormatOptions};

/// Appends a row's value to a string.
pub type Writer<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

/// As PostgreSQL prints it, except that a boolean is a whole word, and a list or a struct is JSON. A null is nothing.
pub fn text_writer(array: &dyn Array) -> Writer<'_> {
    writer(array, false)
}

pub fn json_writer(array: &dyn Array) -> Writer<'_> {
    writer(array, true)
}

/// Writes the items between the two brackets, with commas.
pub fn enclose<T>(
    out: &mut String,
    brackets: &str,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(T, &mut String),
) {
    out.push_str(&brackets[..1]);
    for (position, item) in items.into_iter().enumerate() {
        out.push_str(if position > 0 { "," } else { "" });
        write(item, out);
    }
    out.push_str(&brackets[1..]);
}

fn quote(text: &str, out: &mut String) {
    match text.contains(|c: char| c < ' ' || c == '"' || c == '\\') {
        true => out.push_str(&serde_json::Value::from(text).to_string()),
        false => out.extend(["\"", text, "\""]),
    }
}

pub fn json_object<'a>(names: impl Iterator<Item = &'a str>, arrays: &'a [ArrayRef]) -> Writer<'a> {
    json_members(names, arrays.iter().map(|array| json_writer(array)))
}

pub(super) fn json_members<'a>(
    names: impl Iterator<Item = &'a str>,
    values: impl Iterator<Item = Writer<'a>>,
) -> Writer<'a> {
    let members: Vec<_> = names.map(|name| format!("{}:", serde_json::Value::from(name))).zip(values).collect();
    Box::new(move |row, out| {
        enclose(out, "{}", &members, |(name, write), out| {
            out.push_str(name);
            write(row, out);
        });
    })
}

fn writer(array: &dyn Array, is_json: bool) -> Writer<'_> {
    let present: Writer = match array.data_type() {
        DataType::List(_) => {
            let (lists, element) = (array.as_list::<i32>(), json_writer(array.as_list::<i32>().values()));
            Box::new(move |row, out| {
                enclose(out, "[]", lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize, &element)
            })
        }
        DataType::Struct(fields) => {
            json_object(fields.iter().map(|field| field.name().as_str()), array.as_struct().columns())
        }
        DataType::Utf8View if is_json => Box::new(|row, out| quote(array.as_string_view().value(row), out)),
        DataType::Utf8View => Box::new(|row, out| out.push_str(array.as_string_view().value(row))),
        DataType::Int64 => Box::new(|row, out| _ = write!(out, "{}", array.as_primitive::<Int64Type>().value(row))),
        of => {
            let options = FormatOptions::new()
                .with_timestamp_format(Some(if is_json { "%Y-%m-%dT%H:%M:%S%.f" } else { "%Y-%m-%d %H:%M:%S%.f" }))
                .with_timestamp_tz_format(Some(if is_json {
                    "%Y-%m-%dT%H:%M:%S%.f%:z"
                } else {
                    "%Y-%m-%d %H:%M:%S%.f%:z"
                }))
                .with_duration_format(DurationFormat::Pretty);
            let values = ArrayFormatter::try_new(array, &options);
            Box::new(move |row, out| {
                let start = out.len();
                out.push_str(if of.is_binary() { "\\x" } else { "" });
                // Only a time beyond the calendar fails, and the formatter writes that as text.
                let _ = values.as_ref().map(|values| write!(out, "{}", values.value(row)));
                let is_bare =
                    *of == DataType::Boolean || (of.is_numeric() && out.ends_with(|c: char| c.is_ascii_digit()));
                if is_json && !is_bare {
                    quote(&out.split_off(start), out);
                }
            })
        }
    };
    match array.logical_nulls() {
        Some(nulls) => Box::new(move |row, out| {
            if nulls.is_valid(row) { present(row, out) } else { out.push_str(if is_json { "null" } else { "" }) }
        }),
        None => present,
    }
}
