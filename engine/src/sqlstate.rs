//! PostgreSQL's code for each error. A message is matched by how it begins, before any of the user's own words.

use crate::Error;

const BY_BEGINNING: [(&str, &str); 24] = [
    ("unknown table", "42P01"),
    ("unknown column", "42703"),
    ("unknown function", "42883"),
    ("unknown type", "42704"),
    ("unknown setting", "42704"),
    ("unknown parameter", "42P02"),
    ("unknown schema", "3F000"),
    ("unknown topology", "3D000"),
    ("unknown savepoint", "3B001"),
    ("not supported", "0A000"),
    ("division by zero", "22012"),
    ("Divide by zero", "22012"),
    ("overflow", "22003"),
    ("Can't cast value", "22003"),
    ("Cannot cast", "22P02"),
    ("Cast error", "22P02"),
    ("Error parsing", "22007"),
    ("Parser error", "22007"),
    ("parameter ", "22P02"),
    ("the statement takes", "08P01"),
    ("two rows would have the primary key", "23505"),
    ("a definition cannot follow", "25001"),
    ("the transaction is read-only", "25006"),
    ("a savepoint needs", "25P01"),
];

/// These begin with a quoted name.
const AFTER_NAME: [(&str, &str); 5] = [
    ("\" already exists", "42P07"),
    ("\" cannot be NULL", "23502"),
    ("\" is ambiguous", "42702"),
    ("\" cannot be written", "42809"),
    ("\" reads \"", "2BP01"),
];

fn by_message(message: &str) -> Option<&'static str> {
    let beginning = BY_BEGINNING.iter().find(|(words, _)| message.starts_with(words));
    beginning.or_else(|| AFTER_NAME.iter().find(|(words, _)| message.contains(words))).map(|(_, code)| *code)
}

impl Error {
    /// Its SQLSTATE.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Statement(error) | Self::NotFound(error) if error.is_syntax() => "42601",
            Self::Statement(error) | Self::NotFound(error) => by_message(error.message()).unwrap_or("42000"),
            Self::Failed(message) => by_message(message).unwrap_or("22000"),
            Self::Conflict(_) => "40001",
            Self::Aborted => "25P02",
            Self::Cancelled | Self::TimedOut => "57014",
            Self::Interrupted => "57P01",
            Self::Lagged { .. } => "72000",
            Self::KeyReused(_) => "23505",
            Self::State(tine_state::Error::Full { .. }) => "53100",
            Self::State(_) | Self::Source { .. } => "58030",
            Self::Stopped(_) => "55000",
            Self::Other(_) => "XX000",
        }
    }

    /// Its message, its hint, and its place in the statement, in characters from 1.
    pub fn parts(&self) -> (String, Option<String>, Option<usize>) {
        match self {
            Self::Statement(error) | Self::NotFound(error) => {
                (error.message().into(), error.advice().map(Into::into), error.position())
            }
            other => (other.to_string(), None, None),
        }
    }
}
