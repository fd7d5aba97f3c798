//! Splits CSV into records and fields, as RFC 4180 has it.
//!
//! A quote opens a field only at the field's start, and must close right before a delimiter or a
//! line end. One that does not is stray: its record ends with the line that it is on, and is
//! rejected. The `csv` crate would instead read on to the next quote, however far off, and say nothing.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memrchr};
use tine_runtime::Failure;

use super::column::{Column, Flaw, Kind};
use super::csv_header::CsvLayout;
use super::rows::{Records, Rows};
use super::{count_lines, line_end};

#[derive(Clone, Copy, Debug)]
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
    /// Just past its line end.
    pub end: usize,
    has_quotes: bool,
    has_stray_quote: bool,
}

enum Closing {
    /// The field, and the offset of the delimiter or line end that follows it.
    Found(Field, usize),
    Stray,
    NotYet,
}

impl Dialect {
    /// Looks for the end of the field whose opening quote is at `open`.
    #[inline]
    fn close(&self, bytes: &[u8], open: usize) -> Closing {
        let (quote, mut at, mut quoting) = (bytes[open], open + 1, Quoting::Quoted);
        loop {
            let Some(length) = memchr(quote, &bytes[at..]) else { return Closing::NotYet };
            at += length + 1;
            if bytes.get(at) != Some(&quote) {
                break;
            }
            (at, quoting) = (at + 1, Quoting::Escaped);
        }
        let padding = bytes[at..].iter().take_while(|&&byte| byte != self.delimiter && matches!(byte, b' ' | b'\r'));
        let next = at + padding.count();
        match bytes.get(next) {
            Some(&byte) if byte != self.delimiter && byte != b'\n' => Closing::Stray,
            _ => Closing::Found(Field { range: open + 1..at - 1, quoting }, next),
        }
    }

    #[inline]
    fn is_padding(&self, byte: u8) -> bool {
        self.trims && byte == b' ' && self.delimiter != b' '
    }

    /// The length of the records that are whole whatever follows. It visits only the quotes.
    pub fn whole_records(&self, bytes: &[u8]) -> usize {
        let bytes = &bytes[..memrchr(b'\n', bytes).map_or(0, |at| at + 1)];
        let Some(quote) = self.quote else { return bytes.len() };
        let (mut at, mut quoted) = (0, Vec::new());
        while let Some(length) = memchr(quote, &bytes[at..]) {
            let open = at + length;
            at = open + 1;
            let before = bytes[..open].iter().rfind(|&&byte| !self.is_padding(byte));
            if before.is_some_and(|&byte| byte != self.delimiter && byte != b'\n') {
                continue;
            }
            match self.close(bytes, open) {
                Closing::Found(_, next) => {
                    quoted.push(open..next);
                    at = next;
                }
                Closing::Stray => at = line_end(bytes, open),
                Closing::NotYet => {
                    // Back to the last line end that is not inside a quoted field.
                    let line_start = |at: usize| memrchr(b'\n', &bytes[..at]).map_or(0, |at| at + 1);
                    let step = |start, field: &Range<usize>| {
                        if field.end >= start { line_start(field.start.min(start)) } else { start }
                    };
                    return quoted.iter().rev().fold(line_start(open), step);
                }
            }
        }
        bytes.len()
    }

    /// Splits the record that begins at `at`, when nothing follows `bytes`.
    #[inline]
    pub fn split(&self, bytes: &[u8], mut at: usize, fields: &mut Vec<Field>) -> Record {
        fields.clear();
        let mut has_quotes = false;
        loop {
            while bytes.get(at).is_some_and(|&byte| self.is_padding(byte)) {
                at += 1;
            }
            let next = if at < bytes.len() && Some(bytes[at]) == self.quote {
                has_quotes = true;
                let Closing::Found(field, next) = self.close(bytes, at) else {
                    return Record { end: line_end(bytes, at), has_quotes, has_stray_quote: true };
                };
                fields.push(field);
                next
            } else {
                let next = find_either(bytes, at, self.delimiter, b'\n');
                let mut end = next;
                while end > at && (bytes[end - 1] == b'\r' || self.is_padding(bytes[end - 1])) {
                    end -= 1;
                }
                fields.push(Field { range: at..end, quoting: Quoting::Bare });
                next
            };
            if bytes.get(next) != Some(&self.delimiter) {
                return Record { end: bytes.len().min(next + 1), has_quotes, has_stray_quote: false };
            }
            at = next + 1;
        }
    }

