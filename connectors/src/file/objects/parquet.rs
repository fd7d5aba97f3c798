//! Reads a Parquet file, a row group to each split, and of that only the columns that are needed.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowStringType, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};
use tine_runtime::{Failure, Output, Split};

use super::parquet_types::{has_tame_times, interval_among, spell_uuids, with_uuids_as_text, without_wrapping_times};
use super::store::{Object, Opened, Store};
use super::survey::Progress;
use super::{Cutter, Opening, Slice};
use crate::Fault;
use crate::format::{Sequence, Table};

const BATCH_ROWS: usize = 4096;
/// Most footers fit in this, and so do small files, which then take one request.
const TAIL_BYTES: u64 = 256 << 10;
/// The most that is held of a footer or a row group.
const HELD_BYTES_MAX: u64 = 1 << 30;

/// A file whose footer has been read.
pub struct Footer {
    object: Opened,
    size: u64,
    tail: Bytes,
    metadata: ArrowReaderMetadata,
}

impl Footer {
    pub fn read(store: &Store, object: &Object) -> Result<Self, Fault> {
        let (opened, size, mut length) = (store.open(object)?, object.size, TAIL_BYTES);
        let unreadable = |error| Fault::Fatal(format!("{} cannot be read as Parquet: {error}", object.path));
        let mut reader = ParquetMetaDataReader::new();
        let tail = loop {
            let tail = opened.read(size.saturating_sub(length)..size)?;
            match reader.try_parse_sized(&tail, size) {
                Err(ParquetError::NeedMoreData(more)) if (length + 1..=HELD_BYTES_MAX).contains(&(more as u64)) => {
                    length = more as u64;
                }
                outcome => break outcome.map(|()| tail).map_err(unreadable)?,
            }
        };
        let metadata = reader.finish().map(Arc::new).and_then(|metadata| {
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let plain = ArrowReaderMetadata::try_new(
                metadata.clone(),
                options.clone().with_arrow_string_type(Some(ArrowStringType::Utf8View)),
            )?;
            ArrowReaderMetadata::try_new(metadata, options.with_schema(without_wrapping_times(&plain)))
        });
        Ok(Self { object: opened, size, tail, metadata: metadata.map_err(unreadable)? })
    }

    pub fn schema(&self) -> SchemaRef {
        with_uuids_as_text(&self.metadata)
    }

    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Fetched, Fault> {
        let tail_start = self.size - self.tail.len() as u64;
        let fetch = |range: &Range<u64>| match range.start.checked_sub(tail_start) {
            Some(start) => Ok((range.start, self.tail.slice(start as usize..(range.end - tail_start) as usize))),
            None => Ok((range.start, self.object.read(range.clone())?)),
        };
        ranges.iter().map(fetch).collect::<Result<_, _>>().map(Fetched)
    }
}

struct Scan {
    footer: Footer,
    table: Table,
    mask: ProjectionMask,
    /// Of the columns that are read.
    schema: SchemaRef,
    label: String,
}

pub struct RowGroups {
    scan: Arc<Scan>,
    unread: Range<usize>,
    rows_before: u64,
}

impl RowGroups {
    pub fn open(Opening { store, object, plan, origin, from, until }: Opening) -> Result<Self, Fault> {
        let (footer, label) = (Footer::read(store, object)?, origin.label.clone());
        let groups = footer.metadata.metadata().row_groups();
        let [from, until] = [from, until].map(|progress| match progress {
            Progress::RowGroups(count) => *count,
            Progress::Done => groups.len(),
            _ => 0,
        });
        let rows_before = groups.iter().take(from).map(|group| group.num_rows() as u64).sum();
        let (schema, refusal) = (footer.schema(), |why| Fault::Fatal(format!("{label}: {why}")));
        let table =
            Table::new(plan, origin, &schema, |column| has_tame_times(&footer.metadata, column)).map_err(refusal)?;
        if let Some(name) = interval_among(&footer.metadata, &table.needed) {
            return Err(refusal(format!("column {name} holds INTERVALs, which cannot be read; export it as text")));
        }
        let schema = Arc::new(schema.project(&table.needed).map_err(Fault::fatal)?);
        let mask = ProjectionMask::roots(footer.metadata.parquet_schema(), table.needed.iter().copied());
        Ok(Self { scan: Arc::new(Scan { footer, table, mask, schema, label }), unread: from..until, rows_before })
    }
}

impl Cutter for RowGroups {
    fn next(&mut self, sequence: &mut Sequence) -> Result<Slice, Fault> {
        let Scan { footer, mask, label, .. } = &*self.scan;
        let Some(number) = self.unread.next() else {
            return Ok(Slice { split: None, bytes: 0, progress: Progress::Done, is_last: true });
        };
        let group = footer.metadata.metadata().row_group(number);
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (_, column) in group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)) {
            let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset()) as u64;
            let Some(end) = start.checked_add(column.compressed_size() as u64).filter(|end| *end <= footer.size) else {
                return Err(Fault::Fatal(format!("{label} is damaged: a column lies outside the file")));
            };
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        if bytes > HELD_BYTES_MAX {
            return Err(Fault::Fatal(format!("{label} has a row group above the limit of 1 GiB")));
        }
        // A worker must not wait for the network, nor meet an outage.
        let fetched = matches!(footer.object, Opened::Remote(..)).then(|| footer.fetch(&ranges)).transpose()?;
        let (scan, first_row, sequence) = (self.scan.clone(), self.rows_before + 1, sequence.next_split());
        self.rows_before += group.num_rows() as u64;
        let is_last = self.unread.is_empty();
        let progress = if is_last { Progress::Done } else { Progress::RowGroups(number + 1) };
        let split = Box::new(RowGroup { scan, number, ranges, fetched, first_row, sequence });
        Ok(Slice { split: Some(split), bytes, progress, is_last })
    }
}

struct RowGroup {
    scan: Arc<Scan>,
    number: usize,
    ranges: Vec<Range<u64>>,
    fetched: Option<Fetched>,
    first_row: u64,
    sequence: i64,
}

impl Split for RowGroup {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let Scan { footer, table, mask, schema, label } = &*self.scan;
        let damaged = |error: &dyn std::error::Error| format!("{label} cannot be read as Parquet: {error}");
        let fetched = self.fetched.map_or_else(|| footer.fetch(&self.ranges), Ok);
        let fetched = fetched.map_err(|fault| fault.to_string().replace(footer.object.path(), label))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, footer.metadata.clone());
        let builder = builder.with_projection(mask.clone()).with_row_groups(vec![self.number]);
        let mut done = 0;
        for batch in builder.with_batch_size(BATCH_ROWS).build().map_err(|error| damaged(&error))? {
            let batch = batch.and_then(|batch| spell_uuids(batch, schema)).map_err(|error| damaged(&error))?;
            table.emit(&batch, self.first_row + done, self.sequence + done as i64, out)?;
            done += batch.num_rows() as u64;
        }
        Ok(())
    }
}

/// Parts of a file, each with its offset.
struct Fetched(Vec<(u64, Bytes)>);

impl Fetched {
    fn at(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut rests = self.0.iter().filter_map(|(start, bytes)| Some((offset.checked_sub(*start)? as usize, bytes)));
        let found = rests.find(|(skip, bytes)| skip.saturating_add(length) <= bytes.len());
        found
            .map(|(skip, bytes)| bytes.slice(skip..))
            .ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.iter().map(|(start, bytes)| start + bytes.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.at(start, 1).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.at(start, length).map(|bytes| bytes.slice(..length))
    }
}
