//! Collects good records into batches, and sets bad ones aside.

use std::ops::Range;

use arrow::buffer::Buffer;
use tine_runtime::{Batch, Failure, Output, Reject};

use super::column::{Column, Flaw};
use super::marks::Marks;
use super::metadata::{Meta, Place};
use super::{Format, Origin, Plan};
use crate::{Error, SourceColumn};

const BATCH_ROWS_MAX: usize = 4096;
/// How much of a bad record its reject keeps.
const RAW_BYTES_MAX: usize = 4096;

/// The bytes of some whole records.
pub struct Records<'a> {
    pub bytes: &'a [u8],
    pub first_line: u64,
    /// The same bytes, if all of them are UTF-8. If not, each record is validated on its own.
    text: Option<&'a str>,
}

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8], first_line: u64) -> Self {
        Self { bytes, first_line, text: simdutf8::basic::from_utf8(bytes).ok() }
    }

    /// The range must begin and end next to an ASCII character, or at an end of the bytes.
    #[inline(always)]
    pub fn text(&self, range: Range<usize>) -> Result<&'a str, Flaw> {
        match self.text {
            Some(text) => Ok(&text[range]),
            None => str::from_utf8(&self.bytes[range]).map_err(|_| {
                "not valid UTF-8; if the input has another encoding, name it, as in encoding = 'windows-1252'".into()
            }),
        }
    }
}

impl Format {
    /// Sets a bad record aside, or fails, as `on_error` says.
    pub(super) fn reject(
        &self,
        position: String,
        reason: Flaw,
        raw: &[u8],
        out: &mut dyn Output,
    ) -> Result<(), Failure> {
        let reason = reason.into();
        if self.fails_on_error {
            return Err(Error::Record { position, reason }.into());
        }
        let raw = String::from_utf8_lossy(&raw[..raw.len().min(RAW_BYTES_MAX)]).trim_end_matches(['\r', '\n']).into();
        out.reject(Reject { origin: self.source_name.clone(), position: Some(position), reason, raw });
        Ok(())
    }
}

pub struct Rows<'a> {
    /// The columns that records fill. A format adds one value to each, then calls `accept`.
    pub columns: Vec<Column<'a>>,
    metadata: Vec<(Meta, Column<'a>)>,
    /// The line of each row whose metadata has yet to be added. Empty if no metadata is wanted.
    lines: Vec<u64>,
    wants_metadata: bool,
    pub len: usize,
    /// The rows that delete their keys.
    deletes: Vec<usize>,
    plan: &'a Plan,
    place: Place<'a>,
    sequence: &'a mut i64,
    out: &'a mut dyn Output,
}

impl<'a> Rows<'a> {
    pub fn new(
        plan: &'a Plan,
        input: &'a Buffer,
        place: Place<'a>,
        sequence: &'a mut i64,
        out: &'a mut dyn Output,
    ) -> Self {
        let (mut columns, mut metadata) = (Vec::new(), Vec::new());
        let format = &*plan.format;
        for ((declared, key), &wanted) in format.columns.iter().zip(&format.metadata).zip(&plan.wanted) {
            let SourceColumn { name, data_type, not_null, .. } = declared;
            let mut column = Column::new(name.into(), name, data_type, *not_null, wanted, &format.spelling, input);
            column.place = columns.len();
            match key {
                Some(key) => metadata.push((*key, column)),
                None => columns.push(column),
            }
        }
        let wants_metadata = metadata.iter().any(|(_, column)| column.wanted);
        Self {
            columns,
            metadata,
            lines: Vec::new(),
            wants_metadata,
            len: 0,
            deletes: Vec::new(),
            plan,
            place,
            sequence,
            out,
        }
    }

    /// The records that follow come from `origin`.
    pub fn enter(&mut self, origin: &'a Origin) {
        self.add_metadata();
        self.place = Place::Input(origin);
    }

