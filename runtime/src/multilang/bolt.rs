//! A program as a bolt in a topology of tuples.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use super::child::{Handshake, Trouble, spawn};
use super::component::Shell;
use super::inputs::{BoltChild, UNTRACKED, unknown};
use super::wire::{Emit, Message};
use crate::Failure;
use crate::tuple::{Bolt, Collector, Context, Declarer, Tuple, Value};

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(100);
/// After this many messages, the task gets to its other duties.
const MESSAGES_AT_ONCE: usize = 4096;
/// The pause before a restart doubles between these, while children are short-lived.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// A bolt that is a program. If that dies, hangs or breaks the protocol, its open tuples fail and it is started again.
pub type ShellBolt = Shell<BoltTask>;

pub struct BoltTask {
    context: Context,
    handshake: Handshake,
    life: Option<Life>,
    pause: Duration,
    /// The thread that wakes this task for heartbeats ends with it.
    _pulse: Sender<()>,
}

impl Bolt for ShellBolt {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        self.declare_to(declarer);
    }

    fn prepare(&mut self, context: &Context) -> Result<(), Failure> {
        let handshake = Handshake { waker: context.waker(), ..self.handshake(context)? };
        let (life, (_pulse, end), waker) = (Life::start(&handshake)?, bounded(0), context.waker());
        spawn(move || {
            while end.recv_timeout(HEARTBEAT_PERIOD / 4) == Err(RecvTimeoutError::Timeout) {
                waker();
            }
        })?;
        self.task = Some(BoltTask { context: context.clone(), handshake, life: Some(life), pause: PAUSE_MIN, _pulse });
        Ok(())
    }

    fn execute(&mut self, tuple: Tuple, collector: &mut Collector) -> Result<(), Failure> {
        let task = self.task()?;
        task.revive()?.send(tuple)?;
        task.attend(collector, Life::await_room);
        Ok(())
    }

    fn woken(&mut self, collector: &mut Collector) -> Result<(), Failure> {
        let task = self.task()?;
        task.revive()?;
        task.attend(collector, |life, context, collector| {
            life.keep_time(context)?;
            life.handle_arrived(context, collector)
        });
        Ok(())
    }

    fn cleanup(&mut self) {
        if let Some(mut life) = self.task.take().and_then(|task| task.life) {
            life.bolt.child.close();
        }
    }
}

impl BoltTask {
    fn revive(&mut self) -> Result<&mut Life, Trouble> {
        match &mut self.life {
            Some(life) => Ok(life),
            none => {
                std::thread::sleep(self.pause);
                self.pause = PAUSE_MAX.min(2 * self.pause);
                Ok(none.insert(Life::start(&self.handshake)?))
            }
        }
    }

    fn attend(
        &mut self,
        collector: &mut Collector,
        work: impl FnOnce(&mut Life, &Context, &mut Collector) -> Result<(), Trouble>,
    ) {
        let Some(Err(trouble)) = self.life.as_mut().map(|life| work(life, &self.context, collector)) else { return };
        self.context.report_error(format_args!("{trouble}; starting it again"));
        let Life { open, born, .. } = self.life.take().expect("it has just been at work");
        open.into_values().for_each(|tuple| collector.fail(tuple));
        collector.flush();
        if born.elapsed() > 10 * PAUSE_MAX {
            self.pause = PAUSE_MIN;
        }
    }
}

/// One process, and the tuples that it holds.
struct Life {
    bolt: BoltChild<Value>,
    open: BTreeMap<u64, Tuple>,
    /// Tuples up to this id have timed out, and are forgotten. Some bolts ack nothing.
    expired: u64,
    /// The last id that had been given out at this time.
    mark: (Instant, u64),
    born: Instant,
    beaten: Instant,
}

impl Life {
    fn start(handshake: &Handshake) -> Result<Self, Trouble> {
        let mut bolt = BoltChild::start(handshake)?;
        bolt.await_setup(handshake)?;
        let now = Instant::now();
        Ok(Self { bolt, open: BTreeMap::new(), expired: UNTRACKED, mark: (now, UNTRACKED), born: now, beaten: now })
    }

    fn send(&mut self, tuple: Tuple) -> Result<(), Trouble> {
        // Bolts differ in whether they ack ticks.
        let id = if tuple.is_tick() { UNTRACKED } else { self.bolt.new_id() };
        self.bolt.send(id, tuple.source_component(), tuple.source_stream(), tuple.source_task(), tuple.values())?;
        if id != UNTRACKED {
            self.open.insert(id, tuple);
        }
        Ok(())
    }

    fn await_room(&mut self, context: &Context, collector: &mut Collector) -> Result<(), Trouble> {
        while !self.bolt.has_room() && !context.is_stopping() {
            if !self.bolt.child.has_more() {
                collector.flush();
            }
            self.handle_next(GLANCE, collector)?;
        }
        Ok(())
    }

    fn keep_time(&mut self, context: &Context) -> Result<(), Trouble> {
        let now = Instant::now();
        if now - self.mark.0 > context.config().message_timeout {
            let last = self.open.last_key_value().map_or(self.mark.1, |(&id, _)| id.max(self.mark.1));
            self.expired = std::mem::replace(&mut self.mark, (now, last)).1;
            self.open = self.open.split_off(&(self.expired + 1));
        }
        if now - self.beaten >= HEARTBEAT_PERIOD && self.bolt.has_caught_up() {
            self.beaten = now;
            self.bolt.heartbeat()?;
        }
        Ok(())
    }

    fn handle_arrived(&mut self, context: &Context, collector: &mut Collector) -> Result<(), Trouble> {
        for _ in 0..MESSAGES_AT_ONCE {
            // It takes a look at an empty output to find a death or a hang.
            let is_last = !self.bolt.child.has_more();
            self.handle_next(Duration::ZERO, collector)?;
            if is_last && !self.bolt.child.has_more() {
                return Ok(());
            }
        }
        context.waker()();
        Ok(())
    }

    fn handle_next(&mut self, wait: Duration, collector: &mut Collector) -> Result<(), Trouble> {
        match self.bolt.receive_within(wait)? {
            Some(Message::Emit(emit)) => self.emit(emit, collector)?,
            Some(Message::Ack(id)) => self.take("acked", id)?.into_iter().for_each(|tuple| collector.ack(tuple)),
            Some(Message::Fail(id)) => self.take("failed", id)?.into_iter().for_each(|tuple| collector.fail(tuple)),
            Some(Message::Error(text)) => collector.report_error(text),
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, verb: &str, id: u64) -> Result<Option<Tuple>, Trouble> {
        if id <= self.expired { Ok(None) } else { self.open.remove(&id).map(Some).ok_or_else(|| unknown(verb, id)) }
    }

    fn emit(&self, emit: Emit<Value>, collector: &mut Collector) -> Result<(), Trouble> {
        let ids = emit.anchors.iter().filter(|&&id| id > self.expired);
        let anchors = ids.map(|id| self.open.get(id).ok_or_else(|| unknown("anchored a tuple to", *id)));
        let anchors: Vec<_> = anchors.collect::<Result<_, _>>()?;
        let tasks = match emit.task {
            Some(task) => collector.emit_direct(task, emit.stream(), &anchors, &emit.tuple).map(|()| &[][..]),
            None => collector.emit_on(emit.stream(), &anchors, &emit.tuple),
        };
        self.bolt.child.answer(&emit, tasks.map_err(Trouble::bad_emit)?)
    }
}
