//! Reading and writing tokens, on top of sqlparser's parser.

use sqlparser::ast::{self, Ident};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use super::dialect::TineDialect;
use super::template;
use crate::{Error, Result};

/// How deeply parentheses, brackets and CASE may nest.
const NESTING_MAX: usize = 100;
/// How many operators one expression or query may chain. Each is a level of recursion later on.
const CHAIN_MAX: usize = 2000;

/// Unquoted names are lower case, as in PostgreSQL.
pub(crate) fn name_of(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_lowercase() }
}

/// A name as SQL spells it exactly.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn is_word(token: &TokenWithSpan, text: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut chains = vec![0usize];
    let mut total = 0;
    for token in tokens {
        let opens = matches!(token.token, Token::LParen | Token::LBracket | Token::LBrace) || is_word(token, "case");
        let closes = matches!(token.token, Token::RParen | Token::RBracket | Token::RBrace) || is_word(token, "end");
        let links = match &token.token {
            Token::Word(word) => {
                use Keyword::{AND, AT, EXCEPT, INTERSECT, IS, JOIN, NOT, OR, UNION};
                matches!(word.keyword, AND | OR | NOT | IS | AT | UNION | INTERSECT | EXCEPT | JOIN)
            }
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::Period | Token::Eq => false,
            _ => !closes && token.token != Token::LParen,
        };
        if let Some(chain) = chains.last_mut() {
            *chain += usize::from(links);
            total += usize::from(links);
            if token.token == Token::Comma {
                total -= std::mem::take(chain);
            }
        }
        if opens {
            chains.push(0);
        } else if closes && chains.len() > 1 {
            total -= chains.pop().unwrap_or(0);
        }
        if chains.len() > NESTING_MAX {
            return Err(Error::new(format!("this is nested more than {NESTING_MAX} levels deep")).at(token.span));
        }
        if total > CHAIN_MAX {
            let error = Error::new(format!("this chains more than {CHAIN_MAX} operators")).at(token.span);
            return Err(error.hint("use IN (…) for a long list of values, or join with a table of them"));
        }
    }
    Ok(())
}

/// Writes tokens in one canonical layout.
pub(super) fn render(tokens: &[TokenWithSpan]) -> String {
    let mut text = String::new();
    let mut previous = &Token::LParen;
    for TokenWithSpan { token, .. } in tokens {
        let tight = matches!(
            (previous, token),
            (Token::LParen | Token::LBracket, _)
                | (_, Token::RParen | Token::RBracket | Token::Comma)
                | (Token::Word(_), Token::Period | Token::LParen)
                | (Token::Period, Token::Word(_))
        );
        text += if tight { "" } else { " " };
        match token {
            Token::SingleQuotedString(literal) => text += &format!("'{}'", literal.replace('\'', "''")),
            Token::EscapedStringLiteral(literal) => {
                text += &ast::Value::EscapedStringLiteral(literal.clone()).to_string()
            }
            Token::UnicodeStringLiteral(literal) => {
                text += &ast::Value::UnicodeStringLiteral(literal.clone()).to_string()
            }
            Token::Word(word) if word.quote_style.is_some() => text += &quoted(&word.value),
            Token::Word(word) => text += &word.value.to_lowercase(),
            other => text += &other.to_string(),
        }
        previous = token;
    }
    text
}

/// Tells `ROW<x INT>` from a comparison with a column named `row`.
fn names_a_type(token: &TokenWithSpan) -> bool {
    let parsed = Parser::new(&TineDialect).with_tokens_with_locations(vec![token.clone()]).parse_data_type();
    parsed.is_ok_and(|of| !matches!(of, ast::DataType::Custom(..)))
}

/// DuckDB's `ASOF [LEFT] JOIN` has no MATCH_CONDITION. It gets one for sqlparser, which says if the join is inner.
fn complete_as_of_joins(tokens: &mut Vec<TokenWithSpan>) {
    for start in (0..tokens.len()).rev() {
        let follows = |word| tokens.get(start + 1).is_some_and(|next| is_word(next, word));
        if !is_word(&tokens[start], "asof") || !(follows("join") || follows("left")) {
            continue;
        }
        let (is_inner, span, mut depth) = (follows("join"), tokens[start].span, 0);
        tokens.drain(start + 1..start + 1 + usize::from(!is_inner));
        let end = tokens[start..].iter().position(|token| {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth == 0 && ["on", "using", "match_condition"].iter().any(|word| is_word(token, word))
        });
        if let Some(end) = end.map(|end| start + end).filter(|&end| !is_word(&tokens[end], "match_condition")) {
            let stand_in = Token::make_keyword(if is_inner { "TRUE" } else { "FALSE" });
            let clause = [Token::make_keyword("MATCH_CONDITION"), Token::LParen, stand_in, Token::RParen];
            tokens.splice(end..end, clause.map(|token| TokenWithSpan::new(token, span)));
        }
    }
}

/// A position in some tokens.
pub(crate) struct Cursor {
    parser: Parser<'static>,
    end: Span,
}

