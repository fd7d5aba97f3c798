//! Which of a bolt's tasks get a tuple.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use super::run::Run;
use super::{Failure, Field, Subscription, TaskId, Value};

/// Given a tuple's values and a bolt's tasks, says which of them get it.
pub type CustomGrouping = Arc<dyn Fn(&[Value], &[TaskId]) -> Vec<TaskId> + Send + Sync>;

/// How a stream is spread over the tasks of a bolt.
#[derive(Clone)]
pub enum Grouping {
    /// Each task in turn, passing over those that have fallen behind.
    Shuffle,
    /// The same as `Shuffle`, since all tasks are in one process.
    LocalOrShuffle,
    /// Any task: the same as `Shuffle`.
    None,
    /// Tuples that are equal in these fields go to the same task.
    Fields(Vec<String>),
    /// Each key has two tasks, and a sender picks the one that it has used less.
    PartialKey(Vec<String>),
    /// Every task.
    All,
    /// The task with the lowest id.
    Global,
    /// The task that the sender names.
    Direct,
    /// The tasks that a function picks.
    Custom(CustomGrouping),
}

impl Grouping {
    pub(super) fn fields(&self) -> &[String] {
        if let Self::Fields(fields) | Self::PartialKey(fields) = self { fields } else { &[] }
    }
}

/// One sender's side of a subscription.
pub(super) struct Route {
    grouping: Grouping,
    pub tasks: Vec<TaskId>,
    /// A sender must not wait for a bolt that may be waiting for it.
    pub in_cycle: bool,
    key: Vec<usize>,
    turn: usize,
    sent: Vec<u64>,
}

impl Route {
    pub fn new(run: &Run, Subscription { stream, bolt, grouping }: &Subscription, sender: TaskId) -> Self {
        let tasks: Vec<_> = run.topology.component(bolt).into_iter().flat_map(|bolt| bolt.tasks.clone()).collect();
        Self {
            grouping: grouping.clone(),
            in_cycle: run.topology.leads(bolt, &stream.id.component),
            key: grouping.fields().iter().filter_map(|field| field.as_str().position(&stream.fields)).collect(),
            turn: sender as usize % tasks.len(),
            sent: vec![0; tasks.len()],
            tasks,
        }
    }

    #[inline]
    pub fn choose(&mut self, run: &Run, values: &[Value], chosen: &mut Vec<TaskId>) -> Result<(), Failure> {
        match &self.grouping {
            Grouping::Shuffle | Grouping::LocalOrShuffle | Grouping::None => chosen.push(self.shuffle(run)),
            Grouping::Fields(_) => chosen.push(self.tasks[pick(self.hash(run, values) as u32, self.tasks.len())]),
            Grouping::PartialKey(_) => {
                let (hash, count) = (self.hash(run, values), self.tasks.len());
                let first = pick(hash as u32, count);
                let second = (first + 1 + pick((hash >> 32) as u32, count - 1)) % count;
                let less_used = if self.sent[second] < self.sent[first] { second } else { first };
                self.sent[less_used] += 1;
                chosen.push(self.tasks[less_used]);
            }
            Grouping::All => chosen.extend(&self.tasks),
            Grouping::Global => chosen.push(self.tasks[0]),
            Grouping::Direct => {}
            Grouping::Custom(choose) => {
                let tasks = choose(values, &self.tasks);
                if let Some(task) = tasks.iter().find(|task| !self.tasks.contains(task)) {
                    return Err(format!("a custom grouping chose task {task}, not one of {:?}", self.tasks).into());
                }
                chosen.extend(tasks);
            }
        }
        Ok(())
    }

    fn shuffle(&mut self, run: &Run) -> TaskId {
        self.turn = if self.turn + 1 == self.tasks.len() { 0 } else { self.turn + 1 };
        let next = self.tasks[self.turn];
        if run.task(next).queued() <= run.config.receive_buffer_size / 2 {
            return next;
        }
        self.tasks.iter().copied().min_by_key(|&task| run.task(task).queued()).unwrap_or(next)
    }

    #[inline]
    fn hash(&self, run: &Run, values: &[Value]) -> u64 {
        let mut hasher = run.hasher.build_hasher();
        self.key.iter().for_each(|&field| values[field].hash(&mut hasher));
        // The table's hash is quick rather than even, so it is mixed once more.
        fastrand::Rng::with_seed(hasher.finish()).u64(..)
    }

    /// Whether the sender should pause. If so, it is woken when that may have changed.
    pub fn is_congested(&self, run: &Run, sender: TaskId) -> bool {
        let full = |&task: &TaskId| run.task(task).holds_back(sender, run.config.receive_buffer_size);
        match self.grouping {
            _ if self.in_cycle => false,
            Grouping::Shuffle | Grouping::LocalOrShuffle | Grouping::None => self.tasks.iter().all(full),
            _ => self.tasks.iter().any(full),
        }
    }
}

/// A number below `count`, without a division.
fn pick(hash: u32, count: usize) -> usize {
    ((u64::from(hash) * count as u64) >> 32) as usize
}
