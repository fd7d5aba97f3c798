//! The formats by name, and the columns that each can fill.

use arrow::datatypes::DataType;

use super::column::Kind;
use super::csv_header::CsvOptions;
use super::debezium::Decimals;
use super::lines::Pattern;
use crate::options::Options;
use crate::registry::Registry;
use crate::{SourceColumn, SpecError};

pub const FORMATS: &[(&str, &str)] = &[
    ("text", "text"),
    ("raw", "text"),
    ("csv", "csv"),
    ("tsv", "tsv"),
    ("json", "json"),
    ("jsonl", "json"),
    ("ndjson", "json"),
    ("regex", "regex"),
    ("parquet", "parquet"),
    ("debezium-json", "debezium-json"),
    ("avro-confluent", "avro-confluent"),
];

pub fn implied_by_path(path: &str) -> Option<&'static str> {
    let path = path.to_ascii_lowercase();
    let path = [".gz", ".zst", ".zstd"].iter().find_map(|suffix| path.strip_suffix(suffix)).unwrap_or(&path);
    let extension = path.rsplit_once('.')?.1;
    FORMATS.iter().chain(&[("txt", "text")]).find(|(name, _)| *name == extension).map(|(_, format)| *format)
}

#[derive(Debug)]
pub enum Syntax {
    Text,
    Json,
    Csv(CsvOptions),
    Regex(Pattern),
    Parquet,
    Debezium(Decimals),
    Avro(Box<Registry>),
    /// The connector tells the fields apart.
    Fields,
}

impl Syntax {
    pub fn new(name: &str, options: &Options, columns: &[&SourceColumn], has_header: bool) -> Result<Self, SpecError> {
        Ok(match name {
            "text" if columns.len() > 1 => {
                let message = format!("format 'text' fills one column, but there are {}", columns.len());
                return Err(SpecError::new(&columns[1].name, message).hint("use format = 'csv', 'json' or 'regex'"));
            }
            "text" => Self::Text,
            "json" => Self::Json,
            "debezium-json" => Self::Debezium(Decimals::new(options)?),
            "regex" => Self::Regex(Pattern::new(options, columns)?),
            "csv" | "tsv" => Self::Csv(CsvOptions::new(options, has_header, name == "tsv")?),
            _ => return Err(options.error("format", format!("format '{name}' is for messages, as from Kafka"))),
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
            Self::Csv(_) => "csv",
            Self::Regex(_) => "regex",
            Self::Parquet => "parquet",
            Self::Debezium(_) => "debezium-json",
            Self::Avro(_) => "avro-confluent",
            Self::Fields => "fields",
        }
    }
}

pub fn check_type(column: &SourceColumn, syntax: &Syntax) -> Result<(), SpecError> {
    fn is_readable(data_type: &DataType) -> bool {
        match data_type {
            DataType::List(item) => is_readable(item.data_type()),
            DataType::Struct(fields) => fields.iter().all(|field| is_readable(field.data_type())),
            _ => Kind::of(data_type).is_some(),
        }
    }
    let SourceColumn { name, data_type, .. } = column;
    if !is_readable(data_type) {
        return Err(SpecError::new(name, format!("a source cannot read column {name}, of type {data_type}")));
    }
    if data_type.is_nested() && matches!(syntax, Syntax::Text | Syntax::Csv(_) | Syntax::Regex(_)) {
        let message = format!("format '{}' cannot hold the nested column {name}", syntax.name());
        return Err(SpecError::new(name, message).hint("use format = 'json', or declare it TEXT and split it"));
    }
    Ok(())
}
