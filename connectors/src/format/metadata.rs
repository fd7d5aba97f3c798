//! The columns that say where a record came from.

use arrow::datatypes::DataType;

use super::Origin;
use super::column::{Column, Kind};
use super::messages::Messages;
use crate::options::choose;
use crate::{SourceColumn, SpecError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meta {
    Partition,
    /// The partition that the planner asks for under a watermark. It keeps the high half, which tells topics apart.
    Lane,
    /// A message's offset, or the line that a record begins on.
    Offset,
    Timestamp,
    Key,
    /// A message's label, or a file's name.
    Label,
    Sequence,
    FilePath,
}

pub type Keys<'a> = &'a [(&'static str, Meta)];

pub const FILE_KEYS: Keys = &[
    ("partition", Meta::Partition),
    ("sequence", Meta::Sequence),
    ("line_number", Meta::Offset),
    ("file_name", Meta::Label),
    ("file.name", Meta::Label),
    ("file_path", Meta::FilePath),
    ("file.path", Meta::FilePath),
];

/// The planner asks any source with a watermark for its partition.
pub fn message_keys(own: Keys) -> Vec<(&'static str, Meta)> {
    FILE_KEYS[..1].iter().chain(own.iter().filter(|(name, _)| *name != "partition")).copied().collect()
}

impl Meta {
    pub(super) fn of(column: &SourceColumn, keys: Keys) -> Result<Option<Self>, SpecError> {
        let Some(key) = &column.metadata else { return Ok(None) };
        let (meta, kind) = (choose(&column.name, "metadata key", key, keys)?, Kind::of(&column.data_type));
        let (fits, expected) = match (meta, &column.data_type) {
            (Self::Label | Self::FilePath, _) => (kind == Some(Kind::Text), "TEXT"),
            (Self::Key, _) => (matches!(kind, Some(Kind::Text | Kind::Bytes)), "TEXT or BYTEA"),
            (Self::Timestamp, _) => (kind == Some(Kind::Timestamp), "TIMESTAMP"),
            (Self::Offset | Self::Partition, DataType::Int32) => (true, "INT"),
            (_, data_type) => (matches!(data_type, DataType::Int64 | DataType::UInt64), "BIGINT"),
        };
        let refusal = || SpecError::new(&column.name, format!("metadata '{key}' needs a column of type {expected}"));
        let meta = if meta == Self::Partition && column.name == "#partition" { Self::Lane } else { meta };
        fits.then_some(Some(meta)).ok_or_else(refusal)
    }
}

/// Where records come from. Each has a number there: its line, or its place among the messages.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Input(&'a Origin),
    Messages(&'a Messages),
}

impl Place<'_> {
    pub fn position(self, number: u64) -> String {
        match self {
            Self::Input(origin) => format!("{}:{number}", origin.label),
            Self::Messages(messages) => {
                let entry = &messages.entries[number as usize];
                format!("{}[{}]@{}", &messages.labels[entry.label.clone()], entry.partition as u32, entry.offset)
            }
        }
    }

    /// Adds the values for the records of these numbers, the first of which has this `sequence`.
    pub fn fill(self, meta: Meta, column: &mut Column, numbers: &[u64], sequence: i64) {
        let count = numbers.len();
        match (self, meta) {
            (_, Meta::Sequence) => column.extend((0..count).map(|row| sequence + row as i64)),
            (Self::Input(origin), Meta::Partition | Meta::Lane) => {
                column.extend(std::iter::repeat_n(origin.partition as i64, count))
            }
            (Self::Input(origin), Meta::Label) => column.repeat_text(&origin.file_name, count),
            (Self::Input(origin), Meta::FilePath) => column.repeat_text(&origin.file_path, count),
            (Self::Input(_), _) => column.extend(numbers.iter().map(|&line| line as i64)),
            (Self::Messages(messages), _) => {
                for entry in numbers.iter().map(|&number| &messages.entries[number as usize]) {
                    match (meta, entry.timestamp_us, &entry.key) {
                        (Meta::Lane, ..) => column.push_narrow(entry.partition as i64),
                        (Meta::Partition, ..) => column.push_narrow((entry.partition as u32).into()),
                        (Meta::Offset, ..) => column.push_narrow(entry.offset),
                        (Meta::Label, ..) => column.repeat_text(&messages.labels[entry.label.clone()], 1),
                        (Meta::Timestamp, Some(micros), _) => column.push_narrow(micros),
                        (Meta::Key, _, Some(key)) => column.push_bytes_or_text(&messages.keys[key.clone()]),
                        _ => column.push_absent(),
                    }
                }
            }
        }
    }
}
