//! Other engines' functions and operators.

use std::ops::ControlFlow;

use sqlparser::ast::{
    self, BinaryOperator, CeilFloorKind, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentClause, FunctionArguments, Value, ValueWithSpan,
};

use super::times;
use crate::logical::relations::argument_expr;
use crate::script::stored_expr;
use crate::{Error, Result};

/// Other names for functions that DataFusion has.
const SYNONYMS: [(&str, &str); 23] = [
    ("first", "first_value"),
    ("last", "last_value"),
    ("any_value", "min"),
    ("approx_count_distinct", "count"),
    ("approx_distinct", "count"),
    ("count_if", "count"),
    ("variance", "var"),
    ("every", "bool_and"),
    ("listagg", "string_agg"),
    ("group_concat", "string_agg"),
    ("list", "array_agg"),
    ("current_timestamp", "now"),
    ("strftime", "to_char"),
    ("len", "length"),
    ("lcase", "lower"),
    ("ucase", "upper"),
    ("ceiling", "ceil"),
    ("string_split", "split"),
    ("regexp_matches", "regexp_like"),
    ("list_value", "make_array"),
    ("jsonb_extract_path", "json_extract_path"),
    ("jsonb_extract_path_text", "json_extract_path_text"),
    ("json_extract_string", "json_value"),
];

/// Functions that are short for an expression: the name, the number of arguments, and the expression.
const SHORTHANDS: [(&str, usize, &str); 17] = [
    ("current_date", 0, "CAST(now() AS DATE)"),
    ("today", 0, "CAST(now() AS DATE)"),
    ("current_time", 0, "CAST(now() AS TIME)"),
    ("localtimestamp", 0, "CAST(now() AS TIMESTAMP)"),
    ("if", 3, "CASE WHEN a THEN b ELSE c END"),
    ("mod", 2, "(a) % (b)"),
    ("regexp_extract", 2, "regexp_match(a, '(' || (b) || ')')[1]"),
    ("regexp_extract", 3, "regexp_match(a, '(' || (b) || ')')[(c) + 1]"),
    ("year", 1, "date_part('year', a)"),
    ("quarter", 1, "date_part('quarter', a)"),
    ("month", 1, "date_part('month', a)"),
    ("week", 1, "date_part('week', a)"),
    ("day", 1, "date_part('day', a)"),
    ("hour", 1, "date_part('hour', a)"),
    ("minute", 1, "date_part('minute', a)"),
    ("second", 1, "date_part('second', a)"),
    ("epoch", 1, "date_part('epoch', a)"),
];

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    SYNONYMS.iter().map(|(name, _)| *name).chain(SHORTHANDS.iter().map(|(name, ..)| *name)).chain(times::BY_UNIT)
}

pub fn own_name(name: &str) -> &str {
    SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name, |(_, own)| own)
}

pub fn arguments(function: &Function) -> Vec<&Expr> {
    match &function.args {
        FunctionArguments::List(list) => list.args.iter().filter_map(argument_expr).collect(),
        _ => Vec::new(),
    }
}

/// Replaces each bare name for which `value` has one.
pub fn substitute(template: &mut Expr, value: impl Fn(&ast::Ident) -> Option<Expr>) {
    let _ = ast::visit_expressions_mut(template, |expr| {
        if let Expr::Identifier(name) = expr
            && let Some(value) = value(name)
        {
            *expr = value;
        }
        ControlFlow::<()>::Continue(())
    });
}

/// The template, with the arguments for `a`, `b` and `c`.
fn filled(template: &str, arguments: &[&Expr]) -> Result<Expr> {
    let mut expr = stored_expr(template)?;
    substitute(&mut expr, |name| Some(arguments["abc".find(&name.value)?].clone()));
    Ok(expr)
}

