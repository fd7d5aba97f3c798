//! The pipe language: `name = input |> step(…) |> …` and `drpc name |> step(…) |> …`.

use std::sync::Arc;

use nom::combinator::{cut, eof, opt};
use nom::error::{ErrorKind, ParseError};
use nom::sequence::{preceded, terminated};
use nom::{IResult, Parser, branch::alt, multi::many0};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::tokens::{is_word, name_of};
use super::{Create, CreateBody, Pipeline, Step, create, sql};
use crate::{Error, Result};

/// nom's input: the tokens still to read.
#[derive(Clone, Copy)]
struct Tokens<'a>(&'a [TokenWithSpan]);

impl<'a> nom::Input for Tokens<'a> {
    type Item = &'a TokenWithSpan;
    type Iter = std::slice::Iter<'a, TokenWithSpan>;
    type IterIndices = std::iter::Enumerate<Self::Iter>;

    fn input_len(&self) -> usize {
        self.0.len()
    }

    fn take(&self, index: usize) -> Self {
        Self(&self.0[..index])
    }

    fn take_from(&self, index: usize) -> Self {
        Self(&self.0[index..])
    }

    fn take_split(&self, index: usize) -> (Self, Self) {
        (self.take_from(index), self.take(index))
    }

    fn position<P: Fn(Self::Item) -> bool>(&self, predicate: P) -> Option<usize> {
        self.0.iter().position(predicate)
    }

    fn iter_elements(&self) -> Self::Iter {
        self.0.iter()
    }

    fn iter_indices(&self) -> Self::IterIndices {
        self.0.iter().enumerate()
    }

    fn slice_index(&self, count: usize) -> Result<usize, nom::Needed> {
        if count <= self.0.len() { Ok(count) } else { Err(nom::Needed::Unknown) }
    }
}

struct Expected<'a> {
    what: &'static str,
    at: Tokens<'a>,
}

impl<'a> ParseError<Tokens<'a>> for Expected<'a> {
    fn from_error_kind(at: Tokens<'a>, _: ErrorKind) -> Self {
        Self { what: "|> or ;", at }
    }

    fn append(_: Tokens<'a>, _: ErrorKind, other: Self) -> Self {
        other
    }
}

type Parsed<'a, T> = IResult<Tokens<'a>, T, Expected<'a>>;

fn one<'a, T>(what: &'static str, read: impl Fn(&TokenWithSpan) -> Option<T>) -> impl Fn(Tokens<'a>) -> Parsed<'a, T> {
    move |at| match at.0.split_first().and_then(|(first, rest)| Some((Tokens(rest), read(first)?))) {
        Some(parsed) => Ok(parsed),
        None => Err(nom::Err::Error(Expected { what, at })),
    }
}

fn symbol<'a>(what: &'static str, symbol: Token) -> impl Fn(Tokens<'a>) -> Parsed<'a, ()> {
    one(what, move |token| (token.token == symbol).then_some(()))
}

fn keyword<'a>(word: &'static str) -> impl Fn(Tokens<'a>) -> Parsed<'a, ()> {
    one(word, move |token| is_word(token, word).then_some(()))
}

fn name<'a>(what: &'static str) -> impl Fn(Tokens<'a>) -> Parsed<'a, (String, Span)> {
    one(what, |token| match &token.token {
        Token::Word(word) => Some((name_of(&word.to_ident(token.span)), token.span)),
        _ => None,
    })
}

/// What stands between a parenthesis and the one that closes it.
fn arguments(input: Tokens<'_>) -> Parsed<'_, &[TokenWithSpan]> {
    let (Tokens(inside), ()) = symbol("(", Token::LParen)(input)?;
    let mut depth = 1;
    let end = inside.iter().position(|token| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0 || token.token == Token::VerticalBarRightAngleBracket
    });
    let end = end.unwrap_or(inside.len());
    let (rest, ()) = symbol(")", Token::RParen)(Tokens(&inside[end..]))?;
    Ok((rest, &inside[..end]))
}

fn step(input: Tokens) -> Parsed<Step> {
    preceded(symbol("|>", Token::VerticalBarRightAngleBracket), cut((name("a step"), arguments)))
        .map(|((name, span), arguments)| Step { name, span, arguments: arguments.to_vec() })
        .parse(input)
}

pub(super) fn is_pipeline(tokens: &[TokenWithSpan]) -> bool {
    is_word(&tokens[0], "drpc") || tokens.get(1).is_some_and(|second| second.token == Token::Eq)
}

pub(super) fn parse(tokens: &[TokenWithSpan]) -> Result<Create> {
    let stream = (terminated(name("a name"), symbol("=", Token::Eq)), cut(name("the name of an input")).map(Some));
    let drpc = preceded(keyword("drpc"), cut(name("the function's name"))).map(|name| (name, None));
    let options = opt(preceded(keyword("with"), cut(arguments)));
    let parsed = terminated((alt((stream, drpc)), many0(step), options), eof).parse(Tokens(tokens));
    let (((name, span), input), steps, options) = match parsed {
        Ok((_, parsed)) => parsed,
        Err(nom::Err::Incomplete(_)) => return Err(Error::new("the pipeline is incomplete")),
        Err(nom::Err::Error(Expected { what, at }) | nom::Err::Failure(Expected { what, at })) => {
            let found = at.0.first().map_or("nothing more".into(), |token| token.token.to_string());
            let span = at.0.first().unwrap_or(&tokens[tokens.len() - 1]).span;
            return Err(Error::new(format!("expected {what}, found {found}")).at(span));
        }
    };
    let backfill =
        create::only_backfill(options.map(|inside| sql::options(inside, span)).transpose()?.unwrap_or_default())?;
    let body = Arc::new(CreateBody::Pipeline(Pipeline { input, steps }));
    Ok(Create { name, or_replace: false, if_not_exists: false, backfill, body })
}
