use std::fmt;
use std::hash::{Hash, Hasher};

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Constant values: one in an expression, or a column of them. They are stored as Arrow IPC, in hex.
#[derive(Clone, Debug)]
pub struct Literal(pub ArrayRef);

impl Literal {
    pub fn null(data_type: &DataType) -> Self {
        Self(new_null_array(data_type, 1))
    }

    fn to_ipc(&self) -> Result<Vec<u8>, ArrowError> {
        let batch = RecordBatch::try_from_iter([("", self.0.clone())])?;
        let options = IpcWriteOptions::try_new(8, false, arrow::ipc::MetadataVersion::V5)?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options)?;
        writer.write(&batch)?;
        writer.into_inner()
    }

    fn from_hex(hex: &str) -> Option<Self> {
        let byte = |at: usize| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?;
        let batch = StreamReader::try_new(bytes.as_slice(), None).ok()?.next()?.ok()?;
        batch.columns().first().cloned().map(Self)
    }
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl Eq for Literal {}

impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0.data_type(), self.0.len()).hash(state);
        if self.0.len() == 1 && !self.0.data_type().is_nested() {
            self.to_string().hash(state);
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let options = FormatOptions::new().with_null("NULL");
        let values = ArrayFormatter::try_new(&self.0, &options).map_err(|_| fmt::Error)?;
        let quote = if self.0.data_type().is_string() && self.0.null_count() == 0 { "'" } else { "" };
        (0..self.0.len().min(1)).try_for_each(|row| write!(f, "{quote}{}{quote}", values.value(row)))
    }
}

impl Serialize for Literal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.to_ipc().map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_hex(&String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("a literal is not Arrow IPC"))
    }
}
