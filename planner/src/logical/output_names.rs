//! The names of a query's columns.

use sqlparser::ast::{self, Expr, Ident, SelectItem, SetExpr};

use crate::script::name_of;

/// Names a query's unnamed columns as PostgreSQL does. DataFusion needs unique names, so repeats get a `#n`.
pub(crate) fn name_outputs(query: &mut ast::Query) {
    let mut body = &mut *query.body;
    let select = loop {
        match body {
            SetExpr::Select(select) => break select,
            SetExpr::Query(inner) => body = &mut inner.body,
            SetExpr::SetOperation { left, .. } => body = left,
            _ => return,
        }
    };
    let mut seen: Vec<String> = Vec::new();
    let mut columns: Vec<String> = Vec::new();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let (expr, name, is_column) = match item {
            SelectItem::UnnamedExpr(expr) => {
                (&*expr, implied_name(expr), matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)))
            }
            SelectItem::ExprWithAlias { expr, alias } => (&*expr, name_of(alias), false),
            _ => continue,
        };
        // A name that was not written must not capture a column of that name in ORDER BY.
        let is_taken = seen.contains(&name) || (!is_column && columns.contains(&name));
        let is_repeat = is_column && columns.contains(&expr.to_string().to_lowercase());
        let needs_alias = !is_column || is_repeat || is_taken;
        let plain = matches!(item, SelectItem::ExprWithAlias { .. } | SelectItem::UnnamedExpr(Expr::Function(_)));
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else { continue };
        if is_column {
            columns.extend([expr.to_string().to_lowercase(), name.clone()]);
        } else {
            seen.push(name.clone());
        }
        if needs_alias {
            let alias = if plain && !is_taken { name } else { format!("{name}#{position}") };
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', alias) };
        }
    }
}

fn implied_name(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(ident) => name_of(ident),
        Expr::CompoundIdentifier(idents) => idents.last().map(name_of).unwrap_or_default(),
        Expr::Function(function) => function.name.to_string().to_lowercase(),
        Expr::Cast { expr, .. } | Expr::Nested(expr) => implied_name(expr),
        Expr::Case { .. } => "case".into(),
        Expr::Exists { .. } => "exists".into(),
        Expr::Extract { .. } => "extract".into(),
        _ => "?column?".into(),
    }
}

/// A column's name without the `#n` that kept it unique.
pub(crate) fn shown_name(name: &str) -> &str {
    name.rsplit_once('#').filter(|(_, number)| number.parse::<usize>().is_ok()).map_or(name, |(shown, _)| shown)
}
