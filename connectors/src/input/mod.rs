//! Reads one input in order, whatever it is packed in, and cuts it at record boundaries.

mod content;
mod reader;
mod tally;

pub use content::{Content, read_at};
pub use reader::{CHUNK_BYTES, Ending, Reader};
pub use tally::{Fingerprint, HEAD_BYTES, Tally, head_hashes};