impl Cursor {
    /// `end` is where to point when something is missing.
    pub fn new(tokens: &[TokenWithSpan], end: Span) -> Result<Self> {
        let mut plain = Vec::with_capacity(tokens.len());
        for (position, token) in tokens.iter().enumerate() {
            // Flink writes `TUMBLE(TABLE t PARTITION BY k, …)`, for which sqlparser has no grammar.
            let at = |back: usize, word: &str| position.checked_sub(back).is_some_and(|at| is_word(&tokens[at], word));
            let opens_call =
                |back: usize| position.checked_sub(back).is_some_and(|at| tokens[at].token == Token::LParen);
            let token = match &token.token {
                _ if (at(0, "table") && opens_call(1)) || (at(0, "by") && at(3, "table") && opens_call(4)) => continue,
                _ if at(0, "partition") && at(2, "table") && opens_call(3) => {
                    TokenWithSpan::new(Token::Comma, token.span)
                }
                _ if at(0, "row")
                    && tokens.get(position + 1).is_some_and(|next| next.token == Token::Lt)
                    && tokens.get(position + 3).is_some_and(names_a_type) =>
                {
                    TokenWithSpan::new(Token::make_keyword("STRUCT"), token.span)
                }
                Token::SingleQuotedString(literal) if literal.contains("${") => {
                    let text = template::plain_text(literal).map_err(|error| error.at(token.span))?;
                    TokenWithSpan::new(Token::SingleQuotedString(text), token.span)
                }
                _ => token.clone(),
            };
            plain.push(token);
        }
        complete_as_of_joins(&mut plain);
        Ok(Self::verbatim(plain, end))
    }

    /// Leaves string literals as templates.
    pub(super) fn verbatim(tokens: Vec<TokenWithSpan>, end: Span) -> Self {
        let parser = Parser::new(&TineDialect).with_recursion_limit(4 * NESTING_MAX).with_tokens_with_locations(tokens);
        Self { parser, end }
    }

    pub fn span(&self) -> Span {
        if self.is_done() { self.end } else { self.parser.peek_token_ref().span }
    }

    pub fn is_done(&self) -> bool {
        self.parser.peek_token_ref().token == Token::EOF
    }

    pub fn peek(&self, ahead: usize) -> &TokenWithSpan {
        self.parser.peek_nth_token_ref(ahead)
    }

    pub(super) fn next(&mut self) -> Token {
        self.parser.next_token().token
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = if self.is_done() { "nothing more".into() } else { self.peek(0).token.to_string() };
        Error::new(format!("expected {what}, found {found}")).at(self.span())
    }

    /// Consumes the words if they are all there. They are separated by spaces.
    pub fn words(&mut self, words: &str) -> bool {
        let present = words.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word));
        if present {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        present
    }

    pub fn expect_words(&mut self, words: &str) -> Result<()> {
        if self.words(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub fn token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect(&mut self, token: &Token) -> Result<()> {
        if self.token(token) { Ok(()) } else { Err(self.expected(&token.to_string())) }
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.is_done() { Ok(()) } else { Err(self.expected("the end").hint("is a comma or a semicolon missing?")) }
    }

    pub fn name(&mut self) -> Result<String> {
        match self.peek(0).token {
            Token::Word(_) => Ok(name_of(&self.run(Parser::parse_identifier)?)),
            _ => Err(self.expected("a name")),
        }
    }

    pub fn expr(&mut self) -> Result<ast::Expr> {
        self.run(Parser::parse_expr)
    }

    /// A type, with Flink's `ROW(…)` and DuckDB's `STRUCT(…)`.
    pub fn data_type(&mut self) -> Result<ast::DataType> {
        if self.peek(1).token != Token::LParen || !(self.words("ROW") || self.words("STRUCT")) {
            return self.run(Parser::parse_data_type);
        }
        let field = |cursor: &mut Self| {
            let field_name = Some(cursor.run(Parser::parse_identifier)?);
            Ok(ast::StructField { field_name, field_type: cursor.data_type()?, options: None })
        };
        Ok(ast::DataType::Struct(self.enclosed(field)?, ast::StructBracketKind::AngleBrackets))
    }

    /// One or more items with commas between.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items in parentheses.
    pub fn enclosed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect(&Token::LParen)?;
        let items = if self.peek(0).token == Token::RParen { Vec::new() } else { self.separated(item)? };
        self.expect(&Token::RParen).map(|()| items)
    }

    /// Runs one of sqlparser's parsers. It reports places only as text at the end of its messages.
    pub fn run<T>(&mut self, parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
        parse(&mut self.parser).map_err(|error| {
            let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
                return Error::new("this is nested too deeply").at(self.span());
            };
            let (message, place) = text.rsplit_once(" at Line: ").unwrap_or((&text, ""));
            let start = place
                .split_once(", Column: ")
                .and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
            let nearby = [self.parser.get_current_token().span, self.span()];
            let span = start
                .map(|start| nearby.into_iter().find(|span| span.start == start).unwrap_or(Span::new(start, start)));
            let message = message
                .replace("Expected: ", "expected ")
                .replace("found: EOF", "found nothing more")
                .replace("found: ", "found ");
            Error::new(message).at(span.unwrap_or(self.span()))
        })
    }
}
