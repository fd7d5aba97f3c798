//! Reads a stream by id. It joins no consumer group, and changes nothing in Redis.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use redis::{Connection, Value};
use serde::{Deserialize, Serialize};
use tine_runtime::{Positions, Split};

use super::Server;
use super::cursor::{Cursor, Entry, Info};
use crate::format::{FieldFormat, FieldRows, Message, MessageFormat, Messages, Meta};
use crate::options::Options;
use crate::position::{self, Tag};
use crate::service::{Inlet, Intake, Polled, Quiet, Reach, Sample, Start};
use crate::{Fault, SourceColumn, SourceSpec, SpecError};

const METADATA: &[(&str, Meta)] = &[("id", Meta::Label), ("offset", Meta::Offset), ("timestamp", Meta::Timestamp)];
const POLL_BYTES: usize = 1 << 20;
/// Redis serves nobody else while it gathers a reply.
const POLL_ENTRIES_MAX: usize = 4096;
const SAMPLE_ENTRIES: usize = 1000;
const WAIT_MS: u32 = 100;

struct Stream {
    server: Server,
    key: String,
    starts_at_end: bool,
    layout: Layout,
}

enum Layout {
    /// Each of these fields fills a column.
    Fields(Vec<String>, Arc<FieldFormat>),
    /// This field holds the record.
    Record(String, Arc<MessageFormat>),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Position {
    /// Where a replay begins.
    start: Cursor,
    at: Cursor,
}

impl Position {
    fn find(positions: &Positions) -> Result<Option<Self>, Fault> {
        position::only(Tag::Redis, positions).map_err(Fault::fatal)
    }
}

pub fn inlet(spec: &SourceSpec, options: &Options) -> Result<Arc<dyn Inlet>, SpecError> {
    let layout = match options.text("field") {
        Some(field) => Layout::Record(field.into(), MessageFormat::new(spec, options, "redis", METADATA)?),
        None => {
            let stored = spec.columns.iter().filter(|column| column.metadata.is_none());
            Layout::Fields(stored.map(|it| it.name.clone()).collect(), FieldFormat::new(spec, options, METADATA)?)
        }
    };
    let starts = [("earliest", false), ("earliest-offset", false), ("latest", true), ("latest-offset", true)];
    Ok(Arc::new(Arc::new(Stream {
        server: Server::new(options)?,
        key: options.required("stream", "events")?.into(),
        starts_at_end: options.choice("scan.startup.mode", &starts)? == Some(true),
        layout,
    })))
}

impl Stream {
    /// The stream's counts, and at most `count` entries in a range of ids, as of one moment.
    fn look(&self, redis: &mut Connection, range: [String; 2], count: usize) -> Result<(Info, Vec<Entry>), Fault> {
        let mut look = redis::pipe();
        look.atomic().ignore_errors().exists(&self.key).cmd("XINFO").arg("STREAM").arg(&self.key);
        look.cmd("XRANGE").arg(&self.key).arg(&range).arg("COUNT").arg(count);
        match look.query::<(bool, Value, Value)>(redis)? {
            (false, ..) => Ok(Default::default()),
            (true, info, entries) => Ok((Info::new(info.extract_error()?)?, Entry::list(entries.extract_error()?)?)),
        }
    }

    fn split(&self, wanted: &[bool], entries: &[Entry], first_offset: u64) -> Result<Box<dyn Split>, Fault> {
        let numbered = numbered(entries, first_offset);
        match &self.layout {
            Layout::Fields(names, format) => {
                let mut rows = FieldRows::default();
                numbered.for_each(|(entry, about)| rows.push(names.iter().map(|name| entry.get(name)), false, about));
                Ok(format.split(wanted, rows))
            }
            Layout::Record(field, format) => format.split(wanted, records(field, numbered)),
        }
    }
}

fn numbered(entries: &[Entry], first_offset: u64) -> impl Iterator<Item = (&Entry, Message<'_>)> {
    entries.iter().zip(first_offset as i64..).map(|(entry, offset)| {
        let timestamp_us = i64::try_from(entry.id.ms).ok().and_then(|ms| ms.checked_mul(1000));
        (entry, Message { offset, timestamp_us, label: &entry.label, ..Message::default() })
    })
}

fn records<'a>(field: &str, entries: impl Iterator<Item = (&'a Entry, Message<'a>)>) -> Messages {
    let mut messages = Messages::default();
    for (entry, about) in entries {
        match entry.get(field) {
            None => messages.push_flaw(about, format!("the entry has no field '{field}'")),
            value => messages.push(Message { value, ..about }),
        }
    }
    messages
}

