//! What PostgreSQL, Flink and DuckDB users write, as the SQL that DataFusion knows.

pub(super) mod expressions;
pub(super) mod joins;
mod times;

use sqlparser::ast::{self, Expr, LimitClause, SetExpr};

use super::prepare::cast;

/// `FETCH FIRST n ROWS ONLY` is a LIMIT.
pub(super) fn fetch_as_limit(query: &mut ast::Query) {
    let none = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
    if let Some(fetch) = query.fetch.take_if(|fetch| !fetch.with_ties && !fetch.percent)
        && let LimitClause::LimitOffset { limit, .. } = query.limit_clause.get_or_insert(none)
    {
        *limit = fetch.quantity.or(Some(Expr::value(ast::Value::Number("1".into(), false))));
    }
}

/// DataFusion types VALUES while it binds them, and would make a column of floats and decimals a decimal.
pub(super) fn float_values(query: &mut ast::Query) {
    let SetExpr::Values(values) = &mut *query.body else { return };
    fn is_float(value: &Expr) -> bool {
        use ast::DataType::{Double, DoublePrecision, Float, Real};
        match value {
            Expr::UnaryOp { expr, .. } => is_float(expr),
            other => matches!(other, Expr::Cast { data_type: Double(_) | DoublePrecision | Float(_) | Real, .. }),
        }
    }
    for column in 0..values.rows.first().map_or(0, |row| row.content.len()) {
        if values.rows.iter().any(|row| row.content.get(column).is_some_and(is_float)) {
            let others = values.rows.iter_mut().filter_map(|row| row.content.get_mut(column));
            others.for_each(|value| *value = cast(value.clone(), ast::DataType::DoublePrecision));
        }
    }
}
