//! Turns rows into records. Nothing here knows where they go.

mod avro;
mod csv;
mod debezium;
mod values;

use std::cell::RefCell;

use arrow::array::RecordBatch;

use crate::format::FORMATS;
use crate::options::{Options, choose};
use crate::{Fault, SinkSpec, SpecError};
use avro::Avro;
pub use csv::Csv;
use debezium::Debezium;
pub use values::{Writer, enclose, json_object, json_writer, text_writer};

type Appender<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub(crate) struct Encoding(Form);

enum Form {
    Json,
    Csv { csv: Csv, header: Option<String> },
    Text,
    Debezium(Debezium),
    Avro(Box<Avro>),
}

impl Encoding {
    /// `default` is the format, in case the options name none.
    pub fn new(spec: &SinkSpec, options: &Options, default: &str) -> Result<Self, SpecError> {
        let name = choose("format", "format", options.text("format").unwrap_or(default), FORMATS)?;
        Self::named(name, "format", spec, (0..spec.schema.fields().len()).collect(), options)
    }

    /// For rows that are projected to the sink's key. It is `key.format`, or else like the value's.
    pub fn for_key(spec: &SinkSpec, options: &Options) -> Result<Self, SpecError> {
        let name = match (options.choice("key.format", FORMATS)?, options.choice("format", FORMATS)?) {
            (Some("debezium-json"), _) => "json",
            (Some(name), _) | (_, Some(name @ ("csv" | "tsv" | "avro-confluent"))) => name,
            _ => "json",
        };
        Self::named(name, "key.format", spec, spec.key.clone().unwrap_or_default(), options)
    }

    fn named(
        name: &str,
        option: &str,
        spec: &SinkSpec,
        columns: Vec<usize>,
        options: &Options,
    ) -> Result<Self, SpecError> {
        let schema = spec.schema.project(&columns).expect("a key is among the columns");
        let names = schema.fields().iter().map(|field| field.name().as_str());
        let connector = spec.options.get("connector").map(|name| name.to_lowercase()).unwrap_or_default();
        let has_binary_messages = ["kafka", "rabbitmq", "amqp"].iter().any(|name| connector.ends_with(name));
        Ok(Self(match name {
            "json" => Form::Json,
            "debezium-json" => Form::Debezium(Debezium::new(
                schema.fields(),
                options.flag("debezium-json.schema-include")? == Some(true),
            )),
            "avro-confluent" if !has_binary_messages => {
                return Err(options.error(option, "format 'avro-confluent' is for messages, as to Kafka or RabbitMQ"));
            }
            "avro-confluent" => Form::Avro(Box::new(Avro::new(schema.fields(), options, option == "key.format")?)),
            "csv" | "tsv" => {
                let csv = Csv::new(options, name == "tsv")?;
                let header = (options.flag("header")? != Some(false)).then(|| csv.header(names));
                Form::Csv { csv, header }
            }
            "text" if columns.len() == 1 => Form::Text,
            "text" => {
                let message = format!("format 'text' holds one column, but there are {}", columns.len());
                return Err(options.error(option, message).hint("use 'csv' or 'json'"));
            }
            _ => {
                let error = options.error(option, format!("format '{name}' cannot be written"));
                return Err(error.hint("use 'json', 'csv', 'tsv', 'text', 'debezium-json' or 'avro-confluent'"));
            }
        }))
    }

    /// Whether a record can say that its row is removed.
    pub fn takes_deletes(&self) -> bool {
        matches!(self.0, Form::Debezium(_))
    }

    pub fn is_binary(&self) -> bool {
        matches!(self.0, Form::Avro(_))
    }

    /// The first line of a file, with its line end. Empty if there is none.
    pub fn header(&self) -> Vec<u8> {
        let Form::Csv { header: Some(header), .. } = &self.0 else { return Vec::new() };
        format!("{header}\n").into_bytes()
    }

    /// Appends a line for each row.
    pub fn append_lines(&self, rows: &RecordBatch, is_retraction: bool, lines: &mut Vec<u8>) -> Result<(), Fault> {
        let write = self.rows(rows, is_retraction)?;
        for row in 0..rows.num_rows() {
            write(row, lines);
            lines.push(b'\n');
        }
        Ok(())
    }

    /// Of one record.
    pub fn content_type(&self) -> &str {
        match self.extension() {
            "csv" => "text/csv; charset=utf-8",
            "tsv" => "text/tab-separated-values; charset=utf-8",
            "txt" => "text/plain; charset=utf-8",
            "avro" => "application/octet-stream",
            _ => "application/json",
        }
    }

    pub fn extension(&self) -> &str {
        match &self.0 {
            Form::Avro(_) => "avro",
            Form::Json | Form::Debezium(_) => "jsonl",
            Form::Csv { csv, .. } if csv.delimiter == '\t' => "tsv",
            Form::Csv { .. } => "csv",
            Form::Text => "txt",
        }
    }

    /// A function that appends a row's record, with no line end.
    pub fn rows<'a>(&'a self, rows: &'a RecordBatch, is_retraction: bool) -> Result<Appender<'a>, Fault> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let write = match &self.0 {
            Form::Json => json_object(names, rows.columns()),
            Form::Csv { csv, .. } => csv.rows(rows.columns()),
            Form::Text => text_writer(rows.column(0)),
            Form::Debezium(debezium) => debezium.rows(rows, is_retraction),
            Form::Avro(avro) => {
                let messages = avro.encode(rows)?;
                return Ok(Box::new(move |row, out| out.extend_from_slice(&messages[row])));
            }
        };
        let record = RefCell::new(String::new());
        Ok(Box::new(move |row, out| {
            let record = &mut *record.borrow_mut();
            record.clear();
            write(row, record);
            out.extend_from_slice(record.as_bytes());
        }))
    }
}
