use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::config::seconds;
use super::run::{Phase, Run, TaskState};
use super::topology::Component;
use super::{Config, Stream, Subscription, TaskId, Value, Waker};

/// A task's place in its topology. A component may keep a clone, and use it from any thread.
#[derive(Clone)]
pub struct Context {
    pub(super) run: Arc<Run>,
    pub(super) task: TaskId,
}

impl Context {
    /// The name that the topology was submitted under.
    pub fn topology_name(&self) -> &str {
        &self.run.name
    }

    /// This task's component.
    pub fn component_id(&self) -> &str {
        &self.component().id
    }

    /// This task's number in the topology.
    pub fn task_id(&self) -> TaskId {
        self.task
    }

    /// This task's position among its component's tasks, from 0.
    pub fn task_index(&self) -> usize {
        (self.task - self.component().tasks.start) as usize
    }

    /// The tasks of a component, in order; none if it is unknown.
    pub fn component_tasks(&self, component: &str) -> Vec<TaskId> {
        self.task_to_component().filter(|(_, id)| *id == component).map(|(task, _)| task).collect()
    }

    /// Every task of the topology, with its component.
    pub fn task_to_component(&self) -> impl Iterator<Item = (TaskId, &str)> {
        self.run.task_ids().map(|task| (task, self.run.component(task).id.as_str()))
    }

    /// The streams that this component declares.
    pub fn streams(&self) -> &[Stream] {
        &self.component().streams
    }

    /// What this component reads.
    pub fn sources(&self) -> impl Iterator<Item = &Subscription> {
        self.run.topology.subscriptions.iter().filter(|input| input.bolt == self.component_id())
    }

    /// Who reads this component.
    pub fn targets(&self) -> impl Iterator<Item = &Subscription> {
        self.run.topology.subscriptions.iter().filter(|input| input.stream.id.component == self.component_id())
    }

    /// The configuration that the topology was submitted with.
    pub fn config(&self) -> &Config {
        &self.run.config
    }

    /// The topology's and this component's settings, with the configuration under Storm's dotted keys.
    pub fn conf(&self) -> BTreeMap<String, Value> {
        let config = self.config();
        let standard = [
            ("topology.name", self.topology_name().into()),
            ("topology.debug", config.debug.into()),
            ("topology.acker.executors", i64::from(config.acking).into()),
            ("topology.message.timeout.secs", seconds(config.message_timeout)),
            ("topology.max.spout.pending", self.max_spout_pending().into()),
            ("topology.tick.tuple.freq.secs", self.tick_period().map(seconds).into()),
            ("topology.executor.receive.buffer.size", config.receive_buffer_size.into()),
        ];
        let own = config.settings.clone().into_iter().chain(self.component().settings.clone());
        own.chain(standard.map(|(key, value)| (key.into(), value))).collect()
    }

    /// A function that has this task call [`Bolt::woken`](super::Bolt::woken), or ask its spout for tuples, soon.
    pub fn waker(&self) -> Waker {
        let context = self.clone();
        Arc::new(move || {
            if !context.state().woken.swap(true, SeqCst) {
                context.state().wake();
            }
        })
    }

    /// Whether the topology has been killed, so that a call which is waiting for something should return.
    pub fn is_stopping(&self) -> bool {
        self.run.phase() == Phase::Stopped
    }

    /// Writes a line to the topology's log, under this task's name.
    pub fn log(&self, message: impl Display) {
        (self.run.config.log)(&format!("{} {}: {message}", self.run.name, self.run.label(self.task)));
    }

    /// Logs an error, and keeps it for [`ComponentStats::errors`](super::ComponentStats::errors). It fails no tuple.
    pub fn report_error(&self, error: impl Display) {
        self.state().meter.keep_error(error.to_string());
        self.log(format_args!("error: {error}"));
    }

    pub(super) fn component(&self) -> &Component {
        self.run.component(self.task)
    }

    pub(super) fn state(&self) -> &TaskState {
        self.run.task(self.task)
    }

    pub(super) fn tick_period(&self) -> Option<Duration> {
        self.component().tick_period.or(self.config().tick_period)
    }

    pub(super) fn max_spout_pending(&self) -> Option<usize> {
        self.component().max_spout_pending.or(self.config().max_spout_pending)
    }
}
