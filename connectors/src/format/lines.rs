//! The `text` and `regex` formats.

use regex::{CaptureLocations, Regex};
use tine_runtime::Failure;

use super::column::{Column, Flaw};
use super::rows::{Records, Rows};
use crate::options::Options;
use crate::{SourceColumn, SpecError};

pub fn decode_text<'a>(records: &Records<'a>, rows: &mut Rows<'a>) -> Result<(), Failure> {
    rows.each_line(records, |line, columns, _| {
        columns.first_mut().map_or(Ok(()), |column| column.push_field(line)).map(|()| true)
    })
}

#[derive(Debug)]
pub struct Pattern {
    regex: Regex,
    /// The group that fills each column.
    groups: Vec<usize>,
}

impl Pattern {
    pub fn new(options: &Options, columns: &[&SourceColumn]) -> Result<Self, SpecError> {
        let regex = Regex::new(options.required("pattern", r"(?<level>\w+): (?<message>.*)")?)
            .map_err(|error| options.error("pattern", "the pattern is not valid").hint(error.to_string()))?;
        let names: Vec<_> = regex.capture_names().flatten().collect();
        let count = regex.captures_len() - 1;
        if names.is_empty() && !columns.is_empty() && count != columns.len() {
            let message = format!("the pattern has {count} groups, but there are {} columns", columns.len());
            return Err(options.error("pattern", message).hint("write (?:…) for a group that fills no column"));
        }
        let by_name = |column: &&SourceColumn| {
            let find = |is_same: fn(&str, &str) -> bool| {
                regex.capture_names().position(|name| name.is_some_and(|name| is_same(name, &column.name)))
            };
            find(str::eq).or_else(|| find(str::eq_ignore_ascii_case)).ok_or_else(|| SpecError {
                message: format!("the pattern has no group named {}", column.name),
                ..SpecError::unknown(&column.name, "group", &column.name, &names)
            })
        };
        let groups = if names.is_empty() {
            (1..=count).collect()
        } else {
            columns.iter().map(by_name).collect::<Result<_, _>>()?
        };
        Ok(Self { regex, groups })
    }

    pub fn as_str(&self) -> &str {
        self.regex.as_str()
    }

    pub fn decode<'a>(&self, records: &Records<'a>, rows: &mut Rows<'a>) -> Result<(), Failure> {
        let mut found = self.locations();
        rows.each_line(records, |line, columns, _| self.fill(line, &mut found, columns))
    }

    /// The names of the groups that can fill columns, and their texts in each line that matches.
    pub fn table(&self, lines: &[&str]) -> (Vec<Option<String>>, Vec<Vec<String>>) {
        let has_names = self.regex.capture_names().any(|name| name.is_some());
        let groups = self.regex.capture_names().enumerate().skip(1).filter(|(_, name)| name.is_some() == has_names);
        let (groups, names): (Vec<_>, Vec<_>) =
            groups.map(|(at, name)| (at, Some(name.map_or(format!("column{at}"), str::to_lowercase)))).unzip();
        let row = |found: regex::Captures| {
            groups.iter().map(|&at| found.get(at).map_or("", |it| it.as_str()).into()).collect()
        };
        (names, lines.iter().filter_map(|line| self.regex.captures(line)).map(row).collect())
    }

    pub fn locations(&self) -> CaptureLocations {
        self.regex.capture_locations()
    }

    /// Says whether it made a row.
    #[inline]
    pub fn fill(&self, line: &str, found: &mut CaptureLocations, columns: &mut [Column]) -> Result<bool, Flaw> {
        if line.trim_ascii().is_empty() {
            return Ok(false);
        }
        self.regex.captures_read(found, line).ok_or("the line does not match the pattern")?;
        for (column, &group) in columns.iter_mut().zip(&self.groups) {
            match found.get(group) {
                Some((start, end)) => column.push_field(&line[start..end])?,
                None => column.push_null()?,
            }
        }
        Ok(true)
    }
}
