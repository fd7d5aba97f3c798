//! JSON Lines. Each line is parsed on its own, so a broken one cannot run into the next.
//!
//! `jiter` reads the keys and values. The punctuation between them is read here, because that
//! allows a short cut: lines mostly repeat the keys of the line before,
//! so a key is first compared, as bytes, with the one that was last in its place.

use jiter::{Jiter, JiterErrorType, JiterResult, JsonErrorType, NumberInt, Peek};
use tine_runtime::Failure;

use super::column::{Column, Flaw, Kind};
use super::json_plain;
use super::rows::{Records, Rows};

/// How many of an object's keys are remembered.
const SHAPE_KEYS_MAX: usize = 1024;

/// Refuses a JSON document, of which a few lines might otherwise pass for records.
pub fn check_start(head: &[u8]) -> Result<(), String> {
    let mut lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let (first, second) = (lines.next().unwrap_or_default(), lines.next());
    let record_follows = second.is_some_and(|line| line.starts_with(b"{") && line.ends_with(b"}"));
    let (shape, filter) = match first {
        b"[" => ("one JSON array", ".[]"),
        [b'[', ..] if first.ends_with(b",") || !record_follows => ("one JSON array", ".[]"),
        [b'{', ..] if second.is_some_and(|line| line.starts_with(b"\"")) && !first.ends_with(b"}") => {
            ("JSON that is spread over several lines", ".")
        }
        _ => return Ok(()),
    };
    Err(format!(
        "it holds {shape}, but format 'json' reads one object from each line; convert it with jq -c '{filter}'"
    ))
}

pub fn decode<'a>(records: &Records<'a>, rows: &mut Rows<'a>) -> Result<(), Failure> {
    let mut shape = Shape::of(&rows.columns);
    rows.each_line(records, |line, columns, row| fill(line, columns, &mut shape, row))
}

/// Says whether it made a row.
#[inline(always)]
pub fn fill<'a>(line: &'a str, columns: &mut [Column], shape: &mut Shape<'a>, row: usize) -> Result<bool, Flaw> {
    let mut parser = Parser { line, at: 0 };
    match parser.peek() {
        Some(b'{') => parser.object(columns, shape, row)?,
        Some(_) => return Err("not a JSON object".into()),
        None => return Ok(false),
    }
    if parser.peek().is_some() { Err(malformed(line)) } else { Ok(true) }
}

/// Adds the one value that `text` is.
pub fn fill_value(text: &str, column: &mut Column) -> Result<(), Flaw> {
    let mut parser = Parser { line: text, at: 0 };
    parser.value(column, &mut Shape::of(&column.children))?;
    if parser.peek().is_some() { Err(malformed(text)) } else { Ok(()) }
}

/// The keys that the last object for these columns had.
pub struct Shape<'a> {
    keys: Vec<Key<'a>>,
    /// For each column, the shape of its children.
    nested: Vec<Shape<'a>>,
}

impl Shape<'_> {
    pub fn of(columns: &[Column]) -> Self {
        Self { keys: Vec::new(), nested: columns.iter().map(|column| Self::of(&column.children)).collect() }
    }
}

#[derive(Clone, Copy)]
struct Key<'a> {
    /// From the `{` or `,` through the `:`.
    bytes: &'a [u8],
    column: Option<usize>,
    /// Whether its case matches the column's too.
    is_exact: bool,
}

impl Key<'_> {
    /// Two words that may overlap cover most keys, without the cost of calling `memcmp`.
    #[inline(always)]
    fn begins(&self, text: &[u8]) -> bool {
        let (own, Some(other)) = (self.bytes, text.get(..self.bytes.len())) else { return false };
        match own.len() {
            8..=16 => own.first_chunk::<8>() == other.first_chunk() && own.last_chunk::<8>() == other.last_chunk(),
            4..8 => own.first_chunk::<4>() == other.first_chunk() && own.last_chunk::<4>() == other.last_chunk(),
            _ => own == other,
        }
    }
}

