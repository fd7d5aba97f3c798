use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Error;

/// Ends a query or a call early: at a deadline, or when any clone of it is cancelled.
#[derive(Clone, Debug)]
pub struct Stop {
    cancelled: Option<Arc<AtomicBool>>,
    deadline: Option<Instant>,
}

impl Default for Stop {
    fn default() -> Self {
        Self { cancelled: Some(Arc::default()), deadline: None }
    }
}

impl Stop {
    /// It cannot be cancelled, and so costs no allocation.
    pub const NEVER: Self = Self { cancelled: None, deadline: None };

    pub fn after(patience: Duration) -> Self {
        Self::default().or_after(patience)
    }

    /// Cancelled along with this one, and also over once `patience` runs out.
    pub fn or_after(&self, patience: Duration) -> Self {
        let deadline = self.deadline.into_iter().chain(Instant::now().checked_add(patience)).min();
        Self { cancelled: self.cancelled.clone(), deadline }
    }

    pub fn cancel(&self) {
        self.cancelled.iter().for_each(|flag| flag.store(true, Relaxed));
    }

    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        match (&self.cancelled, self.deadline) {
            (Some(flag), _) if flag.load(Relaxed) => Err(Error::Cancelled),
            (_, Some(deadline)) if deadline <= Instant::now() => Err(Error::TimedOut),
            _ => Ok(()),
        }
    }
}
