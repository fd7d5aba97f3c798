//! One worker's place on this node. A thread of its own keeps it filled, so that none waits for another.

use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tine_cluster::{Failing, Launch, Placement, Program};

use super::Site;
use super::folder::Folder;
use super::output::Output;
use super::process::{Ending, Process};
use crate::Level;

const ROUND: Duration = Duration::from_millis(20);
/// The least time from one start to the next. It doubles with each death in a row.
const START_GAP: Duration = Duration::from_millis(250);
const START_GAP_MAX: Duration = Duration::from_secs(30);
/// A worker that has lived for so long is forgiven its deaths.
const STEADY: Duration = Duration::from_secs(60);
/// A complaint this shortly before a death is likely its cause.
const LAST_WORDS: Duration = Duration::from_secs(1);
const OUTAGE_DELAY: Duration = Duration::from_secs(1);
/// ZooKeeper limits the size of the node's record.
const ERROR_CHARS_MAX: usize = 300;

#[derive(Clone)]
pub(super) struct Order {
    pub placement: Placement,
    pub program: Program,
    pub memory_bytes: u64,
}

pub(super) struct Slot {
    board: Arc<Mutex<Board>>,
    keeper: JoinHandle<()>,
}

/// What the supervisor and a slot's keeper tell each other.
#[derive(Default)]
struct Board {
    /// With none, the slot leaves the node.
    order: Option<Order>,
    is_halted: bool,
    /// The key of the placement for which files are awaited.
    fetching: Option<String>,
    failing: Option<Failing>,
}

impl Slot {
    pub fn keep(site: Arc<Site>, path: PathBuf, order: Option<Order>) -> Self {
        let (board, folder) = (Arc::new(Mutex::new(Board { order, ..Board::default() })), Folder(path));
        let keeper = Keeper {
            site,
            board: board.clone(),
            placement: folder.placement(),
            process: Process::adopt(&folder.lock()),
            output: Output::at(folder.output()),
            folder,
            started: Instant::now(),
            due: Instant::now(),
            last_complaint: None,
        };
        Self { board, keeper: std::thread::spawn(move || keeper.run()) }
    }

    pub fn direct(&self, order: Option<Order>) {
        self.board.lock().order = order;
    }

    pub fn is_vacated(&self) -> bool {
        self.keeper.is_finished()
    }

    pub fn fetching(&self) -> Option<String> {
        self.board.lock().fetching.clone()
    }

    pub fn failing(&self) -> Option<Failing> {
        self.board.lock().failing.clone()
    }

    /// Has the worker ended. The folder stays, in case the slot is still here when the supervisor returns.
    pub fn halt(&self) {
        self.board.lock().is_halted = true;
    }

    /// Gives the placement that now has no worker.
    pub fn await_halt(self) -> Option<Placement> {
        // One that waits for the storage has no process, and will start none.
        while !self.is_vacated() && self.fetching().is_none() {
            std::thread::sleep(ROUND);
        }
        self.board.lock().order.take().map(|order| order.placement)
    }
}

struct Keeper {
    site: Arc<Site>,
    board: Arc<Mutex<Board>>,
    folder: Folder,
    output: Output,
    placement: Option<Placement>,
    process: Option<Process>,
    started: Instant,
    /// When the next process may start.
    due: Instant,
    /// The latest that the process said was amiss, and when.
    last_complaint: Option<(String, Instant)>,
}

