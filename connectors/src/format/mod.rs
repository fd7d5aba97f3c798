//! Turns whole records into Arrow batches. Nothing here knows where the bytes came from.

mod avro;
mod column;
mod conversion;
mod csv;
mod csv_header;
mod csv_sample;
mod debezium;
mod fields;
mod infer;
mod json;
mod json_plain;
mod lines;
mod marks;
mod messages;
mod metadata;
mod plan;
mod rows;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod typed;
mod value;

use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use memchr::{memchr, memchr_iter, memrchr};

use crate::disguise::Disguise;
use crate::options::{Options, missing};
use crate::{SourceColumn, SourceSpec, SpecError};
use column::Kind;
pub use conversion::wild_times;
use csv_header::CsvLayout;
use debezium::Decimals;
pub use fields::{FieldFormat, FieldRows};
pub use infer::{Guesser, Inferred};
pub use messages::{Message, MessageFormat, Messages};
pub use metadata::Meta;
use metadata::{FILE_KEYS, Keys};
pub use plan::{Chunk, Origin, Plan, Segment, Sequence};
pub use syntax::{FORMATS, implied_by_path};
use syntax::{Syntax, check_type};
pub use table::{NULL_PARTITION, Table};
use value::Spelling;
pub use value::parse_bool;

/// How records become the declared columns.
#[derive(Debug)]
pub struct Format {
    pub source_name: String,
    pub charset: Charset,
    pub disguise: Disguise,
    columns: Vec<SourceColumn>,
    /// For each column, what fills it if the record does not.
    metadata: Vec<Option<Meta>>,
    has_key: bool,
    is_inferred: bool,
    /// The primary key, as places among the columns that records fill. Any metadata in it is left out.
    key: Vec<usize>,
    syntax: Syntax,
    spelling: Spelling,
    skip_rows: usize,
    fails_on_error: bool,
}

/// How bytes become UTF-8 text with `\n` line ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charset {
    /// `None` is UTF-8. A byte order mark overrides either.
    pub encoding: Option<&'static Encoding>,
    pub lines_end_in_cr: bool,
}

/// What the start of one input says about the rest of it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Layout {
    Lines,
    Csv(Arc<CsvLayout>),
}

pub fn is_one_text(columns: &[SourceColumn]) -> bool {
    matches!(stored(columns)[..], [column] if matches!(Kind::of(&column.data_type), Some(Kind::Text | Kind::Bytes)))
}

/// The columns whose values are in the records.
fn stored(columns: &[SourceColumn]) -> Vec<&SourceColumn> {
    columns.iter().filter(|column| column.metadata.is_none()).collect()
}

impl Format {
    /// `implied` is the format that the connector suggests, in case the options name none.
    pub fn new(
        spec: &SourceSpec,
        options: &Options,
        connector: &str,
        implied: Option<&'static str>,
    ) -> Result<Self, SpecError> {
        let name = (options.choice("format", FORMATS)?)
            .or(options.text("pattern").map(|_| "regex"))
            .or(implied)
            .or(is_one_text(&spec.columns).then_some("text"))
            .ok_or_else(|| missing("format", "csv").hint("add format = 'csv', 'json', 'parquet', 'regex' or 'text'"))?;
        options.check_scope(connector, if name == "tsv" { "csv" } else { name })?;
        let syntax = match name {
            "parquet" if connector == "file" => Syntax::Parquet,
            _ => Syntax::new(name, options, &stored(&spec.columns), connector != "fixed")?,
        };
        let format = Self::of(spec, options, syntax, if connector == "file" { FILE_KEYS } else { &FILE_KEYS[..3] })?;
        let encoding = options.parse("encoding", "an encoding such as 'windows-1252' or 'utf-16le'", |label| {
            let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
            find(label).or_else(|| find(&label.replace(['-', '_'], "")))
        })?;
        Ok(Self {
            disguise: options
                .text("path")
                .zip(spec.shown_path.as_deref())
                .map(|(real, shown)| Disguise::new(real, shown))
                .unwrap_or_default(),
            charset: Charset {
                encoding: encoding.filter(|&encoding| encoding != UTF_8),
                lines_end_in_cr: options.choice("line_ending", &[("lf", false), ("crlf", false), ("cr", true)])?
                    == Some(true),
            },
            skip_rows: options.parse("skip_rows", "a whole number", |count| count.parse().ok())?.unwrap_or(0),
            ..format
        })
    }

    /// Reads the options that hold whether or not the records are a stream of bytes.
    fn of(spec: &SourceSpec, options: &Options, syntax: Syntax, keys: Keys) -> Result<Self, SpecError> {
        stored(&spec.columns).iter().try_for_each(|column| check_type(column, &syntax))?;
        if matches!(syntax, Syntax::Debezium(_)) && spec.key.is_empty() && !stored(&spec.columns).is_empty() {
            let error = options.error("format", "format 'debezium-json' changes and removes rows, so it needs a key");
            return Err(error.hint("add the PRIMARY KEY of the table that the events are about"));
        }
        // Both of Flink's spellings are always read.
        options.choice("json.timestamp-format.standard", &[("SQL", ()), ("ISO-8601", ())])?;
        let ignores_errors = options.flag("ignore_parse_errors")?;
        let key = spec.key.iter().filter(|&&at| spec.columns[at].metadata.is_none());
        Ok(Self {
            source_name: spec.name.clone(),
            disguise: Disguise::default(),
            charset: Charset::default(),
            columns: spec.columns.clone(),
            metadata: spec.columns.iter().map(|column| Meta::of(column, keys)).collect::<Result<_, _>>()?,
            is_inferred: spec.is_inferred,
            has_key: !spec.key.is_empty(),
            key: key.map(|&at| stored(&spec.columns[..at]).len()).collect(),
            syntax,
            spelling: Spelling::new(options)?,
            skip_rows: 0,
            fails_on_error: (options.choice("on_error", &[("reject", false), ("fail", true)])?)
                .unwrap_or(ignores_errors == Some(false)),
        })
    }

