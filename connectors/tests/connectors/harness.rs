//! Drives spouts as the executor does, and shows rows as text.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tine_connectors::{Decoder, Source, SourceColumn, SourceSpec};
use tine_runtime::{Batch, Failure, Next, Output, Positions, Reject, Spout, Waker};

pub const TEXT: DataType = DataType::Utf8View;
pub const BIGINT: DataType = DataType::Int64;
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const NOTHING: [&str; 0] = [];

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

/// A name that ends in `!` is NOT NULL, and one that begins with `@` is that metadata.
pub fn spec(columns: &[(&str, DataType)], options: Pairs) -> SourceSpec {
    let column = |(name, data_type): &(&str, DataType)| SourceColumn {
        name: name.trim_matches(['@', '!']).into(),
        data_type: data_type.clone(),
        not_null: name.ends_with('!'),
        metadata: name.strip_prefix('@').map(String::from),
    };
    let options = options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    SourceSpec {
        name: "s".into(),
        options,
        columns: columns.iter().map(column).collect(),
        key: Vec::new(),
        is_inferred: false,
        shown_path: None,
        secrets: Default::default(),
    }
}

#[derive(Debug, Default)]
pub struct Seen {
    /// Each row's values, joined by `|`.
    pub rows: Vec<String>,
    pub rejects: Vec<Reject>,
    pub batches: Vec<Batch>,
}

impl Output for Seen {
    fn emit(&mut self, batch: Batch) -> Result<(), Failure> {
        let options = FormatOptions::new().with_null("NULL");
        for column in &batch.columns {
            assert_eq!(column.len(), batch.len);
            column.to_data().validate_full().unwrap();
        }
        let columns: Vec<_> =
            batch.columns.iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
        self.rows.extend((0..batch.len).map(row));
        drop(columns);
        self.batches.push(batch);
        Ok(())
    }

    fn reject(&mut self, reject: Reject) {
        self.rejects.push(reject);
    }
}

impl Seen {
    pub fn rejected_lines(&self) -> Vec<usize> {
        let line = |reject: &Reject| reject.position.as_ref().unwrap().rsplit(':').next().unwrap().parse().unwrap();
        self.rejects.iter().map(line).collect()
    }

    /// The rows, given that nothing was rejected.
    #[track_caller]
    pub fn clean(self) -> Vec<String> {
        assert_eq!(self.rejects, []);
        self.rows
    }
}

pub fn decode(columns: &[(&str, DataType)], options: Pairs, bytes: impl AsRef<[u8]>) -> Result<Seen, Failure> {
    let mut seen = Seen::default();
    Decoder::new(&spec(columns, options))?.decode("input", bytes.as_ref().into(), &mut seen)?;
    Ok(seen)
}

#[track_caller]
pub fn assert_says(message: impl ToString, words: &str) {
    let message = message.to_string();
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}

pub fn no_waker() -> Waker {
    Arc::new(|| {})
}

/// A source, with the positions that a topology would have committed for it.
pub struct Run {
    pub source: Source,
    pub wanted: Vec<bool>,
    pub positions: Positions,
    pub holding: Vec<u64>,
    /// How many entries the last cut changed.
    pub changes: usize,
}

impl Run {
    pub fn new(columns: &[(&str, DataType)], options: Pairs) -> Self {
        let (source, wanted) = (Source::new(spec(columns, options)).unwrap(), vec![true; columns.len()]);
        Self { source, wanted, positions: Positions::new(), holding: Vec::new(), changes: 0 }
    }

    pub fn after(self, earlier: &Run) -> Self {
        Self { positions: earlier.positions.clone(), ..self }
    }

    pub fn open(&self) -> Box<dyn Spout> {
        self.source.open(&self.wanted, self.positions.clone()).unwrap()
    }

    pub fn commit(&mut self, spout: &mut dyn Spout) -> Result<(), Failure> {
        let cut = spout.cut(1)?;
        (self.holding, self.changes) = (cut.holding, cut.positions.len());
        for (key, value) in cut.positions {
            match value {
                Some(value) => self.positions.insert(key, value),
                None => self.positions.remove(&key),
            };
        }
        Ok(())
    }

    /// One txid, of no more than this many splits.
    pub fn txid_of(&mut self, spout: &mut dyn Spout, splits: usize) -> Result<Seen, Failure> {
        let mut seen = Seen::default();
        for _ in 0..splits {
            let Next::Split(split) = spout.next_split(&no_waker())? else { break };
            split.read(&mut seen)?;
        }
        self.commit(spout).map(|()| seen)
    }

    pub fn txid(&mut self, spout: &mut Box<dyn Spout>) -> Seen {
        self.txid_of(spout.as_mut(), usize::MAX).unwrap()
    }

    /// Starts afresh from the positions, and reads what there is.
    pub fn read(&mut self) -> Result<Seen, Failure> {
        let mut spout = self.source.open(&self.wanted, self.positions.clone())?;
        self.txid_of(spout.as_mut(), usize::MAX)
    }

    #[track_caller]
    pub fn rows(&mut self) -> Vec<String> {
        self.read().unwrap().clean()
    }

    pub fn replay(&self) -> Result<Seen, Failure> {
        let (mut spout, mut seen) = (self.source.replay(&self.wanted, self.positions.clone())?, Seen::default());
        loop {
            match spout.next_split(&no_waker())? {
                Next::Split(split) => split.read(&mut seen)?,
                Next::Ended => return Ok(seen),
                _ => assert!(spout.cut(1)?.positions.is_empty()),
            }
        }
    }
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::File::options().append(true).open(self.path(name)).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn compress(&self, from: &str, to: &str) {
        self.write(to, gzip(fs::read(self.path(from)).unwrap()));
        self.remove(from);
    }

    pub fn source(&self, name: &str, columns: &[(&str, DataType)], options: Pairs) -> Run {
        Run::new(columns, &[&[("connector", "file"), ("path", self.path(name).to_str().unwrap())], options].concat())
    }

    pub fn lines(&self, name: &str) -> Run {
        self.source(name, &[("line", TEXT)], &[("format", "text")])
    }

    pub fn follow(&self, name: &str) -> Run {
        self.source(name, &[("line", TEXT)], &[("format", "text"), ("follow", "true")])
    }
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Lines of 100 bytes, each beginning with its number.
pub fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number:<99}\n")).collect()
}
