use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use timely::communication::WorkerGuards;
use tine_state::{Ledger, Txid};

use crate::crew::{Crew, Dealers};
use crate::feed::{Feed, Line, Phase};
use crate::spout_set::SpoutSet;
use crate::worker::{Layout, Workers};
use crate::{Backlog, Clock, Error, Failure, Observer, Readings, Topology, committer, system_clock};

#[derive(Clone)]
pub struct Settings {
    /// The threads of this process.
    pub workers: usize,
    /// Under backlog, a txid is cut when it is this old.
    pub batch_time_max: Duration,
    /// It is also cut when the bolts hold this much for it.
    pub batch_bytes_max: usize,
    /// A txid can still outgrow that, as when a join multiplies its rows. What one bolt holds past this goes to disk.
    pub bolt_bytes_max: usize,
    /// Run a txid at once, even without input.
    pub starts_with_txid: bool,
    /// Run a txid when a spout ends, so that the bolts learn of it.
    pub announces_end: bool,
    pub clock: Clock,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            batch_time_max: Duration::from_secs(1),
            batch_bytes_max: 64 << 20,
            bolt_bytes_max: 256 << 20,
            starts_with_txid: false,
            announces_end: false,
            clock: system_clock(),
        }
    }
}

/// Something to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The input that was available at the last [`Executor::look_again`] is committed.
    CaughtUp,
    /// Every finite spout has ended, and all of its input is committed.
    InputEnded,
    /// This txid is committed.
    Committed(Txid),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub backlog: Backlog,
    pub rows: u64,
}

/// A running topology. Dropping it abandons whatever is not yet committed.
pub struct Executor {
    feed: Arc<Feed>,
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    workers: WorkerGuards<()>,
    committer: JoinHandle<()>,
    dealers: Option<Dealers>,
}

impl Executor {
    /// Starts the workers at the txid after the ledger's last.
    pub fn start(
        topology: Topology,
        ledger: Ledger,
        observer: Box<dyn Observer>,
        settings: Settings,
    ) -> Result<Self, Error> {
        Self::start_with(None, topology, ledger, observer, settings)
    }

    /// With a crew, it waits until all of that has joined. Each hand builds the same topology from the recipe.
    pub fn start_with(
        crew: Option<(&Arc<Crew>, &[u8])>,
        topology: Topology,
        ledger: Ledger,
        observer: Box<dyn Observer>,
        mut settings: Settings,
    ) -> Result<Self, Error> {
        let Topology { nodes, spouts } = topology;
        let names: Arc<[String]> = nodes.iter().map(|node| node.name.clone()).collect();
        let spouts = SpoutSet::new(spouts.into_iter().map(|(id, spec)| (id, names[id.0].clone(), spec)));
        let mesh = crew.map_or(Ok(Vec::new()), |(crew, recipe)| crew.assemble(&ledger, recipe))?;
        settings.workers = crew.map_or(settings.workers, |(crew, _)| crew.threads);
        let (layout, first_txid) = (Layout::new(nodes), ledger.snapshot().txid() + 1);
        let feed = Arc::new(Feed::new(ledger, settings, spouts, &layout, mesh.len().saturating_sub(1)));
        let workers = Workers { feed: feed.clone(), layout }.start(0, mesh)?;
        let dealers = crew.map(|(crew, _)| Dealers::start(crew, &feed, names, first_txid));
        let shared = feed.clone();
        let committer = std::thread::spawn(move || committer::run(&shared, observer));
        Ok(Self { feed, threads: Mutex::new(Some(Threads { workers, committer, dealers })) })
    }

    /// Has every spout check for new input now.
    pub fn look_again(&self) {
        self.feed.line.lock().spouts.look_again();
        (self.feed.waker)();
    }

    /// Waits for `goal`. Gives the txid that the goal comes to once that is known, as a narrower goal
    /// to wait for next, or `None` once it is reached. Returns early when `patience` runs out.
    pub fn wait(&self, mut goal: Goal, patience: Duration) -> Result<Option<Goal>, Error> {
        let deadline = Instant::now() + patience;
        let mut line = self.feed.line.lock();
        loop {
            goal = self.narrow(goal, &line);
            match (&line.phase, goal) {
                (_, Goal::Committed(txid)) if txid <= line.committed => return Ok(None),
                (Phase::Failed(error), _) => return Err(error.clone()),
                (Phase::Halted, _) => return Ok(None),
                _ => {}
            }
            if self.feed.changed.wait_until(&mut line, deadline).timed_out() {
                return Ok(Some(goal));
            }
        }
    }

    fn narrow(&self, goal: Goal, line: &Line) -> Goal {
        let all_taken = match goal {
            Goal::CaughtUp => line.spouts.caught_up(),
            Goal::InputEnded => line.spouts.finite_ones_ended(),
            Goal::Committed(_) => false,
        };
        let owes_txid = self.feed.owes_end(line) || line.wake_at_us == Some(i64::MIN);
        if all_taken && !owes_txid { Goal::Committed(line.last_txid()) } else { goal }
    }

    pub fn progress(&self) -> Progress {
        Progress { backlog: self.feed.line.lock().spouts.backlog(), rows: self.feed.rows_read.load(Relaxed) }
    }

    pub fn readings(&self) -> Readings {
        let (nodes, line) = (self.feed.meters.read(), self.feed.line.lock());
        Readings { nodes, spouts: line.spouts.readings(), commits: line.commits, commit_time: line.commit_time }
    }

    /// A function that stops the topology, from outside, for a failure of the component `name`.
    pub fn alarm(&self, name: String) -> impl FnOnce(Failure) + Send + use<> {
        let feed = Arc::downgrade(&self.feed);
        move |failure| {
            if let Some(feed) = feed.upgrade() {
                feed.enter(Phase::Failed(Error::blame(&name, failure)));
            }
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.feed.line.lock().is_over()
    }

    /// Why the topology stopped by itself, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.feed.failure()
    }

    /// Commits what has been read, and stops.
    pub fn stop(&self) -> Result<(), Error> {
        self.feed.enter(Phase::Draining);
        let mut line = self.feed.line.lock();
        while !line.is_over() && !line.pending.is_empty() {
            self.feed.changed.wait(&mut line);
        }
        drop(line);
        self.halt();
        self.failure().map_or(Ok(()), Err)
    }

    fn halt(&self) {
        self.feed.enter(Phase::Halted);
        if let Some(Threads { workers, committer, dealers }) = self.threads.lock().take() {
            // Both report their own panics through the feed.
            drop((workers.join(), committer.join()));
            dealers.into_iter().for_each(Dealers::join);
            self.feed.ledger.abandon();
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.halt();
    }
}
