//! A multilang bolt as a function within a transaction.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::child::{Handshake, Log, Trouble, gist};
use super::inputs::{BoltChild, unknown};
use super::process::Program;
use super::wire::{Emit, Message};
use crate::tuple::DEFAULT_STREAM;
use crate::{Failure, Stop};

/// How often a tuple is tried before it is given up.
const ATTEMPTS: usize = 3;
const EMITTED_BYTES_MAX: usize = 64 << 20;
const GLANCE: Duration = Duration::from_millis(100);
const SOURCE: &str = "input";

/// What a tuple gave, or why it failed.
type Outcome = Result<Vec<Vec<Value>>, String>;

/// Runs a bolt over chunks of tuples. The bolt must ack or fail each without waiting for later ones.
pub struct ShellFunction {
    handshake: Handshake,
    outputs: Vec<String>,
    bolt: Option<BoltChild<Value>>,
    /// A bolt that does not anchor each emit to its one input gets one tuple at a time, or its emits could not be placed.
    is_serial: bool,
}

impl ShellFunction {
    /// The child starts at the first call. It may take `timeout` over each tuple.
    pub fn new(command: &str, name: &str, inputs: &[String], outputs: &[String], timeout: Duration, log: Log) -> Self {
        let mut handshake = Handshake::alone(Program::new(command), name, outputs, timeout, log);
        handshake.context["source->stream->grouping"] = json!({ SOURCE: { DEFAULT_STREAM: { "type": "SHUFFLE" } } });
        if inputs.iter().all(|name| suits_python(name)) {
            handshake.context["source->stream->fields"] = json!({ SOURCE: { DEFAULT_STREAM: inputs } });
        }
        Self { handshake, outputs: outputs.into(), bolt: None, is_serial: false }
    }

    /// Sets the child's working directory, where a relative command starts from too.
    pub fn directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.handshake.program = self.handshake.program.clone().directory(directory);
        self
    }

    /// Gives for each tuple what it emitted, or why it failed again and again. A child that dies or hangs is replaced,
    /// and what it had not acked is retried. It is an error only if a child cannot be made ready for work, or on `stop`.
    pub fn apply(&mut self, tuples: &[Vec<Value>], stop: &Stop) -> Result<Vec<Outcome>, Failure> {
        let mut outcomes: Vec<Outcome> = tuples.iter().map(|_| Ok(Vec::new())).collect();
        let mut waiting: VecDeque<usize> = (0..tuples.len()).collect();
        while !waiting.is_empty() {
            let places: Vec<usize> = waiting.drain(..if self.is_serial { 1 } else { waiting.len() }).collect();
            let round = self.round(places.iter().map(|&at| &tuples[at][..]).collect(), stop)?;
            for (at, outcome) in places.into_iter().zip(round) {
                let Some(mut outcome) = outcome else {
                    waiting.push_back(at);
                    continue;
                };
                // Alone, it cannot be blamed for what another tuple did.
                for _ in 1..ATTEMPTS {
                    if outcome.is_err() {
                        outcome = self.round(vec![&tuples[at]], stop)?.remove(0).expect("a lone tuple has an outcome");
                    }
                }
                outcomes[at] = outcome;
            }
        }
        Ok(outcomes)
    }

    fn start(&self) -> Result<BoltChild<Value>, Trouble> {
        let mut bolt = BoltChild::start(&self.handshake)?;
        // A program that fails in its own setup would otherwise have every tuple blamed for it.
        bolt.await_setup(&self.handshake)
            .map_err(|trouble| Trouble::Broken(format!("before its first tuple, {trouble}")))?;
        if bolt.has_caught_up() {
            Ok(bolt)
        } else {
            Err(Trouble::Broken("the program emitted before its first tuple".into()))
        }
    }

    /// Tries each tuple once at most. It gives `None` for those that must wait for another round.
    fn round(&mut self, tuples: Vec<&[Value]>, stop: &Stop) -> Result<Vec<Option<Outcome>>, Failure> {
        let mut bolt = self.bolt.take().map_or_else(|| self.start(), Ok)?;
        let mut round = Round::new(tuples, self);
        let end = round.run(&mut bolt, stop);
        // The child may be in the middle of a tuple, so it is not kept.
        stop.check()?;
        let Round { mut outcomes, is_ambiguous, .. } = round;
        match end {
            _ if is_ambiguous => {
                outcomes.fill(None);
                self.is_serial = true;
            }
            Ok(()) => self.bolt = Some(bolt),
            Err(trouble) => {
                // It has most likely ended over the tuple that it failed, or else over the first that it left open.
                if !outcomes.iter().any(|outcome| matches!(outcome, Some(Err(_)))) {
                    (self.handshake.log)(&format!("{trouble}; starting it again"));
                    // If it broke the protocol after its last ack, that tuple's emits may be incomplete.
                    let last = matches!(trouble, Trouble::Broken(_)).then_some(outcomes.len() - 1);
                    if let Some(at) = outcomes.iter().position(Option::is_none).or(last) {
                        outcomes[at] = Some(Err(trouble.to_string()));
                    }
                }
            }
        }
        Ok(outcomes)
    }
}

