//! Rewrites a statement's syntax tree into the SQL that DataFusion knows.

use std::ops::ControlFlow;

use sqlparser::ast::{
    self, Expr, Function, FunctionArg, FunctionArguments, Ident, JoinConstraint, JoinOperator, SelectItem, Spanned,
    TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};

use super::Binder;
use super::relations::{WINDOW_FUNCTIONS, alias_named, argument_expr, table_named};
use super::spellings::{self, expressions, joins};
use crate::script::{CreateBody, name_of};
use crate::{Error, Kind, Result, functions};

/// DataFusion makes these unsigned, which turns arithmetic on them into that of decimals.
const UNSIGNED: [&str; 8] =
    ["row_number", "rank", "dense_rank", "ntile", "cardinality", "array_length", "array_position", "regr_count"];

/// Parsed as functions, but resolved by other means.
const SPECIAL_FORMS: [&str; 4] = ["unnest", "descriptor", "row", "array"];

pub(super) fn prepare(binder: &Binder, tree: &mut impl VisitMut) -> Result<()> {
    tree.visit(&mut Preparer { binder }).break_value().map_or(Ok(()), Err)
}

struct Preparer<'a> {
    binder: &'a Binder<'a>,
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Preparer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        match query.with.as_ref().filter(|with| with.recursive) {
            Some(with) => ControlFlow::Break(
                Error::new("recursive queries are not supported")
                    .at(with.with_token.0.span)
                    .hint("write out each level as a join"),
            ),
            None => flow(joins::merge_using_columns(query)),
        }
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        spellings::fetch_as_limit(query);
        spellings::float_values(query);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        if select.flavor == ast::SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        join_laterals(&mut select.from);
        flow(joins::duckdb_joins(select))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(table_function(self.binder, factor))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.expr(expr))
    }
}

impl Preparer<'_> {
    fn expr(&self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Function(function) => {
                if let Some(replacement) = self.function(function).map_err(|error| error.at(function.name.span()))? {
                    *expr = replacement;
                }
            }
            Expr::Value(literal) => match &mut literal.value {
                Value::Number(digits, _) if digits.contains('_') => {
                    digits.retain(|digit| digit != '_');
                    return self.expr(expr);
                }
                // Other numbers with a point are exact decimals.
                Value::Number(digits, _) if digits.contains(['e', 'E']) || digits.len() > 38 => {
                    *expr =
                        cast(Expr::value(Value::SingleQuotedString(digits.clone())), ast::DataType::DoublePrecision);
                }
                Value::Placeholder(name) if let Some(argument) = self.binder.arguments.syntax(name) => *expr = argument,
                Value::Placeholder(name) => {
                    let parameters = self.binder.parameters.iter().flatten();
                    let known: Vec<String> = parameters.map(|field| format!("${}", field.name())).collect();
                    let by_name =
                        known.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|position| position + 1);
                    let position =
                        by_name.or(name[1..].parse().ok().filter(|position| (1..=known.len()).contains(position)));
                    let unknown =
                        || Error::unknown("parameter", name, known.iter().map(String::as_str)).at(literal.span);
                    literal.value = Value::Placeholder(format!("${}", position.ok_or_else(unknown)?));
                }
                _ => {}
            },
            other => expressions::operator(other)?,
        }
        Ok(())
    }

    fn function(&self, function: &mut Function) -> Result<Option<Expr>> {
        let name = function.name.0.last().and_then(|part| part.as_ident()).map(name_of).unwrap_or_default();
        if self.binder.bound(&name).is_some() || self.binder.bind_user_call(&name, function)? {
            return Ok(None);
        }
        if self.binder.catalog.get(Kind::Function, &name).is_some() {
            return self.expand_macro(&name, function).map(Some);
        }
        if let Some(replacement) = expressions::function(&name, function)? {
            return Ok(Some(replacement));
        }
        let name = expressions::own_name(&name);
        let users = self.binder.user_functions();
        let own = || users.iter().map(String::as_str).chain(functions::names());
        let known = || own().chain(SPECIAL_FORMS).chain(expressions::names());
        if functions::scalar(name).is_none() && !known().any(|known| known == name) {
            let error = Error::unknown("function", name, known());
            return Err(match WINDOW_FUNCTIONS.iter().find(|window| name.starts_with(*window)) {
                Some(window) => error.hint(format!(
                    "select FROM {}(table, time, …), and group by window_start and window_end",
                    window.to_uppercase()
                )),
                None => error,
            });
        }
        function.name = vec![Ident::with_span(function.name.span(), name)].into();
        Ok(UNSIGNED.contains(&name).then(|| cast(Expr::Function(function.clone()), ast::DataType::BigInt(None))))
    }

    fn expand_macro(&self, name: &str, call: &Function) -> Result<Expr> {
        let given = expressions::arguments(call);
        self.binder.expand(self.binder.definition(Kind::Function, name)?, |body| {
            let CreateBody::Macro { parameters, returns, body } = body else {
                return Err(Error::new(format!("{name} is not a SQL function")));
            };
            if given.len() != parameters.len() {
                return Err(expressions::wrong_count(name, parameters.len(), given.len()));
            }
            let mut body = Expr::clone(body);
            prepare(self.binder, &mut body)?;
            expressions::substitute(&mut body, |name| {
                let position = parameters.iter().position(|(parameter, _)| *parameter == name_of(name))?;
                Some(cast(given[position].clone(), parameters[position].1.clone()))
            });
            Ok(cast(body, returns.clone()))
        })
    }
}

