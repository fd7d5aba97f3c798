//! A program as a spout in a topology of tuples.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::value::RawValue;

use super::child::{Handshake, Trouble};
use super::component::Shell;
use super::turns::{Order, SpoutChild};
use crate::Failure;
use crate::tuple::{Context, Declarer, MessageId, Spout, SpoutCollector, Value};

/// What it has emitted is sent on if its turn lasts this long.
const GLANCE: Duration = Duration::from_millis(5);
/// How long its last turns may take together, once the topology is killed.
const FAREWELL: Duration = Duration::from_secs(2);

/// A spout that is a program. If that dies, hangs or breaks the protocol, it is started again, and hears nothing of the
/// tuples that it had emitted.
pub type ShellSpout = Shell<SpoutTask>;

pub struct SpoutTask {
    context: Context,
    handshake: Handshake,
    child: Option<SpoutChild<Value>>,
    /// Counts the processes.
    life: u64,
    stopped: Option<Instant>,
}

/// The program's id is kept as it was written.
#[derive(Serialize)]
#[serde(transparent)]
struct Id {
    own: Box<RawValue>,
    #[serde(skip)]
    life: u64,
}

impl Spout for ShellSpout {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        self.declare_to(declarer);
    }

    fn open(&mut self, context: &Context) -> Result<(), Failure> {
        let handshake = self.handshake(context)?;
        let child = Some(SpoutChild::start(&handshake)?);
        self.task = Some(SpoutTask { context: context.clone(), handshake, child, life: 0, stopped: None });
        Ok(())
    }

    fn next_tuple(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        let task = self.task()?;
        if task.child.is_none() {
            (task.child, task.life) = (Some(SpoutChild::start(&task.handshake)?), task.life + 1);
            task.turn(Order::Activate, collector)?;
        }
        task.turn(Order::Next, collector)
    }

    fn ack(&mut self, id: MessageId, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.task()?.tell(&id, |id| Order::Ack(id), collector)
    }

    fn fail(&mut self, id: MessageId, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.task()?.tell(&id, |id| Order::Fail(id), collector)
    }

    fn activate(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.task()?.turn(Order::Activate, collector)
    }

    fn deactivate(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.task()?.turn(Order::Deactivate, collector)
    }

    fn close(&mut self) {
        if let Some(mut child) = self.task.take().and_then(|task| task.child) {
            child.close();
        }
    }
}

impl SpoutTask {
    fn tell(
        &mut self,
        id: &MessageId,
        verdict: fn(&RawValue) -> Order,
        collector: &mut SpoutCollector,
    ) -> Result<(), Failure> {
        match id.as_object::<Id>() {
            Some(id) if id.life == self.life => self.turn(verdict(&id.own), collector),
            _ => Ok(()),
        }
    }

    /// The child is kept only if its turn ends well.
    fn turn(&mut self, order: Order, collector: &mut SpoutCollector) -> Result<(), Failure> {
        let Some(mut child) = self.child.take() else { return Ok(()) };
        child.order(order)?;
        let mut flushed = Instant::now();
        while child.is_in_turn() {
            if let Some(mut emit) = child.emitted(GLANCE)? {
                let id = emit.id.take().map(|own| Value::of(Id { own, life: self.life }));
                let tasks = match emit.task {
                    Some(task) => collector.emit_direct(task, emit.stream(), id, &emit.tuple).map(|()| &[][..]),
                    None => collector.emit_on(emit.stream(), id, &emit.tuple),
                };
                child.answer(&emit, tasks.map_err(Trouble::bad_emit)?)?;
            }
            if flushed.elapsed() >= GLANCE {
                collector.flush();
                flushed = Instant::now();
            }
            if self.context.is_stopping() && self.stopped.get_or_insert_with(Instant::now).elapsed() > FAREWELL {
                return Ok(());
            }
        }
        self.child = Some(child);
        Ok(())
    }
}
