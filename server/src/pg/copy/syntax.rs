//! The COPY statement, with its options in parentheses or in the older form without them.

use sqlparser::tokenizer::Token;

use crate::pg::problem::{Problem, Result};
use crate::pg::words::{Words, quoted};

pub(in crate::pg) enum Copy {
    In { table: String, columns: Vec<String>, layout: Layout },
    Out { query: String, layout: Layout },
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::pg) enum Format {
    #[default]
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Header {
    #[default]
    Absent,
    Present,
    /// It must name the columns.
    Match,
}

/// The columns to which an option applies.
#[derive(Clone, Default)]
pub(super) struct Chosen {
    is_all: bool,
    names: Vec<String>,
}

impl Chosen {
    pub fn has(&self, column: &str) -> bool {
        self.is_all || self.names.iter().any(|name| name == column)
    }
}

#[derive(Clone, Default)]
pub(in crate::pg) struct Layout {
    pub(super) format: Format,
    pub(super) header: Header,
    pub(super) delimiter: u8,
    pub(super) null: String,
    pub(super) quote: u8,
    pub(super) escape: u8,
    pub(super) force_quote: Chosen,
    pub(super) force_null: Chosen,
    pub(super) force_not_null: Chosen,
}

impl Copy {
    pub fn parse(text: &str) -> Result<Self> {
        let mut words = Words::new(text)?;
        words.expect("copy")?;
        let (mut table, mut columns, mut query) = (String::new(), Vec::new(), None);
        if words.take("(") {
            query = Some(words.enclosed()?.to_string());
        } else {
            words.take_any(&["public .", "\"public\" ."]);
            table = words.name()?;
            if words.take("(") {
                columns = words.list(Words::name)?;
                words.expect(")")?;
            }
        }
        if query.is_none() && words.take("from stdin") {
            return Ok(Self::In { table, columns, layout: Layout::parse(words)? });
        }
        if !words.take("to stdout") {
            let hint = "for a file, use psql's \\copy, or CREATE SOURCE";
            return Err(words.expected("FROM STDIN or TO STDOUT").hint(hint));
        }
        let list: Vec<String> = columns.iter().map(|name| quoted(name)).collect();
        let list = if list.is_empty() { "*".into() } else { list.join(", ") };
        let query = query.unwrap_or_else(|| format!("SELECT {list} FROM {}", quoted(&table)));
        Ok(Self::Out { query, layout: Layout::parse(words)? })
    }
}

fn invalid(message: impl ToString) -> Problem {
    Problem::new("22023", message)
}

fn one_byte(words: &mut Words, option: &str) -> Result<Option<u8>> {
    match words.value()?.as_bytes() {
        [byte] if !b"\r\n".contains(byte) => Ok(Some(*byte)),
        _ => Err(invalid(format!("COPY {option} must be a single one-byte character, and no line break"))),
    }
}

fn chosen(words: &mut Words) -> Result<Chosen> {
    if words.take("*") {
        return Ok(Chosen { is_all: true, names: Vec::new() });
    }
    let is_enclosed = words.take("(");
    let names = words.list(Words::name)?;
    if is_enclosed {
        words.expect(")")?;
    }
    Ok(Chosen { is_all: false, names })
}

fn format(name: &str) -> Result<Format> {
    match name.to_lowercase().as_str() {
        "text" => Ok(Format::Text),
        "csv" => Ok(Format::Csv),
        "binary" => Ok(Format::Binary),
        _ => Err(invalid(format!("unknown COPY format \"{name}\"")).hint("use text, csv or binary")),
    }
}

/// An option's value, which is true if it is left out.
fn switch(words: &mut Words, is_enclosed: bool) -> Result<String> {
    let has_value = is_enclosed && !matches!(words.peek(), Token::Comma | Token::RParen);
    Ok(if has_value { words.value()?.to_lowercase() } else { "true".into() })
}

impl Layout {
    fn parse(mut words: Words) -> Result<Self> {
        let (mut layout, mut delimiter, mut null, mut quote, mut escape) = (Self::default(), None, None, None, None);
        words.take("with");
        let is_enclosed = words.take("(");
        while !(if is_enclosed { words.take(")") } else { words.is_done() }) {
            let option = match words.take_any(&["force quote", "force not null", "force null"]) {
                Some(phrase) => phrase.replace(' ', "_"),
                None => words.name()?,
            };
            words.take("as");
            match option.as_str() {
                "format" => layout.format = format(&words.value()?)?,
                "csv" | "binary" => layout.format = format(&option)?,
                "delimiter" => delimiter = one_byte(&mut words, &option)?,
                "quote" => quote = one_byte(&mut words, &option)?,
                "escape" => escape = one_byte(&mut words, &option)?,
                "null" => null = Some(words.value()?),
                "force_quote" => layout.force_quote = chosen(&mut words)?,
                "force_null" => layout.force_null = chosen(&mut words)?,
                "force_not_null" => layout.force_not_null = chosen(&mut words)?,
                "header" => {
                    layout.header = match switch(&mut words, is_enclosed)?.as_str() {
                        "true" | "on" | "1" => Header::Present,
                        "false" | "off" | "0" => Header::Absent,
                        "match" => Header::Match,
                        _ => return Err(invalid("COPY header must be true, false or match")),
                    }
                }
                // A hint about PostgreSQL's storage.
                "freeze" => drop(switch(&mut words, is_enclosed)?),
                "encoding" if crate::pg::settings::is_utf8(&words.value()?) => {}
                "encoding" => return Err(Problem::unsupported("an encoding other than UTF8")),
                _ => return Err(Problem::unsupported(format!("the COPY option \"{option}\""))),
            }
            words.take(",");
        }
        words.expect_end()?;
        let is_csv = layout.format == Format::Csv;
        let is_forced = layout.chosen().iter().any(|chosen| chosen.is_all || !chosen.names.is_empty());
        if !is_csv && (quote.or(escape).is_some() || is_forced) {
            return Err(invalid("COPY's quote, escape and force options are only for CSV"));
        }
        layout.delimiter = delimiter.unwrap_or(if is_csv { b',' } else { b'\t' });
        layout.null = null.unwrap_or_else(|| if is_csv { "" } else { "\\N" }.into());
        layout.quote = quote.unwrap_or(b'"');
        layout.escape = escape.unwrap_or(layout.quote);
        let is_escape = matches!(layout.delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9');
        let is_taken = if is_csv { layout.delimiter == layout.quote } else { is_escape };
        if is_taken || layout.null.bytes().any(|byte| [layout.delimiter, b'\r', b'\n'].contains(&byte)) {
            return Err(invalid("COPY's delimiter must differ from its quotes, its escapes and its null"));
        }
        Ok(layout)
    }

    fn chosen(&self) -> [&Chosen; 3] {
        [&self.force_quote, &self.force_null, &self.force_not_null]
    }

    /// Refuses an option about a column that is not copied.
    pub(super) fn check(&self, columns: &[tine_engine::Column]) -> Result<()> {
        let mut named = self.chosen().into_iter().flat_map(|chosen| &chosen.names);
        match named.find(|name| columns.iter().all(|column| column.name != **name)) {
            Some(name) => Err(Problem::new("42P10", format!("column \"{name}\" is not in this COPY"))),
            None => Ok(()),
        }
    }
}
