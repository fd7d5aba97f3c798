//! Finds a CSV file's header, and with it the delimiter.
//!
//! Neither is guessed from the look of the data: the header is the first row that names every
//! declared column, and the delimiter is the one under which it does.

use std::sync::Arc;

use super::csv::{Dialect, Splitter};
use super::{Layout, line_end};
use crate::error::{excerpt, nearest};
use crate::options::Options;
use crate::{SourceColumn, SpecError};

pub const DELIMITERS: &[u8] = b",;\t|";
/// The most lines that may come before the header.
pub const TITLE_LINES_MAX: usize = 100;
/// An input that is still growing is refused once it has this many lines and no header.
const PATIENCE_LINES: usize = 10;

#[derive(Debug)]
pub struct CsvOptions {
    pub(super) has_header: bool,
    pub(super) is_header_stated: bool,
    delimiter: Option<u8>,
    quote: Option<u8>,
    trims: Option<bool>,
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct CsvLayout {
    pub(super) dialect: Dialect,
    /// How many fields a record has.
    pub(super) width: usize,
    /// The field that fills each column.
    pub(super) fields: Vec<usize>,
}

/// A row that may be the header.
struct Candidate {
    dialect: Dialect,
    names: Vec<String>,
    end: usize,
    /// For each column, the fields that name it.
    matches: Vec<Vec<usize>>,
}

impl CsvOptions {
    pub fn new(options: &Options, has_header_by_default: bool, is_tsv: bool) -> Result<Self, SpecError> {
        let is_unquoted =
            options.text("quote") == Some("") || options.flag("csv.disable-quote-character")? == Some(true);
        let quote = if is_unquoted { None } else { options.character("quote")?.or(Some(b'"')) };
        let delimiter = options.character("delimiter")?.or(is_tsv.then_some(b'\t'));
        if quote == delimiter.or(Some(b',')) {
            return Err(options.error("quote", "the quote and the delimiter must differ"));
        }
        let has_header = options.flag("header")?.unwrap_or(has_header_by_default);
        Ok(Self {
            has_header,
            is_header_stated: options.text("header").is_some(),
            delimiter,
            quote,
            trims: options.flag("trim")?,
        })
    }

    pub fn settings(&self) -> Vec<(&'static str, Option<String>)> {
        let text = |byte: Option<u8>| byte.map(|byte| char::from(byte).to_string());
        vec![
            ("header", (!self.has_header).then(|| "false".into())),
            ("delimiter", text(self.delimiter)),
            ("quote", (self.quote != Some(b'"')).then(|| text(self.quote).unwrap_or_default())),
            ("trim", self.trims.map(|trims| trims.to_string())),
        ]
    }

    /// The one that the options or a first line such as `sep=;` give, and where what follows that line starts.
    pub fn stated_delimiter(&self, head: &[u8]) -> (usize, Option<u8>) {
        match *head[..line_end(head, 0)].trim_ascii_start() {
            [b's', b'e', b'p', b'=', delimiter, ref rest @ ..]
                if delimiter.is_ascii()
                    && !delimiter.is_ascii_alphanumeric()
                    && delimiter != b'\n'
                    && rest.trim_ascii().is_empty() =>
            {
                (line_end(head, 0), self.delimiter.or(Some(delimiter)))
            }
            _ => (0, self.delimiter),
        }
    }

    pub fn dialect(&self, delimiter: u8) -> Dialect {
        Dialect { delimiter, quote: self.quote.filter(|&quote| quote != delimiter), trims: self.trims == Some(true) }
    }

    pub fn by_position(&self, delimiter: Option<u8>, width: usize) -> CsvLayout {
        CsvLayout {
            dialect: self.dialect(delimiter.or(self.delimiter).unwrap_or(b',')),
            width,
            fields: (0..width).collect(),
        }
    }

