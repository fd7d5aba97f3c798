//! An error, as PostgreSQL's clients expect it.

use arrow::error::ArrowError;
use pgwire::error::{ErrorInfo, PgWireError};
use pgwire::messages::response::ErrorResponse;

pub(super) type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct Problem(Box<ErrorInfo>);

impl Problem {
    pub fn new(sqlstate: &str, message: impl ToString) -> Self {
        Self(Box::new(ErrorInfo::new("ERROR".into(), sqlstate.into(), message.to_string())))
    }

    pub fn syntax(message: impl ToString) -> Self {
        Self::new("42601", message)
    }

    pub fn unsupported(what: impl ToString) -> Self {
        Self::new("0A000", format!("not supported: {}", what.to_string()))
    }

    pub fn violation(message: impl ToString) -> Self {
        Self::new("08P01", message)
    }

    pub fn limit(message: impl ToString) -> Self {
        Self::new("54000", message)
    }

    pub fn not_utf8() -> Self {
        Self::new("22021", "invalid byte sequence for encoding \"UTF8\"")
    }

    /// Drivers know this by its words or its routine, and prepare the statement again.
    pub fn stale_plan() -> Self {
        let mut problem = Self::new("0A000", "cached plan must not change result type");
        problem.0.routine = Some("RevalidateCachedQuery".into());
        problem
    }

    /// The connection ends after this.
    pub fn fatal(mut self) -> Self {
        self.0.severity = "FATAL".into();
        self
    }

    pub fn is_fatal(&self) -> bool {
        self.0.is_fatal()
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn context(mut self, context: String) -> Self {
        self.0.where_context = Some(context);
        self
    }

    /// Makes the position count from the start of a text in which `before` precedes the statement.
    pub fn after(mut self, before: &str) -> Self {
        let position = self.0.position.and_then(|position| position.parse::<usize>().ok());
        self.0.position = position.map(|position| (position + before.chars().count()).to_string());
        self
    }

    /// For an error in text that the client did not write.
    pub fn without_position(mut self) -> Self {
        self.0.position = None;
        self
    }

    pub fn into_response(mut self) -> ErrorResponse {
        self.0.severity_nonlocalized = Some(self.0.severity.clone());
        let mut response = ErrorResponse::from(*self.0);
        response.fields.iter_mut().for_each(|(_, text)| *text = without_nul(text));
        response
    }
}

/// The protocol ends a name or a message at the first NUL.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

impl From<tine_engine::Error> for Problem {
    fn from(error: tine_engine::Error) -> Self {
        let (message, hint, position) = error.parts();
        if message.starts_with("not supported: the columns of a prepared statement") {
            return Self::stale_plan();
        }
        let mut problem = Self::new(error.code(), message);
        (problem.0.hint, problem.0.position) = (hint, position.map(|position| position.to_string()));
        problem
    }
}

impl From<PgWireError> for Problem {
    fn from(error: PgWireError) -> Self {
        Self(Box::new(error.into())).fatal()
    }
}

impl From<ArrowError> for Problem {
    fn from(error: ArrowError) -> Self {
        Self::new("22000", error)
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::new("08006", error).fatal()
    }
}

impl From<tokio::task::JoinError> for Problem {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new("XX000", format!("internal error: {error}")).fatal()
    }
}
