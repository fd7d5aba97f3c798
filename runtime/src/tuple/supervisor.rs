//! Keeps a task's component alive: reports its errors, and replaces it after a panic.

use std::time::{Duration, Instant};

use super::{Context, Failure};
use crate::Error;
use crate::error::guard;

const PAUSE_MIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_secs(1);

type Start<C> = Box<dyn Fn(&Context) -> Result<Box<C>, Failure>>;

pub(super) struct Supervisor<C: ?Sized> {
    context: Context,
    label: String,
    start: Start<C>,
    instance: Option<Box<C>>,
    /// It doubles only while instances crash at once, so that a few bad tuples do not hold up the good ones.
    pause: Duration,
    successes: u64,
    pub restart_at: Instant,
}

impl<C: ?Sized> Supervisor<C> {
    pub fn start(context: Context, start: Start<C>) -> Result<Self, Error> {
        let label = context.run.label(context.task);
        let instance = Some(guard(&label, || start(&context))?);
        Ok(Self { context, label, start, instance, pause: PAUSE_MIN, successes: 0, restart_at: Instant::now() })
    }

    pub fn is_up(&self) -> bool {
        self.instance.is_some()
    }

    /// Makes a new instance if one is due, and says whether it did.
    pub fn restart(&mut self, now: Instant) -> bool {
        if self.is_up() || now < self.restart_at {
            return false;
        }
        match guard(&self.label, || (self.start)(&self.context)) {
            Ok(instance) => self.instance = Some(instance),
            Err(error) => self.crash(&error),
        }
        self.is_up()
    }

    /// Says whether the call was made and succeeded.
    #[inline]
    pub fn call(&mut self, call: impl FnOnce(&mut C) -> Result<(), Failure>) -> bool {
        let Some(instance) = &mut self.instance else { return false };
        match guard(&self.label, || Ok(call(instance))) {
            Ok(Ok(())) => {
                self.successes += 1;
                return true;
            }
            Ok(Err(failure)) => self.context.report_error(failure),
            Err(panic) => self.crash(&panic),
        }
        false
    }

    #[cold]
    fn crash(&mut self, error: &Error) {
        self.context.report_error(error);
        let broken = self.instance.take();
        if let Err(panic) = guard(&self.label, || Ok(broken.map(drop))) {
            self.context.report_error(panic);
        }
        // A spout's first success is only its activation.
        let worked = std::mem::take(&mut self.successes) > 1;
        self.pause = if worked { PAUSE_MIN } else { PAUSE_MAX.min(2 * self.pause) };
        self.restart_at = Instant::now() + self.pause;
    }

    /// Makes a last call, and drops the instance.
    pub fn stop(&mut self, last: impl FnOnce(&mut C)) {
        let instance = self.instance.take();
        if let Err(panic) = guard(&self.label, || Ok(instance.map(|mut instance| last(&mut instance)))) {
            self.context.report_error(panic);
        }
    }
}