pub(crate) fn cast(expr: Expr, data_type: ast::DataType) -> Expr {
    Expr::Cast { kind: ast::CastKind::Cast, expr: Box::new(expr), data_type, format: None }
}

/// A function in FROM is a window, or else gives a list to unnest.
fn table_function(binder: &Binder, factor: &mut TableFactor) -> Result<()> {
    let (name, args, alias, with_ordinality) = match factor {
        TableFactor::Table { name, args: Some(arguments), alias, with_ordinality, .. } => {
            (name.clone(), arguments.args.clone(), alias.take(), *with_ordinality)
        }
        TableFactor::Function { name, args, alias, with_ordinality, .. } => {
            (name.clone(), args.clone(), alias.take(), *with_ordinality)
        }
        TableFactor::TableFunction {
            expr: Expr::Function(Function { name, args: FunctionArguments::List(list), .. }),
            alias,
        } => (name.clone(), list.args.clone(), alias.take(), false),
        _ => return Ok(()),
    };
    let lower = name.to_string().to_lowercase();
    if WINDOW_FUNCTIONS.contains(&lower.as_str()) {
        *factor = table_named(name, Some(ast::TableFunctionArgs { args, settings: None }), alias);
        return Ok(());
    }
    let is_known = || functions::scalar(&lower).is_some() || binder.user_functions().contains(&lower);
    if let Some(near) = crate::nearest(&lower, WINDOW_FUNCTIONS).filter(|_| !is_known()) {
        return Err(Error::unknown("table function", &lower, [near]).at(name.span()));
    }
    let array_exprs = if lower == "unnest" {
        args.iter().filter_map(argument_expr).cloned().collect()
    } else {
        vec![call(name, args)]
    };
    let alias = alias.or(Some(alias_named(Ident::new(lower))));
    *factor = TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_offset_alias: None, with_ordinality };
    Ok(())
}

fn call(name: ast::ObjectName, args: Vec<FunctionArg>) -> Expr {
    Expr::Function(Function {
        name,
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Turns `a, unnest(…) JOIN b` into `a CROSS JOIN unnest(…) JOIN b`, so that the unnest is beside what it reads.
fn join_laterals(from: &mut Vec<TableWithJoins>) {
    let is_lateral = |item: &TableWithJoins| {
        matches!(item.relation, TableFactor::UNNEST { .. } | TableFactor::Derived { lateral: true, .. })
    };
    let Some(last) = from.iter().rposition(is_lateral).filter(|last| *last > 0) else { return };
    let cross =
        |relation| ast::Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) };
    for item in from.drain(1..=last).collect::<Vec<_>>() {
        if is_lateral(&item) || item.joins.is_empty() {
            from[0].joins.push(cross(item.relation));
            from[0].joins.extend(item.joins);
        } else {
            from[0].joins.push(cross(TableFactor::NestedJoin { table_with_joins: Box::new(item), alias: None }));
        }
    }
}
