//! Names and values as the pipeline language spells them, and the Rust call that each piece of text came from.

use std::panic::Location;

use tine_planner::Error;
pub(super) use tine_planner::quoted;

pub(super) fn quoted_list(names: &[impl AsRef<str>]) -> String {
    names.iter().map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// No part of it is taken for a parameter or a secret.
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''").replace("${", "$${"))
}

/// ` AS x`, ` AS (x, y)`, or nothing.
pub(super) fn naming(outputs: &[String]) -> String {
    match outputs {
        [] => String::new(),
        [only] => format!(" AS {}", quoted(only)),
        several => format!(" AS ({})", quoted_list(several)),
    }
}

pub(super) fn owned<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    names.into_iter().map(String::from).collect()
}

/// A call of one of the builder's methods.
#[derive(Clone, Copy)]
pub(super) struct Site {
    method: &'static str,
    place: &'static Location<'static>,
}

impl Site {
    #[track_caller]
    pub fn of(method: &'static str) -> Self {
        Self { method, place: Location::caller() }
    }

    pub fn blame(self, message: &str, hint: Option<&str>) -> Error {
        let error = Error::new(format!("{}: {}: {message}", self.place, self.method));
        hint.into_iter().fold(error, Error::hint)
    }
}

/// A step, or the start or end of a statement.
#[derive(Clone)]
pub(super) struct Clause {
    pub text: String,
    pub site: Site,
}