/// Adjusts a call's arguments, or gives an expression to replace it.
pub fn function(name: &str, function: &mut Function) -> Result<Option<Expr>> {
    let given = arguments(function);
    let shorthands = SHORTHANDS.iter().filter(|(own, ..)| *own == name);
    if let Some((_, count, template)) = shorthands.min_by_key(|(_, count, _)| count.abs_diff(given.len())) {
        return if given.len() == *count {
            filled(template, &given).map(Some)
        } else {
            Err(wrong_count(name, *count, given.len()))
        };
    }
    if times::BY_UNIT.contains(&name) {
        let [unit, ..] = <[_; 3]>::try_from(given.as_slice()).map_err(|_| wrong_count(name, 3, given.len()))?;
        return filled(&times::template(name, unit)?, &given).map(Some);
    }
    if let ("array", FunctionArguments::Subquery(_)) = (name, &function.args) {
        return Err(Error::new("not supported: ARRAY(SELECT …)").hint("write (SELECT array_agg(x ORDER BY …) FROM …)"));
    }
    let FunctionArguments::List(list) = &mut function.args else { return Ok(None) };
    match (name, list.args.as_mut_slice()) {
        ("count", []) => list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard)),
        ("count", [FunctionArg::Unnamed(FunctionArgExpr::Expr(row @ Expr::Tuple(_)))]) => {
            *row = stored_expr(&format!("struct{row}"))?
        }
        ("to_char" | "date_format", [_, FunctionArg::Unnamed(FunctionArgExpr::Expr(pattern))]) => {
            text_of(pattern).into_iter().for_each(|pattern| *pattern = times::percent_pattern(name, pattern))
        }
        ("count_if", [FunctionArg::Unnamed(FunctionArgExpr::Expr(condition))]) => {
            *condition = filled("nullif(a, FALSE)", &[condition])?
        }
        // An exact count is the only approximation that a retraction cannot spoil.
        ("approx_distinct" | "approx_count_distinct", _) => {
            list.duplicate_treatment = Some(DuplicateTreatment::Distinct)
        }
        ("listagg" | "string_agg" | "group_concat" | "array_agg", given) => {
            if given.len() == 1 && name != "array_agg" {
                list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Expr(stored_expr("','")?)));
            }
            if !function.within_group.is_empty() {
                list.clauses.push(FunctionArgumentClause::OrderBy(std::mem::take(&mut function.within_group)));
            }
        }
        ("min_by" | "arg_min" | "max_by" | "arg_max", [value, by]) => {
            let direction = if name.contains("max") { "DESC" } else { "ASC" };
            let filter = function.filter.as_ref().map_or(String::new(), |filter| format!(" AND ({filter})"));
            if function.over.is_some() {
                let error = Error::new(format!("not supported: {name} as a window function"));
                return Err(error.hint("use first_value(…) OVER (… ORDER BY …)"));
            }
            let first =
                format!("first_value({value} ORDER BY {by} {direction}) FILTER (WHERE ({by}) IS NOT NULL{filter})");
            return stored_expr(&first).map(Some);
        }
        _ => {}
    }
    Ok(None)
}

pub fn wrong_count(name: &str, wanted: usize, given: usize) -> Error {
    Error::new(format!("{name} takes {wanted} argument{}, not {given}", if wanted == 1 { "" } else { "s" }))
}

fn text_of(expr: &mut Expr) -> Option<&mut String> {
    if let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) = expr { Some(text) } else { None }
}

pub fn operator(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Floor { expr: time, field: CeilFloorKind::DateTimeField(unit) }
            if *unit != ast::DateTimeField::NoDateTime =>
        {
            *expr = filled(&format!("date_trunc('{unit}', a)"), &[time])?;
        }
        Expr::BinaryOp { left, op: op @ (BinaryOperator::HashArrow | BinaryOperator::HashLongArrow), right } => {
            let path = text_of(right).and_then(|path| path.strip_prefix('{')?.strip_suffix('}'));
            let path =
                path.ok_or_else(|| Error::new(format!("{op} needs a path like '{{a,0}}'")).about(op.to_string()))?;
            let quoted = |step: &str| format!(", {}", Value::SingleQuotedString(step.trim().trim_matches('"').into()));
            let steps: String = path.split_terminator(',').map(quoted).collect();
            let suffix = if *op == BinaryOperator::HashArrow { "" } else { "_text" };
            *expr = filled(&format!("json_extract_path{suffix}(a{steps})"), &[left])?;
        }
        Expr::BinaryOp { op: op @ (BinaryOperator::DuckIntegerDivide | BinaryOperator::MyIntegerDivide), .. } => {
            *op = BinaryOperator::Divide
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            let escape = escape_char.as_deref_mut().and_then(text_of).and_then(|escape| escape.parse().ok());
            if let Some((pattern, escape)) = text_of(pattern).zip(escape) {
                (*pattern, *escape_char) = (with_backslashes(pattern, escape), None);
            }
        }
        _ => {}
    }
    Ok(())
}

/// Arrow's LIKE has only one escape character.
fn with_backslashes(pattern: &str, escape: char) -> String {
    let (mut rest, mut rewritten) = (pattern.chars(), String::new());
    while let Some(next) = rest.next() {
        let literal = if next == escape { rest.next() } else { Some(next).filter(|next| *next == '\\') };
        rewritten.extend(literal.filter(|literal| "%_\\".contains(*literal)).map(|_| '\\'));
        rewritten.push(literal.unwrap_or(next));
    }
    rewritten
}
