//! Splits a script into statements, and parses each as SQL or as a pipeline.

mod anchor;
mod control;
mod create;
mod dialect;
mod pipeline;
mod sql;
mod syntax;
mod template;
mod tokens;

use std::sync::Arc;

use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

pub use control::{Control, Isolation, Modes};
pub(crate) use syntax::{ColumnKind, ColumnSyntax, CreateBody, Pipeline, Step, TableSyntax, stored_expr};
pub use syntax::{Command, Create, Select, Show};
pub use template::{Parameters, resolve_secrets};
pub use tokens::quoted;
pub(crate) use tokens::{Cursor, name_of};

use crate::error::SourceText;
use crate::{Error, Result};

/// The longest script that is read. An INSERT of 100,000 wide rows is a fraction of it.
const SCRIPT_BYTES_MAX: usize = 64 << 20;

/// One parsed statement.
#[derive(Clone)]
pub struct Statement {
    pub command: Command,
    /// The statement without comments, layout or case, and with its parameters filled in.
    /// It parses to the same command, and is how two runs tell that a statement is unchanged.
    pub text: String,
    /// The `${parameters}` that it mentions.
    pub parameters: Vec<String>,
    tokens: Arc<[TokenWithSpan]>,
    source: Arc<SourceText>,
}

/// The most that PostgreSQL's protocol can bind.
const ARGUMENTS_MAX: usize = u16::MAX as usize;

/// Parses a whole script. `name` is what errors call it.
pub fn parse(name: &str, text: &str, parameters: &Parameters) -> Result<Vec<Statement>> {
    parse_with(name, text, Some(parameters))
}

/// Parses what a client's program sent. Its literals may be anyone's data, so `${…}` has a meaning only in definitions.
pub fn parse_plain(name: &str, text: &str) -> Result<Vec<Statement>> {
    parse_with(name, text, None)
}

fn parse_with(name: &str, text: &str, parameters: Option<&Parameters>) -> Result<Vec<Statement>> {
    let (tokens, source) = tokenize(name, text)?;
    let parse_one = |tokens: &[TokenWithSpan]| {
        Statement::new(tokens.to_vec(), parameters, source.clone())
            .map_err(|error| locate(error.in_syntax(), tokens, &source))
    };
    statements(&tokens).map(parse_one).collect()
}

/// The text of each statement, without its semicolon.
pub fn split_statements(text: &str) -> Result<Vec<&str>> {
    let (tokens, _) = tokenize("query", text)?;
    let (mut characters, mut at, mut offset) = (text.chars(), Location::new(1, 1), 0);
    let mut offset_of = |place: Location| {
        while let Some(c) = (at < place).then(|| characters.next()).flatten() {
            at = if c == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
            offset += c.len_utf8();
        }
        offset
    };
    Ok(statements(&tokens)
        .map(|own| &text[offset_of(own[0].span.start)..offset_of(own[own.len() - 1].span.end)])
        .collect())
}

fn tokenize(name: &str, text: &str) -> Result<(Vec<TokenWithSpan>, Arc<SourceText>)> {
    if text.len() > SCRIPT_BYTES_MAX {
        return Err(Error::new(format!("{name} is longer than the limit of {} MiB", SCRIPT_BYTES_MAX >> 20)));
    }
    let source = Arc::new(SourceText { name: name.into(), text: text.into() });
    let mut tokens = Tokenizer::new(&dialect::TineDialect, text).tokenize_with_location().map_err(|error| {
        Error::new(error.message).in_syntax().at(Span::new(error.location, error.location)).within(&source)
    })?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok((tokens, source))
}

fn statements(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &[TokenWithSpan]> {
    tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty())
}

impl Statement {
    fn new(mut tokens: Vec<TokenWithSpan>, values: Option<&Parameters>, source: Arc<SourceText>) -> Result<Self> {
        let (none, defines) =
            (Parameters::new(), tokens::is_word(&tokens[0], "create") || pipeline::is_pipeline(&tokens));
        let values = values.or(defines.then_some(&none));
        let mut parameters = Vec::new();
        for TokenWithSpan { token, span } in &mut tokens {
            if let Token::SingleQuotedString(literal) = token {
                *literal = match values {
                    Some(values) => {
                        template::fill_parameters(literal, values, &mut parameters).map_err(|error| error.at(*span))?
                    }
                    None => literal.replace("${", "$${"),
                };
            }
        }
        tokens::check_depth(&tokens)?;
        let command = match pipeline::is_pipeline(&tokens) {
            true => Command::Create(pipeline::parse(&tokens)?),
            false => sql::parse(&tokens)?,
        };
        Ok(Self { command, text: tokens::render(&tokens), parameters, tokens: tokens.into(), source })
    }

    /// Parses the stored [`text`](Self::text) of the definition `name`.
    pub fn stored(name: &str, text: &str) -> Result<Self> {
        let mut statements = parse(&format!("the stored definition of {name}"), text, &Parameters::new())?;
        statements.pop().ok_or_else(|| Error::new(format!("the stored definition of {name} is empty")))
    }

    /// The greatest n of its `$n`.
    pub fn argument_count(&self) -> usize {
        let position = |token: &TokenWithSpan| match &token.token {
            Token::Placeholder(name) => crate::logical::arguments::position(name).filter(|at| *at < ARGUMENTS_MAX),
            _ => None,
        };
        self.tokens.iter().filter_map(position).max().map_or(0, |last| last + 1)
    }

    /// The name of the view that holds a SELECT's answer. No script can name it.
    pub fn answer_name(&self) -> String {
        format!("select#{:016x}", xxhash_rust::xxh3::xxh3_64(self.text.as_bytes()))
    }

    /// The same statement with the command that an EXPLAIN wraps.
    pub fn with_command(&self, command: Command) -> Self {
        Self { command, ..self.clone() }
    }

    /// Gives an error its place in this statement.
    pub fn locate(&self, error: Error) -> Error {
        locate(error, &self.tokens, &self.source)
    }
}

fn locate(error: Error, tokens: &[TokenWithSpan], source: &Arc<SourceText>) -> Error {
    let is_subject = |token: &&TokenWithSpan| {
        error.subject().is_some_and(|subject| match &token.token {
            Token::Word(word) => word.value.eq_ignore_ascii_case(subject),
            Token::SingleQuotedString(text) => text == subject,
            other => other.to_string() == subject,
        })
    };
    let span = tokens.iter().find(is_subject).or(tokens.first()).map_or(Span::empty(), |token| token.span);
    error.at(span).within(source)
}
