//! The sink that prints each change.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tine_state::Txid;

use crate::encode::Encoding;
use crate::options::Options;
use crate::service::Service;
use crate::sink::Outlet;
use crate::{Fault, Marker, Piece, Pieces, Publisher, SinkSpec, SpecError};

pub(crate) const SERVICE: Service =
    Service { names: &["stdout", "print"], options: &[], inlet: None, outlet: Some(Stdout::outlet) };

/// As in a subscription: 1 for a row that is added, and -1 for one that is removed.
const DIFF: &str = "diff";

#[derive(Clone)]
struct Stdout {
    encoding: Arc<Encoding>,
    /// With `diff` in front, if the format has no other way to show a retraction.
    signed: Option<SchemaRef>,
    has_begun: Arc<AtomicBool>,
}

impl Stdout {
    fn outlet(spec: &SinkSpec, options: &Options) -> Result<Arc<dyn Outlet>, SpecError> {
        let (mut encoding, mut signed) = (Encoding::new(spec, options, "json")?, None);
        if encoding.is_binary() {
            return Err(options.error("format", "a binary format cannot be printed").hint("use 'json' or 'csv'"));
        }
        if !spec.is_append_only && !encoding.takes_deletes() {
            if encoding.extension() == "txt" {
                spec.require_append_only("format 'text'", "use format = 'json' or 'csv'")?;
            } else if spec.schema.column_with_name(DIFF).is_some() {
                let message = format!("the column '{DIFF}' is needed to show which rows are removed");
                return Err(SpecError::new("connector", message).hint("give the query's column another name"));
            }
            let diff = Arc::new(Field::new(DIFF, DataType::Int64, false));
            let schema = Arc::new(Schema::new([&[diff], &spec.schema.fields[..]].concat()));
            encoding = Encoding::new(&SinkSpec { schema: schema.clone(), ..spec.clone() }, options, "json")?;
            signed = Some(schema);
        }
        Ok(Arc::new(Self { encoding: Arc::new(encoding), signed, has_begun: Arc::default() }))
    }

    fn shown(&self, piece: &Piece) -> Result<RecordBatch, Fault> {
        let Some(schema) = &self.signed else { return Ok(piece.rows.clone()) };
        let diff: ArrayRef =
            Arc::new(Int64Array::from_value(if piece.is_retraction { -1 } else { 1 }, piece.rows.num_rows()));
        RecordBatch::try_new(schema.clone(), [&[diff], piece.rows.columns()].concat()).map_err(Fault::fatal)
    }
}

impl Outlet for Stdout {
    fn connect(&self, _: &str) -> Result<Box<dyn Publisher>, Fault> {
        Ok(Box::new(self.clone()))
    }
}

impl Publisher for Stdout {
    fn marker(&mut self) -> Result<Marker, Fault> {
        Ok(Marker::NotKept)
    }

    fn publish(&mut self, _: Marker, _: Txid, pieces: Pieces) -> Result<(), Fault> {
        for piece in pieces {
            let piece = piece?;
            let mut lines =
                if self.has_begun.swap(true, Ordering::Relaxed) { Vec::new() } else { self.encoding.header() };
            self.encoding.append_lines(&self.shown(&piece)?, piece.is_retraction, &mut lines)?;
            std::io::stdout().write_all(&lines).map_err(|error| Fault::Fatal(format!("cannot print: {error}")))?;
        }
        Ok(())
    }
}
