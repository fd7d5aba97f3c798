//! Turns rows into the bytes of one file.

use std::io::Write;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::partitions::Run;
use crate::encode::Encoding;
use crate::format::implied_by_path;
use crate::options::Options;
use crate::{Fault, SinkSpec, SpecError};

/// Small enough that readers can share out a file among their threads.
const ROW_GROUP_ROWS: usize = 128 << 10;
const REMEDY: &str = "use format = 'debezium-json', or EMIT ON WINDOW CLOSE if the query has windows";

pub struct Layout {
    body: Body,
    pub extension: String,
}

enum Body {
    Lines(Encoding, Packing),
    Parquet(SchemaRef, Compression),
}

#[derive(Clone, Copy)]
enum Packing {
    Plain,
    Gzip,
    Zstd,
}

impl Layout {
    pub fn new(spec: &SinkSpec, options: &Options, path: &str) -> Result<Self, SpecError> {
        let implied = implied_by_path(path).unwrap_or("json");
        match &*options.text("format").unwrap_or(implied).to_ascii_lowercase() {
            "parquet" => Self::parquet(spec, options),
            format if format.contains("avro") => {
                Err(options.error("format", "Avro is for messages").hint("use format = 'parquet', 'json' or 'csv'"))
            }
            _ => Self::lines(spec, options, implied),
        }
    }

    fn lines(spec: &SinkSpec, options: &Options, implied: &str) -> Result<Self, SpecError> {
        let encoding = Encoding::new(spec, options, implied)?;
        if !encoding.takes_deletes() {
            spec.require_append_only("a file in this format", REMEDY)?;
        }
        let plain = (Packing::Plain, "");
        let choices = [("none", plain), ("gzip", (Packing::Gzip, ".gz")), ("zstd", (Packing::Zstd, ".zst"))];
        let (packing, suffix) = options.choice("compression", &choices)?.unwrap_or(plain);
        Ok(Self { extension: format!("{}{suffix}", encoding.extension()), body: Body::Lines(encoding, packing) })
    }

    fn parquet(spec: &SinkSpec, options: &Options) -> Result<Self, SpecError> {
        spec.require_append_only("a Parquet file", REMEDY)?;
        for field in spec.schema.fields() {
            let name = field.name();
            let rows = RecordBatch::try_from_iter([(name, new_null_array(field.data_type(), 1))]);
            let trial = rows.map_err(Into::into).and_then(|rows| {
                write_parquet(&rows.schema(), Compression::UNCOMPRESSED, [Ok((rows, false))].into_iter())
            });
            if trial.is_err() {
                let message = format!("Parquet cannot hold column {name}, of type {}", field.data_type());
                return Err(options.error("format", message).hint("cast it to TEXT"));
            }
        }
        let choices = [
            ("none", Compression::UNCOMPRESSED),
            ("snappy", Compression::SNAPPY),
            ("gzip", Compression::GZIP(Default::default())),
            ("zstd", Compression::ZSTD(Default::default())),
        ];
        let compression = options.choice("compression", &choices)?.unwrap_or(Compression::SNAPPY);
        Ok(Self { body: Body::Parquet(spec.schema.clone(), compression), extension: "parquet".into() })
    }

    pub fn encode(&self, runs: impl Iterator<Item = Run>) -> Result<Vec<u8>, Fault> {
        match &self.body {
            Body::Parquet(schema, compression) => write_parquet(schema, *compression, runs).map_err(Fault::fatal),
            Body::Lines(encoding, Packing::Plain) => write_lines(encoding, runs, Vec::new()),
            Body::Lines(encoding, Packing::Gzip) => {
                let packer = GzEncoder::new(Vec::new(), Default::default());
                write_lines(encoding, runs, packer)?.finish().map_err(Fault::fatal)
            }
            Body::Lines(encoding, Packing::Zstd) => {
                let packer = zstd::Encoder::new(Vec::new(), 0).map_err(Fault::fatal)?;
                write_lines(encoding, runs, packer)?.finish().map_err(Fault::fatal)
            }
        }
    }
}

fn write_lines<W: Write>(encoding: &Encoding, runs: impl Iterator<Item = Run>, mut file: W) -> Result<W, Fault> {
    let mut lines = encoding.header();
    for run in runs {
        let (rows, is_retraction) = run.map_err(Fault::fatal)?;
        encoding.append_lines(&rows, is_retraction, &mut lines)?;
        file.write_all(&lines).map_err(Fault::fatal)?;
        lines.clear();
    }
    Ok(file)
}

fn write_parquet(
    schema: &SchemaRef,
    compression: Compression,
    runs: impl Iterator<Item = Run>,
) -> Result<Vec<u8>, ParquetError> {
    let properties =
        WriterProperties::builder().set_compression(compression).set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    // Older readers do not know the string views that Arrow's own schema would name.
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
    for run in runs {
        writer.write(&run?.0)?;
    }
    writer.into_inner()
}
