//! Records that come one to a message, as from Kafka or a queue.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use regex::CaptureLocations;
use tine_runtime::{Failure, Output, Split};

use super::avro::{self, Avro, Schemas};
use super::column::{Column, Flaw, Kind};
use super::csv_header::CsvLayout;
use super::debezium::Debezium;
use super::json::Shape;
use super::lines::Pattern;
use super::metadata::{Meta, Place, message_keys};
use super::rows::{Records, Rows};
use super::{FORMATS, Format, Plan, Syntax, csv, is_one_text, json, stored};
use crate::options::Options;
use crate::registry::Registry;
use crate::{Fault, SourceSpec, SpecError};

#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    /// `None` is a tombstone, which deletes its key. A source with no primary key skips it.
    pub value: Option<&'a [u8]>,
    pub key: Option<&'a [u8]>,
    pub partition: u64,
    pub offset: i64,
    pub timestamp_us: Option<i64>,
    /// The topic, queue or entry id. A reject's position is made of it and the offset.
    pub label: &'a str,
}

#[derive(Default)]
pub struct Messages {
    /// Each is followed by a line end, so that all of them can be validated as UTF-8 at once.
    pub(super) values: Vec<u8>,
    pub(super) keys: Vec<u8>,
    pub(super) labels: String,
    pub(super) entries: Vec<Entry>,
    /// By their places among the entries.
    flaws: BTreeMap<u64, String>,
}

pub(super) struct Entry {
    pub value: Option<Range<usize>>,
    pub key: Option<Range<usize>>,
    pub label: Range<usize>,
    pub partition: u64,
    pub offset: i64,
    pub timestamp_us: Option<i64>,
}

#[inline]
pub(super) fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    buffer.extend_from_slice(bytes);
    buffer.push(b'\n');
    buffer.len() - 1 - bytes.len()..buffer.len() - 1
}

impl Messages {
    #[inline]
    pub fn push(&mut self, Message { value, key, partition, offset, timestamp_us, label }: Message<'_>) {
        if !self.labels.ends_with(label) {
            self.labels.push_str(label);
        }
        let label = self.labels.len() - label.len()..self.labels.len();
        let value = value.map(|value| append(&mut self.values, value));
        let key = key.map(|key| append(&mut self.keys, key));
        self.entries.push(Entry { value, key, label, partition, offset, timestamp_us });
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().filter_map(|entry| Some(&self.values[entry.value.clone()?]))
    }

    /// A message that the connector found no record in. It is rejected.
    pub fn push_flaw(&mut self, about: Message<'_>, flaw: String) {
        self.flaws.insert(self.entries.len() as u64, flaw);
        self.push(Message { value: None, ..about });
    }

