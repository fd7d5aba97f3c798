//! Access to JSON held in text: PostgreSQL's steps and the SQL standard's paths.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListBuilder, StringViewArray, StringViewBuilder,
};
use arrow::datatypes::DataType;
use datafusion_common::{Result, exec_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarUDF, Volatility};
use serde_json::value::RawValue;

use super::native::{Native, texts};

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    let by_steps = |name, invoke| Native {
        name,
        volatility: Volatility::Immutable,
        coerce: |given| {
            (given.first()?.is_string() || given[0].is_null()).then(|| vec![DataType::Utf8View; given.len()])
        },
        returns: |_| DataType::Utf8View,
        invoke,
    };
    let by_path = |name, invoke| Native { coerce: |given| texts(given, 1..=2), ..by_steps(name, invoke) };
    let returning = |returns: fn(&[DataType]) -> DataType, native| Native { returns, ..native };
    let natives = [
        by_steps("json_extract_path", |arguments, rows| map::<StringViewArray, _>(arguments, rows, false, as_json)),
        by_steps("json_extract_path_text", |arguments, rows| {
            map::<StringViewArray, _>(arguments, rows, false, as_text)
        }),
        by_path("json_query", |arguments, rows| map::<StringViewArray, _>(arguments, rows, true, as_json)),
        by_path("json_extract", |arguments, rows| map::<StringViewArray, _>(arguments, rows, true, as_json)),
        by_path("json_value", |arguments, rows| {
            map::<StringViewArray, _>(arguments, rows, true, |found| {
                as_text(found.filter(|json| !json.starts_with(['{', '['])))
            })
        }),
        returning(
            |_| DataType::Boolean,
            by_path("json_exists", |arguments, rows| {
                map::<BooleanArray, _>(arguments, rows, true, |found| Some(found.is_some()))
            }),
        ),
        returning(
            |_| DataType::Int64,
            by_path("json_array_length", |arguments, rows| {
                map::<Int64Array, _>(arguments, rows, true, |found| Some(elements(found?)?.len() as i64))
            }),
        ),
        returning(
            |_| DataType::new_list(DataType::Utf8View, true),
            by_path("json_array_elements", |given, rows| list(given, rows, as_json)),
        ),
        returning(
            |_| DataType::new_list(DataType::Utf8View, true),
            by_path("json_array_elements_text", |given, rows| list(given, rows, as_text)),
        ),
    ];
    natives.map(Into::into).into()
}

fn as_json(found: Option<&str>) -> Option<String> {
    found.map(Into::into)
}

fn as_text(found: Option<&str>) -> Option<String> {
    let json = found.filter(|json| *json != "null")?;
    Some(serde_json::from_str(json).unwrap_or_else(|_| json.into()))
}

fn elements(json: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(RawValue::get).collect())
}

/// A member of an object, or an element of an array: from 0, or from its end if negative.
fn step<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    if json.starts_with('{') {
        return serde_json::from_str::<HashMap<String, &RawValue>>(json).ok()?.remove(name).map(RawValue::get);
    }
    let (elements, position) = (elements(json)?, name.parse::<isize>().ok()?);
    elements.get(if position < 0 { elements.len().checked_add_signed(position)? } else { position as usize }).copied()
}

/// The steps of a path such as `$.items[0]."unit price"`.
fn path_steps(path: &str) -> Option<Vec<&str>> {
    let mut rest = path.trim_start_matches("lax ").strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = match [("['", "']"), (".\"", "\""), ("[", "]")]
            .into_iter()
            .find(|(open, _)| rest.starts_with(open))
        {
            Some((open, close)) => rest[open.len()..].split_once(close)?,
            None => rest.strip_prefix('.').map(|name| name.split_at(name.find(['.', '[']).unwrap_or(name.len())))?,
        };
        steps.push(Some(step).filter(|step| !step.is_empty() && *step != "*")?);
        rest = after;
    }
    Some(steps)
}

/// Calls `visit` for each row: with `None` if an argument is null, and else with what the path leads to.
fn walk(
    arguments: &[ColumnarValue],
    rows: usize,
    is_path: bool,
    mut visit: impl FnMut(Option<Option<&str>>),
) -> Result<()> {
    let arrays = arguments.iter().map(|argument| argument.to_array(rows)).collect::<Result<Vec<_>>>()?;
    for row in 0..rows {
        if arrays.iter().any(|array| array.is_null(row)) {
            visit(None);
            continue;
        }
        let mut steps: Vec<&str> = arrays.iter().map(|array| array.as_string_view().value(row)).collect();
        let document = serde_json::from_str::<&RawValue>(steps.remove(0))
            .map_err(|error| exec_datafusion_err!("invalid JSON: {error}"))?;
        // DuckDB's arrows take a path too.
        if let [path] = &steps[..]
            && (is_path || path.starts_with("$.") || path.starts_with("$["))
        {
            steps =
                path_steps(path).ok_or_else(|| exec_datafusion_err!("'{path}' is not a JSON path like '$.a[0].b'"))?;
        }
        visit(Some(steps.into_iter().try_fold(document.get(), step)));
    }
    Ok(())
}

fn map<A, T>(
    arguments: &[ColumnarValue],
    rows: usize,
    is_path: bool,
    result: fn(Option<&str>) -> Option<T>,
) -> Result<ArrayRef>
where
    A: Array + FromIterator<Option<T>> + 'static,
{
    let mut results = Vec::with_capacity(rows);
    walk(arguments, rows, is_path, |found| results.push(found.and_then(result)))?;
    Ok(Arc::new(A::from_iter(results)))
}

fn list(arguments: &[ColumnarValue], rows: usize, element: fn(Option<&str>) -> Option<String>) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    walk(arguments, rows, true, |found| {
        lists.append_option(
            found.flatten().and_then(elements).map(|all| all.into_iter().map(|json| element(Some(json)))),
        );
    })?;
    Ok(Arc::new(lists.finish()))
}