impl Inlet for Arc<Stream> {
    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        let mut redis = self.server.connect()?;
        let until = start.until.as_ref().map(Position::find).transpose()?;
        let stored = Position::find(&start.positions)?;
        let position = match (stored, until.flatten()) {
            (Some(stored), _) => stored,
            (None, Some(Position { start, .. })) => Position { start, at: start },
            (None, None) => {
                let (info, _) = self.look(&mut redis, ["-".into(), "+".into()], 1)?;
                let start = Cursor::start(&info, self.starts_at_end);
                Position { start, at: start }
            }
        };
        Ok(Box::new(Reader {
            stream: self.clone(),
            redis,
            wanted: start.wanted.clone(),
            position,
            stored,
            until: until.map(|until| until.unwrap_or(position).at),
            count: 16,
            is_dry: false,
            quiet: Quiet::new(start.idle_timeout),
        }))
    }

    fn sample(&self) -> Result<Sample, Fault> {
        let (_, entries) = self.look(&mut self.server.connect()?, ["-".into(), "+".into()], SAMPLE_ENTRIES)?;
        if let Layout::Record(field, _) = &self.layout {
            return Ok(Sample::Messages(records(field, numbered(&entries, 0))));
        }
        let mut seen = HashSet::new();
        let names = entries.iter().flat_map(Entry::fields).map(|(name, _)| String::from_utf8_lossy(name).into_owned());
        let text = |name| SourceColumn::plain(name, DataType::Utf8View);
        let columns: Vec<_> = names.filter(|name| !name.is_empty() && seen.insert(name.clone())).map(text).collect();
        match columns.is_empty() {
            true => Err(Fault::Fatal(format!("the stream '{}' has no entries", self.key))),
            false => Ok(Sample::Columns(columns, Vec::new())),
        }
    }

    fn signature(&self) -> String {
        match &self.layout {
            Layout::Fields(_, format) => format!("stream={:?} {}", self.key, format.signature()),
            Layout::Record(field, format) => format!("stream={:?} field={field:?} {}", self.key, format.signature()),
        }
    }

    fn is_finite(&self) -> bool {
        false
    }

    fn forgets(&self) -> Option<&'static str> {
        None
    }

    fn consumes(&self) -> bool {
        false
    }
}

struct Reader {
    stream: Arc<Stream>,
    redis: Connection,
    wanted: Vec<bool>,
    position: Position,
    stored: Option<Position>,
    until: Option<Cursor>,
    /// How many entries to ask for. It follows their size.
    count: usize,
    is_dry: bool,
    quiet: Quiet,
}

impl Reader {
    /// Moves past the next entries. Also gives how many remain.
    fn next_entries(&mut self) -> Result<(Vec<Entry>, u64), Fault> {
        let (key, at) = (&self.stream.key, &mut self.position.at);
        if self.is_dry {
            let mut wait = redis::cmd("XREAD");
            wait.arg(("COUNT", 1, "BLOCK", WAIT_MS, "STREAMS", key, at.last.to_string())).exec(&mut self.redis)?;
        }
        let range = [at.last.to_string(), self.until.map_or("+".into(), |until| until.last.to_string())];
        // The first may be the one that was read last.
        let (info, mut entries) = self.stream.look(&mut self.redis, range, self.count + 1)?;
        let is_short = entries.len() <= self.count;
        let mut outcome = at.advance(&info, &mut entries, is_short && self.until.is_none());
        if outcome.is_ok() && is_short && self.until.is_some_and(|until| until != *at) {
            outcome = Err("no longer has the entries that were read from it".into());
        }
        let remedy = match self.until {
            Some(_) => "create what is new WITH (backfill = false)",
            None => "to go on with what it has now, DROP the source and create it again, or use --reset",
        };
        outcome.map_err(|what| Fault::Fatal(format!("the stream '{key}' {what}; {remedy}")))?;
        Ok((entries, self.until.map_or(info.added, |until| until.passed).saturating_sub(at.passed)))
    }
}

impl Intake for Reader {
    fn poll(&mut self) -> Result<Polled, Fault> {
        if self.until == Some(self.position.at) {
            return Ok(Polled { reach: Reach::Ended, ..Polled::default() });
        }
        let first_offset = self.position.at.passed;
        let (entries, lag) = self.next_entries()?;
        let (bytes, mut polled) = (entries.iter().map(Entry::bytes).sum::<usize>(), Polled::default());
        if !entries.is_empty() {
            self.count = (POLL_BYTES * entries.len() / bytes).clamp(1, POLL_ENTRIES_MAX.min(self.count * 4));
            polled.split = Some(self.stream.split(&self.wanted, &entries, first_offset)?);
        }
        if self.stored.replace(self.position) != Some(self.position) {
            polled.positions.insert(Vec::new(), Some(position::encode(Tag::Redis, &self.position)));
        }
        self.is_dry = lag == 0 && self.until.is_none();
        let reach = if self.is_dry { Reach::CaughtUp } else { Reach::Behind };
        Ok(self.quiet.mark(Polled { bytes: bytes as u64, reach, lag_records: Some(lag), ..polled }))
    }
}
