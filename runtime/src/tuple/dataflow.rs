//! One task's timely worker. Every task has its own, so a call that blocks holds up no other.
//!
//! The dataflow is a loop: the task's operator, an exchange, and a feedback edge back to the
//! operator. Acks go round it to their spout just as tuples go to their bolt, so bolts may form cycles.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{ConnectLoop, Exchange, Feedback};
use timely::worker::Worker;

use super::bolt_task::BoltTask;
use super::mail::Mail;
use super::outbox::{Outbox, Post};
use super::run::{Phase, Run, worker_of};
use super::spout_task::SpoutTask;
use super::supervisor::Supervisor;
use super::topology::Factory;
use super::{Context, TaskId};
use crate::Error;
use crate::error::guard;

/// A timestamp that is never committed or waited for.
type Tick = u64;

pub(super) trait Task {
    fn receive(&mut self, mail: Mail);

    /// Does a bounded amount of work, and says when there is more to do if nothing wakes it sooner.
    fn work(&mut self, phase: Phase, now: Instant) -> Option<Instant>;

    fn stop(&mut self);
}

pub(super) fn run(worker: &mut Worker, run: &Arc<Run>) {
    let context = Context { run: run.clone(), task: worker.index() as TaskId + 1 };
    let served = guard("a worker", || {
        serve(worker, &context);
        Ok(())
    });
    if let Err(error) = served {
        context.state().meter.keep_error(error.to_string());
        run.enter(Phase::Stopped);
    }
    worker.installed_dataflows().into_iter().for_each(|dataflow| worker.drop_dataflow(dataflow));
    run.update(|status| status.running.retain(|&task| task != context.task));
}

fn serve(worker: &mut Worker, context: &Context) {
    let (due, over) = (Rc::new(Cell::new(None)), Rc::new(Cell::new(false)));
    let activator = worker.dataflow::<Tick, _, _>(|scope| {
        let (feedback, arrivals) = scope.feedback::<Vec<Mail>>(1);
        let mut builder = OperatorBuilder::new(context.component_id().into(), scope);
        let mut input = builder.new_input(arrivals, Pipeline);
        let (mut output, departures) = builder.new_output::<Vec<Mail>>();
        let address = builder.operator_info().address;
        context.state().activator.get_or_init(|| scope.worker().sync_activator_for(address.to_vec()));
        let (context, due, over) = (context.clone(), due.clone(), over.clone());
        builder.build(move |first_tick| {
            // Mail travels ahead of a tick that stays open. So no frontier moves, and timely has no progress
            // to broadcast, which would wake each idle task and pile up at a blocked one.
            let later_tick = first_tick[0].delayed(&1);
            let post = Box::new(move |mail| output.activate().give(&later_tick, &mut vec![mail]));
            let started = start(&context, post);
            let mut task = context.run.update(|status| {
                status.starting -= 1;
                started.map_err(|error| status.failure = Some(error)).ok()
            });
            move |_| {
                let _open = &first_tick;
                let (phase, Some(running)) = (context.run.phase(), &mut task) else { return over.set(true) };
                input.for_each(|_, mail| mail.drain(..).for_each(|mail| running.receive(mail)));
                if phase == Phase::Stopped {
                    running.stop();
                    return over.set(true);
                }
                due.set(running.work(phase, Instant::now()));
            }
        });
        departures.exchange(|mail| worker_of(mail.to) as u64).connect_loop(feedback);
        scope.activator_for(address)
    });
    while !over.get() {
        // Timely's own timers cannot be cancelled, and would pile up.
        let patience = due.get().map(|due: Instant| due.saturating_duration_since(Instant::now()));
        if patience.is_some_and(|patience| patience.is_zero()) {
            activator.activate();
        }
        worker.step_or_park(patience);
    }
}

fn start(context: &Context, post: Post) -> Result<Box<dyn Task>, Error> {
    let outbox = Outbox::new(context.clone(), post);
    Ok(match context.component().factory.clone() {
        Factory::Spout(make) => {
            let open = move |context: &Context| {
                let mut spout = make();
                spout.open(context).map(|()| spout)
            };
            Box::new(SpoutTask::new(Supervisor::start(context.clone(), Box::new(open))?, outbox))
        }
        Factory::Bolt(make) => {
            let prepare = move |context: &Context| {
                let mut bolt = make();
                bolt.prepare(context).map(|()| bolt)
            };
            Box::new(BoltTask::new(Supervisor::start(context.clone(), Box::new(prepare))?, outbox))
        }
    })
}
