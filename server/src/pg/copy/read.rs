//! The rows of COPY FROM, in text, CSV or binary. The client's messages may end anywhere in a row.

use std::ops::Range;

use arrow::array::ArrayRef;
use bytes::Buf;
use tine_engine::Column;

use super::BINARY_SIGNATURE;
use super::syntax::{Format, Header, Layout};
use crate::pg::problem::{Problem, Result};
use crate::pg::values::{decode, postgres_type, take_field};

pub(super) struct Reader {
    table: String,
    columns: Vec<Column>,
    layout: Layout,
    /// How many records have been read, the header included.
    records: usize,
    awaits_header: bool,
    /// The data's own end marker has come.
    has_ended: bool,
    /// The fields of the rows in hand, as ranges of `unescaped`.
    fields: Vec<Option<Range<usize>>>,
    unescaped: Vec<u8>,
}

fn malformed(message: impl ToString) -> Problem {
    Problem::new("22P04", message)
}

impl Reader {
    pub fn new(table: &str, columns: Vec<Column>, layout: Layout) -> Self {
        let awaits_header = layout.format == Format::Binary || layout.header != Header::Absent;
        let (table, fields, unescaped) = (table.into(), Vec::new(), Vec::new());
        Self { table, columns, layout, records: 0, awaits_header, has_ended: false, fields, unescaped }
    }

    /// Takes the whole rows from the front of `data`, and gives an array for each column.
    pub fn read(&mut self, data: &mut Vec<u8>, is_last: bool) -> Result<Vec<ArrayRef>> {
        self.fields.clear();
        self.unescaped.clear();
        if is_last && self.layout.format != Format::Binary && data.last().is_some_and(|last| *last != b'\n') {
            data.push(b'\n');
        }
        let mut rest = data.as_slice();
        while !rest.is_empty() {
            let here = |problem, reader: &Self| reader.locate(problem, reader.records + 1, "");
            match self.record(rest).map_err(|problem| here(problem, self))? {
                Some(length) => rest.advance(length),
                None if is_last => return Err(here(malformed("the data ends within a row or a quoted field"), self)),
                None => break,
            }
        }
        data.drain(..data.len() - rest.len());
        (0..self.columns.len()).map(|column| self.column(column)).collect()
    }

    fn locate(&self, problem: Problem, record: usize, more: &str) -> Problem {
        problem.context(format!("COPY {}, line {record}{more}", self.table))
    }

    fn column(&self, position: usize) -> Result<ArrayRef> {
        let fields = self.fields.iter().skip(position).step_by(self.columns.len());
        let values: Vec<_> = fields.map(|field| field.clone().map(|range| &self.unescaped[range])).collect();
        let Column { name, data_type } = &self.columns[position];
        let decode = |values| decode(values, &postgres_type(data_type), self.layout.format == Format::Binary);
        decode(&values).map_err(|problem| {
            let row = values.chunks(1).position(|value| decode(value).is_err()).unwrap_or(0);
            self.locate(problem, self.records - values.len() + row + 1, &format!(", column {name}"))
        })
    }

    /// Reads one record, and gives its length, or None if it has not all come.
    fn record(&mut self, data: &[u8]) -> Result<Option<usize>> {
        let (first, is_binary) = (self.fields.len(), self.layout.format == Format::Binary);
        let markers: &[&[u8]] = if is_binary { &[&[0xff, 0xff]] } else { &[b"\\.\n", b"\\.\r\n"] };
        if self.has_ended {
            return Err(malformed("there is more data after the end-of-data marker"));
        }
        if let Some(marker) = markers.iter().find(|marker| data.starts_with(marker)) {
            self.has_ended = true;
            return Ok(Some(marker.len()));
        }
        let length = match self.layout.format {
            Format::Binary if self.awaits_header => return self.binary_header(data),
            Format::Binary => self.binary_record(data),
            Format::Text => self.text_record(data),
            Format::Csv => self.csv_record(data),
        };
        let count = self.fields.len() - first;
        if length.is_none() {
            self.fields.truncate(first);
            return Ok(None);
        } else if std::mem::take(&mut self.awaits_header) {
            let names = self.fields.drain(..).map(|field| field.map(|range| &self.unescaped[range]));
            let wanted = self.columns.iter().map(|column| Some(column.name.as_bytes()));
            if self.layout.header == Header::Match && !names.eq(wanted) {
                return Err(malformed("the header does not match the names of the columns"));
            }
        } else if let Some(column) = self.columns.get(count) {
            return Err(malformed(format!("missing data for column \"{}\"", column.name)));
        } else if count > self.columns.len() {
            return Err(malformed("extra data after the last expected column"));
        }
        self.records += 1;
        Ok(length)
    }

