//! Splits CSV into records and fields, as RFC 4180 has it.
//!
//! A quote opens a field only at the field's start, and must close right before a delimiter or a
//! line end. One that does not is stray: its record ends with the line that it is on, and is
//! rejected. The `csv` crate would instead read on to the next quote, however far off, and say nothing.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memrchr};
use tine_runtime::Failure;

use super::column::{Column, Flaw};
use super::csv_header::CsvLayout;
use super::line_end;
use super::marks::Marks;
use super::rows::{Records, Rows};

const STRAY_QUOTE: &str =
    "a quoted field is not closed where it should end; if quotes are ordinary characters here, set quote = ''";

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Whether spaces around a field are dropped.
    pub trims: bool,
}

pub struct Field {
    /// Without the enclosing quotes.
    pub range: Range<usize>,
    quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Bare,
    Quoted,
    /// Quoted, with doubled quotes inside.
    Escaped,
}

pub struct Record {
    /// With its line end.
    pub range: Range<usize>,
    lines: u64,
    has_stray_quote: bool,
}

enum Closing {
    Found { field: Field, inner_lines: u64 },
    Stray,
    NotYet,
}

impl Dialect {
    #[inline(always)]
    fn is_padding(&self, byte: u8) -> bool {
        self.trims && byte == b' ' && self.delimiter != b' '
    }

    /// Whether the quote at `at`, which is outside any quoted field, opens one.
    #[inline(always)]
    fn opens(&self, bytes: &[u8], at: usize) -> bool {
        let before = bytes[..at].iter().rfind(|&&byte| !self.is_padding(byte));
        before.is_none_or(|&byte| byte == self.delimiter || byte == b'\n')
    }

    /// Takes marks through the quote that closes the one at `open`.
    #[inline(always)]
    fn close<const N: usize>(&self, marks: &mut Marks<N>, open: usize) -> Closing {
        let (bytes, mut quoting, mut inner_lines) = (marks.bytes, Quoting::Quoted, 0);
        while let Some(at) = marks.next() {
            if bytes[at] != bytes[open] {
                inner_lines += u64::from(bytes[at] == b'\n');
            } else if bytes.get(at + 1) == Some(&bytes[open]) {
                marks.next();
                quoting = Quoting::Escaped;
            } else {
                let after =
                    bytes[at + 1..].iter().find(|&&byte| byte == self.delimiter || byte != b' ' && byte != b'\r');
                return match after {
                    Some(&byte) if byte != self.delimiter && byte != b'\n' => Closing::Stray,
                    _ => Closing::Found { field: Field { range: open + 1..at, quoting }, inner_lines },
                };
            }
        }
        Closing::NotYet
    }

    /// The length of the records that are whole whatever follows.
    pub fn whole_records(&self, bytes: &[u8]) -> usize {
        let line_start = |at: usize| memrchr(b'\n', &bytes[..at]).map_or(0, |at| at + 1);
        let bytes = &bytes[..line_start(bytes.len())];
        let Some(first) = self.quote.and_then(|quote| memchr(quote, bytes)) else { return bytes.len() };
        let (mut whole, mut marks) = (line_start(first), Marks::new(bytes, first, [b'\n', bytes[first]]));
        while let Some(at) = marks.next() {
            if bytes[at] == b'\n' {
                whole = at + 1;
            } else if self.opens(bytes, at) {
                match self.close(&mut marks, at) {
                    Closing::Found { .. } => {}
                    Closing::Stray => marks.seek(line_end(bytes, at) - 1),
                    Closing::NotYet => break,
                }
            }
        }
        whole
    }

    /// The value of a field whose text this is.
    pub fn unescape<'a>(&self, field: &Field, text: &'a str) -> Cow<'a, str> {
        match self.quote.map(char::from) {
            Some(quote) if field.quoting == Quoting::Escaped => {
                // The quotes come in pairs, and the first of each pair stays.
                text.split_inclusive(quote).step_by(2).collect()
            }
            _ => text.into(),
        }
    }
}

/// Splits bytes that nothing follows into records.
pub struct Splitter<'a> {
    dialect: Dialect,
    marks: Marks<'a, 3>,
    start: usize,
    /// Those of the last record.
    pub fields: Vec<Field>,
}

impl<'a> Splitter<'a> {
    pub fn new(dialect: Dialect, bytes: &'a [u8], start: usize) -> Self {
        let marks = Marks::new(bytes, start, [b'\n', dialect.delimiter, dialect.quote.unwrap_or(b'\n')]);
        Self { dialect, marks, start, fields: Vec::new() }
    }

