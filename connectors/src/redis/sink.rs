//! Writes hashes or a stream, with the marker in the same MULTI.
//!
//! Redis discards a transaction if it refuses a command as that is queued, but rolls nothing back if one fails as it
//! runs. So a hash is deleted and then set, which cannot fail, and a stream's marker moves only if its key is a stream.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::DataType;
use redis::{Cmd, Commands, Connection, Pipeline, Value};
use tine_state::Txid;

use super::Server;
use crate::encode::{Encoding, text_writer};
use crate::options::Options;
use crate::sink::{Outlet, upserts};
use crate::{Fault, Marker, Pieces, Publisher, SinkSpec, SpecError};

/// How many commands are sent before their replies are read.
const FLIGHT_COMMANDS: usize = 4096;
/// WATCH on the stream would do, but another producer could then hold this one off for ever.
const MARK_IF_STREAM: &str = "local kind = redis.call('TYPE', KEYS[2]).ok
    if kind == 'stream' or kind == 'none' then redis.call('SET', KEYS[1], ARGV[1]) end";

type AddFields<'a> = Box<dyn Fn(usize, &mut Cmd) + 'a>;

struct Target {
    server: Server,
    shape: Shape,
}

enum Shape {
    Hashes { prefix: String, key: Vec<usize> },
    Stream { key: String, maxlen: Option<u64>, record: Option<(String, Encoding)> },
}

pub fn outlet(spec: &SinkSpec, options: &Options) -> Result<Arc<dyn Outlet>, SpecError> {
    let shape = if let Some(key) = options.text("stream") {
        let encoded = |field: &str| Encoding::new(spec, options, "json").map(|encoding| (field.into(), encoding));
        let record = options.text("field").map(encoded).transpose()?;
        match &record {
            Some((_, encoding)) => spec.require_fit(encoding)?,
            None => spec.require_append_only(
                "a stream",
                "leave out 'stream' to write hashes, or add field = 'change', format = 'debezium-json'",
            )?,
        }
        let maxlen = options.positive("maxlen")?;
        Shape::Stream { key: key.into(), maxlen, record }
    } else {
        let key = spec.key.clone().ok_or_else(|| {
            SpecError::new("connector", "each hash is named by its row's key, and this query has none")
                .hint("add primary_key = 'column', or write a stream with stream = 'name'")
        })?;
        let by_name = || if key.is_empty() { spec.name.clone() } else { format!("{}:", spec.name) };
        Shape::Hashes { prefix: options.text("key-prefix").map_or_else(by_name, Into::into), key }
    };
    Ok(Arc::new(Arc::new(Target { server: Server::new(options)?, shape })))
}

impl Outlet for Arc<Target> {
    fn connect(&self, identity: &str) -> Result<Box<dyn Publisher>, Fault> {
        let (redis, marker_key) = (self.server.connect()?, format!("tine:sink:{identity}"));
        Ok(Box::new(Writer { target: self.clone(), redis, marker_key, flight: redis::pipe() }))
    }
}

/// Names a row's hash. Escapes keep different keys apart: `\N` is NULL, and `\:` a colon that ends no column.
fn namer<'a>(prefix: &'a str, key: &[usize], rows: &'a RecordBatch) -> impl Fn(usize) -> String {
    let columns: Vec<_> = key.iter().map(|&at| (rows.column(at), text_writer(rows.column(at)))).collect();
    move |row| {
        let (mut name, mut text) = (prefix.to_owned(), String::new());
        for (at, (column, write)) in columns.iter().enumerate() {
            let is_last = at + 1 == columns.len();
            // A time always has as many colons.
            let keeps_colons = is_last || matches!(column.data_type(), DataType::Timestamp(..) | DataType::Time64(_));
            text.clear();
            if column.is_null(row) {
                name.push_str("\\N")
            } else {
                write(row, &mut text)
            }
            for character in text.chars() {
                name.extend((character == '\\' || character == ':' && !keeps_colons).then_some('\\'));
                name.push(character);
            }
            name.extend((!is_last).then_some(':'));
        }
        name
    }
}

