use std::fmt;
use std::sync::Arc;

use datafusion_common::{DataFusionError, SchemaError};
use regex::{Captures, Regex};
use sqlparser::tokenizer::{Location, Span};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How much of a long line is shown on each side of the fault.
const EXCERPT_CHARS: usize = 60;

/// A script's name and text.
#[derive(Debug)]
pub(crate) struct SourceText {
    pub name: String,
    pub text: String,
}

/// A fault in a script, or a warning about it. It prints with the line and a mark under the cause.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    message: String,
    hint: Option<String>,
    span: Option<Span>,
    /// A word to mark, where whoever found the fault no longer knew its place.
    subject: Option<String>,
    source: Option<Arc<SourceText>>,
    is_syntax: bool,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            message: message.into(),
            hint: None,
            span: None,
            subject: None,
            source: None,
            is_syntax: false,
        }))
    }

    /// Says that there is no such `what`, and suggests the nearest of the `known` names.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let error = Self::new(format!("unknown {what} \"{name}\"")).about(name);
        let mut known: Vec<&str> = known.into_iter().collect();
        known.dedup();
        match nearest(name, known.iter().copied()) {
            Some(near) => error.hint(format!("did you mean \"{near}\"?")),
            None if (1..=12).contains(&known.len()) => error.hint(format!("the choices are {}", known.join(", "))),
            None => error,
        }
    }

    pub(crate) fn repeated_column(name: &str) -> Self {
        Self::new(format!("there are two columns named \"{name}\"")).about(name)
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Marks the first use of this word in the statement, unless a place is already known.
    pub fn about(mut self, word: impl Into<String>) -> Self {
        self.0.subject.get_or_insert(word.into());
        self
    }

    pub(crate) fn at(mut self, span: Span) -> Self {
        if span.start.line > 0 {
            self.0.span.get_or_insert(span);
        }
        self
    }

    /// Forgets a place that lies in another statement's text.
    pub(crate) fn unplaced(mut self) -> Self {
        (self.0.span, self.0.source) = (None, None);
        self
    }

    pub(crate) fn subject(&self) -> Option<&str> {
        self.0.subject.as_deref()
    }

    pub(crate) fn within(mut self, source: &Arc<SourceText>) -> Self {
        self.0.source.get_or_insert_with(|| source.clone());
        self
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn advice(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// Where the fault starts in its script, in characters from 1.
    pub fn position(&self) -> Option<usize> {
        let (Span { start, .. }, source) = self.0.span.zip(self.0.source.as_ref())?;
        let before = source.text.split_inclusive('\n').take(start.line as usize - 1);
        Some(before.map(|line| line.chars().count()).sum::<usize>() + start.column as usize)
    }

    pub(crate) fn in_syntax(mut self) -> Self {
        self.0.is_syntax = true;
        self
    }

    /// Whether the statement could not even be parsed.
    pub fn is_syntax(&self) -> bool {
        self.0.is_syntax
    }
}

/// The known name that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = known.into_iter().map(|known| (strsim::damerau_levenshtein(&name, &known.to_lowercase()), known));
    scored
        .min()
        .filter(|(distance, _)| *distance <= name.chars().count().div_ceil(4) && *distance < name.len())
        .map(|(_, near)| near)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Details { message, hint, span, source, .. } = &*self.0;
        match span.zip(source.as_ref()) {
            Some((span, source)) => {
                write!(f, "{}:{}:{}: {message}", source.name, span.start.line, span.start.column)?;
                excerpt(f, &source.text, span)?;
            }
            None => write!(f, "{message}")?,
        }
        hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

fn excerpt(f: &mut fmt::Formatter, text: &str, Span { start, end }: Span) -> fmt::Result {
    let Some(line) = text.lines().nth(start.line as usize - 1) else { return Ok(()) };
    let column = (start.column as usize).saturating_sub(1);
    let skipped = column.saturating_sub(EXCERPT_CHARS);
    let shown: String =
        line.chars().skip(skipped).take(3 * EXCERPT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let rest = shown.chars().count().saturating_sub(column - skipped);
    let width = if end.line == start.line { end.column.saturating_sub(start.column) as usize } else { rest };
    let number = start.line.to_string();
    write!(f, "\n  {number} | {shown}\n  {} | ", " ".repeat(number.len()))?;
    write!(f, "{}{}", " ".repeat(column - skipped), "^".repeat(width.min(rest).max(1)))
}

impl std::error::Error for Error {}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// One of DataFusion's messages, with SQL's names for types in place of Arrow's.
fn reworded(message: &str) -> Error {
    let pattern = |pattern| Regex::new(pattern).expect("the pattern is valid");
    let arrow_types =
        r"\b(Boolean|U?Int\d+|Float\d+|Utf8(View)?|Date32|(Timestamp|Decimal128|Interval|Time64)\([^)]*\))";
    let in_sql = |found: &Captures| found[0].parse().map_or(found[0].to_string(), |of| crate::type_name(&of));
    let message = pattern(arrow_types).replace_all(message, in_sql);
    match pattern(r"No function matches the given name and argument types '(\w+)(\(.*\))'").captures(&message) {
        Some(call) => Error::new(format!("{} does not take {}", &call[1], &call[2])).about(&call[1]),
        None => Error::new(message),
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let first = error.iter().next().unwrap_or(&error);
        let converted = match first.find_root() {
            DataFusionError::External(own) if own.is::<Self>() => {
                return own.downcast_ref::<Self>().cloned().expect("it is one");
            }
            DataFusionError::SchemaError(schema, _) => match &**schema {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let names = valid_fields.iter().map(|column| column.name()).filter(|name| !name.starts_with("__"));
                    match &field.relation {
                        Some(table) if valid_fields.iter().all(|column| column.relation.as_ref() != Some(table)) => {
                            let tables = valid_fields.iter().filter_map(|column| column.relation.as_ref());
                            Self::unknown("table", table.table(), tables.map(|table| table.table()))
                        }
                        _ => Self::unknown("column", field.name(), names),
                    }
                }
                SchemaError::AmbiguousReference { field } => {
                    Self::new(format!("column \"{}\" is ambiguous", field.name()))
                        .about(field.name())
                        .hint("put its table's name before it")
                }
                SchemaError::DuplicateQualifiedField { name, .. } | SchemaError::DuplicateUnqualifiedField { name } => {
                    Self::repeated_column(name).hint("rename one with AS")
                }
            },
            DataFusionError::NotImplemented(what) => Self::new(format!("not supported: {what}")),
            DataFusionError::ArrowError(arrow, _) => Self::new(arrow.to_string()),
            other => reworded(other.message().trim_end()),
        };
        let place = |at: datafusion_common::Location| Location::new(at.line, at.column);
        match first.diagnostic().and_then(|diagnostic| diagnostic.span) {
            Some(span) => converted.at(Span::new(place(span.start), place(span.end))),
            None => converted,
        }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(error.to_string())
    }
}