impl Keeper {
    fn run(mut self) {
        if let Some(id) = self.process.as_mut().and_then(Process::id) {
            self.log(Level::Info, &format!("adopted as process {id}"));
        }
        loop {
            let board = self.board.lock();
            let (order, is_halted) = (board.order.clone(), board.is_halted);
            drop(board);
            match order {
                _ if is_halted => return self.stop("its supervisor stops"),
                Some(order) => self.tend(&order),
                None => break,
            }
            std::thread::sleep(ROUND);
        }
        self.stop("it is no longer assigned to this node");
        match std::fs::remove_dir_all(&self.folder.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                self.log(Level::Warning, &format!("cannot remove {}: {error}", self.folder.0.display()));
                std::thread::sleep(OUTAGE_DELAY);
            }
            _ => {}
        }
    }

    fn tend(&mut self, order: &Order) {
        if self.placement.as_ref() != Some(&order.placement) {
            self.stop("its topology was assigned anew");
            (self.placement, self.due) = (Some(order.placement.clone()), Instant::now());
            self.board.lock().failing = None;
        }
        if let Some(ending) = self.process.as_mut().and_then(Process::ending) {
            self.process = None;
            self.copy_output();
            match ending {
                Ending::Known(status) if status.code() != Some(Launch::EXIT_DISPLACED) => self.mourn(order, status),
                _ => {}
            }
        }
        if self.process.is_some() {
            self.copy_output();
            self.board.lock().failing.take_if(|_| self.started.elapsed() >= STEADY);
        } else if self.due <= Instant::now() {
            (self.started, self.due, self.last_complaint) = (Instant::now(), Instant::now() + START_GAP, None);
            match self.fetch(order).and_then(|()| self.start(order)) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::NotConnected => self.due += OUTAGE_DELAY,
                Err(error) => self.fail(order, format!("cannot start: {error}")),
            }
        }
    }

    fn fetch(&mut self, order: &Order) -> io::Result<()> {
        let mut fetched = Ok(());
        if !self.folder.holds(&order.program) {
            let is_first_try = self.board.lock().fetching.replace(order.placement.key()).is_none();
            fetched = self.folder.unpack(&order.program, &self.site.cluster.storage);
            if let Some(outage) = fetched.as_ref().err().filter(|error| error.kind() == io::ErrorKind::NotConnected) {
                if is_first_try {
                    self.log(Level::Warning, &format!("waits for its files: {outage}"));
                }
                return fetched;
            }
        }
        self.board.lock().fetching = None;
        fetched
    }

    fn start(&mut self, order: &Order) -> io::Result<()> {
        if self.board.lock().is_halted {
            return Ok(());
        }
        let (settings, folder) = (&self.site.settings, &self.folder);
        let launch = Launch {
            zookeeper: settings.zookeeper.clone(),
            storage: settings.storage.clone(),
            host: self.site.cluster.host,
            placement: order.placement.clone(),
            cache: folder.cache(),
            memory_bytes: order.memory_bytes,
        };
        let (executable, args) = match order.program.command.split_first() {
            Some((name, args)) => (folder.program_file(name)?, args.to_vec()),
            None => (self.site.tine.clone(), vec!["worker".into()]),
        };
        folder.give_to(&order.placement)?;
        let (mut command, output) = (Command::new(executable), self.output.open()?);
        command.args(args).current_dir(folder.work()).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        command.env(Launch::VARIABLE, serde_json::to_string(&launch)?).env("TINE_TOKEN", &settings.token);
        // It names the supervisor's settings, perhaps from another working directory.
        command.env_remove("TINE_CONFIG");
        if let Some(id) = self.process.insert(Process::start(command, &folder.lock())?).id() {
            self.log(Level::Info, &format!("started as process {id}"));
        }
        Ok(())
    }

    fn stop(&mut self, why: &str) {
        if let Some(process) = self.process.take() {
            process.kill();
            self.copy_output();
            self.log(Level::Info, &format!("ended, since {why}"));
        }
    }

    fn mourn(&mut self, order: &Order, status: ExitStatus) {
        let complaint = self.last_complaint.take().filter(|(_, at)| at.elapsed() < LAST_WORDS);
        let complaint = complaint.map_or(String::new(), |(text, _)| format!(", after: {text}"));
        self.fail(order, format!("died ({status}){complaint}"))
    }

    fn fail(&mut self, order: &Order, error: String) {
        let earlier = self.board.lock().failing.as_ref().map_or(0, |failing| failing.deaths);
        let gap = START_GAP.saturating_mul(2u32.saturating_pow(earlier)).min(START_GAP_MAX);
        self.due = self.started + gap;
        let wait = self.due.saturating_duration_since(Instant::now());
        self.log(Level::Error, &format!("restarts in {:.1} s: it {error}", wait.as_secs_f64()));
        let error = error.chars().take(ERROR_CHARS_MAX).collect();
        self.board.lock().failing = Some(Failing { worker: order.placement.key(), deaths: earlier + 1, error });
    }

    /// All of it once the process has ended, and until then a piece at a time.
    fn copy_output(&mut self) {
        let has_ended = self.process.is_none();
        while let Some(lines) = self.output.read(has_ended).ok().filter(|lines| !lines.is_empty()) {
            for line in lines {
                self.log_at(line.time_us, line.level, &line.text);
                // A panic ends with advice on backtraces.
                if line.level > Level::Info && !line.text.starts_with("note: ") {
                    self.last_complaint = Some((line.text, Instant::now()));
                }
            }
            if !has_ended {
                break;
            }
        }
    }

    fn log(&self, level: Level, text: &str) {
        self.log_at(chrono::Utc::now().timestamp_micros(), level, text)
    }

    fn log_at(&self, time_us: i64, level: Level, text: &str) {
        let (Site { id, logs, .. }, placement) = (&*self.site, self.placement.as_ref());
        let worker = placement.map_or(String::new(), |placement| format!(", worker {}", placement.index));
        logs.write_at(time_us, placement.map(|it| &*it.name), level, &format!("node {id}{worker}: {text}"))
    }
}
