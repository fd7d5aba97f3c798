//! Finds a CSV file's delimiter and header when no columns are declared.
//!
//! The delimiter is the one that gives a header, and under it the most rows of one width.

use std::collections::BTreeMap;

use super::csv::Splitter;
use super::csv_header::{CsvOptions, DELIMITERS, TITLE_LINES_MAX};
use crate::error::excerpt;

const ROWS_MAX: usize = 10_000;

pub struct Table {
    /// `None` for a field that the header leaves blank.
    pub names: Vec<Option<String>>,
    pub rows: Vec<Vec<String>>,
    pub delimiter: u8,
}

/// The records under one delimiter.
struct Reading {
    delimiter: u8,
    /// An empty row is blank.
    rows: Vec<Vec<String>>,
    /// The commonest number of fields, and how many rows have it.
    width: usize,
    count: usize,
    /// The first row that fills that width.
    first: Option<usize>,
}

fn is_blank(field: &str) -> bool {
    field.trim().is_empty()
}

impl Reading {
    fn new(options: &CsvOptions, delimiter: u8, head: &[u8], start: usize, is_value: impl Fn(&str) -> bool) -> Self {
        let dialect = super::csv::Dialect { trims: true, ..options.dialect(delimiter) };
        let (mut splitter, mut rows, mut end) = (Splitter::new(dialect, head, start), Vec::new(), start);
        while end < head.len() && rows.len() < ROWS_MAX {
            end = splitter.next_record().range.end;
            rows.push(Some(splitter.texts()).filter(|row| !row.iter().all(|it| is_blank(it))).unwrap_or_default());
        }
        let mut widths = BTreeMap::new();
        rows.iter().filter(|row| !row.is_empty()).for_each(|row| *widths.entry(row.len()).or_insert(0) += 1);
        let (width, count) = widths.into_iter().max_by_key(|&(_, count)| count).unwrap_or((1, 0));
        let wide = || rows.iter().enumerate().filter(|(_, row)| row.len() == width);
        let is_used: Vec<bool> = (0..width).map(|at| wide().any(|(_, row)| !is_blank(&row[at]))).collect();
        // A title leaves cells empty. A header may too, but only above an index or a stray note.
        let fills = |row: &[String]| {
            let gaps = row.iter().zip(&is_used).skip(1).filter(|(field, is_used)| **is_used && is_blank(field));
            gaps.count() <= usize::from(row.iter().filter(|field| !is_blank(field)).count() > 2)
        };
        let has_value = |row: &[String]| row.iter().any(|field| is_value(field));
        let mut full = wide().take(TITLE_LINES_MAX).filter(|(_, row)| fills(row));
        let first = match (full.next(), full.next(), full.next()) {
            // A title with a delimiter in it is known by the gap, and the row of names, between it and the values.
            (Some((title, _)), Some((at, names)), Some((_, values)))
                if rows[title..at].iter().any(Vec::is_empty) && !has_value(names) && has_value(values) =>
            {
                Some(at)
            }
            (first, ..) => first.map(|(at, _)| at),
        };
        Self { delimiter, rows, width, count, first }
    }
}

impl CsvOptions {
    /// `is_value` tells a number or a time from a name.
    pub fn table(&self, head: &[u8], is_value: impl Fn(&str) -> bool) -> Result<Table, String> {
        let (start, stated) = self.stated_delimiter(head);
        let delimiters = if stated.is_some() { stated.as_slice() } else { DELIMITERS };
        let readings = delimiters.iter().rev().map(|&delimiter| Reading::new(self, delimiter, head, start, &is_value));
        let has_names = |reading: &Reading| {
            let names = reading.first.map(|at| &reading.rows[at]);
            names.is_some_and(|names| self.is_header_stated || !names.iter().any(|name| is_value(name)))
        };
        let readings: Vec<_> = readings.collect();
        // One column of numbers with decimal commas splits evenly too, but for its name.
        let is_split = |it: &Reading| it.width > 1 && (has_names(it) || it.rows.iter().all(|row| row.len() != 1));
        let best =
            readings.iter().max_by_key(|it| (is_split(it), has_names(it), it.count, it.width)).expect("one is tried");
        let &Reading { delimiter, width, ref rows, .. } = best;
        let from = |first: usize| rows[first..].iter().filter(|row| row.len() == width).cloned().collect::<Vec<_>>();
        if best.count == 0 {
            return Ok(Table { names: Vec::new(), rows: Vec::new(), delimiter });
        }
        if !self.has_header {
            return match stated.unwrap_or(b',') == delimiter || width == 1 {
                true => Ok(Table {
                    names: (1..=width).map(|at| Some(format!("column{at}"))).collect(),
                    rows: from(0),
                    delimiter,
                }),
                false => Err(format!("with no header, it needs delimiter = '{}'", delimiter.escape_ascii())),
            };
        }
        let first = best.first.ok_or("no row has a name for each field; if there is no header, set header = false")?;
        let header = excerpt(&rows[first].join(&char::from(delimiter).to_string()));
        if header.contains("\\0") || header.contains('\u{fffd}') {
            return Err(format!("the header {header} is not UTF-8, so set encoding"));
        }
        if !has_names(best) {
            return Err(format!("{header} looks like values, not names; set header to true or false, or skip_rows"));
        }
        let names: Vec<_> = rows[first].iter().map(|name| Some(plain_name(name)).filter(|it| !it.is_empty())).collect();
        let key = |name: &Option<String>| name.as_ref().map(|name| name.replace('_', ""));
        let mut seen = std::collections::HashSet::new();
        match names.iter().filter_map(key).find(|name| !seen.insert(name.clone())) {
            Some(name) => Err(format!("the header {header} has {name} twice; set header = false and skip_rows = 1")),
            None => Ok(Table { names, rows: from(first + 1), delimiter }),
        }
    }
}

/// The name that SQL writes most easily, among those that the header's matches.
fn plain_name(name: &str) -> String {
    let words = name.split(|c: char| c.is_whitespace() || "-\"\u{feff}".contains(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}