    /// The values of the last record's fields.
    pub fn texts(&self) -> Vec<String> {
        let text = |field: &Field| String::from_utf8_lossy(&self.marks.bytes[field.range.clone()]);
        self.fields.iter().map(|field| self.dialect.unescape(field, &text(field)).into_owned()).collect()
    }

    #[inline(always)]
    pub fn next_record(&mut self) -> Record {
        let Self { dialect, marks, fields, .. } = self;
        let (bytes, mut field_start, mut is_quoted, mut lines) = (marks.bytes, self.start, false, 1);
        fields.clear();
        let (end, has_stray_quote) = loop {
            let (at, byte) = marks.next().map_or((bytes.len(), b'\n'), |at| (at, bytes[at]));
            if byte == dialect.delimiter || byte == b'\n' {
                if !is_quoted {
                    fields.push(Field { range: trim(dialect, bytes, field_start..at), quoting: Quoting::Bare });
                }
                if byte == b'\n' {
                    break (bytes.len().min(at + 1), false);
                }
                (field_start, is_quoted) = (at + 1, false);
            } else if at == field_start || dialect.opens(bytes, at) {
                let Closing::Found { field, inner_lines } = dialect.close(marks, at) else {
                    let end = line_end(bytes, at);
                    marks.seek(end);
                    break (end, true);
                };
                fields.push(field);
                (is_quoted, lines) = (true, lines + inner_lines);
            }
        };
        Record { range: std::mem::replace(&mut self.start, end)..end, lines, has_stray_quote }
    }
}

#[inline(always)]
fn trim(dialect: &Dialect, bytes: &[u8], Range { mut start, mut end }: Range<usize>) -> Range<usize> {
    while start < end && (bytes[end - 1] == b'\r' || dialect.is_padding(bytes[end - 1])) {
        end -= 1;
    }
    while start < end && dialect.is_padding(bytes[start]) {
        start += 1;
    }
    start..end
}

pub fn decode<'a>(layout: &CsvLayout, records: &Records<'a>, rows: &mut Rows<'a>) -> Result<(), Failure> {
    let (mut splitter, mut line) = (Splitter::new(layout.dialect, records.bytes, 0), records.first_line);
    // Spreadsheets save an empty row as its delimiters.
    let is_blank = |field: &Field| {
        field.quoting == Quoting::Bare && records.bytes[field.range.clone()].trim_ascii_start().is_empty()
    };
    while splitter.start < records.bytes.len() {
        let Record { range, lines, has_stray_quote } = splitter.next_record();
        if has_stray_quote {
            rows.reject(line, STRAY_QUOTE.into(), &records.bytes[range])?;
        } else if !splitter.fields.iter().all(is_blank) {
            let text = records.text(range.clone());
            match text.and_then(|text| fill(layout, text, range.start, &splitter.fields, &mut rows.columns)) {
                Ok(()) => rows.accept(line)?,
                Err(flaw) => rows.reject(line, flaw, &records.bytes[range])?,
            }
        }
        line += lines;
    }
    Ok(())
}

/// Reads a message, which must hold one record. Says whether it made a row.
pub fn fill_one(layout: &CsvLayout, text: &str, columns: &mut [Column]) -> Result<bool, Flaw> {
    let mut splitter = Splitter::new(layout.dialect, text.as_bytes(), 0);
    match splitter.next_record() {
        _ if text.trim_ascii().is_empty() => Ok(false),
        Record { has_stray_quote: true, .. } => Err(STRAY_QUOTE.into()),
        Record { range, .. } if !text[range.end..].trim_ascii().is_empty() => {
            Err("the message holds more than one record".into())
        }
        _ => fill(layout, text, 0, &splitter.fields, columns).map(|()| true),
    }
}

/// `text` is the record, which is at `start` in the bytes that the fields' ranges refer to.
#[inline]
fn fill(layout: &CsvLayout, text: &str, start: usize, fields: &[Field], columns: &mut [Column]) -> Result<(), Flaw> {
    if fields.len() != layout.width {
        let (width, delimiter) = (layout.width, char::from(layout.dialect.delimiter));
        return Err(format!("expected {width} fields with delimiter {delimiter:?}, but found {}", fields.len()).into());
    }
    for (column, &index) in columns.iter_mut().zip(&layout.fields) {
        let field = &fields[index];
        let text = &text[field.range.start - start..field.range.end - start];
        if layout.dialect.delimiter == b';' && column.kind.is_number() {
            column.check_between_semicolons(text)?;
        }
        match field.quoting {
            Quoting::Escaped => column.push_string(&layout.dialect.unescape(field, text))?,
            // A file that has another way to say NULL can mean empty text by "".
            _ if text.is_empty() && (field.quoting == Quoting::Bare || !column.has_null_literal()) => {
                column.push_null()?
            }
            _ => column.push_field(text)?,
        }
    }
    Ok(())
}
