//! COPY FROM STDIN and COPY TO STDOUT.

mod read;
mod syntax;
mod write;

use pgwire::messages::PgWireFrontendMessage as Request;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA};
use tine_engine::Column;
use tokio::task::spawn_blocking;

use super::connection::Connection;
use super::cursor::Cursor;
use super::execute::Shape;
use super::problem::{Problem, Result};
use super::transaction::Effect;
use read::Reader;
use syntax::Format;
pub(super) use syntax::{Copy, Layout};
pub(super) use write::Writer;

/// With its flags, of which none are set.
const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0";
/// The bytes that the text format writes as a backslash and a letter.
const ESCAPES: [(u8, u8); 7] =
    [(b'\\', b'\\'), (b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (8, b'b'), (11, b'v'), (12, b'f')];
/// How much data goes to the engine at a time.
const PIECE_BYTES: usize = 1 << 20;

/// The overall format, the number of columns, and each one's format.
fn formats(layout: &Layout, columns: &[Column]) -> Result<(i8, i16, Vec<i16>)> {
    layout.check(columns)?;
    let is_binary = layout.format == Format::Binary;
    let count = i16::try_from(columns.len()).map_err(|_| Problem::limit("there are too many columns for COPY"))?;
    Ok((is_binary.into(), count, vec![is_binary.into(); columns.len()]))
}

impl Connection {
    /// Gives the number of rows. They all commit together.
    pub async fn copy_in(&mut self, table: &str, names: &[String], layout: &Layout) -> Result<usize> {
        let columns = self.topology.loaded_columns(table, names)?;
        let (format, count, formats) = formats(layout, &columns)?;
        self.enter(Effect::Writes, false).await?;
        self.wire.send(CopyInResponse::new(format, count, formats))?;
        self.wire.flush().await?;
        let (mut reader, mut data) = (Reader::new(table, columns, layout.clone()), Vec::new());
        let (mut rows, mut is_last) = (0, false);
        while !is_last {
            let most = self.service.settings.limits.ingest_bytes_max;
            if data.len() > most {
                let problem = Problem::limit(format!("a row is longer than {most} bytes (ingest_bytes_max)"));
                return Err(problem.hint("a quote may not be closed"));
            }
            is_last = self.receive_piece(&mut data).await?;
            let (mut session, table, names) = (self.session().await?, table.to_string(), names.to_vec());
            (rows, reader, data) = spawn_blocking(move || -> Result<_> {
                let arrays = reader.read(&mut data, is_last)?;
                let loaded = session.load(&table, &names, arrays).map_err(Problem::from);
                Ok((
                    rows + loaded.map_err(|problem| problem.without_position().context(format!("COPY {table}")))?,
                    reader,
                    data,
                ))
            })
            .await??;
        }
        Ok(rows)
    }

    /// True at the end of the data.
    async fn receive_piece(&mut self, data: &mut Vec<u8>) -> Result<bool> {
        // What is left is part of a row, which is read again from its start.
        let enough = data.len() + PIECE_BYTES.max(data.len());
        while data.len() < enough {
            let request = tokio::select! {
                biased;
                problem = self.interrupts.next() => return Err(problem),
                request = self.wire.receive() => request?,
            };
            match request {
                Request::CopyData(piece) => data.extend_from_slice(&piece.data),
                Request::CopyDone(_) => return Ok(true),
                Request::CopyFail(fail) => return Err(Problem::new("57014", format!("COPY failed: {}", fail.message))),
                Request::Flush(_) | Request::Sync(_) => {}
                _ => return Err(Problem::violation("this message has no place in a COPY").fatal()),
            }
        }
        Ok(false)
    }

    pub async fn copy_out(&mut self, mut cursor: Cursor, columns: &[Column], layout: &Layout) -> Result<usize> {
        let (format, count, formats) = formats(layout, columns)?;
        self.wire.send(CopyOutResponse::new(format, count, formats))?;
        let mut writer = Writer::new(layout, columns);
        if writer.has_header() {
            self.wire.send_with(MESSAGE_TYPE_BYTE_COPY_DATA, |out| writer.header(out))?;
        }
        let rows = self.send_rows(&mut cursor, columns, Shape::Copy(&mut writer)).await?;
        if writer.is_binary() {
            self.wire.send_with(MESSAGE_TYPE_BYTE_COPY_DATA, |out| writer.start_binary_row(-1, out))?;
        }
        self.wire.send(CopyDone::new())?;
        Ok(rows)
    }
}
