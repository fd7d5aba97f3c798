//! What shell spouts and shell bolts share: their declaration, and their place in the topology as the child is told it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::child::Handshake;
use super::function::suits_python;
use super::process::Program;
use crate::Failure;
use crate::tuple::{Context, DEFAULT_STREAM, Declarer, Grouping};

const TIMEOUT_KEY: &str = "topology.subprocess.timeout.secs";
const TIMEOUT: Duration = Duration::from_secs(30);

/// A program as a [`ShellSpout`](super::ShellSpout) or a [`ShellBolt`](super::ShellBolt). Each task has its own process.
///
/// It counts as hung once it has owed an answer, and been silent, for `topology.subprocess.timeout.secs`, or 30 seconds.
pub struct Shell<Task> {
    program: Program,
    /// Each with its fields, and whether it is direct.
    streams: Vec<(String, Vec<String>, bool)>,
    pub(super) task: Option<Task>,
}

impl<Task> Shell<Task> {
    /// Takes a command, or a [`Program`].
    pub fn new(program: impl Into<Program>) -> Self {
        Self { program: program.into(), streams: Vec::new(), task: None }
    }

    /// As [`Declarer::declare`].
    pub fn declare(self, fields: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.declare_stream(DEFAULT_STREAM, fields)
    }

    /// As [`Declarer::declare_stream`].
    pub fn declare_stream(self, stream: &str, fields: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.add(stream, fields, false)
    }

    /// As [`Declarer::declare_direct_stream`].
    pub fn declare_direct_stream(self, stream: &str, fields: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.add(stream, fields, true)
    }

    fn add(mut self, stream: &str, fields: impl IntoIterator<Item: AsRef<str>>, is_direct: bool) -> Self {
        self.streams.push((stream.into(), fields.into_iter().map(|field| field.as_ref().into()).collect(), is_direct));
        self
    }

    pub(super) fn declare_to(&self, declarer: &mut Declarer) {
        for (stream, fields, is_direct) in &self.streams {
            match is_direct {
                true => declarer.declare_direct_stream(stream, fields),
                false => declarer.declare_stream(stream, fields),
            }
        }
    }

    pub(super) fn task(&mut self) -> Result<&mut Task, Failure> {
        self.task.as_mut().ok_or_else(|| "the program has not been started".into())
    }

    pub(super) fn handshake(&self, context: &Context) -> Result<Handshake, Failure> {
        let conf = serde_json::to_value(context.conf())?;
        let timeout = match &conf[TIMEOUT_KEY] {
            Json::Null => TIMEOUT,
            given => (given.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
                .filter(|timeout| !timeout.is_zero())
                .ok_or_else(|| format!("{TIMEOUT_KEY} must be a number above zero, not {given}"))?,
        };
        let (logger, reporter) = (context.clone(), context.clone());
        Ok(Handshake {
            program: self.program.clone(),
            conf,
            context: describe(context),
            timeout,
            log: Arc::new(move |line| logger.log(line)),
            report_error: Arc::new(move |error| reporter.report_error(error)),
            waker: Arc::new(|| ()),
        })
    }
}

fn describe(context: &Context) -> Json {
    let mut json = json!({
        "taskid": context.task_id(),
        "componentid": context.component_id(),
        "task->component": Json::from_iter(context.task_to_component().map(|(task, id)| (task.to_string(), id))),
        "streams": Json::from_iter(context.streams().iter().map(|stream| &stream.id.stream[..])),
        "stream->outputfields": Json::from_iter(context.streams().iter().map(|it| (&it.id.stream, &it.fields[..]))),
        "stream->target->grouping": {},
        "source->stream->grouping": {},
        "source->stream->fields": {},
    });
    for target in context.targets() {
        json["stream->target->grouping"][&target.stream.id.stream][&target.bolt] = grouping(&target.grouping);
    }
    for source in context.sources() {
        let (id, fields) = (&source.stream.id, &source.stream.fields);
        json["source->stream->grouping"][&id.component][&id.stream] = grouping(&source.grouping);
        if fields.iter().all(|field| suits_python(field)) {
            json["source->stream->fields"][&id.component][&id.stream] = json!(fields);
        }
    }
    json
}

/// In Storm, a global grouping is one on no fields, and a partial key grouping is a custom one.
fn grouping(grouping: &Grouping) -> Json {
    match grouping {
        Grouping::Fields(fields) => json!({ "type": "FIELDS", "fields": fields }),
        Grouping::Global => json!({ "type": "FIELDS", "fields": [] }),
        Grouping::Shuffle => json!({ "type": "SHUFFLE" }),
        Grouping::LocalOrShuffle => json!({ "type": "LOCAL_OR_SHUFFLE" }),
        Grouping::None => json!({ "type": "NONE" }),
        Grouping::All => json!({ "type": "ALL" }),
        Grouping::Direct => json!({ "type": "DIRECT" }),
        Grouping::PartialKey(_) | Grouping::Custom(_) => json!({ "type": "CUSTOM_SERIALIZED" }),
    }
}
