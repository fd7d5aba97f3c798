//! A value that one split works out and others wait for.

use std::sync::{Arc, OnceLock};

use crate::Error;

/// Dropping it unkept wakes the waiters with an error, so a failed split leaves nobody waiting.
pub struct Promise<T>(Arc<OnceLock<Option<T>>>);

#[derive(Clone)]
pub struct Awaited<T>(Arc<OnceLock<Option<T>>>);

pub fn promise<T>() -> (Promise<T>, Awaited<T>) {
    let cell = Arc::new(OnceLock::new());
    (Promise(cell.clone()), Awaited(cell))
}

impl<T> Promise<T> {
    pub fn keep(self, value: T) {
        self.0.get_or_init(|| Some(value));
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.0.get_or_init(|| None);
    }
}

impl<T> Awaited<T> {
    pub fn ready(value: T) -> Self {
        Self(Arc::new(OnceLock::from(Some(value))))
    }

    pub fn wait(&self) -> Result<&T, Error> {
        self.0.wait().as_ref().ok_or(Error::Abandoned)
    }
}
