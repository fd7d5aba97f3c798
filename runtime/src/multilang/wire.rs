//! Messages as bytes: each is a JSON value, then a line that says `end`.

use std::io::{ErrorKind, Read};

use memchr::memmem;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::tuple::{DEFAULT_STREAM, TaskId};

const END: &[u8] = b"\nend\n";
const MESSAGE_BYTES_MAX: usize = 16 << 20;
const READ_BYTES: usize = 64 << 10;
const QUOTED_CHARS_MAX: usize = 200;

pub(super) fn frame(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.extend_from_slice(END);
    Ok(bytes)
}

/// A tuple that a child emits, with values of type `V`.
pub struct Emit<V> {
    /// Its values.
    pub tuple: Vec<V>,
    /// A spout's own id for it, if it is tracked.
    pub id: Option<Box<RawValue>>,
    /// The length of its message.
    pub bytes: usize,
    pub(super) stream: Option<String>,
    /// The receiver of a direct emit.
    pub(super) task: Option<TaskId>,
    pub(super) anchors: Vec<u64>,
    pub(super) needs_task_ids: bool,
}

impl<V> Emit<V> {
    /// The stream that it is for.
    pub fn stream(&self) -> &str {
        self.stream.as_deref().unwrap_or(DEFAULT_STREAM)
    }

    /// Why it does not fit a component with just these fields, on the default stream.
    pub fn misfit(&self, fields: &[String]) -> Option<String> {
        if self.stream() != DEFAULT_STREAM {
            return Some(format!(
                "the program emitted to the stream {:?}, but has only the default one",
                self.stream()
            ));
        }
        let (got, expected) = (self.tuple.len(), fields.len());
        (got != expected)
            .then(|| format!("the program emitted a tuple of length {got}, not {expected} ({})", fields.join(", ")))
    }
}

pub(super) enum Message<V> {
    Pid,
    Emit(Emit<V>),
    Ack(u64),
    Fail(u64),
    Sync,
    Log { level: i64, text: String },
    Error(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Command {
    Emit,
    Ack,
    Fail,
    Sync,
    Log,
    Error,
    Metrics,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "anchors must be the ids of input tuples")]
enum Anchors {
    Many(Vec<String>),
    One(String),
}

#[derive(Deserialize)]
struct Fields<V> {
    command: Option<Command>,
    pid: Option<Value>,
    tuple: Option<Vec<V>>,
    id: Option<Box<RawValue>>,
    stream: Option<String>,
    task: Option<TaskId>,
    anchors: Option<Anchors>,
    need_task_ids: Option<bool>,
    msg: Option<Value>,
    level: Option<i64>,
    name: Option<String>,
    params: Option<Value>,
}

/// Storm's levels go from 0, for trace, to 4, for errors.
pub(super) const INFO: i64 = 2;

fn parse<V: DeserializeOwned>(bytes: &[u8]) -> Result<Message<V>, String> {
    let fields: Fields<V> = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    let number = |id: &str| id.trim_matches('"').parse::<u64>().map_err(|_| format!("no input tuple has the id {id}"));
    let id = || number(fields.id.as_ref().ok_or("it has no id")?.get());
    let text = || match &fields.msg {
        Some(Value::String(text)) => text.clone(),
        other => other.as_ref().map(Value::to_string).unwrap_or_default(),
    };
    Ok(match fields.command {
        None if fields.pid.is_some() => Message::Pid,
        None => return Err("it has no command".into()),
        Some(Command::Ack) => Message::Ack(id()?),
        Some(Command::Fail) => Message::Fail(id()?),
        Some(Command::Sync) => Message::Sync,
        Some(Command::Log) => Message::Log { level: fields.level.unwrap_or(INFO), text: text() },
        Some(Command::Error) => Message::Error(text()),
        Some(Command::Metrics) => {
            let (name, value) = (fields.name.unwrap_or_default(), fields.params.unwrap_or_default());
            Message::Log { level: INFO - 1, text: format!("metric {name}: {value}") }
        }
        Some(Command::Emit) => {
            let task = fields.task.filter(|&task| task != 0);
            Message::Emit(Emit {
                tuple: fields.tuple.ok_or("it has no tuple")?,
                id: fields.id,
                bytes: bytes.len(),
                stream: fields.stream,
                task,
                anchors: match fields.anchors {
                    Some(Anchors::Many(ids)) => ids.iter().map(|id| number(id)).collect::<Result<_, _>>()?,
                    Some(Anchors::One(id)) => vec![number(&id)?],
                    None => Vec::new(),
                },
                needs_task_ids: task.is_none() && fields.need_task_ids != Some(false),
            })
        }
    })
}

fn junk(bytes: &[u8], why: &str) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * QUOTED_CHARS_MAX)]);
    let quoted: String = text.trim().chars().take(QUOTED_CHARS_MAX).collect();
    format!("the program printed {quoted:?}, which is not a multilang message: {why}")
}

