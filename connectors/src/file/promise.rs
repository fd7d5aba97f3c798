//! A value that one split works out and others wait for.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use crate::Error;

/// The value, or why there will be none.
type Cell<T> = Arc<OnceLock<Result<T, String>>>;

/// Dropping it unkept wakes the waiters with an error, so a failed split leaves nobody waiting.
pub struct Promise<T>(Cell<T>);

#[derive(Clone)]
pub struct Awaited<T>(Cell<T>);

pub fn promise<T>() -> (Promise<T>, Awaited<T>) {
    let cell = Arc::new(OnceLock::new());
    (Promise(cell.clone()), Awaited(cell))
}

impl<T> Promise<T> {
    pub fn keep(self, value: T) {
        self.0.get_or_init(|| Ok(value));
    }

    /// Tells the waiters of an error too, since one of them may be the first to report.
    pub fn sharing<V, E: Display>(&self, outcome: Result<V, E>) -> Result<V, E> {
        outcome.inspect_err(|error| _ = self.0.set(Err(error.to_string())))
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.0.get_or_init(|| Err("an earlier part of the input was not read".into()));
    }
}

impl<T> Awaited<T> {
    pub fn ready(value: T) -> Self {
        Self(Arc::new(OnceLock::from(Ok(value))))
    }

    pub fn wait(&self) -> Result<&T, Error> {
        self.0.wait().as_ref().map_err(|cause| Error::Abandoned(cause.clone()))
    }
}
