//! Feeds a bolt its tuples and ticks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use smallvec::{SmallVec, smallvec};

use super::config::seconds;
use super::dataflow::Task;
use super::mail::{Mail, Opened};
use super::outbox::Outbox;
use super::run::{Phase, worker_of};
use super::supervisor::Supervisor;
use super::turn::Turn;
use super::{Bolt, Collector, Context, SYSTEM_COMPONENT, Stream, TICK_STREAM, Tuple};

pub(super) struct BoltTask {
    context: Context,
    bolt: Supervisor<dyn Bolt>,
    collector: Collector,
    inbox: VecDeque<Mail>,
    opened: Opened,
    /// Each worker's streams. They are this task's own copies, so that no other thread counts references to them.
    streams: Vec<Vec<Arc<Stream>>>,
    turn: Turn,
    tick_at: Option<Instant>,
}

impl BoltTask {
    pub fn new(bolt: Supervisor<dyn Bolt>, outbox: Outbox) -> Self {
        let context = outbox.context.clone();
        let streams_of = |task| context.run.component(task).streams.iter().cloned().map(Arc::new).collect();
        Self {
            bolt,
            collector: Collector { outbox },
            inbox: VecDeque::new(),
            opened: Opened::default(),
            streams: context.run.task_ids().map(streams_of).collect(),
            turn: Turn::new(),
            tick_at: context.tick_period().and_then(|period| Instant::now().checked_add(period)),
            context,
        }
    }

    /// Ticks keep their rhythm, but those that a busy bolt has missed are not made up.
    fn tick(&mut self, now: Instant) {
        let Some((due, period)) = self.tick_at.filter(|&due| due <= now).zip(self.context.tick_period()) else {
            return;
        };
        let id = (SYSTEM_COMPONENT, TICK_STREAM).into();
        let stream = Arc::new(Stream { id, fields: vec!["rate_secs".into()], direct: false });
        self.execute(Tuple { stream, task: -1, values: smallvec![seconds(period)], edges: SmallVec::new() });
        self.tick_at = Some(if now < due + period { due + period } else { now + period });
    }

    #[inline]
    fn execute(&mut self, tuple: Tuple) -> bool {
        self.collector.trace("execute", &tuple);
        self.bolt.call(|bolt| bolt.execute(tuple, &mut self.collector))
    }

    /// Gives the number of tuples taken from the inbox.
    fn execute_some(&mut self) -> usize {
        let mut executed = 0;
        while self.bolt.is_up() {
            if self.opened.is_empty() {
                let Some(mail) = self.inbox.pop_front() else { break };
                self.opened = Opened::new(mail);
            }
            let Some(tuple) = self.opened.next(&self.streams[worker_of(self.opened.from)]) else { continue };
            executed += 1;
            if !self.execute(tuple) {
                self.collector.fail_trees(self.opened.last_edges());
            }
            if !self.turn.goes_on() || self.collector.outbox.is_full() {
                break;
            }
        }
        executed
    }
}

impl Task for BoltTask {
    fn receive(&mut self, mail: Mail) {
        self.inbox.push_back(mail);
    }

    fn work(&mut self, _: Phase, now: Instant) -> Option<Instant> {
        self.collector.outbox.counts.restarts += u64::from(self.bolt.restart(now));
        self.turn.begin(now);
        if self.bolt.is_up() && self.context.state().woken.swap(false, SeqCst) {
            self.bolt.call(|bolt| bolt.woken(&mut self.collector));
        }
        self.tick(now);
        let congested = self.collector.outbox.is_congested();
        let executed = if congested { 0 } else { self.execute_some() };
        self.collector.outbox.counts.executed += executed as u64;
        self.collector.flush();
        self.context.run.dequeue(self.context.task, executed);
        match () {
            () if !self.bolt.is_up() => Some(self.bolt.restart_at),
            () if congested || (self.opened.is_empty() && self.inbox.is_empty()) => self.tick_at,
            () => Some(now),
        }
    }

    fn stop(&mut self) {
        self.bolt.stop(|bolt| bolt.cleanup());
    }
}
