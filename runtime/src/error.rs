use std::sync::Arc;

/// Whatever a spout or a bolt fails with.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Why a topology stopped.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{name}: {source}")]
    Component { name: String, source: Arc<dyn std::error::Error + Send + Sync> },
    #[error("{name} panicked: {message}")]
    Panic { name: String, message: String },
    #[error(transparent)]
    State(Arc<tine_state::Error>),
    #[error("cannot start the workers: {0}")]
    Start(String),
    #[error("the statement was cancelled")]
    Cancelled,
    #[error("the time limit was reached")]
    TimedOut,
}

impl From<tine_state::Error> for Error {
    fn from(error: tine_state::Error) -> Self {
        Self::State(Arc::new(error))
    }
}

impl Error {
    /// Blames `name`, unless the failure only passed through it from a bolt further down.
    pub(crate) fn blame(name: &str, failure: Failure) -> Self {
        match failure.downcast::<Self>() {
            Ok(error) => *error,
            Err(failure) => Self::Component { name: name.into(), source: failure.into() },
        }
    }
}

/// Runs a component's code, and turns its failure or panic into an error that names it.
pub(crate) fn guard<T>(name: &str, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Error> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|failure| Error::blame(name, failure)),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::Panic { name: name.into(), message: text.unwrap_or("no message").into() })
        }
    }
}
