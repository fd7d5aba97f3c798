//! A worker process of a cluster: `tine worker`, or a program of the user's own.

use std::io::Write;
use std::sync::Arc;

use tine_cluster::{Errand, Launch, Seat};
use tine_engine::{Engine, Event, Failure, Job, Options};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::ward::Ward;
use crate::{Level, Logs, Settings, server};

/// This process, if a supervisor started it.
///
/// ```no_run
/// use tine_engine::{Failure, Job, Parameters, Script};
///
/// fn main() -> Result<(), Failure> {
///     let worker = tine_server::Worker::launched()?.ok_or("submit this program with tine submit")?;
///     worker.run(|_engine| Ok(Some(Job::Script(Script::parse("job", "CREATE TABLE t (n INT)", &Parameters::new())?))))
/// }
/// ```
pub struct Worker {
    launch: Launch,
    token: String,
    logs: Arc<Logs>,
}

impl Worker {
    pub fn launched() -> Result<Option<Self>, Failure> {
        let Ok(launch) = std::env::var(Launch::VARIABLE) else { return Ok(None) };
        // The supervisor reads these lines.
        let echo =
            |line: &crate::Line| _ = std::io::stderr().write_all(format!("{}\n", serde_json::json!(line)).as_bytes());
        let token = std::env::var("TINE_TOKEN").map_err(|_| "a worker needs TINE_TOKEN")?;
        Ok(Some(Self { launch: serde_json::from_str(&launch)?, token, logs: Arc::new(Logs::echoing(Box::new(echo))) }))
    }

    /// Works until the process is ended, and returns only with an error. Every worker of a topology calls `prepare`,
    /// which registers the program's functions and gives its job. With no job, the topology takes what is submitted.
    pub fn run(self, prepare: impl FnOnce(&Engine) -> Result<Option<Job>, Failure>) -> Result<(), Failure> {
        let (logs, name) = (self.logs.clone(), self.launch.placement.name.clone());
        let warn = Arc::new(move |text: &str| logs.write(Some(&name), Level::Warning, text));
        let (arrive, clients) = unbounded_channel();
        let seat = Seat::take(self.launch.clone(), &self.token, warn, move |errand, stream| {
            _ = arrive.send((errand, stream))
        })?;
        leave_with_timely(seat.leaver());
        let options = Options { workers: seat.threads(), memory_bytes: self.launch.memory_bytes, ..Options::default() };
        if seat.is_first() {
            self.coordinate(seat, options, clients, prepare)
        } else {
            self.help(&seat, options, prepare)
        }
    }

    fn coordinate(
        self,
        mut seat: Seat,
        options: Options,
        clients: UnboundedReceiver<(Errand, std::net::TcpStream)>,
        prepare: impl FnOnce(&Engine) -> Result<Option<Job>, Failure>,
    ) -> Result<(), Failure> {
        let (helm, name) = (seat.take_helm()?, &self.launch.placement.name);
        let engine = Arc::new(Engine::on(helm.disk.clone(), Options { crew: Some(helm.crew), ..self.heard(options) })?);
        prepare(&engine)?.map(|job| engine.define(name, &job)).transpose()?;
        seat.announce_ready(&helm.disk)?;
        Ok(server::serve_behind_nimbus(engine, name, clients, self.logs.clone())?)
    }

    fn help(
        self,
        seat: &Seat,
        options: Options,
        prepare: impl FnOnce(&Engine) -> Result<Option<Job>, Failure>,
    ) -> Result<(), Failure> {
        let resident_bytes = options.memory_bytes / 8;
        let engine = Engine::scratch(self.heard(options));
        prepare(&engine)?.inspect(|job| engine.equip(job));
        let (hand, link, prune) = seat.join(resident_bytes)?;
        hand.work(link, |recipe| {
            prune();
            Ok(engine.share(recipe)?)
        })
    }

    /// Has warnings and peeks go to the log.
    fn heard(&self, options: Options) -> Options {
        let ward =
            Ward::new(&self.launch.placement.name, self.logs.clone(), Settings::default().restart_delay_ms.duration());
        let listener = move |event: Event| {
            ward.sum_up_rows();
            ward.hear(event)
        };
        Options { listener: Arc::new(listener), ..options }
    }
}

/// Timely panics when a peer's connection breaks, and cannot be stopped from doing so.
fn leave_with_timely(leave: impl Fn(&str) + Send + Sync + 'static) {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(text) if text.starts_with("timely communication error") => leave("another worker has gone"),
        _ => usual(panic),
    }));
}
