//! JSON Lines. Each line is parsed on its own, so a broken one cannot run into the next.

use arrow::datatypes::DataType;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, NumberInt, Peek};
use tine_runtime::Failure;

use super::column::{Column, Flaw, Kind};
use super::rows::{Records, Rows};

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
    let names: Vec<_> = rows.columns.iter().map(|column| column.name().to_owned()).collect();
    rows.each_line(records, |line, columns, row| {
        let mut parser = Parser { line, jiter: Jiter::new(line.as_bytes()).with_allow_inf_nan() };
        match parser.jiter.peek() {
            Ok(Peek::Object) => parser.object(columns, |index| &names[index], row)?,
            Ok(_) => return Err("not a JSON object".into()),
            Err(_) => return Ok(false),
        }
        parser.jiter.finish().map_err(malformed).map(|()| true)
    })
}

struct Parser<'a> {
    line: &'a str,
    jiter: Jiter<'a>,
}

impl Parser<'_> {
    /// Gives every column its value for `row`.
    fn object<'n>(&mut self, columns: &mut [Column], name: impl Fn(usize) -> &'n str, row: usize) -> Result<(), Flaw> {
        // Keys mostly come in the order of the columns.
        let mut expected = 0;
        let mut next = self.jiter.known_object().map_err(malformed)?;
        while let Some(key) = next {
            let found = if expected < columns.len() && name(expected) == key {
                Some(expected)
            } else {
                let exact = (0..columns.len()).find(|&index| name(index) == key);
                exact.or_else(|| (0..columns.len()).find(|&at| columns[at].len == row && is_same_word(name(at), key)))
            };
            match found {
                Some(index) => {
                    // Of two values for one key, the last counts.
                    if columns[index].len > row {
                        columns[index].truncate(row);
                    }
                    let peek = self.jiter.peek().map_err(malformed)?;
                    self.value(peek, &mut columns[index])?;
                    expected = index + 1;
                }
                None => self.jiter.next_skip().map_err(malformed)?,
            }
            next = self.jiter.next_key().map_err(malformed)?;
        }
        columns.iter_mut().filter(|column| column.len == row).try_for_each(Column::push_null)
    }

    #[inline(always)]
    fn value(&mut self, peek: Peek, column: &mut Column) -> Result<(), Flaw> {
        let start = self.jiter.current_index();
        match (peek, column.kind) {
            (Peek::String, _) => return column.parse(self.jiter.known_str().map_err(malformed)?),
            (Peek::Null, _) => return self.jiter.known_null().map_err(malformed).and_then(|()| column.push_null()),
            (Peek::Array, Kind::List) => return self.list(column),
            (Peek::Object, Kind::Struct) => return self.nested_object(column),
            (_, Kind::Integer { .. }) => match self.jiter.known_int(peek) {
                Ok(NumberInt::Int(value)) if column.try_integer(value) => return Ok(()),
                Ok(_) => {}
                Err(_) => self.jiter.known_skip(peek).map_err(malformed)?,
            },
            _ => self.jiter.known_skip(peek).map_err(malformed)?,
        }
        column.parse_plain(&self.line[start..self.jiter.current_index()])
    }

    #[inline(never)]
    fn list(&mut self, column: &mut Column) -> Result<(), Flaw> {
        let mut next = self.jiter.known_array().map_err(malformed)?;
        while let Some(peek) = next {
            self.value(peek, &mut column.children[0])?;
            next = self.jiter.array_step().map_err(malformed)?;
        }
        column.push_nested();
        Ok(())
    }

    #[inline(never)]
    fn nested_object(&mut self, column: &mut Column) -> Result<(), Flaw> {
        let DataType::Struct(fields) = column.data_type else { unreachable!("only structs take objects") };
        self.object(&mut column.children, |index| fields[index].name(), column.len)?;
        column.push_nested();
        Ok(())
    }
}

fn is_same_word(a: &str, b: &str) -> bool {
    a.len() == b.len() && (a.eq_ignore_ascii_case(b) || !a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

#[cold]
fn malformed(error: JiterError) -> Flaw {
    match error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => "JSON nested more than 200 deep".into(),
        cause => format!("not valid JSON: {cause} at byte {}", error.index + 1).into(),
    }
}
