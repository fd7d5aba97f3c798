//! A multilang spout as a source. Its tuples fill the columns by position, and are acked once their txid is durable.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use tine_runtime::multilang::{Emit, Handshake, Order, Program, SpoutChild, Trouble};

use crate::format::{Message, MessageFormat, Messages};
use crate::options::{Options, own};
use crate::service::{Inlet, Intake, Polled, Quiet, Reach, Service, Start};
use crate::{Fault, SourceSpec, SpecError};

pub(crate) const SERVICE: Service = Service {
    names: &["shell"],
    options: &[own(&["command"]), own(&["directory"]), own(&["timeout"])],
    inlet: Some(inlet),
    outlet: None,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_BYTES: usize = 1 << 20;
const POLL_TIME: Duration = Duration::from_millis(20);
/// The pause after a `next` that gave nothing.
const IDLE_WAIT: Duration = Duration::from_millis(10);
/// How long the last acks may take at a stop.
const FAREWELL: Duration = Duration::from_millis(1400);
/// With this many bytes of ids unacked, it gets no `next`.
const PENDING_BYTES: usize = 4 << 20;
/// No ack can be sent within a turn, so a turn that never ends would pile up ids for ever.
const PENDING_BYTES_MAX: usize = 256 << 20;

struct Shell {
    name: String,
    program: Program,
    timeout: Duration,
    fields: Vec<String>,
    format: Arc<MessageFormat>,
    has_started: AtomicBool,
}

fn inlet(spec: &SourceSpec, options: &Options) -> Result<Arc<dyn Inlet>, SpecError> {
    let mut program = Program::new(options.required("command", "python3 spout.py")?);
    program.words().map_err(|why| options.error("command", why))?;
    if let Some(directory) = options.text("directory") {
        program = program.directory(directory);
    }
    let timeout = options.duration("timeout")?.unwrap_or(TIMEOUT);
    if timeout.is_zero() {
        return Err(options.error("timeout", "option 'timeout' must be more than zero"));
    }
    let stored = spec.columns.iter().filter(|column| column.metadata.is_none());
    Ok(Arc::new(Arc::new(Shell {
        name: spec.name.clone(),
        program,
        timeout,
        fields: stored.map(|column| column.name.clone()).collect(),
        format: MessageFormat::json(spec, options)?,
        has_started: AtomicBool::new(false),
    })))
}

fn fault(trouble: Trouble) -> Fault {
    match trouble {
        Trouble::Lost(cause) => Fault::Outage(cause),
        Trouble::Broken(cause) => Fault::Fatal(cause),
    }
}

impl Inlet for Arc<Shell> {
    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        let handshake =
            Handshake::alone(self.program.clone(), &self.name, &self.fields, self.timeout, start.log.clone());
        // A command that has worked may work again.
        let has_started = self.has_started.load(Ordering::Relaxed);
        let mut child = SpoutChild::start(&handshake).map_err(if has_started { Fault::outage } else { fault })?;
        self.has_started.store(true, Ordering::Relaxed);
        child.order(Order::Activate).map_err(fault)?;
        Ok(Box::new(Reader {
            shell: self.clone(),
            child,
            wanted: start.wanted.clone(),
            messages: Messages::default(),
            emitted: 0,
            durable: 0,
            pending: VecDeque::new(),
            pending_bytes: 0,
            asked_at: None,
            trouble: None,
            quiet: Quiet::new(start.idle_timeout),
        }))
    }

    fn signature(&self) -> String {
        format!("{} fields={:?}", self.format.signature(), self.fields)
    }

    fn is_finite(&self) -> bool {
        false
    }

    fn forgets(&self) -> Option<&'static str> {
        Some("a spout does not emit a tuple again once it is acked")
    }

    fn consumes(&self) -> bool {
        true
    }
}

struct Reader {
    shell: Arc<Shell>,
    child: SpoutChild<Box<RawValue>>,
    wanted: Vec<bool>,
    messages: Messages,
    /// Tuples count from 1, and the counts are the receipts.
    emitted: u64,
    durable: u64,
    /// The tracked tuples that are not yet acked, each with its count.
    pending: VecDeque<(u64, Box<RawValue>)>,
    pending_bytes: usize,
    /// `emitted` when the last turn began, if that was a `next`.
    asked_at: Option<u64>,
    /// It is held back until the tuples that came before it are handed out.
    trouble: Option<Trouble>,
    quiet: Quiet,
}

