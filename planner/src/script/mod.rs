//! Splits a script into statements, and parses each as SQL or as a pipeline.

mod dialect;
mod pipeline;
mod sql;
mod syntax;
mod template;
mod tokens;

use std::sync::Arc;

use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};

pub(crate) use syntax::{ColumnKind, ColumnSyntax, CreateBody, Pipeline, Step, TableSyntax, stored_expr};
pub use syntax::{Command, Create, Select, Show};
pub use template::{Parameters, resolve_secrets};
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

/// Parses a whole script. `name` is what errors call it.
pub fn parse(name: &str, text: &str, parameters: &Parameters) -> Result<Vec<Statement>> {
    if text.len() > SCRIPT_BYTES_MAX {
        return Err(Error::new(format!("{name} is longer than the limit of {} MiB", SCRIPT_BYTES_MAX >> 20)));
    }
    let source = Arc::new(SourceText { name: name.into(), text: text.into() });
    let mut tokens = Tokenizer::new(&dialect::TineDialect, text)
        .tokenize_with_location()
        .map_err(|error| Error::new(error.message).at(Span::new(error.location, error.location)).within(&source))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let statements = tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty());
    let parse_one = |tokens: &[TokenWithSpan]| {
        Statement::new(tokens.to_vec(), parameters, source.clone()).map_err(|error| locate(error, tokens, &source))
    };
    statements.map(parse_one).collect()
}

impl Statement {
    fn new(mut tokens: Vec<TokenWithSpan>, values: &Parameters, source: Arc<SourceText>) -> Result<Self> {
        let mut parameters = Vec::new();
        for TokenWithSpan { token, span } in &mut tokens {
            if let Token::SingleQuotedString(literal) = token {
                *literal =
                    template::fill_parameters(literal, values, &mut parameters).map_err(|error| error.at(*span))?;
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
