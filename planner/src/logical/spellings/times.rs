//! Other engines' units and patterns of time.

use sqlparser::ast::Expr;

use crate::{Error, Result};

/// The functions whose first argument is a unit.
pub const BY_UNIT: [&str; 4] = ["timestampadd", "timestampdiff", "date_diff", "datediff"];

const UNIT_SECONDS: [(&str, u32); 5] =
    [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];

/// PostgreSQL's and Java's fields, each before any that it starts with.
const FIELDS: [(&str, &str); 22] = [
    ("YYYY", "%Y"),
    ("yyyy", "%Y"),
    ("YY", "%y"),
    ("yy", "%y"),
    ("Month", "%B"),
    ("MMMM", "%B"),
    ("Mon", "%b"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("dd", "%d"),
    ("Day", "%A"),
    ("Dy", "%a"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("MI", "%M"),
    ("mm", "%M"),
    ("SSS", "%3f"),
    ("MS", "%3f"),
    ("SS", "%S"),
    ("ss", "%S"),
    ("AM", "%p"),
];

/// The expression that one of [`BY_UNIT`] stands for, over its other arguments `b` and `c`.
pub fn template(function: &str, unit: &Expr) -> Result<String> {
    let unit = unit.to_string().to_lowercase();
    let unit = unit.trim_matches('\'').trim_end_matches('s');
    let fixed = UNIT_SECONDS.iter().find(|(own, _)| *own == unit);
    if function == "timestampadd" && (fixed.is_some() || ["month", "year"].contains(&unit)) {
        return Ok(format!("(c) + (b) * INTERVAL '1 {unit}'"));
    }
    let (_, seconds) = fixed.ok_or_else(|| Error::unknown("unit", unit, UNIT_SECONDS.map(|(name, _)| name)))?;
    // Flink's counts whole units, and DuckDB's the boundaries between them.
    let [from, to] = ["b", "c"].map(|time| match function {
        "timestampdiff" => format!("CAST({time} AS TIMESTAMP)"),
        _ => format!("date_trunc('{unit}', CAST({time} AS TIMESTAMP))"),
    });
    Ok(format!("CAST(trunc(date_part('epoch', {to} - {from}) / {seconds}) AS BIGINT)"))
}

/// A pattern in the style of `strftime`, which is the only one that DataFusion reads.
pub fn percent_pattern(function: &str, pattern: &str) -> String {
    if pattern.contains('%') {
        return pattern.into();
    }
    let hours = ("HH", if function == "to_char" { "%I" } else { "%H" });
    let (mut rest, mut translated) = (pattern, String::new());
    while let Some(next) = rest.chars().next() {
        let literal = &rest[..next.len_utf8()];
        let field = FIELDS.into_iter().chain([hours]).find(|(field, _)| rest.starts_with(field));
        let (read, written) = field.unwrap_or((literal, literal.trim_matches(['"', '\''])));
        translated += written;
        rest = &rest[read.len()..];
    }
    translated
}
