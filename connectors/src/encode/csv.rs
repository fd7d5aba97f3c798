//! Writes CSV that reads back as it was, and that a spreadsheet does not run.

use arrow::array::ArrayRef;

use super::values::{Writer, text_writer};
use crate::SpecError;
use crate::options::Options;

pub struct Csv {
    pub(super) delimiter: char,
    null_literal: String,
}

impl Default for Csv {
    fn default() -> Self {
        Self { delimiter: ',', null_literal: String::new() }
    }
}

impl Csv {
    pub(super) fn new(options: &Options, is_tsv: bool) -> Result<Self, SpecError> {
        let delimiter = options.character("delimiter")?.map_or(if is_tsv { '\t' } else { ',' }, char::from);
        if delimiter == '"' {
            return Err(options.error("delimiter", "the quote and the delimiter must differ"));
        }
        let plain = |text: &str| (!text.contains([delimiter, '"', '\n', '\r'])).then(|| text.to_owned());
        let null_literal = options.parse("null_literal", "text that needs no quotes", plain)?.unwrap_or_default();
        Ok(Self { delimiter, null_literal })
    }

    pub fn header<'a>(&self, names: impl Iterator<Item = &'a str>) -> String {
        let mut line = String::new();
        for (position, name) in names.enumerate() {
            line.extend((position > 0).then_some(self.delimiter));
            line.push_str(name);
            self.protect(line.len() - name.len(), true, &mut line);
        }
        line
    }

    /// A function that appends a row, with no line end.
    pub fn rows<'a>(&'a self, arrays: &'a [ArrayRef]) -> Writer<'a> {
        let columns: Vec<_> = arrays.iter().map(|array| (array, array.logical_nulls(), text_writer(array))).collect();
        Box::new(move |row, line| {
            for (position, (array, nulls, write)) in columns.iter().enumerate() {
                line.extend((position > 0).then_some(self.delimiter));
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    line.push_str(&self.null_literal);
                } else {
                    let start = line.len();
                    write(row, line);
                    self.protect(start, array.data_type().is_string(), line);
                }
            }
        })
    }

    /// Makes a field of the end of the line. Empty text is quoted, to tell it from a null.
    fn protect(&self, start: usize, is_text: bool, line: &mut String) {
        if is_text && is_formula(&line[start..]) {
            line.insert(start, '\'');
        }
        if line.len() == start || line[start..].contains([self.delimiter, '"', '\n', '\r']) {
            let text = line.split_off(start).replace('"', "\"\"");
            line.extend(["\"", &text, "\""]);
        }
    }
}

/// Whether a spreadsheet would run it.
fn is_formula(text: &str) -> bool {
    // A plain word after a dash, as in prose or `--help`, can call nothing, and is too common to alter.
    let is_word =
        || text.trim_start_matches(['-', '@']).chars().all(|c| c.is_alphabetic() || "-_.,;:?!'\"".contains(c));
    text.starts_with(['=', '+', '-', '@', '\t', '\r'])
        && !is_word()
        && text.contains(char::is_alphanumeric)
        && text.parse::<f64>().is_err()
}
