//! What a statement says, before any name in it is resolved.

use std::sync::Arc;
use std::time::Duration;

use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, TokenWithSpan};

use super::dialect::TineDialect;
use super::{Control, quoted};
use crate::{Error, Kind, Options, Result};

#[derive(Clone)]
pub enum Command {
    Create(Create),
    Drop {
        kind: Kind,
        names: Vec<String>,
        if_exists: bool,
        cascade: bool,
    },
    Select(Select),
    /// The arguments are the one row of `arguments`.
    Call {
        function: String,
        arguments: Option<Select>,
    },
    /// INSERT, UPDATE or DELETE.
    Write(Arc<ast::Statement>),
    Flush,
    Subscribe {
        view: String,
        /// The txid to resume from.
        after: Option<u64>,
    },
    Control(Control),
    Explain(Box<Command>),
    /// EXPLAIN of something that exists.
    ExplainName(String),
    Show(Show),
    Describe(String),
    Set {
        name: String,
        value: String,
    },
}

#[derive(Clone)]
pub enum Show {
    /// The definitions of some kinds.
    List(Vec<Kind>),
    Create(String),
    Settings,
}

#[derive(Clone)]
pub struct Create {
    pub name: String,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// False with `WITH (backfill = false)`: start from now.
    pub backfill: bool,
    pub(crate) body: Arc<CreateBody>,
}

/// A query.
#[derive(Clone)]
pub struct Select(pub(crate) Arc<ast::Query>);

pub(crate) enum CreateBody {
    Table(Box<TableSyntax>),
    MaterializedView {
        columns: Vec<String>,
        query: Select,
        on_close: bool,
    },
    View {
        columns: Vec<String>,
        query: Select,
    },
    Sink {
        query: Select,
        on_close: bool,
        options: Options,
    },
    Drpc {
        parameters: Vec<(String, ast::DataType)>,
        query: Select,
    },
    Macro {
        parameters: Vec<(String, ast::DataType)>,
        returns: ast::DataType,
        body: Box<ast::Expr>,
    },
    Shell {
        parameters: Vec<(String, ast::DataType)>,
        columns: Vec<(String, ast::DataType)>,
        command: String,
        directory: Option<String>,
        timeout: Duration,
    },
    Index {
        relation: String,
        columns: Vec<String>,
    },
    Pipeline(Pipeline),
}

#[derive(Default)]
pub(crate) struct TableSyntax {
    /// False for a source.
    pub keeps_rows: bool,
    pub columns: Vec<ColumnSyntax>,
    pub primary_key: Vec<String>,
    pub watermark: Option<(String, ast::Expr)>,
    pub options: Options,
}

pub(crate) struct ColumnSyntax {
    pub name: String,
    pub kind: ColumnKind,
}

pub(crate) enum ColumnKind {
    Read { data_type: ast::DataType, not_null: bool, metadata: Option<String>, default: Option<String> },
    Computed(Box<ast::Expr>),
}

pub(crate) struct Pipeline {
    /// `None` in a DRPC stream.
    pub input: Option<(String, Span)>,
    pub steps: Vec<Step>,
}

/// Each step has its own grammar for its arguments, so they stay tokens until it is bound.
pub(crate) struct Step {
    pub name: String,
    pub span: Span,
    pub arguments: Vec<TokenWithSpan>,
}

impl Select {
    fn parsed(sql: &str) -> ast::Query {
        let parser = Parser::new(&TineDialect).try_with_sql(sql);
        *parser.and_then(|mut parser| parser.parse_query()).expect("our own text parses")
    }

    /// `SELECT * FROM name`.
    pub(crate) fn all_of(name: &str) -> Self {
        Self(Arc::new(Self::parsed(&format!("SELECT * FROM {}", quoted(name)))))
    }

    pub(crate) fn of_exprs(exprs: Vec<ast::Expr>) -> Self {
        Self::of(exprs, Vec::new(), None)
    }

    /// `SELECT exprs FROM tables WHERE condition`, with the columns named by position.
    pub(crate) fn of(exprs: Vec<ast::Expr>, from: Vec<ast::TableWithJoins>, condition: Option<ast::Expr>) -> Self {
        let mut query = Self::parsed("SELECT 1");
        if let ast::SetExpr::Select(select) = &mut *query.body {
            let named = |(expr, position): (_, usize)| ast::SelectItem::ExprWithAlias {
                expr,
                alias: format!("__{position}").as_str().into(),
            };
            select.projection = exprs.into_iter().zip(1..).map(named).collect();
            (select.from, select.selection) = (from, condition);
        }
        Self(Arc::new(query))
    }
}

/// Parses an expression that was stored as text.
pub(crate) fn stored_expr(sql: &str) -> Result<ast::Expr> {
    let parser = Parser::new(&TineDialect).try_with_sql(sql);
    parser.and_then(|mut parser| parser.parse_expr()).map_err(|error| Error::new(error.to_string()))
}
