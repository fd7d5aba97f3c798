//! Routes a task's tuples and acks, and gathers them into mail.

use super::acker::{Edge, Root};
use super::grouping::Route;
use super::input::listed;
use super::mail::{Head, Mail};
use super::run::worker_of;
use super::{ComponentStats, Context, Failure, TaskId, Value};

const BATCH_TUPLES_MAX: usize = 4096;

/// Hands mail to timely.
pub(super) type Post = Box<dyn FnMut(Mail)>;

pub(super) struct Outbox {
    pub context: Context,
    pub counts: ComponentStats,
    pub debug: bool,
    /// The receivers of the last tuple.
    pub chosen: Vec<TaskId>,
    /// For each stream, its subscribers.
    routes: Vec<Vec<Route>>,
    /// For each worker, what is still to be sent.
    mail: Vec<Mail>,
    gathered: usize,
    batch: usize,
    random: fastrand::Rng,
    post: Post,
}

impl Outbox {
    pub fn new(context: Context, post: Post) -> Self {
        let (run, from) = (&context.run, context.task);
        let routes = context.streams().iter().map(|stream| {
            let readers = context.targets().filter(|target| target.stream.id == stream.id);
            readers.map(|reader| Route::new(run, reader, from)).collect()
        });
        Self {
            counts: ComponentStats::default(),
            debug: run.config.debug,
            chosen: Vec::new(),
            routes: routes.collect(),
            mail: run.task_ids().map(|to| Mail { from, to, ..Mail::default() }).collect(),
            gathered: 0,
            batch: (run.config.receive_buffer_size / 8).clamp(1, BATCH_TUPLES_MAX),
            random: fastrand::Rng::new(),
            post,
            context,
        }
    }

    /// Puts a tuple in the trees of `edges`, and XORs into each edge the ids that the copies get.
    #[inline]
    pub fn emit(
        &mut self,
        name: &str,
        direct: Option<TaskId>,
        values: &[Value],
        edges: &mut [Edge],
    ) -> Result<(), Failure> {
        let stream = self.choose(name, direct, values)?;
        for &task in &self.chosen {
            let mail = &mut self.mail[worker_of(task)];
            mail.heads.push(Head { stream: stream as u32, edges: edges.len() as u32 });
            mail.values.extend_from_slice(values);
            for edge in &mut *edges {
                let id = self.random.u64(..);
                edge.id ^= id;
                mail.edges.push(Edge { root: edge.root, id });
            }
        }
        self.counts.emitted += 1;
        self.gathered += self.chosen.len();
        if self.debug {
            self.context.log(format_args!("emit {} on {name} to {:?}", listed(values), self.chosen));
        }
        if self.gathered >= 2 * self.batch {
            self.flush();
        }
        Ok(())
    }

    #[inline]
    fn choose(&mut self, name: &str, direct: Option<TaskId>, values: &[Value]) -> Result<usize, Failure> {
        let component = self.context.component();
        let number = component.stream_number(name)?;
        let (stream, routes) = (&component.streams[number], &mut self.routes[number]);
        if values.len() != stream.fields.len() {
            return Err(format!("{} has the fields {:?}, but got {}", stream.id, stream.fields, listed(values)).into());
        }
        self.chosen.clear();
        match (direct, stream.direct) {
            (None, false) => {
                routes.iter_mut().try_for_each(|route| route.choose(&self.context.run, values, &mut self.chosen))?;
            }
            (Some(task), true) if routes.iter().any(|route| route.tasks.contains(&task)) => self.chosen.push(task),
            (Some(task), true) => return Err(format!("task {task} does not subscribe to {}", stream.id).into()),
            (None, true) => return Err(format!("{} is direct, so an emit must name a task", stream.id).into()),
            (Some(_), false) => {
                return Err(format!("{} is not direct, so an emit cannot name a task", stream.id).into());
            }
        }
        Ok(number)
    }

    #[inline]
    pub fn for_acker(&mut self, root: Root) -> &mut Mail {
        &mut self.mail[worker_of(root.spout())]
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.gathered >= self.batch
    }

    /// Whether the task should take on no more for now. If so, it is woken when that may have changed.
    pub fn is_congested(&self) -> bool {
        self.routes.iter().flatten().any(|route| route.is_congested(&self.context.run, self.context.task))
    }

    pub fn flush(&mut self) {
        self.context.state().meter.counts.lock().clone_from(&self.counts);
        self.gathered = 0;
        for worker in 0..self.mail.len() {
            if !self.mail[worker].is_empty() {
                let mail = self.mail[worker].take();
                if !mail.heads.is_empty() {
                    if !self.await_room(mail.to) {
                        continue;
                    }
                    self.context.run.enqueue(mail.to, mail.heads.len());
                }
                (self.post)(mail);
            }
        }
    }

    /// Tasks pause between calls, so only a call that emits a great deal has to wait here.
    /// Gives false if the topology stopped meanwhile.
    fn await_room(&self, receiver: TaskId) -> bool {
        let Context { run, task } = &self.context;
        let in_cycle = || self.routes.iter().flatten().any(|route| route.in_cycle && route.tasks.contains(&receiver));
        while run.task(receiver).holds_back(*task, run.config.receive_buffer_size.saturating_mul(2)) && !in_cycle() {
            if self.context.is_stopping() {
                return false;
            }
            // Timely wakes a worker by unparking its thread.
            std::thread::park();
        }
        true
    }
}
