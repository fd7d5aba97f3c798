//! `${name}`, `${name:-default}` and `${env:NAME}` inside string literals.
//!
//! Parameters are filled in first, which leaves a *template*: text in which `$${` stands for `${`
//! and only secrets remain. Templates are what is stored, so a secret never is, and a parameter's
//! value can never turn into one.

use std::collections::BTreeMap;

use crate::{Error, Result};

/// The values of `-p name=value`.
pub type Parameters = BTreeMap<String, String>;

enum Piece<'a> {
    Text(&'a str),
    Secret(&'a str),
    Parameter { name: &'a str, default: Option<&'a str> },
}

fn expand(mut rest: &str, mut fill: impl FnMut(Piece) -> Result<String>) -> Result<String> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
        let reference = after.split_once('}').filter(|_| !before.ends_with('$')).and_then(|(inside, after)| {
            let piece = match (inside.strip_prefix("env:"), inside.split_once(":-")) {
                (Some(name), _) if is_name(name) && !name.starts_with('-') => Piece::Secret(name),
                (_, Some((name, default))) if is_name(name) => Piece::Parameter { name, default: Some(default) },
                _ if is_name(inside) => Piece::Parameter { name: inside, default: None },
                _ => return None,
            };
            Some((piece, after))
        });
        out += before.strip_suffix('$').unwrap_or(before);
        let (piece, after) = reference.unwrap_or((Piece::Text("${"), after));
        out += &fill(piece)?;
        rest = after;
    }
    Ok(out + rest)
}

/// Fills in the parameters, and notes each name that the literal mentions.
pub(super) fn fill_parameters(literal: &str, parameters: &Parameters, used: &mut Vec<String>) -> Result<String> {
    expand(literal, |piece| match piece {
        Piece::Text(text) => Ok(text.replace("${", "$${")),
        Piece::Secret(name) => Ok(format!("${{env:{name}}}")),
        Piece::Parameter { name, default } => {
            used.push(name.into());
            let value = parameters.get(name).map(String::as_str).or(default);
            let missing = || Error::new(format!("parameter \"{name}\" has no value")).hint(format!("pass -p {name}=…"));
            Ok(value.ok_or_else(missing)?.replace("${", "$${"))
        }
    })
}

/// A template's text, with `secret` giving the value of each `${env:NAME}`.
pub fn resolve_secrets(template: &str, mut secret: impl FnMut(&str) -> Result<String>) -> Result<String> {
    expand(template, |piece| match piece {
        Piece::Text(text) => Ok(text.into()),
        Piece::Secret(name) => secret(name),
        Piece::Parameter { name, .. } => Ok(format!("${{{name}}}")),
    })
}

pub(super) fn plain_text(template: &str) -> Result<String> {
    resolve_secrets(template, |name| Err(Error::new(format!("${{env:{name}}} is allowed only in connector options"))))
}
