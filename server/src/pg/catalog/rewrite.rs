//! PostgreSQL's own syntax, functions and types, in terms that the planner knows.

use std::ops::ControlFlow;

use sqlparser::ast::{
    AccessExpr, Expr, Function, FunctionArguments, Ident, ObjectName, Query, Select, SelectItem, SetExpr, Statement,
    TableAlias, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};
use sqlparser::tokenizer::Token;

use super::facts::{Facts, literal, look_up, type_names};
use super::{Catalog, RELATIONS};
use crate::pg::problem::{Problem, Result};
use crate::pg::settings::{self, VERSION};
use crate::pg::values::TYPES;

/// Relations about things that Tine does not have.
const EMPTY: [&str; 14] = [
    "pg_auth_members",
    "pg_collation",
    "pg_depend",
    "pg_enum",
    "pg_event_trigger",
    "pg_extension",
    "pg_inherits",
    "pg_partitioned_table",
    "pg_policy",
    "pg_publication",
    "pg_range",
    "pg_rewrite",
    "pg_statistic_ext",
    "pg_trigger",
];
const NO_TEXT: &str = "CAST(NULL AS TEXT)";

/// Drops `pg_catalog.`, `COLLATE x` and `OPERATOR( )`, and makes one name of `information_schema.x`.
pub(super) fn plain_tokens(mut tokens: &[Token]) -> Vec<Token> {
    let is = |token: &Token, word: &str| matches!(token, Token::Word(it) if it.value.eq_ignore_ascii_case(word));
    let mut plain = Vec::new();
    loop {
        let (token, rest) = match tokens {
            [] => return plain,
            [word, Token::LParen, _, Token::Period, operator, Token::RParen, rest @ ..] if is(word, "operator") => {
                (Some(operator.clone()), rest)
            }
            [word, _, Token::Period, _, rest @ ..] if is(word, "collate") => (None, rest),
            [schema, Token::Period, rest @ ..] if is(schema, "pg_catalog") => (None, rest),
            [schema, Token::Period, Token::Word(name), rest @ ..] if is(schema, "information_schema") => {
                (Some(Token::make_word(&format!("information_schema_{}", name.value.to_lowercase()), None)), rest)
            }
            // sqlparser does not always write these back as they were. A placeholder is written as it is.
            [Token::SingleQuotedString(text), rest @ ..] if text.contains('\'') => {
                (Some(Token::Placeholder(literal(text))), rest)
            }
            [token, rest @ ..] => (Some(token.clone()), rest),
        };
        plain.extend(token.map(|token| if token == Token::DoubleTilde { Token::make_keyword("LIKE") } else { token }));
        tokens = rest;
    }
}

/// Gives the catalog's relations that the statement reads, or None if there was nothing to rewrite.
pub(super) fn rewrite(
    statement: &mut Statement,
    catalog: &Catalog,
    facts: &Facts,
    is_qualified: bool,
) -> Result<Option<Vec<String>>> {
    let mut rewriter =
        Rewriter { catalog, facts, relations: Vec::new(), has_changed: false, is_qualified, expanded: None };
    match statement.visit(&mut rewriter) {
        ControlFlow::Break(problem) => Err(problem),
        ControlFlow::Continue(()) => {
            Ok((rewriter.has_changed || !rewriter.relations.is_empty()).then_some(rewriter.relations))
        }
    }
}

pub(super) fn name_of(name: &ObjectName) -> String {
    let last = name.0.last().and_then(|part| part.as_ident());
    last.map_or(String::new(), |it| if it.quote_style.is_some() { it.value.clone() } else { it.value.to_lowercase() })
}

/// The tree is only printed, so SQL can stand in it as a name.
fn verbatim(sql: &str) -> Expr {
    Expr::Identifier(Ident::new(format!("({sql})")))
}

struct Rewriter<'a> {
    catalog: &'a Catalog,
    facts: &'a Facts,
    relations: Vec<String>,
    has_changed: bool,
    /// The statement said `pg_catalog.`, as psql's do.
    is_qualified: bool,
    /// The array that the SELECT in hand passes to `_pg_expandarray`.
    expanded: Option<String>,
}