fn cost(id: &RawValue) -> usize {
    id.get().len() + size_of::<(u64, Box<RawValue>)>()
}

impl Reader {
    /// Goes on with the open turn, or opens one for an ack. Says whether there was either.
    fn advance(&mut self) -> Result<bool, Trouble> {
        if self.child.is_in_turn() {
            if let Some(emit) = self.child.emitted(POLL_TIME)? {
                self.child.answer(&emit, &[])?;
                self.keep(emit)?;
            }
        } else if let Some((_, id)) = self.pending.pop_front_if(|(count, _)| *count <= self.durable) {
            (self.pending_bytes, self.asked_at) = (self.pending_bytes - cost(&id), None);
            self.child.order(Order::Ack(&id))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// As an object, a tuple is read as any JSON record is.
    fn keep(&mut self, emit: Emit<Box<RawValue>>) -> Result<(), Trouble> {
        if let Some(why) = emit.misfit(&self.shell.fields) {
            return Err(Trouble::Broken(why));
        }
        self.emitted += 1;
        let record: BTreeMap<_, _> = self.shell.fields.iter().zip(&emit.tuple).collect();
        let record = serde_json::to_vec(&record).expect("its keys are text, and its values JSON");
        let offset = self.emitted as i64;
        self.messages.push(Message { value: Some(&record), offset, label: "tuple", ..Message::default() });
        if let Some(id) = emit.id {
            self.pending_bytes += cost(&id);
            self.pending.push_back((self.emitted, id));
        }
        if self.pending_bytes > PENDING_BYTES_MAX {
            return Err(Trouble::Broken("the program emitted too many tracked tuples without ending its turn".into()));
        }
        Ok(())
    }

    fn gather(&mut self) -> Result<Reach, Trouble> {
        let start = Instant::now();
        while start.elapsed() < POLL_TIME && self.messages.bytes() < POLL_BYTES {
            if self.advance()? {
                continue;
            }
            let is_dry = self.asked_at.take() == Some(self.emitted);
            if is_dry || self.pending_bytes >= PENDING_BYTES {
                if self.messages.is_empty() {
                    std::thread::sleep(IDLE_WAIT);
                }
                return Ok(if is_dry { Reach::CaughtUp } else { Reach::Behind });
            }
            self.asked_at = Some(self.emitted);
            self.child.order(Order::Next)?;
        }
        Ok(Reach::Behind)
    }

    fn finish(&mut self) -> Result<(), Trouble> {
        let (start, mut is_active) = (Instant::now(), true);
        while start.elapsed() < FAREWELL {
            match self.advance()? {
                true => {}
                false if std::mem::take(&mut is_active) => self.child.order(Order::Deactivate)?,
                false => break,
            }
        }
        Ok(())
    }
}

impl Intake for Reader {
    fn poll(&mut self) -> Result<Polled, Fault> {
        let reach = match self.trouble.take().map_or_else(|| self.gather(), Err) {
            Ok(reach) => reach,
            Err(trouble) if self.messages.is_empty() => return Err(fault(self.trouble.insert(trouble).clone())),
            Err(trouble) => {
                self.trouble = Some(trouble);
                Reach::Behind
            }
        };
        let messages = std::mem::take(&mut self.messages);
        // A spout may block in `next` while it has nothing, and must not hold the watermark back by that.
        let polled = self.quiet.mark(Polled {
            bytes: messages.bytes() as u64,
            receipt: (!messages.is_empty()).then_some(self.emitted),
            split: (!messages.is_empty()).then(|| self.shell.format.split(&self.wanted, messages)).transpose()?,
            reach: Reach::CaughtUp,
            ..Polled::default()
        });
        Ok(Polled { reach, ..polled })
    }

    fn committed(&mut self, receipt: u64) -> Result<(), Fault> {
        self.durable = receipt;
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.trouble.is_none() && self.finish().is_ok() {
            self.child.close();
        }
    }
}
