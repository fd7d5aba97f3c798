//! All that statements give, in a form that loses nothing on the way to the command line.
//!
//! ```text
//! frame = kind:u8 length:u64 payload
//! ```
//!
//! The length is little-endian. Kinds `R` and `M` hold an Arrow IPC stream of one batch, which begins a result or
//! continues it. Kind `J` holds any other message as JSON. An answer is whole only if its last message is `end`.

use std::io::{self, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};
use tine_engine::{Event, Outcome, Rows};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    #[serde(skip)]
    Rows(Rows),
    #[serde(skip)]
    MoreRows(Rows),
    Plan(Vec<String>),
    Written(usize),
    /// The rows that follow are a subscription's, and end only when it is cancelled.
    Subscribed,
    Warning(String),
    Rejected {
        place: String,
        reason: String,
        raw: String,
    },
    Peeked {
        origin: String,
        weight: i64,
        row: String,
    },
    End {
        error: Option<String>,
        standing: Standing,
    },
}

/// Where a request has left its client.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Standing {
    pub txid: u64,
    pub in_transaction: bool,
    /// The open transaction has failed, and takes only ROLLBACK.
    pub is_aborted: bool,
    /// The topology's definitions and their columns, if the request asked for them.
    pub names: Vec<String>,
    /// Likewise, all the topologies.
    pub topologies: Vec<String>,
}

impl From<Outcome> for Message {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Rows(rows) => Self::Rows(rows),
            Outcome::MoreRows(rows) => Self::MoreRows(rows),
            Outcome::Plan(lines) => Self::Plan(lines),
            Outcome::Written(rows) => Self::Written(rows),
        }
    }
}

impl Message {
    /// What a request accepts in order to be answered in frames.
    pub const MEDIA_TYPE: &str = "application/vnd.tine.frames";

    /// The event, if it is a remark on a statement or a row.
    pub fn of_event(event: Event) -> Option<Self> {
        match event {
            Event::Warning(warning) => Some(Self::Warning(warning.to_string())),
            Event::Rejected(reject) => Some(Self::Rejected {
                place: reject.position.as_ref().unwrap_or(&reject.origin).clone(),
                reason: reject.reason.clone(),
                raw: reject.raw.clone(),
            }),
            Event::Peeked { origin, weight, row } => {
                Some(Self::Peeked { origin: origin.into(), weight, row: row.into() })
            }
            _ => None,
        }
    }

    pub(crate) fn encode(&self) -> io::Result<Vec<u8>> {
        let (kind, payload) = match self {
            Self::Rows(rows) => (b'R', to_arrow(rows).map_err(io::Error::other)?),
            Self::MoreRows(rows) => (b'M', to_arrow(rows).map_err(io::Error::other)?),
            other => (b'J', serde_json::to_vec(other)?),
        };
        Ok([&[kind][..], &(payload.len() as u64).to_le_bytes(), &payload].concat())
    }

    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let (mut head, mut payload) = ([0; 9], Vec::new());
        input.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let length = u64::from_le_bytes(length);
        if (input.take(length).read_to_end(&mut payload)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match kind {
            b'R' => from_arrow(&payload).map(Self::Rows).map_err(io::Error::other),
            b'M' => from_arrow(&payload).map(Self::MoreRows).map_err(io::Error::other),
            _ => Ok(serde_json::from_slice(&payload)?),
        }
    }
}

fn to_arrow(rows: &Rows) -> Result<Vec<u8>, ArrowError> {
    // A few texts may point into the large buffers that they were picked from, which would all be sent.
    let compact = |array: &ArrayRef| array.as_string_view_opt().map_or(array.clone(), |texts| Arc::new(texts.gc()));
    let mut rows = rows.clone();
    rows.arrays = rows.arrays.iter().map(compact).collect();
    let batch = rows.to_record_batch()?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    writer.into_inner()
}

fn from_arrow(payload: &[u8]) -> Result<Rows, ArrowError> {
    let mut reader = StreamReader::try_new(payload, None)?;
    let batch = reader.next().transpose()?.unwrap_or_else(|| RecordBatch::new_empty(reader.schema()));
    Ok(Rows::from_record_batch(&batch))
}