    /// Where the records begin in `head`, and how they are laid out. `None` asks for more lines.
    pub fn find_layout(
        &self,
        head: &[u8],
        is_whole: bool,
        columns: &[&SourceColumn],
    ) -> Result<Option<(usize, Layout)>, String> {
        let (mut start, delimiter) = self.stated_delimiter(head);
        let by_position = |start| Some((start, Layout::Csv(Arc::new(self.by_position(delimiter, columns.len())))));
        if !self.has_header {
            return Ok(by_position(start));
        }
        let (mut best, mut lines) = (None::<Candidate>, 0);
        while start < head.len() && lines <= TITLE_LINES_MAX {
            let end = line_end(head, start);
            if !head[start..end].trim_ascii().is_empty() {
                lines += 1;
                for &delimiter in if delimiter.is_some() { delimiter.as_slice() } else { DELIMITERS } {
                    let candidate = Candidate::new(self.dialect(delimiter), head, start, columns);
                    if candidate.score().0 == columns.len() {
                        return self.adopt(candidate, head, start, columns).map(Some);
                    }
                    if best.as_ref().is_none_or(|best| candidate.score() > best.score()) {
                        best = Some(candidate);
                    }
                }
            }
            start = end;
        }
        match best {
            Some(best) if is_whole || best.score().0 > 0 || lines >= PATIENCE_LINES => Err(best.complaint(columns)),
            _ => Ok(by_position(start).filter(|_| is_whole)),
        }
    }

    fn adopt(
        &self,
        header: Candidate,
        head: &[u8],
        start: usize,
        columns: &[&SourceColumn],
    ) -> Result<(usize, Layout), String> {
        let Candidate { mut dialect, names, end, matches } = header;
        let fields = matches.iter().zip(columns).map(|(fields, column)| match fields[..] {
            [field] => Ok(field),
            _ => Err(format!("the header names column {} more than once; {BY_POSITION}", column.name)),
        });
        // Whoever types a space after each delimiter does so in the header too.
        let is_padded = head[start..end].windows(2).any(|pair| pair == [dialect.delimiter, b' ']);
        let is_all_padded = names.iter().skip(1).all(|name| name.starts_with(' ') || name.is_empty());
        dialect.trims = self.trims.unwrap_or(is_padded && is_all_padded);
        let layout = CsvLayout { dialect, width: names.len(), fields: fields.collect::<Result<_, _>>()? };
        Ok((end, Layout::Csv(Arc::new(layout))))
    }
}

const BY_POSITION: &str = "to take the fields by position, set header = false, and skip_rows = 1 if there is a header";

impl Candidate {
    fn new(dialect: Dialect, head: &[u8], start: usize, columns: &[&SourceColumn]) -> Self {
        let mut splitter = Splitter::new(dialect, head, start);
        let end = splitter.next_record().range.end;
        let names = splitter.texts();
        let matches = columns.iter().map(|column| named(&names, &column.name));
        Self { dialect, end, matches: matches.collect(), names }
    }

    /// How many columns it names, and whether it has several fields.
    fn score(&self) -> (usize, bool) {
        (self.matches.iter().filter(|fields| !fields.is_empty()).count(), self.names.len() > 1)
    }

    fn complaint(&self, columns: &[&SourceColumn]) -> String {
        let missing = columns.iter().zip(&self.matches).filter(|(_, fields)| fields.is_empty());
        let missing: Vec<_> = missing.map(|(column, _)| column.name.as_str()).collect();
        let row = self
            .names
            .iter()
            .take(100)
            .cloned()
            .collect::<Vec<_>>()
            .join(&char::from(self.dialect.delimiter).to_string());
        let short_names = self.names.iter().map(String::as_str).filter(|name| name.len() < 200);
        let advice = match nearest(missing[0], short_names) {
            _ if row.contains(['\0', '\u{fffd}']) => "it is not UTF-8, so set encoding".to_owned(),
            _ if row.contains('\r') => "if lines end in a bare carriage return, set line_ending = 'cr'".to_owned(),
            Some(name) => format!("did you mean {name:?}?"),
            None if self.names.len() == 1 && columns.len() > 1 => format!("set delimiter, or, {BY_POSITION}"),
            None => BY_POSITION.to_owned(),
        };
        format!("the header {} has no column {}; {advice}", excerpt(&row), missing.join(", "))
    }
}

/// The places of the names that mean `column`.
pub(super) fn named(names: &[String], column: &str) -> Vec<usize> {
    let exact: Vec<_> = (0..names.len()).filter(|&at| names[at].trim() == column).collect();
    let loose = (0..names.len()).filter(|&at| letters(&names[at]).eq(letters(column)));
    if exact.is_empty() { loose.collect() } else { exact }
}

/// What counts in a name.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|&c| !c.is_whitespace() && !"_-\"\u{feff}".contains(c)).flat_map(char::to_lowercase)
}
