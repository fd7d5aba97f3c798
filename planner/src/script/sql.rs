//! Tine's SQL statements. Queries, expressions and types within them are left to sqlparser.

use std::sync::Arc;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::create::{Clauses, create};
use super::tokens::{Cursor, is_word};
use super::{Command, Select, Show};
use crate::{Error, Kind, Options, Result};

const STATEMENTS: [&str; 19] = [
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "CALL",
    "CREATE",
    "DELETE",
    "DESCRIBE",
    "DROP",
    "EXPLAIN",
    "FLUSH",
    "INSERT",
    "SELECT",
    "SET",
    "SHOW",
    "SUBSCRIBE",
    "UPDATE",
    "VALUES",
    "WITH",
    "drpc",
];

pub(super) fn parse(tokens: &[TokenWithSpan]) -> Result<Command> {
    let end = tokens[tokens.len() - 1].span;
    if let [first, rest @ ..] = tokens
        && is_word(first, "explain")
    {
        return match rest {
            [] => Err(Error::new("expected a query or a name after EXPLAIN")),
            [_] => Ok(Command::ExplainName(Cursor::new(rest, end)?.name()?)),
            [next, ..] if is_word(next, "explain") => Err(Error::new("EXPLAIN cannot be explained")),
            _ => Ok(Command::Explain(Box::new(parse(rest)?))),
        };
    }
    let (tokens, clauses) =
        if is_word(&tokens[0], "create") { Clauses::split_off(tokens)? } else { (tokens.to_vec(), Clauses::default()) };
    let cursor = &mut Cursor::new(&tokens, end)?;
    let command = command(cursor, &tokens, clauses)?;
    cursor.expect_end().map(|()| command)
}

fn command(cursor: &mut Cursor, tokens: &[TokenWithSpan], clauses: Clauses) -> Result<Command> {
    let starts = |words: &[&str]| words.iter().any(|word| is_word(&tokens[0], word));
    Ok(if cursor.words("CREATE") {
        Command::Create(create(cursor, clauses)?)
    } else if cursor.words("DROP") {
        let (kind, if_exists) = (kind(cursor)?, cursor.words("IF EXISTS"));
        let names = cursor.separated(Cursor::name)?;
        Command::Drop { kind, names, if_exists, cascade: !cursor.words("RESTRICT") && cursor.words("CASCADE") }
    } else if cursor.words("CALL") {
        let function = cursor.name()?;
        let given = cursor.enclosed(Cursor::expr)?;
        let arguments = (!given.is_empty()).then(|| Select::of_exprs(given));
        Command::Call { function, arguments }
    } else if let Some(control) = super::control::parse(cursor)? {
        Command::Control(control)
    } else if cursor.words("FLUSH") {
        Command::Flush
    } else if cursor.words("SUBSCRIBE") {
        cursor.words("TO");
        let view = cursor.name()?;
        let after = cursor.words("AFTER").then(|| cursor.run(Parser::parse_literal_uint)).transpose()?;
        Command::Subscribe { view, after }
    } else if cursor.words("DESCRIBE") || cursor.words("DESC") || cursor.words("SHOW COLUMNS FROM") {
        Command::Describe(cursor.name()?)
    } else if cursor.words("SHOW") {
        Command::Show(show(cursor)?)
    } else if cursor.words("SET") {
        let (name, value) = option(cursor)?;
        Command::Set { name, value }
    } else if starts(&["insert", "update", "delete"]) {
        Command::Write(Arc::new(cursor.run(Parser::parse_statement)?))
    } else if starts(&["select", "with", "values", "from"]) || tokens[0].token == Token::LParen {
        Command::Select(query(cursor)?)
    } else if tokens.get(1).is_some_and(|second| second.token == Token::VerticalBarRightAngleBracket) {
        return Err(Error::new("a pipeline needs a name").hint(format!("write result = {} |> …", tokens[0].token)));
    } else {
        return Err(Error::unknown("statement", &tokens[0].token.to_string(), STATEMENTS));
    })
}

pub(super) fn query(cursor: &mut Cursor) -> Result<Select> {
    Ok(Select(cursor.run(Parser::parse_query)?.into()))
}

pub(super) fn kind(cursor: &mut Cursor) -> Result<Kind> {
    let found = Kind::ALL.into_iter().find(|kind| cursor.words(kind.name()));
    found.ok_or_else(|| {
        Error::unknown("kind of object", &cursor.peek(0).token.to_string(), Kind::ALL.map(Kind::name)).at(cursor.span())
    })
}

fn show(cursor: &mut Cursor) -> Result<Show> {
    if cursor.words("CREATE") {
        if cursor.peek(1).token != Token::EOF {
            kind(cursor)?;
        }
        return Ok(Show::Create(cursor.name()?));
    }
    let lists: [(&str, &[Kind]); 10] = [
        ("ALL", &Kind::ALL),
        ("TABLES", &[Kind::Source, Kind::Table, Kind::MaterializedView, Kind::View]),
        ("SOURCES", &[Kind::Source]),
        ("VIEWS", &[Kind::MaterializedView, Kind::View]),
        ("MATERIALIZED VIEWS", &[Kind::MaterializedView]),
        ("SINKS", &[Kind::Sink]),
        ("FUNCTIONS", &[Kind::Drpc, Kind::Function]),
        ("DRPC", &[Kind::Drpc]),
        ("INDEXES", &[Kind::Index]),
        ("SETTINGS", &[]),
    ];
    match lists.into_iter().find(|(words, _)| cursor.words(words)) {
        Some((_, [])) => Ok(Show::Settings),
        Some((_, kinds)) => Ok(Show::List(kinds.to_vec())),
        None if cursor.is_done() => Ok(Show::List(Kind::ALL.to_vec())),
        None => Err(Error::unknown("list", &cursor.peek(0).token.to_string(), lists.map(|(words, _)| words))),
    }
}

/// `key = value, …`, whose values stay templates.
pub(super) fn options(tokens: &[TokenWithSpan], end: Span) -> Result<Options> {
    let mut cursor = Cursor::verbatim(tokens.to_vec(), end);
    let mut options = Options::new();
    while !cursor.is_done() {
        let span = cursor.span();
        let (key, value) = option(&mut cursor)?;
        if options.insert(key.clone(), value).is_some() {
            return Err(Error::new(format!("option \"{key}\" is given twice")).at(span));
        }
        if !cursor.is_done() {
            cursor.expect(&Token::Comma)?;
        }
    }
    Ok(options)
}

fn option(cursor: &mut Cursor) -> Result<(String, String)> {
    let mut key = String::new();
    while !cursor.token(&Token::Eq) && (key.is_empty() || !cursor.words("TO")) {
        match &cursor.peek(0).token {
            Token::SingleQuotedString(text) => key += text,
            Token::Word(word) if !key.ends_with(char::is_alphanumeric) => key += &word.value,
            joint @ (Token::Period | Token::Minus) => key += &joint.to_string(),
            _ => return Err(cursor.expected(if key.is_empty() { "an option's name" } else { "=" })),
        }
        cursor.next();
    }
    let sign = if cursor.token(&Token::Minus) { "-" } else { "" };
    let value = match &cursor.peek(0).token {
        Token::SingleQuotedString(text) | Token::Number(text, _) => text.clone(),
        Token::EscapedStringLiteral(text) => text.replace("${", "$${"),
        Token::DollarQuotedString(text) => text.value.replace("${", "$${"),
        Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
        Token::Word(word) => word.value.to_lowercase(),
        _ => return Err(cursor.expected("a value")),
    };
    cursor.next();
    Ok((key.to_lowercase(), format!("{sign}{value}")))
}