    /// Whether it was made only to find its columns.
    fn is_inferring(&self) -> bool {
        stored(&self.columns).is_empty()
    }

    /// Defaults are left out, so that a new option does not change the signatures that are stored.
    pub fn signature(&self) -> String {
        let mut settings = match &self.syntax {
            Syntax::Csv(csv) => csv.settings(),
            Syntax::Regex(pattern) => vec![("pattern", Some(pattern.as_str().to_owned()))],
            Syntax::Debezium(decimals) => {
                vec![("decimals", (*decimals != Decimals::Unsaid).then(|| format!("{decimals:?}")))]
            }
            _ => Vec::new(),
        };
        settings.extend(self.spelling.settings());
        settings.extend([
            ("encoding", self.charset.encoding.map(|encoding| encoding.name().to_owned())),
            ("line_ending", self.charset.lines_end_in_cr.then(|| "cr".to_owned())),
            ("skip_rows", (self.skip_rows > 0).then(|| self.skip_rows.to_string())),
        ]);
        let given = settings.iter().filter_map(|(key, value)| Some((key, value.as_ref()?.replace('\'', "''"))));
        given.fold(self.syntax.name().to_owned(), |text, (key, value)| format!("{text} {key}='{value}'"))
    }

    /// The whole lines of `head` that follow a byte order mark and `skip_rows`, and where they start.
    fn after_skipped<'h>(&self, head: &'h [u8], is_whole: bool) -> Result<(usize, &'h [u8]), String> {
        if is_whole && memchr(b'\n', head).is_none() && memchr_iter(b'\r', head).nth(1).is_some() {
            return Err("its lines end in a bare carriage return; set line_ending = 'cr'".into());
        }
        let head = &head[..Layout::Lines.whole_records(head, is_whole)];
        let mut start = if head.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        for _ in 0..self.skip_rows {
            if start == head.len() {
                break;
            }
            start = line_end(head, start);
        }
        let head = &head[start..];
        if head.starts_with(b"PK\x03\x04") {
            return Err("it is a zip archive or a workbook; export it as CSV or JSON Lines".into());
        } else if head.starts_with(b"PAR1\x15") {
            return Err("it is a Parquet file; set format = 'parquet'".into());
        }
        Ok((start, head))
    }

    /// Finds where the records begin in `head`, the start of an input. `None` asks for more of it.
    pub fn preamble(&self, head: &[u8], is_whole: bool) -> Result<Option<(usize, Layout)>, String> {
        let (start, head) = self.after_skipped(head, is_whole)?;
        if head.is_empty() {
            return Ok(is_whole.then_some((start, Layout::Lines)));
        }
        let found = match &self.syntax {
            Syntax::Csv(csv) => csv.find_layout(head, is_whole, &stored(&self.columns))?,
            Syntax::Json | Syntax::Debezium(_) => json::check_start(head).map(|()| Some((0, Layout::Lines)))?,
            _ => Some((0, Layout::Lines)),
        };
        Ok(found.map(|(length, layout)| (start + length, layout)))
    }

    /// Whether the start of an input is needed to read the rest of it.
    pub fn has_header(&self) -> bool {
        matches!(self.syntax, Syntax::Csv(_))
    }

    pub fn is_parquet(&self) -> bool {
        matches!(self.syntax, Syntax::Parquet)
    }

    /// Whether an empty line is a row.
    pub fn keeps_blank_lines(&self) -> bool {
        matches!(self.syntax, Syntax::Text)
    }
}

impl Layout {
    /// The length of the whole records at the start of `bytes`. If `is_final`, nothing can follow them.
    pub fn whole_records(&self, bytes: &[u8], is_final: bool) -> usize {
        match self {
            _ if is_final => bytes.len(),
            Self::Lines => memrchr(b'\n', bytes).map_or(0, |at| at + 1),
            Self::Csv(layout) => layout.dialect.whole_records(bytes),
        }
    }

    /// Where the record that begins at `start` ends, when nothing follows `bytes`.
    pub fn record_end(&self, bytes: &[u8], start: usize) -> usize {
        match self {
            Self::Lines => line_end(bytes, start),
            Self::Csv(layout) => csv::Splitter::new(layout.dialect, bytes, start).next_record().range.end,
        }
    }
}

/// The offset just past the line that holds `at`.
pub fn line_end(bytes: &[u8], at: usize) -> usize {
    memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |length| at + length + 1)
}

pub fn count_lines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}