struct Parser<'a> {
    line: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        &self.line.as_bytes()[self.at..]
    }

    /// Moves to the next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.line.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                byte => return byte.copied(),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, byte: u8) -> Result<(), Flaw> {
        if self.eat(byte) { Ok(()) } else { Err(malformed(self.line)) }
    }

    /// Has `jiter` read one value.
    #[inline(always)]
    fn read<T>(&mut self, read: impl FnOnce(&mut Jiter<'a>) -> JiterResult<T>) -> Result<T, Flaw> {
        let mut jiter = Jiter::new(self.rest()).with_allow_inf_nan();
        let value = read(&mut jiter).map_err(|_| malformed(self.line))?;
        self.at += jiter.current_index();
        Ok(value)
    }

    /// Gives every column its value for `row`.
    fn object(&mut self, columns: &mut [Column], shape: &mut Shape<'a>, row: usize) -> Result<(), Flaw> {
        let mut unfilled = columns.len();
        for place in 0.. {
            let key = match shape.keys.get(place) {
                Some(key) if key.begins(self.rest()) => {
                    self.at += key.bytes.len();
                    *key
                }
                _ if place > 0 && self.eat(b'}') => break,
                _ => {
                    let Some(key) = self.key(columns, place)? else { break };
                    match shape.keys.get_mut(place) {
                        Some(last) => *last = key,
                        None => shape.keys.extend((place < SHAPE_KEYS_MAX).then_some(key)),
                    }
                    key
                }
            };
            let Some(index) = key.column.filter(|&index| key.is_exact || columns[index].len == row) else {
                self.read(Jiter::next_skip)?;
                continue;
            };
            // Of two values for one key, the last counts.
            if columns[index].len > row {
                columns[index].truncate(row);
                unfilled += 1;
            }
            self.value(&mut columns[index], &mut shape.nested[index])?;
            unfilled -= 1;
        }
        if unfilled == 0 {
            return Ok(());
        }
        columns.iter_mut().filter(|column| column.len == row).try_for_each(Column::push_null)
    }

    /// Gives `None` for an empty object.
    #[inline(never)]
    fn key(&mut self, columns: &[Column], place: usize) -> Result<Option<Key<'a>>, Flaw> {
        let start = self.at;
        self.expect(if place == 0 { b'{' } else { b',' })?;
        if place == 0 && self.eat(b'}') {
            return Ok(None);
        }
        let (column, is_exact) = self.read(|jiter| {
            let key = jiter.next_str()?;
            let exact = columns.iter().position(|column| column.key == key);
            Ok((exact.or_else(|| columns.iter().position(|column| is_same_word(column.key, key))), exact.is_some()))
        })?;
        self.expect(b':')?;
        Ok(Some(Key { bytes: &self.line.as_bytes()[start..self.at], column, is_exact }))
    }

    #[inline(always)]
    fn value(&mut self, column: &mut Column, shape: &mut Shape<'a>) -> Result<(), Flaw> {
        match self.peek() {
            Some(b'"') if let Some(text) = json_plain::string(self.line, self.at) => {
                self.at += text.len() + 2;
                column.push_string(text)
            }
            Some(b'0'..=b'9')
                if let Some((value, end)) = json_plain::integer(self.line.as_bytes(), self.at)
                    && column.try_integer(value) =>
            {
                self.at = end;
                Ok(())
            }
            _ => self.any_value(column, shape),
        }
    }

    #[inline(never)]
    fn any_value(&mut self, column: &mut Column, shape: &mut Shape<'a>) -> Result<(), Flaw> {
        let (first, start) = (self.peek(), self.at);
        match (first, column.kind) {
            (Some(b'"'), _) => return self.read(|jiter| jiter.known_str().map(|text| column.push_string(text)))?,
            (Some(b'n'), _) => return self.read(Jiter::known_null).and_then(|()| column.push_null()),
            (Some(b'['), Kind::List) => return self.list(column, shape),
            (Some(b'{'), Kind::Struct) => {
                return self.object(&mut column.children, shape, column.len).map(|()| column.push_nested());
            }
            (Some(first @ (b'0'..=b'9' | b'-')), Kind::Integer { .. }) => {
                let is_added = self.read(|jiter| match jiter.known_int(Peek::new(first)) {
                    Ok(number) => Ok(matches!(number, NumberInt::Int(value) if column.try_integer(value))),
                    Err(_) => jiter.next_skip().map(|()| false),
                })?;
                if is_added {
                    return Ok(());
                }
            }
            _ => self.read(Jiter::next_skip)?,
        }
        column.push_plain(&self.line[start..self.at])
    }

    #[inline(never)]
    fn list(&mut self, column: &mut Column, shape: &mut Shape<'a>) -> Result<(), Flaw> {
        self.expect(b'[')?;
        let mut is_first = true;
        while !self.eat(b']') {
            if !std::mem::take(&mut is_first) {
                self.expect(b',')?;
            }
            self.value(&mut column.children[0], &mut shape.nested[0])?;
        }
        column.push_nested();
        Ok(())
    }
}

pub fn is_same_word(a: &str, b: &str) -> bool {
    a.len() == b.len() && (a.eq_ignore_ascii_case(b) || !a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

/// Says what is wrong with a line that is not JSON.
#[cold]
fn malformed(line: &str) -> Flaw {
    let mut jiter = Jiter::new(line.as_bytes()).with_allow_inf_nan();
    match jiter.next_skip().and_then(|()| jiter.finish()).map_err(|error| (error.error_type, error.index)) {
        Err((JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded), _)) => {
            "JSON nested more than 200 deep".into()
        }
        Err((cause, index)) => format!("not valid JSON: {cause} at byte {}", index + 1).into(),
        Ok(()) => "not valid JSON: a string has a bad escape".into(),
    }
}
