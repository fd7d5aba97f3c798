//! The grammar of CREATE.

use std::sync::Arc;
use std::time::Duration;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::sql::{kind, options, query};
use super::tokens::{Cursor, is_word};
use super::{ColumnKind, ColumnSyntax, Create, CreateBody, Select, TableSyntax};
use crate::{Error, Kind, Options, Result};

/// How long a shell function may take over one tuple, unless it says otherwise.
const SHELL_TIMEOUT: Duration = Duration::from_secs(30);

/// The clauses of a CREATE that may follow a query, where sqlparser would take them for part of it.
#[derive(Default)]
pub(super) struct Clauses {
    options: Options,
    on_close: bool,
}

impl Clauses {
    pub fn split_off(mut rest: &[TokenWithSpan]) -> Result<(Vec<TokenWithSpan>, Self)> {
        let (mut kept, mut clauses, mut depth) = (Vec::new(), Self::default(), 0);
        while let Some(token) = rest.first() {
            let starts = |words: &[&str]| {
                rest.len() >= words.len() && rest.iter().zip(words).all(|(token, word)| is_word(token, word))
            };
            if depth == 0 && starts(&["emit", "on", "window", "close"]) {
                (clauses.on_close, rest) = (true, &rest[4..]);
            } else if depth == 0 && starts(&["with"]) && rest.get(1).is_some_and(|next| next.token == Token::LParen) {
                let end = rest.iter().position(|token| token.token == Token::RParen);
                let end =
                    end.ok_or_else(|| Error::new("these options have no closing parenthesis").at(rest[1].span))?;
                clauses.options.extend(options(&rest[2..end], rest[end].span)?);
                rest = &rest[end + 1..];
            } else {
                depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
                kept.push(token.clone());
                rest = &rest[1..];
            }
        }
        Ok((kept, clauses))
    }
}

fn take_backfill(options: &mut Options) -> Result<bool> {
    let value = options.remove("backfill").map_or(Ok(true), |value| value.to_lowercase().parse());
    value.map_err(|_| Error::new("backfill must be true or false").about("backfill"))
}

pub(super) fn only_backfill(mut options: Options) -> Result<bool> {
    let backfill = take_backfill(&mut options)?;
    options.keys().next().map_or(Ok(backfill), |other| Err(Error::unknown("option", other, ["backfill"])))
}

pub(super) fn create(cursor: &mut Cursor, Clauses { mut options, on_close }: Clauses) -> Result<Create> {
    let or_replace = cursor.words("OR REPLACE");
    let (kind, if_not_exists) = (kind(cursor)?, cursor.words("IF NOT EXISTS"));
    let mut name = if kind == Kind::Index && is_word(cursor.peek(0), "on") { String::new() } else { cursor.name()? };
    if on_close && !matches!(kind, Kind::MaterializedView | Kind::Sink) {
        return Err(Error::new("EMIT ON WINDOW CLOSE belongs on a materialized view or a sink").about("emit"));
    }
    let takes_connector = matches!(kind, Kind::Source | Kind::Table | Kind::Sink);
    let backfill = if kind == Kind::Function {
        true
    } else if takes_connector {
        take_backfill(&mut options)?
    } else {
        only_backfill(std::mem::take(&mut options))?
    };
    let as_query = |cursor: &mut Cursor| cursor.expect_words("AS").and_then(|()| query(cursor));
    let typed = |cursor: &mut Cursor| Ok((cursor.name()?, cursor.data_type()?));
    let has_list = cursor.peek(0).token == Token::LParen;
    let body = match kind {
        Kind::Source | Kind::Table => {
            let mut table = TableSyntax { keeps_rows: kind == Kind::Table, options, ..TableSyntax::default() };
            if is_word(cursor.peek(0), "as") {
                let hint = "use CREATE MATERIALIZED VIEW, or create the table and then INSERT … SELECT";
                return Err(cursor.expected("a list of columns").hint(hint));
            }
            if has_list || table.options.is_empty() {
                cursor.enclosed(|cursor| table_item(cursor, &mut table))?;
            }
            CreateBody::Table(Box::new(table))
        }
        Kind::MaterializedView | Kind::View => {
            let columns = if has_list { cursor.enclosed(Cursor::name)? } else { Vec::new() };
            match (kind, as_query(cursor)?) {
                (Kind::View, query) => CreateBody::View { columns, query },
                (_, query) => CreateBody::MaterializedView { columns, query, on_close },
            }
        }
        Kind::Sink if cursor.words("FROM") => {
            CreateBody::Sink { query: Select::all_of(&cursor.name()?), on_close, options }
        }
        Kind::Sink => CreateBody::Sink { query: as_query(cursor)?, on_close, options },
        Kind::Drpc => {
            let args = || vec![("args".into(), sqlparser::ast::DataType::Text)];
            let parameters = if has_list { cursor.enclosed(typed)? } else { args() };
            CreateBody::Drpc { parameters, query: as_query(cursor)? }
        }
        Kind::Function => {
            let parameters = cursor.enclosed(typed)?;
            cursor.expect_words("RETURNS")?;
            if cursor.words("TABLE") {
                let columns = cursor.enclosed(typed)?;
                cursor.expect_words("LANGUAGE SHELL AS")?;
                let directory = options.remove("directory").map(|it| super::template::plain_text(&it)).transpose()?;
                CreateBody::Shell {
                    parameters,
                    columns,
                    command: shell_command(cursor)?,
                    directory,
                    timeout: timeout(options)?,
                }
            } else {
                let returns = cursor.data_type()?;
                if cursor.words("LANGUAGE SHELL") {
                    return Err(Error::new("a shell function gives rows")
                        .about("returns")
                        .hint("write RETURNS TABLE (name TYPE, …)"));
                }
                cursor.words("LANGUAGE SQL");
                cursor.expect_words("RETURN")?;
                only_backfill(options)?;
                CreateBody::Macro { parameters, returns, body: Box::new(cursor.expr()?) }
            }
        }
        Kind::Index => {
            cursor.expect_words("ON")?;
            let (relation, columns) = (cursor.name()?, cursor.enclosed(Cursor::name)?);
            if name.is_empty() {
                name = format!("{relation}_{}_idx", columns.join("_"));
            }
            CreateBody::Index { relation, columns }
        }
    };
    Ok(Create { name, or_replace, if_not_exists, backfill, body: Arc::new(body) })
}

