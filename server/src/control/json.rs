//! Writes what statements give as one JSON object, a row at a time.

use std::io::{self, Write};

use serde_json::{Value, json};
use tine_engine::{Rows, Style, type_name};

use super::Message;

/// How many warnings and rejects an answer lists.
const REMARKS_MAX: usize = 100;

/// The warnings and rejects of a request.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Remarks(pub Vec<Message>);

impl Remarks {
    pub(super) fn add(&mut self, remark: Message) {
        if self.0.len() < REMARKS_MAX {
            self.0.push(remark);
        }
    }
}

pub(super) struct JsonAnswer {
    /// The most rows to keep of each result.
    limit: usize,
    results: usize,
    /// How many rows the result that is being written has had.
    open_rows: Option<usize>,
    remarks: Remarks,
}

impl JsonAnswer {
    pub fn new(limit: Option<usize>) -> Self {
        Self { limit: limit.unwrap_or(usize::MAX), results: 0, open_rows: None, remarks: Remarks::default() }
    }

    pub fn write(&mut self, message: Message, out: &mut dyn Write) -> io::Result<()> {
        match message {
            Message::Rows(rows) => {
                let columns = rows.columns.iter().map(|it| json!({"name": it.name, "type": type_name(&it.data_type)}));
                self.begin_result(&format!(r#"{{"columns":{},"rows":["#, columns.collect::<Value>()), out)?;
                self.rows(&rows, out)
            }
            Message::MoreRows(rows) => self.rows(&rows, out),
            Message::Plan(lines) => self.begin_result(&json!({"plan": lines}).to_string(), out),
            Message::Written(rows) => self.begin_result(&json!({"written": rows}).to_string(), out),
            remark => {
                self.remarks.add(remark);
                Ok(())
            }
        }
    }

    fn begin_result(&mut self, start: &str, out: &mut dyn Write) -> io::Result<()> {
        self.end_rows(out)?;
        self.results += 1;
        write!(out, "{}{start}", if self.results == 1 { r#"{"results":["# } else { "," })
    }

    fn rows(&mut self, rows: &Rows, out: &mut dyn Write) -> io::Result<()> {
        let before = self.open_rows.unwrap_or(0);
        self.open_rows = Some(before + rows.len());
        let (writers, mut text) = (rows.writers(Style::Json), String::new());
        for row in 0..rows.len().min(self.limit.saturating_sub(before)) {
            text.clear();
            text.push_str(if before + row > 0 { ",[" } else { "[" });
            for (position, write) in writers.iter().enumerate() {
                text.push_str(if position > 0 { "," } else { "" });
                write(row, &mut text);
            }
            text.push(']');
            out.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    fn end_rows(&mut self, out: &mut dyn Write) -> io::Result<()> {
        match self.open_rows.take() {
            Some(rows) if rows > self.limit => out.write_all(br#"],"truncated":true}"#),
            Some(_) => out.write_all(b"]}"),
            None => Ok(()),
        }
    }

    /// `members` is an object, whose members follow the results.
    pub fn finish(&mut self, mut members: Value, out: &mut dyn Write) -> io::Result<()> {
        self.end_rows(out)?;
        if !self.remarks.0.is_empty() {
            members["remarks"] = json!(self.remarks);
        }
        let start = if self.results == 0 { r#"{"results":["# } else { "" };
        write!(out, "{start}],{}", &members.to_string()[1..])
    }
}
