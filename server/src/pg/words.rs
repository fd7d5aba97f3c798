//! Reads the statements that belong to the protocol, and not to the engine, a token at a time.

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::problem::{Problem, Result};

pub(super) struct Words<'a> {
    text: &'a str,
    tokens: Vec<TokenWithSpan>,
    next: usize,
}

/// The first word of a statement, in lower case, after any comments and parentheses.
pub(super) fn first_word(mut text: &str) -> String {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '(');
        let end = match text.get(..2) {
            Some("--") => "\n",
            Some("/*") => "*/",
            _ => break,
        };
        text = text.split_once(end).map_or("", |(_, rest)| rest);
    }
    text.chars().take_while(|c| c.is_alphanumeric() || *c == '_').take(20).collect::<String>().to_lowercase()
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl<'a> Words<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let mut tokens =
            Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location().map_err(Problem::syntax)?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_) | Token::SemiColon));
        Ok(Self { text, tokens, next: 0 })
    }

    pub fn peek(&self) -> &Token {
        self.tokens.get(self.next).map_or(&Token::EOF, |token| &token.token)
    }

    pub fn is_done(&self) -> bool {
        self.next == self.tokens.len()
    }

    /// Takes these keywords and signs, which spaces separate, if they all come next.
    pub fn take(&mut self, phrase: &str) -> bool {
        let is_next = |(ahead, word): (usize, &str)| {
            self.tokens.get(self.next + ahead).is_some_and(|next| next.token.to_string().eq_ignore_ascii_case(word))
        };
        let is_there = phrase.split(' ').enumerate().all(is_next);
        self.next += if is_there { phrase.split(' ').count() } else { 0 };
        is_there
    }

    pub fn take_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.take(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.take(phrase) { Ok(()) } else { Err(self.expected(&phrase.to_uppercase())) }
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.is_done() { Ok(()) } else { Err(self.expected("the end of the statement")) }
    }

    pub fn expected(&self, what: &str) -> Problem {
        Problem::syntax(format!("expected {what}, found {}", self.peek()))
    }

    pub fn name(&mut self) -> Result<String> {
        let Token::Word(word) = self.peek() else { return Err(self.expected("a name")) };
        let name = if word.quote_style.is_some() { word.value.clone() } else { word.value.to_lowercase() };
        self.next += 1;
        Ok(name)
    }

    /// A string, a number or a name.
    pub fn value(&mut self) -> Result<String> {
        let sign = if self.take("-") { "-" } else { "" };
        let value = match self.peek() {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) | Token::Number(text, _) => text,
            Token::Word(word) => &word.value,
            _ => return Err(self.expected("a value")),
        };
        let value = format!("{sign}{value}");
        self.next += 1;
        Ok(value)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Having taken a `(`, takes all up to its `)`, and gives the text between them.
    pub fn enclosed(&mut self) -> Result<&'a str> {
        let (start, mut depth) = (self.offset(self.tokens[self.next - 1].span.end), 1);
        while depth > 0 {
            match self.peek() {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::EOF => return Err(self.expected(")")),
                _ => {}
            }
            self.next += 1;
        }
        Ok(&self.text[start..self.offset(self.tokens[self.next - 1].span.start)])
    }

    fn offset(&self, place: Location) -> usize {
        let line: usize = self.text.split_inclusive('\n').take(place.line as usize - 1).map(str::len).sum();
        line + self.text[line..].chars().take(place.column as usize - 1).map(char::len_utf8).sum::<usize>()
    }
}