    /// Every message counts for at least one.
    pub fn bytes(&self) -> usize {
        (self.values.len() + self.keys.len()).max(self.entries.len())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

pub struct MessageFormat {
    pub(crate) format: Arc<Format>,
    /// How a tombstone's key spells the primary key.
    key: Syntax,
}

impl MessageFormat {
    /// `metadata` is the connector's own keys for `METADATA FROM`.
    pub fn new(
        spec: &SourceSpec,
        options: &Options,
        connector: &str,
        metadata: &[(&'static str, Meta)],
    ) -> Result<Arc<Self>, SpecError> {
        let name = (options.choice("format", FORMATS)?)
            .or(options.text("pattern").map(|_| "regex"))
            .unwrap_or(if is_one_text(&spec.columns) { "text" } else { "json" });
        let syntax = |name, columns: &[_], is_key| match name {
            "avro-confluent" => Ok(Syntax::Avro(Box::new(Registry::new(options, is_key)?))),
            _ => Syntax::new(name, options, columns, false),
        };
        let format = Format::of(spec, options, syntax(name, &stored(&spec.columns), false)?, &message_keys(metadata))?;
        if matches!(&format.syntax, Syntax::Csv(csv) if csv.has_header) {
            return Err(options.error("header", "a message holds one record, and no header"));
        }
        let key_columns = spec.key.iter().map(|&at| &spec.columns[at]).filter(|column| column.metadata.is_none());
        let key_name = match options.choice("key.format", FORMATS)? {
            Some(_) if spec.key.is_empty() && !format.is_inferring() => {
                let message = format!("a '{connector}' source reads keys only to delete rows, and has no primary key");
                return Err(options.error("key.format", message).hint("add a PRIMARY KEY, or use METADATA FROM 'key'"));
            }
            Some("json") if name == "debezium-json" => name,
            Some(name) => name,
            None if matches!(name, "text" | "regex") => "json",
            None => name,
        };
        let key = syntax(key_name, &key_columns.collect::<Vec<_>>(), true)?;
        Ok(Arc::new(Self { format: Arc::new(format), key }))
    }

    /// For a connector that makes its messages itself, as JSON objects.
    pub fn json(spec: &SourceSpec, options: &Options) -> Result<Arc<Self>, SpecError> {
        let format = Format::of(spec, options, Syntax::Json, &message_keys(&[]))?;
        Ok(Arc::new(Self { format: Arc::new(format), key: Syntax::Json }))
    }

    pub fn signature(&self) -> String {
        format!("{} key.format='{}'", self.format.signature(), self.key.name())
    }

    /// The split decodes on a worker. What it needs from a schema registry is fetched here, and that alone can fail.
    pub fn split(self: &Arc<Self>, wanted: &[bool], messages: Messages) -> Result<Box<dyn Split>, Fault> {
        let fetch = |syntax: &Syntax, records: &mut dyn Iterator<Item = &[u8]>| match syntax {
            Syntax::Avro(registry) => avro::fetch(registry, records),
            _ => Ok(Schemas::new()),
        };
        let tombstones = messages.entries.iter().filter(|entry| entry.value.is_none() && self.format.has_key);
        let mut keys = tombstones.filter_map(|entry| Some(&messages.keys[entry.key.clone()?]));
        let schemas = [fetch(&self.format.syntax, &mut messages.values())?, fetch(&self.key, &mut keys)?];
        Ok(Box::new(MessageSplit {
            plan: Plan::new(self.format.clone(), wanted),
            format: self.clone(),
            messages,
            schemas,
        }))
    }
}

struct MessageSplit {
    format: Arc<MessageFormat>,
    plan: Arc<Plan>,
    messages: Messages,
    /// Those of the values, and those of the keys.
    schemas: [Schemas; 2],
}

impl Split for MessageSplit {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let Self { format, plan, mut messages, schemas } = *self;
        let (input, mut sequence) = (Buffer::from_vec(std::mem::take(&mut messages.values)), 0);
        let (values, keys) = (Records::new(&input, 0), Records::new(&messages.keys, 0));
        let mut rows = Rows::new(&plan, &input, Place::Messages(&messages), &mut sequence, out);
        let mut value_reader = Reader::new(&plan.format.syntax, &rows.columns, &schemas[0]);
        let mut key_reader = None;
        for (entry, at) in messages.entries.iter().zip(0..) {
            match (entry.value.clone(), entry.key.clone()) {
                (Some(value), _) if let Reader::Debezium(events) = &mut value_reader => {
                    events.read(values.text(value.clone()), &input[value], at, &mut rows)?
                }
                (Some(value), _) => match value_reader.fill(&values, value.clone(), &mut rows.columns, rows.len) {
                    Ok(true) => rows.accept(at)?,
                    Ok(false) => {}
                    Err(flaw) => rows.reject(at, flaw, &input[value])?,
                },
                (None, _) if let Some(flaw) = messages.flaws.get(&at) => rows.reject(at, flaw.as_str().into(), b"")?,
                (None, _) if !plan.format.has_key => {}
                (None, None) => rows.reject(at, "the message has neither a key nor a value".into(), b"")?,
                (None, Some(key)) => {
                    let fill = |columns: &mut [Column], row| {
                        let reader = key_reader.get_or_insert_with(|| Reader::new(&format.key, columns, &schemas[1]));
                        reader.fill_key(&keys, key.clone(), columns, row)
                    };
                    match rows.fill_key(fill) {
                        Ok(()) => rows.accept_delete(at)?,
                        // The event before it has deleted the row, whose primary key here need not be the table's.
                        Err(_) if matches!(value_reader, Reader::Debezium(_)) => rows.take_back(),
                        Err(flaw) => {
                            let flaw = format!("a tombstone's key is not '{}': {flaw}", format.key.name());
                            rows.reject(at, flaw.into(), &keys.bytes[key])?;
                        }
                    }
                }
            }
        }
        rows.flush()
    }
}

/// A syntax, with what it remembers from one message to the next.
enum Reader<'a> {
    Text,
    Json(Shape<'a>),
    Csv(CsvLayout),
    Regex(&'a Pattern, CaptureLocations),
    Debezium(Debezium<'a>),
    Avro(Avro<'a>),
}

impl<'a> Reader<'a> {
    fn new(syntax: &'a Syntax, columns: &[Column], schemas: &'a Schemas) -> Self {
        match syntax {
            Syntax::Text | Syntax::Fields | Syntax::Parquet => Self::Text,
            &Syntax::Debezium(decimals) => Self::Debezium(Debezium::new(decimals)),
            Syntax::Avro(_) => Self::Avro(Avro::new(schemas)),
            Syntax::Json => Self::Json(Shape::of(columns)),
            Syntax::Csv(csv) => Self::Csv(csv.by_position(None, columns.len())),
            Syntax::Regex(pattern) => Self::Regex(pattern, pattern.locations()),
        }
    }

    /// Says whether it made a row.
    #[inline(always)]
    fn fill(&mut self, all: &Records<'a>, at: Range<usize>, columns: &mut [Column], row: usize) -> Result<bool, Flaw> {
        match (self, &mut *columns) {
            (Self::Json(shape), _) => json::fill(all.text(at)?, columns, shape, row),
            (Self::Csv(layout), _) => csv::fill_one(layout, all.text(at)?, columns),
            (Self::Regex(pattern, found), _) => pattern.fill(all.text(at)?, found, columns),
            (Self::Debezium(keys), _) => keys.fill_key(all.text(at)?, columns).map(|()| true),
            (Self::Avro(avro), _) => avro.fill(&all.bytes[at], columns).map(|()| true),
            (Self::Text, [column]) if column.kind == Kind::Bytes => column.push_bytes(&all.bytes[at]).map(|()| true),
            (Self::Text, [column]) => column.push_field(all.text(at)?).map(|()| true),
            (Self::Text, _) => Ok(true),
        }
    }

    fn fill_key(&mut self, all: &Records<'a>, at: Range<usize>, key: &mut [Column], row: usize) -> Result<(), Flaw> {
        match (&*self, &mut *key, all.bytes[at.clone()].trim_ascii_start().first()) {
            // The key of one column is mostly written bare.
            (Self::Json(_), [column], Some(b'"')) => json::fill_value(all.text(at)?, column),
            (Self::Json(_), [column], first) if first != Some(&b'{') => column.push_field(all.text(at)?),
            _ => self.fill(all, at, key, row)?.then_some(()).ok_or_else(|| "it is empty".into()),
        }
    }
}
