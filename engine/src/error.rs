use tine_runtime::Failure;

/// What the engine's methods give.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be done. Its text is meant for people.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A statement that cannot be carried out as written. Nothing was changed by it.
    #[error(transparent)]
    Statement(#[from] tine_planner::Error),
    /// The state folder cannot be read or written.
    #[error(transparent)]
    State(#[from] tine_state::Error),
    /// The topology stopped. Its state is at its last txid.
    #[error(transparent)]
    Stopped(tine_runtime::Error),
    /// A source cannot be opened or read.
    #[error("source {name}: {cause}")]
    Source {
        /// The source.
        name: String,
        /// What its connector said.
        cause: tine_connectors::Error,
    },
    /// A query, call or write met a row on which an expression fails.
    #[error("{0}")]
    Failed(String),
    /// There is no such function or topology.
    #[error("{0}")]
    NotFound(tine_planner::Error),
    /// Another client changed rows that this transaction changed.
    #[error("the transaction was rolled back, because {0}; try it again")]
    Conflict(String),
    /// An earlier statement of the transaction failed.
    #[error("the transaction has failed, so only ROLLBACK can follow")]
    Aborted,
    /// Its [`Stop`](crate::Stop) was cancelled.
    #[error("the statement was cancelled")]
    Cancelled,
    /// Its [`Stop`](crate::Stop) ran out of time.
    #[error("the time limit was reached")]
    TimedOut,
    /// The view's log no longer has the subscriber's next change.
    #[error("the subscriber fell too far behind; it has every change through txid {txid}")]
    Lagged {
        /// The last txid that it has in full.
        txid: u64,
    },
    /// An idempotency key came again with other records.
    #[error("the idempotency key \"{0}\" was first used with another body")]
    KeyReused(String),
    /// The interrupt was raised, or the topology stopped meanwhile.
    #[error("interrupted")]
    Interrupted,
    /// Any other failure.
    #[error("{0}")]
    Other(Failure),
}

/// Says that there is no such `what`, and suggests the nearest of the `known` names.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    tine_planner::Error::unknown(what, name, known).to_string()
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.downcast().map_or_else(Self::Other, |error| *error)
    }
}

impl From<tine_runtime::Error> for Error {
    fn from(error: tine_runtime::Error) -> Self {
        match error {
            tine_runtime::Error::Cancelled => Self::Cancelled,
            tine_runtime::Error::TimedOut => Self::TimedOut,
            other => Self::Stopped(other),
        }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Other(error.into())
    }
}

impl Error {
    /// A [`NotFound`](Self::NotFound) with this text.
    pub fn not_found(message: String) -> Self {
        Self::NotFound(tine_planner::Error::new(message))
    }

    /// Gives an error about a statement its place in it.
    pub(crate) fn within(self, statement: &tine_planner::Statement) -> Self {
        match self {
            Self::Statement(error) | Self::NotFound(error) => Self::Statement(statement.locate(error)),
            Self::Failed(reason) => Self::Statement(statement.locate(tine_planner::Error::new(reason))),
            other => other,
        }
    }
}
