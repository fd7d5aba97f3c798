//! Looks at the start of an input, to find the columns that a definition leaves out.

use std::io::Cursor;

use super::{Bytes, Connector, Named, Source, SourceSpec};
use crate::SpecError;
use crate::format::{Format, Guesser, Inferred, MessageFormat, implied_by_path};
use crate::input::Content;
use crate::service::Sample;

const SAMPLE_BYTES: usize = 1 << 20;

impl Source {
    /// Reads a sample, and consumes nothing. `spec` has no columns. `time_column` is the one with a watermark.
    pub fn infer(spec: SourceSpec, time_column: Option<&str>) -> Result<Inferred, SpecError> {
        // The caller may be within an async runtime, where a blocking client cannot run.
        let outcome = std::thread::scope(|scope| scope.spawn(|| Self::sample(spec, time_column)).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn sample(mut spec: SourceSpec, time_column: Option<&str>) -> Result<Inferred, SpecError> {
        let named = Named::of(&spec)?;
        // Fixed rows are cut into records when they are defined, which takes columns.
        let rows = matches!(named, Named::Bytes("fixed")).then(|| {
            spec.options.remove("cycle");
            spec.options.insert("rows".into(), String::new())
        });
        let source = Self::new(spec.clone())?;
        let options = named.options(&spec)?;
        let of_stored = |format: &Format, bytes: Vec<u8>| {
            let is_whole = bytes.len() < SAMPLE_BYTES;
            let head = Content::stream(Cursor::new(bytes), format.charset).and_then(|mut it| it.take(SAMPLE_BYTES));
            let head = head.map_err(|error| error.to_string())?;
            Guesser::new(format, time_column).of_bytes(&head, is_whole && head.len() < SAMPLE_BYTES)
        };
        let found = match &source.connector {
            Connector::Bytes(_, format) if format.keeps_blank_lines() => of_stored(format, Vec::new()),
            Connector::Bytes(Bytes::Fixed(_), format) => of_stored(format, rows.flatten().unwrap_or_default().into()),
            Connector::Bytes(Bytes::File(file), format) if !file.is_pipe() => {
                let head = file.head(format.charset, SAMPLE_BYTES).map_err(|error| error.to_string());
                head.and_then(|head| Guesser::new(format, time_column).of_bytes(&head, head.len() < SAMPLE_BYTES))
            }
            Connector::Bytes(..) => Err("this input can be read only once".into()),
            Connector::Service(inlet) => match inlet.sample() {
                Ok(Sample::Columns(columns, key)) => Ok(Inferred { columns, key, remarks: Vec::new() }),
                Ok(Sample::Messages(messages)) => {
                    let format = MessageFormat::new(&spec, &options, "", &[])?;
                    Guesser::new(&format.format, time_column).of_messages(messages.values().collect())
                }
                Ok(Sample::Bytes(bytes)) => {
                    let implied = options.text("path").and_then(implied_by_path);
                    of_stored(&Format::new(&spec, &options, "file", implied)?, bytes)
                }
                Err(fault) => Err(fault.to_string()),
            },
        };
        found.map_err(|why| SpecError {
            subject: Some(spec.name.clone()),
            message: format!("cannot infer the columns of {}: {}", spec.name, spec.secrets.hidden(why)),
            hint: Some(format!("to list them, write {} (name TYPE, …) WITH (…)", spec.name)),
        })
    }
}