    fn binary_header(&mut self, data: &[u8]) -> Result<Option<usize>> {
        let Some((start, mut rest)) = data.split_at_checked(BINARY_SIGNATURE.len()) else { return Ok(None) };
        if start != BINARY_SIGNATURE {
            return Err(malformed("this is not COPY's binary format"));
        }
        self.awaits_header = take_field(&mut rest).is_none();
        Ok((!self.awaits_header).then_some(data.len() - rest.len()))
    }

    fn binary_record(&mut self, data: &[u8]) -> Option<usize> {
        let mut rest = data;
        for _ in 0..rest.try_get_u16().ok()? {
            let (start, value) = (self.unescaped.len(), take_field(&mut rest)?);
            self.unescaped.extend_from_slice(value.unwrap_or_default());
            self.end_field(start, value.is_none());
        }
        Some(data.len() - rest.len())
    }

    fn end_field(&mut self, start: usize, is_null: bool) {
        self.fields.push((!is_null).then_some(start..self.unescaped.len()));
    }

    /// Reads fields up to the end of a line. `special` reads whatever starts with the byte `opener`.
    fn line(
        &mut self,
        data: &[u8],
        opener: u8,
        special: impl Fn(&mut &[u8], &mut Vec<u8>) -> Option<()>,
        is_null: impl Fn(&Self, usize, &[u8], &[u8]) -> bool,
    ) -> Option<usize> {
        let (mut rest, first) = (data, self.fields.len());
        // A line with far too many fields is an error, so they need not all be kept.
        while self.fields.len() - first <= self.columns.len() + 1000 {
            let (start, raw) = (self.unescaped.len(), rest);
            let end = loop {
                match rest {
                    [b'\r', b'\n', ..] => break 2,
                    [byte, ..] if *byte == b'\n' || *byte == self.layout.delimiter => break 1,
                    _ => match rest.try_get_u8().ok()? {
                        byte if byte == opener => special(&mut rest, &mut self.unescaped)?,
                        byte => self.unescaped.push(byte),
                    },
                }
            };
            let raw = &raw[..raw.len() - rest.len()];
            self.end_field(start, is_null(self, self.fields.len() - first, raw, &self.unescaped[start..]));
            if rest.split_off(..end)?.ends_with(b"\n") {
                break;
            }
        }
        Some(data.len() - rest.len())
    }

    fn text_record(&mut self, data: &[u8]) -> Option<usize> {
        self.line(data, b'\\', unescape, |reader, _, raw, _| raw == reader.layout.null.as_bytes())
    }

    fn csv_record(&mut self, data: &[u8]) -> Option<usize> {
        let Layout { quote, escape, .. } = self.layout;
        let unquote = |rest: &mut &[u8], out: &mut Vec<u8>| loop {
            match (rest.try_get_u8().ok()?, *rest.first()?) {
                (byte, next) if byte == escape && (next == quote || next == escape) => out.push(rest.get_u8()),
                (byte, _) if byte == quote => return Some(()),
                (byte, _) => out.push(byte),
            }
        };
        self.line(data, quote, unquote, |Self { layout, columns, .. }, position, raw, value| {
            let name = columns.get(position).map_or("", |column| &column.name);
            let is_bare = raw.len() == value.len();
            value == layout.null.as_bytes()
                && if is_bare { !layout.force_not_null.has(name) } else { layout.force_null.has(name) }
        })
    }
}

/// Reads what follows a backslash.
fn unescape(rest: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (skip, radix, most) = if *rest.first()? == b'x' { (1, 16, 2) } else { (0, 8, 3) };
    let digits = rest[skip..].iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix));
    match digits.fold((0, 0), |(count, code), digit| (count + 1, code * radix + digit)) {
        (0, _) => {
            let letter = rest.get_u8();
            out.push(super::ESCAPES.iter().find(|(_, known)| *known == letter).map_or(letter, |(byte, _)| *byte));
        }
        (count, code) => {
            rest.advance(skip + count);
            out.push(code as u8);
        }
    }
    Some(())
}
