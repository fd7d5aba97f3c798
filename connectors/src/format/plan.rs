//! The unit of decoding, and what decodes it.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use serde::{Deserialize, Serialize};
use tine_runtime::crew::Unpack;
use tine_runtime::{Failure, Output, Split};

use super::debezium::Debezium;
use super::metadata::Place;
use super::rows::{Records, Rows};
use super::{Format, Layout, Syntax, csv, json, lines};

/// Which input some records came from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Origin {
    pub partition: u64,
    /// Where it is now, for messages.
    pub label: String,
    pub file_name: String,
    pub file_path: String,
}

impl Origin {
    /// An input that is not a file.
    pub fn unnamed(label: &str) -> Arc<Self> {
        Arc::new(Self { partition: 0, label: label.into(), file_name: label.into(), file_path: label.into() })
    }
}

/// Whole records from one input or several, in the one buffer that the batches' strings will point into.
#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub segments: Vec<Segment>,
}

pub struct Segment {
    pub origin: Arc<Origin>,
    pub range: Range<usize>,
    /// Counted from 1.
    pub first_line: u64,
    /// How to read the records, or why these bytes are not one.
    pub layout: Result<Layout, &'static str>,
}

type Portable = (Arc<Origin>, Range<usize>, u64, Layout);

impl Chunk {
    /// Its segments, for another process, if all of them are records.
    fn portable(&self) -> Option<Vec<Portable>> {
        let portable =
            |it: &Segment| Some((it.origin.clone(), it.range.clone(), it.first_line, it.layout.clone().ok()?));
        self.segments.iter().map(portable).collect()
    }
}

/// Numbers a spout's splits, so that their rows' `sequence` rises in reading order.
#[derive(Default)]
pub struct Sequence(i64);

impl Sequence {
    /// Sets the number of one split aside.
    pub fn reserve(&mut self) -> Self {
        self.0 += 1;
        Self(self.0 - 1)
    }

    /// The `sequence` of the next split's first row.
    pub fn next_split(&mut self) -> i64 {
        self.0 += 1;
        (self.0 - 1) << 32
    }
}

/// A format, and which of its columns to build.
pub struct Plan {
    pub format: Arc<Format>,
    pub(super) wanted: Vec<bool>,
}

impl Plan {
    pub fn new(format: Arc<Format>, wanted: &[bool]) -> Arc<Self> {
        assert_eq!(wanted.len(), format.columns.len(), "`wanted` has one flag for each column");
        Arc::new(Self { format, wanted: wanted.to_vec() })
    }

    /// `sequence` is that of the first row, and is left just past the last.
    pub fn decode(&self, chunk: Chunk, sequence: &mut i64, out: &mut dyn Output) -> Result<(), Failure> {
        let Some(first) = chunk.segments.first() else { return Ok(()) };
        if let Some(elsewhere) = out.elsewhere()
            && let Some(segments) = chunk.portable()
        {
            let about = postcard::to_stdvec(&(*sequence, segments))?;
            // There are no more rows than bytes.
            *sequence += chunk.bytes.len() as i64;
            elsewhere.decode(about, chunk.bytes);
            return Ok(());
        }
        let input = Buffer::from_vec(chunk.bytes);
        let mut rows = Rows::new(self, &input, Place::Input(&first.origin), sequence, out);
        for Segment { origin, range, first_line, layout } in &chunk.segments {
            rows.enter(origin);
            let records = Records::new(&input[range.clone()], *first_line);
            match (layout, &self.format.syntax) {
                (Err(reason), _) => rows.reject(*first_line, (*reason).into(), records.bytes),
                (Ok(Layout::Csv(layout)), _) => csv::decode(layout, &records, &mut rows),
                (Ok(Layout::Lines), Syntax::Json) => json::decode(&records, &mut rows),
                (Ok(Layout::Lines), Syntax::Regex(pattern)) => pattern.decode(&records, &mut rows),
                (Ok(Layout::Lines), &Syntax::Debezium(decimals)) => Debezium::new(decimals).decode(&records, &mut rows),
                (Ok(Layout::Lines), _) => lines::decode_text(&records, &mut rows),
            }?;
        }
        rows.flush()
    }

    /// Decodes what [`decode`](Self::decode) left to this process.
    pub fn unpacker(self: Arc<Self>) -> Unpack {
        Arc::new(move |about, bytes, out| {
            let (mut sequence, segments): (i64, Vec<Portable>) = postcard::from_bytes(about)?;
            let segment =
                |(origin, range, first_line, layout)| Segment { origin, range, first_line, layout: Ok(layout) };
            self.decode(Chunk { bytes, segments: segments.into_iter().map(segment).collect() }, &mut sequence, out)
        })
    }

    /// A split of chunks that have already been read.
    pub fn split(self: &Arc<Self>, chunks: Vec<Chunk>, sequence: &mut Sequence) -> Box<dyn Split> {
        Box::new(ChunkSplit { plan: self.clone(), chunks, sequence: sequence.next_split() })
    }
}

struct ChunkSplit {
    plan: Arc<Plan>,
    chunks: Vec<Chunk>,
    sequence: i64,
}

impl Split for ChunkSplit {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let Self { plan, chunks, mut sequence } = *self;
        chunks.into_iter().try_for_each(|chunk| plan.decode(chunk, &mut sequence, out))
    }
}
