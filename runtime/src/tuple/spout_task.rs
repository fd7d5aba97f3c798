//! Asks a spout for tuples, and tells it what became of them.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::acker::{Acker, SWEEPS_PER_TIMEOUT};
use super::collector::Verdict;
use super::dataflow::Task;
use super::mail::Mail;
use super::outbox::Outbox;
use super::run::Phase;
use super::supervisor::Supervisor;
use super::turn::Turn;
use super::{Context, Spout, SpoutCollector};

/// The wait after a call that emits nothing doubles between these.
const IDLE_MIN: Duration = Duration::from_micros(100);
const IDLE_MAX: Duration = Duration::from_millis(20);
/// After an error it doubles up to this, so that a broken source does not flood the log.
const ERROR_PAUSE_MAX: Duration = Duration::from_secs(1);

pub(super) struct SpoutTask {
    context: Context,
    spout: Supervisor<dyn Spout>,
    collector: SpoutCollector,
    active: bool,
    drained: bool,
    turn: Turn,
    idle: Duration,
    sweep_at: Option<Instant>,
}

impl SpoutTask {
    pub fn new(spout: Supervisor<dyn Spout>, outbox: Outbox) -> Self {
        let context = outbox.context.clone();
        let collector = SpoutCollector { outbox, acker: Acker::new(context.task), verdicts: VecDeque::new() };
        Self {
            context,
            spout,
            collector,
            active: false,
            drained: false,
            turn: Turn::new(),
            idle: IDLE_MIN,
            sweep_at: None,
        }
    }

    fn set_active(&mut self, active: bool) {
        if self.spout.is_up() && std::mem::replace(&mut self.active, active) != active {
            let collector = &mut self.collector;
            self.spout.call(|spout| if active { spout.activate(collector) } else { spout.deactivate(collector) });
        }
    }

    /// Verdicts on what the spout emits meanwhile are left for the next turn.
    fn tell_verdicts(&mut self) {
        let collector = &mut self.collector;
        for _ in 0..collector.verdicts.len() {
            let Some(verdict) = collector.verdicts.pop_front() else { break };
            let counts = &mut collector.outbox.counts;
            let (count, event, id) = match &verdict {
                Verdict::Ack(id) => (&mut counts.acked, "acked", id),
                Verdict::Fail(id) => (&mut counts.failed, "failed", id),
            };
            *count += 1;
            if collector.outbox.debug {
                self.context.log(format_args!("{event} {id}"));
            }
            self.spout.call(|spout| match verdict {
                Verdict::Ack(id) => spout.ack(id, collector),
                Verdict::Fail(id) => spout.fail(id, collector),
            });
        }
    }

    /// Gives up the open trees. A spout that has crashed is not told.
    fn abandon_trees(&mut self) {
        self.collector.verdicts.extend(self.collector.acker.abandon().map(Verdict::Fail));
        self.tell_verdicts();
    }

    /// Gives how long to wait before asking again, unless that is up to the bolts.
    fn ask(&mut self) -> Option<Duration> {
        let pending_max = self.context.max_spout_pending().unwrap_or(usize::MAX);
        while self.collector.acker.pending() < pending_max {
            let before = self.collector.outbox.counts.emitted;
            let succeeded = self.spout.call(|spout| spout.next_tuple(&mut self.collector));
            if !succeeded || self.collector.outbox.counts.emitted == before {
                self.idle = (2 * self.idle).min(if succeeded { IDLE_MAX } else { ERROR_PAUSE_MAX });
                return Some(self.idle);
            }
            self.idle = IDLE_MIN;
            if !self.turn.goes_on() || self.collector.outbox.is_full() {
                return Some(Duration::ZERO);
            }
        }
        None
    }
}

impl Task for SpoutTask {
    /// Fails come first, since a bolt may have acked a tuple before the error that fails it.
    fn receive(&mut self, mail: Mail) {
        let SpoutCollector { acker, verdicts, .. } = &mut self.collector;
        verdicts.extend(mail.fails.into_iter().filter_map(|root| acker.fail(root)).map(Verdict::Fail));
        verdicts.extend(mail.acks.into_iter().filter_map(|edge| acker.ack(edge)).map(Verdict::Ack));
        mail.resets.into_iter().for_each(|root| acker.reset_timeout(root));
    }

    fn work(&mut self, phase: Phase, now: Instant) -> Option<Instant> {
        self.context.state().woken.swap(false, SeqCst);
        if self.spout.restart(now) {
            self.collector.outbox.counts.restarts += 1;
        }
        if self.sweep_at.take_if(|due| *due <= now).is_some() {
            self.collector.verdicts.extend(self.collector.acker.sweep().map(Verdict::Fail));
            self.collector.verdicts.shrink_to_fit();
        }
        self.set_active(phase == Phase::Active);
        self.tell_verdicts();
        self.turn.begin(Instant::now());
        let wait = if self.active && !self.collector.outbox.is_congested() { self.ask() } else { None };
        let mut ask_at = wait.map(|wait| Instant::now() + wait);
        if !self.spout.is_up() {
            self.abandon_trees();
            (self.active, ask_at) = (false, Some(self.spout.restart_at));
        }
        self.collector.flush();

        if self.sweep_at.is_none() && self.collector.acker.bytes() > 0 {
            self.sweep_at = Instant::now().checked_add(self.context.config().message_timeout / SWEEPS_PER_TIMEOUT);
        }
        if !self.collector.verdicts.is_empty() {
            return Some(now);
        }
        if phase == Phase::Draining
            && self.collector.acker.pending() == 0
            && !std::mem::replace(&mut self.drained, true)
        {
            self.context.run.update(|status| status.unfinished -= 1);
        }
        ask_at.into_iter().chain(self.sweep_at).min()
    }

    fn stop(&mut self) {
        self.set_active(false);
        self.abandon_trees();
        self.collector.flush();
        self.spout.stop(|spout| spout.close());
    }
}
