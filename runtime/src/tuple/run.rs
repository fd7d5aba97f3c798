//! What the tasks of a running topology share. None of it is written for each tuple.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use hashbrown::DefaultHashBuilder;
use parking_lot::{Condvar, Mutex};
use timely::scheduling::SyncActivator;

use super::stats::Meter;
use super::topology::Component;
use super::{Config, Stats, TaskId, Topology};
use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Inactive,
    Active,
    /// Inactive for good, while what is in flight finishes.
    Draining,
    Stopped,
}

pub(super) struct Status {
    pub phase: Phase,
    /// Tasks that have yet to open or prepare their component.
    pub starting: usize,
    pub failure: Option<Error>,
    /// Queued tuples, plus spout tasks that have not drained.
    pub unfinished: usize,
    pub running: Vec<TaskId>,
}

pub(super) struct Run {
    pub name: String,
    pub config: Config,
    pub topology: Topology,
    /// All senders must hash a key alike.
    pub hasher: DefaultHashBuilder,
    tasks: Vec<TaskState>,
    status: Mutex<Status>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct TaskState {
    component: usize,
    pub activator: OnceLock<SyncActivator>,
    pub woken: AtomicBool,
    pub meter: Meter,
    /// Timely's channels are unbounded, so senders go by this count of tuples sent and not yet executed.
    queued: AtomicUsize,
    held_back: Mutex<Vec<TaskId>>,
}

impl TaskState {
    pub fn wake(&self) {
        // A task that has yet to start looks around when it does, and one that has ended needs no waking.
        self.activator.get().map(SyncActivator::activate);
    }

    #[inline]
    pub fn queued(&self) -> usize {
        self.queued.load(Relaxed)
    }

    /// Whether `limit` tuples are queued. If so, `sender` is woken once the queue is short again.
    pub fn holds_back(&self, sender: TaskId, limit: usize) -> bool {
        if self.queued() < limit {
            return false;
        }
        let mut held_back = self.held_back.lock();
        if !held_back.contains(&sender) {
            held_back.push(sender);
        }
        self.queued() >= limit
    }
}

impl Run {
    pub fn new(name: &str, config: Config, topology: Topology) -> Self {
        let components = || topology.components.iter();
        let tasks: Vec<_> = (components().enumerate())
            .flat_map(|(component, spec)| {
                spec.tasks.clone().map(move |_| TaskState { component, ..Default::default() })
            })
            .collect();
        let status = Status {
            phase: Phase::Inactive,
            starting: tasks.len(),
            failure: None,
            unfinished: components().filter(|spec| spec.is_spout()).map(|spec| spec.tasks.len()).sum(),
            running: components().flat_map(|spec| spec.tasks.clone()).collect(),
        };
        let (hasher, changed) = Default::default();
        Self { name: name.into(), config, topology, hasher, tasks, status: status.into(), changed }
    }

    pub fn task_ids(&self) -> Range<TaskId> {
        1..self.tasks.len() as TaskId + 1
    }

    #[inline]
    pub fn task(&self, task: TaskId) -> &TaskState {
        &self.tasks[worker_of(task)]
    }

    #[inline]
    pub fn component(&self, task: TaskId) -> &Component {
        &self.topology.components[self.task(task).component]
    }

    pub fn label(&self, task: TaskId) -> String {
        format!("{}:{task}", self.component(task).id)
    }

    pub fn phase(&self) -> Phase {
        self.status.lock().phase
    }

    pub fn enter(&self, phase: Phase) {
        self.update(|status| match status.phase {
            Phase::Stopped => {}
            Phase::Draining if phase != Phase::Stopped => {}
            _ => status.phase = phase,
        });
        self.tasks.iter().for_each(TaskState::wake);
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        let result = change(&mut self.status.lock());
        self.changed.notify_all();
        result
    }

    pub fn wait(&self, patience: Duration, reached: impl Fn(&Status) -> bool) {
        self.changed.wait_while_for(&mut self.status.lock(), |status| !reached(status), patience);
    }

    pub fn enqueue(&self, task: TaskId, tuples: usize) {
        self.task(task).queued.fetch_add(tuples, SeqCst);
        self.status.lock().unfinished += tuples;
    }

    pub fn dequeue(&self, task: TaskId, tuples: usize) {
        self.update(|status| status.unfinished -= tuples);
        let state = self.task(task);
        if state.queued.fetch_sub(tuples, SeqCst) - tuples <= self.config.receive_buffer_size / 2 {
            state.held_back.lock().drain(..).for_each(|sender| self.task(sender).wake());
        }
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats::new();
        for task in self.task_ids() {
            let sum = stats.entry(self.component(task).id.clone()).or_default();
            self.task(task).meter.add_to(sum);
            sum.queued += self.task(task).queued();
        }
        stats
    }
}

#[inline]
pub(super) fn worker_of(task: TaskId) -> usize {
    task as usize - 1
}
