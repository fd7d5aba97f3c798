//! Relative paths, for a statement that is carried out in another working directory than its author's.

use std::path::Path;

use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::tokens::is_word;
use super::{Command, Parameters, Statement, sql};
use crate::{Error, Result};

/// Not so for standard input, a URL, or what starts with a secret, which belongs to the process that reads it.
fn is_relative(template: &str) -> bool {
    !(["", "-"].contains(&template)
        || template.starts_with('/')
        || template.starts_with("${env:")
        || template.contains("://"))
}

impl Statement {
    /// The statement with the option `path` made absolute, starting from `folder`.
    pub fn anchored(self, folder: &Path) -> Result<Self> {
        let opens_options = |pair: &[TokenWithSpan]| is_word(&pair[0], "with") && pair[1].token == Token::LParen;
        let (Command::Create(_), Some(with)) = (&self.command, self.tokens.windows(2).position(opens_options)) else {
            return Ok(self);
        };
        let mut tokens = self.tokens.to_vec();
        let options = tokens[with + 2..].split_mut(|token| token.token == Token::RParen).next().unwrap_or_default();
        for option in options.split_mut(|token| token.token == Token::Comma) {
            let path = sql::options(option, Span::empty())?.remove("path").filter(|path| is_relative(path));
            let Some((path, value)) = path.zip(option.last_mut()) else { continue };
            // Such a folder's name would be taken for a pattern.
            let start = folder.to_str().filter(|start| start.starts_with('/') && !start.contains(['*', '?', '[']));
            let refusal = Error::new(format!("a relative path cannot start from {}", folder.display()));
            let start = start.ok_or_else(|| self.locate(refusal.at(value.span).hint("give the path in full")))?;
            value.token = Token::SingleQuotedString(format!("{}/{path}", start.replace("${", "$${")));
        }
        Self::new(tokens, Some(&Parameters::new()), self.source)
    }
}
