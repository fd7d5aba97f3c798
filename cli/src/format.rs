//! Rows as a table, CSV or JSON Lines.

use std::borrow::Cow;
use std::io::{self, Write};

use clap::ValueEnum;
use tine_engine::{Csv, Rows, Style};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    /// With a header
    Csv,
    /// One object a line
    Json,
}

impl Format {
    /// A large result, or a subscription, comes in pieces of which only the first has a header.
    pub fn write(self, rows: &Rows, with_header: bool, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Table => table(rows, with_header, out),
            Self::Csv => csv(rows, with_header, out),
            Self::Json => lines(rows.len(), out, rows.json_objects()),
        }
    }
}

fn lines(count: usize, out: &mut dyn Write, mut fill: impl FnMut(usize, &mut String)) -> io::Result<()> {
    let mut line = String::new();
    (0..count).try_for_each(|row| {
        line.clear();
        fill(row, &mut line);
        line.push('\n');
        out.write_all(line.as_bytes())
    })
}

/// Text with its control characters spelt out, so that data cannot steer the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    match text.contains(char::is_control) {
        true => text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect(),
        false => text.into(),
    }
}

fn table(rows: &Rows, with_header: bool, out: &mut dyn Write) -> io::Result<()> {
    let (writers, mut cell) = (rows.writers(Style::Text), String::new());
    let mut text = |column: usize, row: usize| {
        cell.clear();
        writers[column](row, &mut cell);
        printable(&cell).into_owned()
    };
    let names: Vec<Cow<str>> = rows.columns.iter().map(|column| printable(&column.name)).collect();
    let widths: Vec<usize> = (0..names.len())
        .map(|column| (0..rows.len()).map(|row| text(column, row).width()).fold(names[column].width(), usize::max))
        .collect();
    let aligned = |cells: &mut dyn Iterator<Item = String>| {
        let pad = |((cell, width), column): ((String, &usize), &tine_engine::Column)| {
            let gap = " ".repeat(width - cell.width());
            if column.data_type.is_numeric() { gap + &cell } else { cell + &gap }
        };
        cells.zip(&widths).zip(&*rows.columns).map(pad).collect::<Vec<_>>().join(" | ").trim_end().to_string()
    };
    if with_header {
        writeln!(out, "{}", aligned(&mut names.iter().map(ToString::to_string)))?;
        writeln!(out, "{}", widths.iter().map(|width| "-".repeat(*width)).collect::<Vec<_>>().join("-+-"))?;
    }
    lines(rows.len(), out, |row, line| line.push_str(&aligned(&mut (0..names.len()).map(|column| text(column, row)))))
}

fn csv(rows: &Rows, with_header: bool, out: &mut dyn Write) -> io::Result<()> {
    let csv = Csv::default();
    if with_header {
        writeln!(out, "{}", csv.header(rows.columns.iter().map(|column| column.name.as_str())))?;
    }
    lines(rows.len(), out, csv.rows(&rows.arrays))
}