impl Drop for ShellFunction {
    fn drop(&mut self) {
        if let Some(bolt) = &mut self.bolt {
            bolt.child.close();
        }
    }
}

/// pystorm makes a named tuple of the fields, and crashes on a name that cannot be an attribute.
pub(super) fn suits_python(name: &str) -> bool {
    const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
        finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|it| it.is_alphanumeric() || it == '_')
        && !KEYWORDS.split(' ').any(|keyword| keyword == name)
}

/// One pass of some tuples through one child.
struct Round<'a> {
    function: &'a ShellFunction,
    tuples: Vec<&'a [Value]>,
    outcomes: Vec<Option<Outcome>>,
    /// By id, those that are sent, but neither acked nor failed.
    open: HashMap<u64, usize>,
    emitted: Vec<(Vec<Vec<Value>>, usize)>,

    is_ambiguous: bool,
}

impl<'a> Round<'a> {
    fn new(tuples: Vec<&'a [Value]>, function: &'a ShellFunction) -> Self {
        let (outcomes, emitted) = (vec![None; tuples.len()], vec![Default::default(); tuples.len()]);
        Self { function, tuples, outcomes, open: HashMap::new(), emitted, is_ambiguous: false }
    }

    fn run(&mut self, bolt: &mut BoltChild<Value>, stop: &Stop) -> Result<(), Trouble> {
        let end = self.converse(bolt, stop);
        for (outcome, (emitted, _)) in self.outcomes.iter_mut().zip(&mut self.emitted) {
            if let Some(Ok(tuples)) = outcome {
                *tuples = std::mem::take(emitted);
            }
        }
        end
    }

    fn converse(&mut self, bolt: &mut BoltChild<Value>, stop: &Stop) -> Result<(), Trouble> {
        let (timeout, mut sent, mut progress) = (self.function.handshake.timeout, 0, Instant::now());
        let mut reason = None;
        loop {
            while sent < self.tuples.len() && bolt.has_room() {
                let id = bolt.new_id();
                bolt.send(id, SOURCE, DEFAULT_STREAM, 0, self.tuples[sent])?;
                self.open.insert(id, sent);
                sent += 1;
                // Its answer follows whatever the bolt emits after its last ack.
                if sent == self.tuples.len() {
                    bolt.heartbeat()?;
                }
            }
            let is_done = sent == self.tuples.len() && self.open.is_empty() && bolt.has_caught_up();
            if is_done || self.is_ambiguous || stop.check().is_err() {
                return Ok(());
            }
            let Some(wait) = timeout.checked_sub(progress.elapsed()) else {
                let owed = if self.open.is_empty() { "answer a heartbeat" } else { "ack or fail the tuple" };
                return Err(Trouble::Lost(format!("the program did not {owed} within {timeout:?}")));
            };
            let (verb, id, outcome) = match bolt.receive_within(wait.min(GLANCE))? {
                Some(Message::Ack(id)) => ("acked", id, Ok(Vec::new())),
                Some(Message::Fail(id)) => ("failed", id, Err(reason.take().unwrap_or("the program failed it".into()))),
                Some(Message::Emit(emit)) => {
                    bolt.child.answer(&emit, &[])?;
                    self.collect(emit)?;
                    continue;
                }
                Some(Message::Error(text)) => {
                    reason = Some(gist(&text));

                    continue;
                }
                _ => continue,
            };
            self.outcomes[self.open.remove(&id).ok_or_else(|| unknown(verb, id))?] = Some(outcome);
            progress = Instant::now();
        }
    }

    fn collect(&mut self, emit: Emit<Value>) -> Result<(), Trouble> {
        let at = match (&emit.anchors[..], self.tuples.len()) {
            (_, 1) => 0,
            ([id], _) if let Some(&at) = self.open.get(id) => at,
            _ => {
                self.is_ambiguous = true;
                return Ok(());
            }
        };
        let (tuples, bytes) = &mut self.emitted[at];
        *bytes += emit.bytes;
        let excess = || format!("the program emitted more than {} MiB for one tuple", EMITTED_BYTES_MAX >> 20);
        if let Some(why) = emit.misfit(&self.function.outputs).or_else(|| (*bytes > EMITTED_BYTES_MAX).then(excess)) {
            self.outcomes[at] = Some(Err(why.clone()));
            return Err(Trouble::Broken(why));
        }
        tuples.push(emit.tuple);
        Ok(())
    }
}
