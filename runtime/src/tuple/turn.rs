//! How many calls a task makes before it sends what they emitted.
//!
//! Batches pay only when calls are quick and many. So a task sends after every call until it has
//! seen a run of quick ones, and goes back to that after a slow call or a rest.

use std::time::{Duration, Instant};

const TURN_MAX: Duration = Duration::from_millis(1);
const QUICK_CALL: Duration = Duration::from_micros(30);
const REST: Duration = Duration::from_millis(20);
/// Reading the clock costs as much as a quick call.
const CALLS_PER_READING: u32 = 32;
const PROOF_AFTER_REST: u32 = 64;
/// Short, since a call also seems slow when the system runs another thread.
const PROOF_AFTER_SLOW_CALL: u32 = 2;

pub(super) struct Turn {
    began: Instant,
    read: Instant,
    calls: u32,
    /// The quick calls still to be seen before batching.
    proof: u32,
}

impl Turn {
    pub fn new() -> Self {
        Self { began: Instant::now(), read: Instant::now(), calls: 0, proof: PROOF_AFTER_REST }
    }

    pub fn begin(&mut self, now: Instant) {
        if now - self.read > REST {
            self.proof = PROOF_AFTER_REST;
        }
        (self.began, self.read, self.calls) = (now, now, 0);
    }

    /// Counts a call, and says whether to make another.
    #[inline]
    pub fn goes_on(&mut self) -> bool {
        self.calls += 1;
        (self.proof == 0 && self.calls < CALLS_PER_READING) || self.read_clock()
    }

    fn read_clock(&mut self) -> bool {
        let now = Instant::now();
        let quick = now - self.read <= QUICK_CALL * self.calls;
        self.proof = if quick { self.proof.saturating_sub(1) } else { self.proof.max(PROOF_AFTER_SLOW_CALL) };
        (self.read, self.calls) = (now, 0);
        self.proof == 0 && now - self.began < TURN_MAX
    }
}