/// Cuts a child's output into messages.
pub(super) struct Reader<R> {
    output: R,
    scratch: Vec<u8>,
    unread: Vec<u8>,
}

impl<R: Read> Reader<R> {
    pub fn new(output: R) -> Self {
        Self { output, scratch: vec![0; READ_BYTES], unread: Vec::new() }
    }

    /// Waits for bytes, adds the messages that they complete, and says whether more may come.
    pub fn read<V: DeserializeOwned>(&mut self, messages: &mut Vec<Message<V>>) -> Result<bool, String> {
        let count = match self.output.read(&mut self.scratch) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            count => count.map_err(|error| format!("cannot read the program's output: {error}"))?,
        };
        let (searched, mut start) = (self.unread.len().saturating_sub(END.len()), 0);
        self.unread.extend_from_slice(&self.scratch[..count]);
        for end in memmem::find_iter(&self.unread[searched..], END).map(|at| at + searched) {
            let bytes = &self.unread[start..end];
            messages.push(parse(bytes).map_err(|why| junk(bytes, &why))?);
            start = end + END.len();
        }
        self.unread.drain(..start);
        // Junk is not followed by `end`, so waiting for that would hide it behind a timeout.
        match self.unread.trim_ascii_start() {
            _ if self.unread.len() > MESSAGE_BYTES_MAX => {
                Err(junk(&self.unread, &format!("it is longer than {} MiB", MESSAGE_BYTES_MAX >> 20)))
            }
            rest @ [b'{', ..] if count == 0 => Err(junk(rest, "the output ends within it")),
            [] | [b'{', ..] => Ok(count > 0),
            rest => Err(junk(rest, "anything else belongs on standard error")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pieces: &[&[u8]]) -> Result<Vec<Message<Value>>, String> {
        let empty: Box<dyn Read> = Box::new(std::io::empty());
        let mut reader = Reader::new(pieces.iter().fold(empty, |all, &piece| Box::new(all.chain(piece))));
        let mut messages = Vec::new();
        while reader.read(&mut messages)? {}
        Ok(messages)
    }

    #[test]
    fn messages_may_span_lines_and_be_cut_anywhere() {
        let text = b"\n{\"command\":\n\"emit\",\"tuple\":[\"end\"],\"anchors\":\"7\"}\nend\n{\"command\":\"ack\",\"id\":\"7\"}\nend\n";
        for cut in 0..text.len() {
            let messages = read(&[&text[..cut], &text[cut..]]).unwrap();
            let [Message::Emit(emit), Message::Ack(7)] = &messages[..] else { panic!("cut at {cut}") };
            assert_eq!(
                (&emit.tuple[..], &emit.anchors[..], emit.needs_task_ids),
                (&["end".into()][..], &[7][..], true)
            );
        }
    }

    #[test]
    fn junk_is_quoted() {
        let (long, deep) = (b"{".repeat(17 << 20), format!("{{\"tuple\":{}\nend\n", "[".repeat(100_000)));
        for (text, expected) in [
            (&b"hello\n"[..], "printed \"hello\""),
            (b"{\"command\":\"dance\"}\nend\n", "unknown variant `dance`"),
            (b"{\"command\":\"ack\"}\nend\n", "it has no id"),
            (b"{\"comm", "ends within it"),
            (&long, "longer than 16 MiB"),
            (deep.as_bytes(), "recursion limit"),
        ] {
            let error = read(&[text]).err().unwrap();
            assert!(error.contains(expected) && error.len() < 500, "{error}");
        }
    }
}