fn shell_command(cursor: &mut Cursor) -> Result<String> {
    match cursor.peek(0).token.clone() {
        Token::SingleQuotedString(command) if !command.trim().is_empty() => {
            cursor.next();
            Ok(command)
        }
        _ => Err(cursor.expected("a command in single quotes")),
    }
}

fn timeout(mut options: Options) -> Result<Duration> {
    let given = options.remove("timeout");
    if let Some(other) = options.keys().next() {
        return Err(Error::unknown("option", other, ["directory", "timeout"]));
    }
    let Some(given) = given else { return Ok(SHELL_TIMEOUT) };
    let length = crate::parse_interval(&given).filter(|it| it.months == 0 && it.days == 0 && it.nanoseconds > 0);
    let length =
        length.filter(|_| given.contains(char::is_alphabetic)).map(|it| Duration::from_nanos(it.nanoseconds as u64));
    length.ok_or_else(|| Error::new("timeout must be a duration such as '500 ms', '10 s' or '2 min'").about("timeout"))
}

fn table_item(cursor: &mut Cursor, table: &mut TableSyntax) -> Result<()> {
    let mut set_key = |cursor: &mut Cursor, key: Vec<String>| {
        cursor.words("NOT ENFORCED");
        match std::mem::replace(&mut table.primary_key, key).is_empty() {
            true => Ok(()),
            false => {
                Err(Error::new("there is more than one primary key").at(cursor.span()).hint("write PRIMARY KEY (a, b)"))
            }
        }
    };
    if cursor.words("PRIMARY KEY") {
        let key = cursor.enclosed(Cursor::name)?;
        return set_key(cursor, key);
    }
    if cursor.words("WATERMARK FOR") {
        let column = cursor.name()?;
        cursor.expect_words("AS")?;
        table.watermark = Some((column, cursor.expr()?));
        return Ok(());
    }
    let name = cursor.name()?;
    if cursor.words("AS") {
        table.columns.push(ColumnSyntax { name, kind: ColumnKind::Computed(Box::new(cursor.expr()?)) });
        return Ok(());
    }
    let data_type = cursor.data_type()?;
    let (mut not_null, mut metadata, mut default) = (false, None, None);
    loop {
        if cursor.words("NOT NULL") {
            not_null = true;
        } else if cursor.words("PRIMARY KEY") {
            set_key(cursor, vec![name.clone()])?;
        } else if cursor.words("DEFAULT") {
            let tightest = sqlparser::dialect::Dialect::prec_value(
                &super::dialect::TineDialect,
                sqlparser::dialect::Precedence::Eq,
            );
            default = Some(cursor.run(|parser| parser.parse_subexpr(tightest))?.to_string());
        } else if cursor.words("METADATA") {
            metadata =
                Some(if cursor.words("FROM") { cursor.run(Parser::parse_literal_string)? } else { name.clone() });
        } else if !cursor.words("NULL") && !cursor.words("VIRTUAL") {
            break;
        }
    }
    table.columns.push(ColumnSyntax { name, kind: ColumnKind::Read { data_type, not_null, metadata, default } });
    Ok(())
}