/// Whether it has no rows, whatever else it says. An aggregate would have one.
fn is_empty(select: &Select, facts: &Facts) -> bool {
    let is_empty = |from: &TableWithJoins| {
        let TableFactor::Table { name, .. } = &from.relation else { return false };
        EMPTY.contains(&&*name_of(name)) && facts.oid_named(&name_of(name)).is_none()
    };
    let counts = select.projection.iter().any(|item| item.to_string().to_lowercase().contains("count("));
    select.from.iter().any(is_empty) && !counts
}

/// What PostgreSQL calls a column that has no alias.
fn column_name(expr: &Expr) -> Option<Ident> {
    match expr {
        Expr::Function(function) => Some(Ident::with_quote('"', name_of(&function.name))),
        Expr::Identifier(name) => Some(name.clone()),
        Expr::CompoundIdentifier(names) => names.last().cloned(),
        Expr::Cast { expr, .. } => column_name(expr),
        _ => None,
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = Problem;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Problem> {
        if matches!(&*query.body, SetExpr::Select(select) if is_empty(select, self.facts)) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Problem> {
        let is_empty = is_empty(select, self.facts);
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && (is_empty || !matches!(expr, Expr::CompoundIdentifier(_)))
                && let Some(alias) = column_name(expr)
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
            match item {
                SelectItem::ExprWithAlias { expr, .. } if is_empty => *expr = verbatim(NO_TEXT),
                _ if is_empty => *item = SelectItem::UnnamedExpr(verbatim(NO_TEXT)),
                _ => {}
            }
        }
        if is_empty {
            (select.from, select.selection, self.has_changed) = (Vec::new(), Some(verbatim("false")), true);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Problem> {
        if let Some(array) = self.expanded.take()
            && let Some(mut from) = select.from.first().cloned()
            && let TableFactor::Table { name, alias, .. } = &mut from.relation
        {
            let unnest = format!("unnest({array}) WITH ORDINALITY AS expanded(x, n)");
            (*name, *alias, from.joins) = (Ident::new(unnest).into(), None, Vec::new());
            select.from.push(from);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Problem> {
        let TableFactor::Table { name, alias, .. } = factor else { return ControlFlow::Continue(()) };
        let name = name_of(name);
        if let Some(short) = name.strip_prefix("information_schema_") {
            alias.get_or_insert(TableAlias { explicit: true, name: short.into(), columns: Vec::new(), at: None });
        }
        if RELATIONS.iter().any(|(known, _)| *known == name) && self.facts.oid_named(&name).is_none() {
            self.relations.push(name);
        }
        ControlFlow::Continue(())
    }

    /// Options and privileges are always NULL, whatever psql does to make text of them.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Problem> {
        if let Expr::Function(Function { name, args, .. }) = expr
            && name_of(name) == "array_to_string"
            && self.is_qualified
            && ["reloptions", "attfdwoptions", "ftoptions", "proacl", "datacl", "nspacl", "relacl"]
                .iter()
                .any(|it| args.to_string().contains(it))
        {
            *expr = verbatim(NO_TEXT);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Problem> {
        let replacement = match expr {
            Expr::Function(Function { name, args: FunctionArguments::Subquery(query), .. }) => {
                let is_empty = matches!(&*query.body, SetExpr::Select(it) if it.selection == Some(verbatim("false")));
                Ok((name_of(name) == "array" && is_empty).then(|| "'{}'".into()))
            }
            Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) => {
                self.function(&name_of(name), &list.args.iter().map(ToString::to_string).collect::<Vec<_>>())
            }
            Expr::Function(function) => self.function(&name_of(&function.name), &[]),
            Expr::Identifier(name) if name.to_string().eq_ignore_ascii_case("current_schema") => {
                self.function("current_schema", &[])
            }
            Expr::CompoundFieldAccess { root, access_chain }
                if let (Expr::Nested(row), [AccessExpr::Dot(Expr::Identifier(field))]) =
                    (&**root, &access_chain[..]) =>
            {
                Ok(Some(format!("get_field({row}, {})", literal(&field.value))))
            }
            Expr::Cast { expr, data_type, .. } => self.cast(expr, &data_type.to_string().to_lowercase()),
            _ => Ok(None),
        };
        match replacement {
            Ok(Some(sql)) => (*expr, self.has_changed) = (verbatim(&sql), true),
            Ok(None) => {}
            Err(problem) => return ControlFlow::Break(problem),
        }
        ControlFlow::Continue(())
    }
}

impl Rewriter<'_> {
    fn function(&mut self, name: &str, arguments: &[String]) -> Result<Option<String>> {
        let Catalog { topology, settings, .. } = self.catalog;
        Ok(Some(match (name, arguments) {
            _ if self.facts.has_function(name) => return Ok(None),
            ("version", []) => literal(&format!("PostgreSQL {VERSION}")),
            ("current_database" | "current_catalog", []) => literal(topology.name()),
            ("current_user" | "session_user" | "current_role", []) => literal(settings.get("session_authorization")),
            ("current_schema", []) => "'public'".into(),
            ("current_schemas", [all]) => format!("CASE WHEN {all} THEN ['pg_catalog', 'public'] ELSE ['public'] END"),
            ("current_setting", [name, missing_is_null @ ..]) => match settings::known(name.trim_matches('\'')) {
                Some(name) => literal(settings.get(name)),
                None if !missing_is_null.is_empty() => NO_TEXT.into(),
                None => return Err(Problem::new("42704", format!("unrecognized configuration parameter {name}"))),
            },
            ("pg_backend_pid", []) => format!("CAST({} AS INT)", self.catalog.pid),
            ("pg_is_in_recovery", []) => "false".into(),
            ("pg_table_is_visible" | "pg_type_is_visible" | "pg_function_is_visible", [_])
            | ("has_table_privilege" | "has_schema_privilege" | "has_database_privilege", _) => "true".into(),
            ("pg_get_userbyid", [_]) => "'tine'".into(),
            ("pg_encoding_to_char", [_]) => "'UTF8'".into(),
            (
                "obj_description"
                | "col_description"
                | "shobj_description"
                | "pg_get_partkeydef"
                | "pg_get_function_sqlbody",
                _,
            )
            | ("pg_size_pretty" | "pg_table_size" | "pg_relation_size" | "pg_database_size", _) => NO_TEXT.into(),
            ("pg_get_expr", [expr, ..]) => expr.clone(),
            ("format_type", [oid, modifier]) => {
                let modifier = format!("CAST({modifier} AS BIGINT)");
                let digits = format!("'(' || ({modifier} / 65536) || ',' || ({modifier} % 65536 - 4) || ')'");
                format!("{} || CASE WHEN {modifier} > 0 THEN {digits} ELSE '' END", look_up(oid, type_names()))
            }
            ("to_regtype", [name]) => {
                let names = TYPES.iter().flat_map(|(of, _, name, _)| [of.name(), name].map(|name| (name, of.oid())));
                let cases: String = names.map(|(name, oid)| format!(" WHEN '{name}' THEN {oid}")).collect();
                format!("CASE CAST({name} AS TEXT){cases} END")
            }
            ("information_schema__pg_expandarray", [array]) => {
                self.expanded = Some(array.clone());
                "named_struct('x', expanded.x, 'n', expanded.n)".into()
            }
            _ => return Ok(self.facts.describe(name, arguments)),
        }))
    }

    /// A cast to `regclass` and its like turns a name into an OID, and an OID into a name.
    fn cast(&mut self, expr: &Expr, to: &str) -> Result<Option<String>> {
        let name = match expr {
            Expr::Value(value) if let Value::SingleQuotedString(name) = &value.value => {
                Some(name.trim_start_matches("pg_catalog."))
            }
            _ => None,
        };
        Ok(match (to, name) {
            ("oid", _) => Some(format!("CAST({expr} AS BIGINT)")),
            ("oid[]", _) => Some(format!("CAST({expr} AS BIGINT[])")),
            ("name" | "\"char\"", _) => Some(format!("CAST({expr} AS TEXT)")),
            ("regproc", Some(name)) => Some(literal(name)),
            ("regtype", Some(_)) => self.function("to_regtype", &[expr.to_string()])?,
            ("regtype", None) => Some(look_up(&expr.to_string(), type_names())),
            ("regclass", None) => self.facts.describe("regclass", &[expr.to_string()]),
            ("regclass", Some(name)) => {
                let in_catalog = RELATIONS.iter().position(|(known, _)| *known == name).map(|oid| oid as u64 + 1);
                let oid = name.parse().ok().or(self.facts.oid_named(name)).or(in_catalog);
                Some(
                    oid.ok_or_else(|| Problem::new("42P01", format!("relation \"{name}\" does not exist")))?
                        .to_string(),
                )
            }
            _ => None,
        })
    }
}
