//! When a live source with one partition stops holding the watermark back.

use std::time::{Duration, Instant};

use super::{Polled, Reach};

pub(crate) struct Quiet {
    timeout: Duration,
    since: Instant,
}

impl Quiet {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, since: Instant::now() }
    }

    /// Fills in `holding`.
    pub fn mark(&mut self, polled: Polled) -> Polled {
        if polled.split.is_some() || polled.reach == Reach::Behind {
            self.since = Instant::now();
        }
        Polled { holding: (self.since.elapsed() < self.timeout).then_some(0).into_iter().collect(), ..polled }
    }
}
