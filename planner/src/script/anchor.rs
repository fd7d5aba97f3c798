//! Paths, for a statement that another process carries out than the one that its author started.

use std::path::{Component, Path, PathBuf};

use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::tokens::is_word;
use super::{Command, CreateBody, Parameters, Statement, sql};
use crate::{Error, Result};

/// Not so for a URL, or for what starts with a secret, which belongs to the process that reads it.
fn is_relative(template: &str) -> bool {
    !(template.is_empty() || template.starts_with('/') || template.starts_with("${env:") || template.contains("://"))
}

fn names_a_file(key: &str) -> bool {
    ["ca_file", "directory", "sslrootcert", "sslcert", "sslkey"].contains(&key)
        || key == "path"
        || (key.starts_with("properties.ssl.") && key.ends_with(".location"))
}

/// Whether the directory exists where these files are unpacked.
fn has_travelled(directory: &str, files: &[String]) -> bool {
    let directory: PathBuf = Path::new(directory).components().filter(|part| *part != Component::CurDir).collect();
    directory.as_os_str().is_empty() || files.iter().any(|file| Path::new(file).starts_with(&directory))
}

impl Statement {
    /// The command of a shell function or a shell source, and the directory in which it runs.
    pub fn shell_command(&self) -> Option<(&str, &str)> {
        let Command::Create(create) = &self.command else { return None };
        let (command, directory) = match &*create.body {
            CreateBody::Shell { command, directory, .. } => (command, directory.as_ref()),
            CreateBody::Table(table) if table.options.get("connector")?.eq_ignore_ascii_case("shell") => {
                (table.options.get("command")?, table.options.get("directory"))
            }
            _ => return None,
        };
        Some((command, directory.map_or(".", String::as_str)))
    }

    /// Makes the option `path` start from the author's `folder`, if that is not the working directory here.
    /// Refuses standard input, which would not be the author's.
    /// A command whose directory has `travelled` here stays in it.
    pub fn anchored(self, folder: Option<&Path>, travelled: Option<&[String]>) -> Result<Self> {
        let Command::Create(create) = &self.command else { return Ok(self) };
        let stays = |((_, directory), files)| has_travelled(directory, files);
        if self.shell_command().zip(travelled).is_some_and(stays) {
            return Ok(self);
        }
        let mut tokens = self.tokens.to_vec();
        let opens_options =
            |&at: &usize| is_word(&self.tokens[at - 1], "with") && self.tokens[at].token == Token::LParen;
        for start in (1..tokens.len()).filter(opens_options).rev() {
            let (mut is_shell, mut has_directory) = (false, false);
            let list = tokens[start + 1..].split_mut(|token| token.token == Token::RParen).next().unwrap_or_default();
            for option in list.split_mut(|token| token.token == Token::Comma) {
                let parsed = sql::options(option, Span::empty())?.pop_first();
                let Some(((key, value), token)) = parsed.zip(option.last_mut()) else { continue };
                is_shell |= key == "connector" && value.eq_ignore_ascii_case("shell");
                has_directory |= key == "directory";
                if let Some(path) = anchored(&key, &value, folder).map_err(|error| self.locate(error.at(token.span)))? {
                    token.token = Token::SingleQuotedString(path);
                }
            }
            // A shell source's command starts from the author's folder too.
            if is_shell
                && !has_directory
                && let Some(path) = anchored("directory", ".", folder)?
            {
                let option =
                    [Token::make_word("directory", None), Token::Eq, Token::SingleQuotedString(path), Token::Comma];
                let span = tokens[start].span;
                tokens.splice(start + 1..start + 1, option.map(|token| TokenWithSpan { token, span }));
            }
        }
        if matches!(*create.body, CreateBody::Shell { directory: None, .. })
            && let Some(path) = anchored("directory", ".", folder)?
        {
            let (word, span) = (|text| Token::make_word(text, None), tokens[tokens.len() - 1].span);
            let path = Token::SingleQuotedString(path);
            let clause = [word("WITH"), Token::LParen, word("directory"), Token::Eq, path, Token::RParen];
            tokens.extend(clause.map(|token| TokenWithSpan { token, span }));
        }
        Self::new(tokens, Some(&Parameters::new()), self.source)
    }
}

/// The option's new value, if it needs one.
fn anchored(key: &str, value: &str, folder: Option<&Path>) -> Result<Option<String>> {
    match (key, value.to_lowercase().as_str(), folder) {
        ("connector", "stdin", _) | ("path", "-" | "/dev/stdin", _) => {
            Err(Error::new("a server cannot read this command's standard input").hint("send the rows to /ingest"))
        }
        ("properties.ssl.ca.location", "probe", _) => Ok(None),
        (_, _, Some(folder)) if names_a_file(key) && is_relative(value) => {
            match folder.to_str() {
                // Any other name would be taken for a pattern.
                Some(start) if start.starts_with('/') && !start.contains(['*', '?', '[']) => {
                    Ok(Some(format!("{}/{value}", start.replace("${", "$${"))))
                }
                _ => Err(Error::new(format!("a relative path cannot start from {}", folder.display()))
                    .hint("give it in full")),
            }
        }
        _ => Ok(None),
    }
}
