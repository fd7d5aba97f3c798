//! PostgreSQL's catalog and session functions, for clients that ask what is defined.
//!
//! Such a query is rewritten into Tine's SQL (`rewrite`), given the relations that it names as `WITH` queries
//! (`relations.sql`, over the lists in `facts`), and then run by the engine like any other.

mod facts;
mod rewrite;

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use sqlparser::ast::{Statement, visit_relations};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};
use tine_engine::{Kind, Topology};

use super::connection::Connection;
use super::problem::Result;
use super::settings::Values;
use super::words::first_word;
use crate::Service;
use facts::{Facts, list, literal};

/// Clients' catalog queries are far shorter. The limit bounds the depth of the syntax tree.
const TOKENS_MAX: usize = 5000;
/// A query that has none of these is not worth parsing twice.
const SIGNS: [&str; 6] = ["pg_", "information_schema", "version", "current_", "session_user", "regclass"];

/// Each relation's name and query.
static RELATIONS: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    include_str!("relations.sql").split("\n\n").filter_map(|paragraph| paragraph.split_once(" AS\n")).collect()
});

pub(super) struct Catalog {
    service: Arc<Service>,
    topology: Arc<Topology>,
    settings: Arc<Values>,
    pid: i32,
}

impl Catalog {
    pub fn new(connection: &Connection) -> Self {
        let Connection { service, topology, settings, interrupts, .. } = connection;
        Self {
            service: service.clone(),
            topology: topology.clone(),
            settings: settings.now.clone(),
            pid: interrupts.key_data().pid,
        }
    }

    /// None if the statement needs nothing of PostgreSQL's.
    pub fn translate(&self, sql: &str) -> Result<Option<String>> {
        if !["select", "with", "values", "insert", "update", "delete"].contains(&&*first_word(sql)) {
            return Ok(None);
        }
        let lower = sql.to_ascii_lowercase();
        let Some(mut statement) = SIGNS.iter().any(|sign| lower.contains(sign)).then(|| parse(sql)).flatten() else {
            return Ok(None);
        };
        let (facts, is_qualified) = (Facts::of(&self.topology), lower.contains("pg_catalog."));
        let Some(mut named) = rewrite::rewrite(&mut statement, self, &facts, is_qualified)? else {
            return Ok(is_qualified.then(|| statement.to_string()));
        };
        let mut queries = Vec::new();
        for (name, query) in RELATIONS.iter().rev() {
            if named.iter().any(|wanted| wanted == name) {
                named.extend(query.split([' ', ',', '\n']).map(String::from));
                queries.push(format!("{name} AS ({query})"));
            }
        }
        named.sort();
        named.dedup();
        queries.extend(named.iter().filter_map(|name| Some(format!("{name} AS ({})", self.list(name, &facts)?))));
        queries.reverse();
        let (text, with) = (statement.to_string(), queries.join(", "));
        Ok(Some(match text.strip_prefix("WITH ") {
            _ if queries.is_empty() => text,
            Some(own) => format!("WITH {with}, {own}"),
            None => format!("WITH {with} {text}"),
        }))
    }

    fn list(&self, name: &str, facts: &Facts) -> Option<String> {
        Some(match name.strip_prefix("tine_pg_")? {
            "relations" => facts.relations(),
            "columns" => facts.columns(),
            "indexes" => facts.indexes(),
            "functions" => facts.functions(),
            "types" => facts::types(),
            "session" => list("catalog TEXT", [literal(self.topology.name())]),
            "settings" => {
                let rows = self.settings.all().map(|(name, value)| format!("'{name}', {}", literal(value)));
                list("name TEXT, setting TEXT", rows)
            }
            "databases" => {
                let live =
                    self.service.engine.topologies().into_iter().filter(|it| self.service.topology(it.name()).is_ok());
                list("oid BIGINT, name TEXT", live.zip(1..).map(|(it, oid)| format!("{oid}, {}", literal(it.name()))))
            }
            _ => return None,
        })
    }
}

fn parse(sql: &str) -> Option<Statement> {
    let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize().ok()?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let tokens = (tokens.len() <= TOKENS_MAX).then(|| rewrite::plain_tokens(&tokens))?;
    let statements = Parser::new(&PostgreSqlDialect {}).with_tokens(tokens).parse_statements().ok()?;
    <[_; 1]>::try_from(statements).ok().map(|[statement]| statement)
}

/// Whether a statement that gives rows may read anything but tables.
pub(super) fn reads_a_view(topology: &Topology, sql: &str) -> bool {
    let Some(statement @ Statement::Query(_)) = parse(sql) else { return true };
    let mut views = topology.definitions();
    views.retain(|it| matches!(it.kind, Kind::MaterializedView | Kind::View));
    let found =
        visit_relations(&statement, |name| match views.iter().any(|view| view.name == rewrite::name_of(name)) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        });
    found.is_break()
}