/// Adds a row's names and values to a command. Redis has no NULL, so such a field is left out.
fn fields(rows: &RecordBatch) -> impl Fn(usize, &mut Cmd) {
    let named = rows.schema_ref().fields.iter().zip(rows.columns());
    let columns: Vec<_> = named.map(|(field, it)| (field.name(), it.logical_nulls(), text_writer(it))).collect();
    move |row, command| {
        let (mut text, mut is_empty) = (String::new(), true);
        for (name, _, write) in columns.iter().filter(|(_, nulls, _)| nulls.as_ref().is_none_or(|it| it.is_valid(row)))
        {
            text.clear();
            write(row, &mut text);
            command.arg(name).arg(&text);
            is_empty = false;
        }
        // Nor has it a hash or an entry with no fields.
        if is_empty {
            command.arg("").arg("");
        }
    }
}

struct Writer {
    target: Arc<Target>,
    redis: Connection,
    marker_key: String,
    flight: Pipeline,
}

impl Writer {
    fn queue(&mut self, name: &str, fill: impl FnOnce(&mut Cmd)) -> Result<(), Fault> {
        let mut command = redis::cmd(name);
        fill(&mut command);
        self.flight.add_command(command);
        if self.flight.len() < FLIGHT_COMMANDS { Ok(()) } else { self.send() }
    }

    fn send(&mut self) -> Result<(), Fault> {
        let flight = std::mem::take(&mut self.flight);
        if flight.is_empty() { Ok(()) } else { Ok(flight.exec(&mut self.redis)?) }
    }

    fn queue_changes(&mut self, through: Txid, pieces: Pieces) -> Result<(), Fault> {
        let (target, marker_key) = (self.target.clone(), self.marker_key.clone());
        match &target.shape {
            Shape::Hashes { prefix, key } => {
                for window in upserts(pieces, key) {
                    let window = window?;
                    for name in (0..window.deleted.num_rows()).map(namer(prefix, key, &window.deleted)) {
                        self.queue("DEL", |it| _ = it.arg(name))?;
                    }
                    let add_fields = fields(&window.put);
                    for (row, name) in (0..window.put.num_rows()).map(namer(prefix, key, &window.put)).enumerate() {
                        self.queue("DEL", |it| _ = it.arg(&name))?;
                        self.queue("HSET", |it| add_fields(row, it.arg(&name)))?;
                    }
                }
                self.queue("SET", |it| _ = it.arg((marker_key, through)))
            }
            Shape::Stream { key, maxlen, record } => {
                let start = (key, maxlen.map(|entries| ("MAXLEN", "~", entries)), "*");
                for piece in pieces {
                    let piece = piece?;
                    let add_fields: AddFields = match record {
                        None => Box::new(fields(&piece.rows)),
                        Some((field, encoding)) => {
                            let write = encoding.rows(&piece.rows, piece.is_retraction)?;
                            Box::new(move |row, command| {
                                let mut value = Vec::new();
                                write(row, &mut value);
                                command.arg(field).arg(value);
                            })
                        }
                    };
                    (0..piece.rows.num_rows())
                        .try_for_each(|row| self.queue("XADD", |it| add_fields(row, it.arg(start))))?;
                }
                self.queue("EVAL", |it| _ = it.arg((MARK_IF_STREAM, 2, marker_key, key, through)))
            }
        }
    }
}

impl Publisher for Writer {
    fn marker(&mut self) -> Result<Marker, Fault> {
        Ok(self.redis.get::<_, Option<Txid>>(&self.marker_key)?.map_or(Marker::Absent, Marker::Through))
    }

    fn publish(&mut self, from: Marker, through: Txid, pieces: Pieces) -> Result<(), Fault> {
        let moved = || Fault::outage("another connection has moved the marker");
        redis::cmd("WATCH").arg(&self.marker_key).exec(&mut self.redis)?;
        if self.marker()? != from {
            return Err(moved());
        }
        // On its own, since if it were refused, what follows would run at once.
        redis::cmd("MULTI").exec(&mut self.redis)?;
        self.queue_changes(through, pieces)?;
        self.send()?;
        if redis::cmd("EXEC").query::<Value>(&mut self.redis)? == Value::Nil { Err(moved()) } else { Ok(()) }
    }
}