    /// The value of a field whose text this is.
    pub fn unescape<'a>(&self, field: &Field, text: &'a str) -> Cow<'a, str> {
        match self.quote.map(char::from) {
            Some(quote) if field.quoting == Quoting::Escaped => {
                text.replace(&format!("{quote}{quote}"), quote.encode_utf8(&mut [0; 4])).into()
            }
            _ => text.into(),
        }
    }
}

/// The offset of the first `a` or `b` from `at` on, or else the length. Fields are mostly too short to repay a
/// call to `memchr2`, so this tests a word at a time.
#[inline(always)]
fn find_either(bytes: &[u8], mut at: usize, a: u8, b: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    while let Some(word) = bytes[at..].first_chunk().map(|word| u64::from_le_bytes(*word)) {
        let found = zero_bytes(word ^ (ONES * u64::from(a))) | zero_bytes(word ^ (ONES * u64::from(b)));
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|&&byte| byte != a && byte != b).count()
}

pub fn decode<'a>(layout: &CsvLayout, records: &Records<'a>, rows: &mut Rows<'a>) -> Result<(), Failure> {
    let (mut start, mut line, mut fields) = (0, records.first_line, Vec::new());
    while start < records.bytes.len() {
        let record = layout.dialect.split(records.bytes, start, &mut fields);
        let raw = &records.bytes[start..record.end];
        // Spreadsheets save an empty row as its delimiters.
        let is_empty =
            !record.has_quotes && fields.iter().all(|field| records.bytes[field.range.clone()].trim_ascii().is_empty());
        if record.has_stray_quote {
            rows.reject(line, STRAY_QUOTE.into(), raw)?;
        } else if !is_empty {
            match records.text(start..record.end).and_then(|text| fill(layout, text, start, &fields, &mut rows.columns))
            {
                Ok(()) => rows.accept(line)?,
                Err(flaw) => rows.reject(line, flaw, raw)?,
            }
        }
        line += if record.has_quotes { count_lines(raw) } else { 1 };
        start = record.end;
    }
    Ok(())
}

const STRAY_QUOTE: &str =
    "a quoted field is not closed where it should end; if quotes are ordinary characters here, set quote = ''";

/// `text` is the record, which is at `start` in the bytes that the fields' ranges refer to.
#[inline]
fn fill(layout: &CsvLayout, text: &str, start: usize, fields: &[Field], columns: &mut [Column]) -> Result<(), Flaw> {
    if fields.len() != layout.width {
        let delimiter = char::from(layout.dialect.delimiter);
        return Err(format!(
            "expected {} fields with delimiter {delimiter:?}, but found {}",
            layout.width,
            fields.len()
        )
        .into());
    }
    for (column, &index) in columns.iter_mut().zip(&layout.fields) {
        let field = &fields[index];
        let text = &text[field.range.start - start..field.range.end - start];
        match field.quoting {
            Quoting::Bare if text.is_empty() => column.push_null()?,
            // As in PostgreSQL, quotes keep text from being NULL.
            Quoting::Quoted if column.kind == Kind::Text => column.push_text(text),
            Quoting::Bare | Quoting::Quoted => column.push_field(text)?,
            Quoting::Escaped => column.parse(&layout.dialect.unescape(field, text))?,
        }
    }
    Ok(())
}
