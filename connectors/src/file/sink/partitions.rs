//! Sorts rows into Hive-style folders, such as `day=2024-03-04/shop=7/`.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::error::ArrowError;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tine_runtime::Batch;
use xxhash_rust::xxh3::xxh3_64;

use crate::encode::text_writer;
use crate::format::NULL_PARTITION;
use crate::options::Options;
use crate::{Piece, SinkSpec, SpecError};

const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
/// Dots are harmless after `name=`.
const ESCAPED_IN_VALUE: &AsciiSet = &ESCAPED_IN_NAME.remove(b'.');
/// What file systems allow for one folder's name.
const NAME_BYTES_MAX: usize = 255;
/// S3 allows 1,024 bytes for a whole key.
const PATH_BYTES_MAX: usize = 720;
const COLUMNS_MAX: usize = 8;
const BATCH_ROWS: usize = 8192;

/// The columns, each with the start of its folder's name.
pub struct Partitioning(Vec<(usize, String)>);

impl Partitioning {
    pub fn new(spec: &SinkSpec, options: &Options) -> Result<Self, SpecError> {
        let names: Vec<_> = spec.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let column = |name: &str| {
            let exact = names.iter().position(|own| *own == name);
            let found = exact.or_else(|| names.iter().position(|own| own.eq_ignore_ascii_case(name)));
            let at = found.ok_or_else(|| SpecError::unknown("partition_by", "column", name, &names))?;
            Ok((at, format!("{}=", utf8_percent_encode(names[at], ESCAPED_IN_NAME))))
        };
        let given = options.text("partition_by").into_iter().flat_map(|list| list.split(','));
        let columns: Vec<_> = given.map(str::trim).map(column).collect::<Result<_, SpecError>>()?;
        if columns.len() > COLUMNS_MAX {
            return Err(options.error("partition_by", format!("at most {COLUMNS_MAX} columns can partition a sink")));
        }
        Ok(Self(columns))
    }
}

/// Rows that wait to be written. Pieces are kept whole, so that a partition costs little more than its name.
#[derive(Default)]
pub struct Gathered {
    pieces: Vec<Piece>,
    /// The piece and the row of each change, by folder.
    places: HashMap<String, Vec<(u32, u32)>>,
    pub bytes: usize,
}

/// Rows, and whether they are retractions.
pub type Run = Result<(RecordBatch, bool), ArrowError>;

impl Gathered {
    pub fn add(&mut self, piece: Piece, Partitioning(columns): &Partitioning) {
        let (rows, number) = (&piece.rows, self.pieces.len() as u32);
        let writers: Vec<_> = (columns.iter().map(|(at, start)| (rows.column(*at), start)))
            .map(|(array, start)| (start, array.logical_nulls(), text_writer(array)))
            .collect();
        let name_bytes_max = NAME_BYTES_MAX.min(PATH_BYTES_MAX / columns.len().max(1));
        let (mut folder, mut value) = (String::new(), String::new());
        for row in 0..rows.num_rows() {
            folder.clear();
            for (start, nulls, write) in &writers {
                let end_max = folder.len() + name_bytes_max;
                value.clear();
                match nulls {
                    Some(nulls) if nulls.is_null(row) => value += NULL_PARTITION,
                    _ => write(row, &mut value),
                }
                folder += start;
                folder.extend(utf8_percent_encode(&value, ESCAPED_IN_VALUE));
                if folder.len() > end_max {
                    shorten(&mut folder, end_max, &value);
                }
                folder.push('/');
            }
            match self.places.get_mut(&folder) {
                Some(places) => places.push((number, row as u32)),
                None => {
                    self.bytes += folder.len();
                    self.places.insert(folder.clone(), vec![(number, row as u32)]);
                }
            }
        }
        drop(writers);
        self.bytes +=
            Batch::new(rows.columns().into(), rows.num_rows()).bytes().max(size_of::<(u32, u32)>() * rows.num_rows());
        self.pieces.push(piece);
    }

    /// Each folder, with its changes in their order.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, impl Iterator<Item = Run>)> {
        let is_retraction = |place: &(u32, u32)| self.pieces[place.0 as usize].is_retraction;
        self.places.iter().map(move |(folder, places)| {
            let runs = places.chunk_by(move |a, b| is_retraction(a) == is_retraction(b));
            let batches = runs.flat_map(|run| run.chunks(BATCH_ROWS));
            (&**folder, batches.map(move |places| Ok((self.take(places)?, is_retraction(&places[0])))))
        })
    }

    fn take(&self, places: &[(u32, u32)]) -> Result<RecordBatch, ArrowError> {
        let (mut batches, mut indices) = (Vec::new(), Vec::with_capacity(places.len()));
        for of_piece in places.chunk_by(|a, b| a.0 == b.0) {
            indices.extend(of_piece.iter().map(|(_, row)| (batches.len(), *row as usize)));
            batches.push(&self.pieces[of_piece[0].0 as usize].rows);
        }
        interleave_record_batch(&batches, &indices)
    }
}

/// Ends a name that is too long with a hash of its value. The files still hold all of that.
fn shorten(folder: &mut String, length: usize, value: &str) {
    let hash = format!("~{:016x}", xxh3_64(value.as_bytes()));
    let mut end = length - hash.len();
    // The cut must not fall within an escape, or between the bytes of a character.
    end -= folder[end - 2..end].find('%').map_or(0, |at| 2 - at);
    while matches!(folder.as_bytes()[end..], [b'%', b'8' | b'9' | b'A' | b'B', ..]) {
        end -= 3;
    }
    folder.replace_range(end.., &hash);
}