    /// Gives `fill` each line without its line end, and the number of rows so far. It says whether it made a row.
    #[inline]
    pub fn each_line(
        &mut self,
        records: &Records<'a>,
        mut fill: impl FnMut(&'a str, &mut [Column<'a>], usize) -> Result<bool, Flaw>,
    ) -> Result<(), Failure> {
        let bytes = records.bytes;
        let mut ends = Marks::new(bytes, 0, [b'\n']);
        let (mut start, mut line) = (0, records.first_line);
        while start < bytes.len() {
            let end = ends.next().unwrap_or(bytes.len());
            let range = start..end - usize::from(end > start && bytes[end - 1] == b'\r');
            match records.text(range).and_then(|text| fill(text, &mut self.columns, self.len)) {
                Ok(true) => self.accept(line)?,
                Ok(false) => {}
                Err(flaw) => self.reject(line, flaw, &bytes[start..end])?,
            }
            (start, line) = (end + 1, line + 1);
        }
        Ok(())
    }

    /// Every column has been given a value.
    #[inline]
    pub fn accept(&mut self, line: u64) -> Result<(), Failure> {
        if self.wants_metadata {
            self.lines.push(line);
        }
        self.len += 1;
        if self.len == BATCH_ROWS_MAX { self.flush() } else { Ok(()) }
    }

    /// The names of the primary key's columns.
    pub fn key(&self) -> impl Iterator<Item = &str> {
        self.plan.format.key.iter().map(|&place| self.columns[place].key)
    }

    /// Gives `fill` the primary key's columns alone, in the key's order, and the number of rows so far.
    pub fn fill_key(&mut self, fill: impl FnOnce(&mut [Column<'a>], usize) -> Result<(), Flaw>) -> Result<(), Flaw> {
        let key = &self.plan.format.key;
        if key.is_empty() {
            return Ok(());
        }
        self.columns.sort_by_key(|column| key.iter().position(|&place| place == column.place).unwrap_or(key.len()));
        let filled = fill(&mut self.columns[..key.len()], self.len);
        self.columns.sort_by_key(|column| column.place);
        filled
    }

    /// The key's columns have been given values.
    pub fn accept_delete(&mut self, line: u64) -> Result<(), Failure> {
        self.columns.iter_mut().filter(|column| column.len == self.len).for_each(Column::push_absent);
        self.deletes.push(self.len);
        self.accept(line)
    }

    /// Takes back whatever the record added to the columns.
    pub fn take_back(&mut self) {
        self.columns.iter_mut().for_each(|column| column.truncate(self.len));
    }

    #[cold]
    pub fn reject(&mut self, line: u64, reason: Flaw, raw: &[u8]) -> Result<(), Failure> {
        self.take_back();
        let remedy = "Its type was inferred; to give it another, list the columns in CREATE, as DESCRIBE shows them";
        let is_of_type = self.plan.format.is_inferred && reason.starts_with("column ");
        let reason = if is_of_type { format!("{reason}. {remedy}").into() } else { reason };
        self.plan.format.reject(self.place.position(line), reason, raw, self.out)
    }

    fn add_metadata(&mut self) {
        for (meta, column) in self.metadata.iter_mut().filter(|(_, column)| column.wanted) {
            self.place.fill(*meta, column, &self.lines, *self.sequence);
        }
        *self.sequence += self.lines.len() as i64;
        self.lines.clear();
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        if self.len == 0 {
            return Ok(());
        }
        self.add_metadata();
        let len = std::mem::take(&mut self.len);
        let (mut stored, mut metadata) = (self.columns.iter_mut(), self.metadata.iter_mut().map(|(_, column)| column));
        let keys = self.plan.format.metadata.iter();
        let columns = keys.filter_map(|key| if key.is_some() { metadata.next() } else { stored.next() });
        let arrays = columns.map(|column| column.finish(len)).collect::<Result<_, _>>()?;
        if self.deletes.is_empty() {
            return self.out.emit(Batch::new(arrays, len));
        }
        let mut weights = vec![1; len];
        self.deletes.drain(..).for_each(|row| weights[row] = -1);
        self.out.emit(Batch::weighted(arrays, weights))
    }
}
