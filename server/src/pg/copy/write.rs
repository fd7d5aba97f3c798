//! The rows of COPY TO, in text, CSV or binary.

use bytes::{BufMut, BytesMut};
use tine_engine::Column;

use super::syntax::{Format, Header, Layout};
use super::{BINARY_SIGNATURE, ESCAPES};
use crate::pg::problem::Result;
use crate::pg::values::Encoder;

pub(in crate::pg) struct Writer<'a> {
    layout: &'a Layout,
    columns: &'a [Column],
    /// As from PostgreSQL, the binary header shares a message with the first row: clients count on it.
    owes_signature: bool,
    text: BytesMut,
}

impl<'a> Writer<'a> {
    pub(super) fn new(layout: &'a Layout, columns: &'a [Column]) -> Self {
        Self { layout, columns, owes_signature: layout.format == Format::Binary, text: BytesMut::new() }
    }

    pub fn is_binary(&self) -> bool {
        self.layout.format == Format::Binary
    }

    pub(super) fn has_header(&self) -> bool {
        !self.is_binary() && self.layout.header != Header::Absent
    }

    pub(super) fn header(&self, out: &mut BytesMut) -> Result<()> {
        for (position, column) in self.columns.iter().enumerate() {
            out.put_bytes(self.layout.delimiter, usize::from(position > 0));
            self.field(column.name.as_bytes(), false, out);
        }
        out.put_u8(b'\n');
        Ok(())
    }

    /// A binary row starts with its number of fields, and the last has -1.
    pub(super) fn start_binary_row(&mut self, fields: i16, out: &mut BytesMut) -> Result<()> {
        if std::mem::take(&mut self.owes_signature) {
            out.put_slice(BINARY_SIGNATURE);
            out.put_i32(0);
        }
        out.put_i16(fields);
        Ok(())
    }

    pub fn row(&mut self, encoders: &[Encoder], row: usize, out: &mut BytesMut) -> Result<()> {
        if self.is_binary() {
            self.start_binary_row(encoders.len() as i16, out)?;
            return encoders.iter().try_for_each(|encoder| encoder.write_field(row, out));
        }
        for (position, (encoder, column)) in encoders.iter().zip(self.columns).enumerate() {
            out.put_bytes(self.layout.delimiter, usize::from(position > 0));
            if encoder.is_null(row) {
                out.put_slice(self.layout.null.as_bytes());
                continue;
            }
            self.text.clear();
            encoder.write(row, &mut self.text)?;
            self.field(&self.text, self.layout.force_quote.has(&column.name), out);
        }
        out.put_u8(b'\n');
        Ok(())
    }

    fn field(&self, text: &[u8], is_forced: bool, out: &mut BytesMut) {
        let Layout { delimiter, quote, escape, .. } = *self.layout;
        if self.layout.format == Format::Text {
            for &byte in text {
                match ESCAPES.iter().find(|(known, _)| *known == byte) {
                    Some((_, letter)) => out.put_slice(&[b'\\', *letter]),
                    None if byte == delimiter => out.put_slice(&[b'\\', byte]),
                    None => out.put_u8(byte),
                }
            }
            return;
        }
        let is_special = |byte| [delimiter, quote, b'\n', b'\r'].contains(byte);
        if !(is_forced || text == self.layout.null.as_bytes() || text == b"\\." || text.iter().any(is_special)) {
            return out.put_slice(text);
        }
        out.put_u8(quote);
        for &byte in text {
            out.put_bytes(escape, usize::from(byte == quote || byte == escape));
            out.put_u8(byte);
        }
        out.put_u8(quote);
    }
}
