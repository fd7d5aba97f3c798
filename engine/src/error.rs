use tine_runtime::Failure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A statement that cannot be carried out as written. Nothing was changed by it.
    #[error(transparent)]
    Statement(#[from] tine_planner::Error),
    #[error(transparent)]
    State(#[from] tine_state::Error),
    /// The topology stopped. Its state is at its last txid.
    #[error(transparent)]
    Stopped(#[from] tine_runtime::Error),
    #[error("source {name}: {cause}")]
    Source { name: String, cause: tine_connectors::Error },
    /// A query, call or write met a row on which an expression fails.
    #[error("{0}")]
    Failed(String),
    /// There is no such function or topology.
    #[error("{0}")]
    NotFound(tine_planner::Error),
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Other(Failure),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.downcast().map_or_else(Self::Other, |error| *error)
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Other(error.into())
    }
}

impl Error {
    /// Gives an error about a statement its place in it.
    pub(crate) fn within(self, statement: &tine_planner::Statement) -> Self {
        match self {
            Self::Statement(error) | Self::NotFound(error) => Self::Statement(statement.locate(error)),
            Self::Failed(reason) => Self::Statement(statement.locate(tine_planner::Error::new(reason))),
            other => other,
        }
    }
}
